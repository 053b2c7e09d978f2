#include <jansson.h>

#include "base/json_read.h"
#include "tools/command/call.h"

static void explain(const json_t *report)
{
    const json_t *missed = json_object_get(report, "missed");
    size_t reached = json_array_size(json_object_get(report, "reached"));
    size_t all = reached + json_array_size(missed);
    struct text target = json_text_at(report, "target");
    /* Any name can be purged, so only this shows that a prefix's slash was forgotten. */
    fputs(text_ends_with(target, TEXT("/")) ? "Purged everything below " : "Purged the one object ",
          stdout);
    print_escaped(stdout, target);
    printf(" on %zu of %zu node%s.\n", reached, all, all == 1 ? "" : "s");
    fflush(stdout);
    for (size_t i = 0; i < json_array_size(missed); i++) {
        const json_t *miss = json_array_get(missed, i);
        struct error err;
        error_set(&err, ERROR_UPSTREAM, "missed node %.*s: %.*s",
                  TEXT_ARGS(json_text_at(miss, "node")), TEXT_ARGS(json_text_at(miss, "error")));
        command_fail(&err);
    }
    if (reached > 0 && reached < all)
        fputs("A missed node takes the purge over as soon as it reaches one of the others.\n",
              stderr);
}

static int run(int argc, char **argv)
{
    const char *admin = NULL;
    bool as_json = false;
    const struct option_spec options[] = {ADMIN_OPTION(&admin), JSON_OPTION(&as_json), {0}};
    int status;
    if (!command_parse(&purge_command, options, argc, argv, &status))
        return status;
    if (!strchr(argv[0] + (argv[0][0] == '/'), '/') || strstr(argv[0], "://"))
        return command_misuse(&purge_command, "name an object as ORIGIN/PATH, or a prefix with a "
                                              "final slash, such as models/gpt2/");
    json_t *request = json_pack("{ss}", "target", argv[0]);
    if (!request)
        return command_misuse(&purge_command, "the path is not UTF-8; purge a folder above it");
    struct error err;
    json_t *report = call_admin(admin, "/v1/purge", request, &err);
    json_decref(request);
    if (!report)
        return command_fail(&err);
    bool is_whole = json_array_size(json_object_get(report, "reached")) > 0 &&
                    json_array_size(json_object_get(report, "missed")) == 0;
    if (as_json)
        is_whole &= print_json(json_incref(report)) == EXIT_DONE;
    else
        explain(report);
    json_decref(report);
    return is_whole ? EXIT_DONE : EXIT_FAILED;
}

const struct command purge_command = {
    .name = "purge",
    .operands = "ORIGIN/PATH",
    .summary = "Make every node fetch an object or a prefix again",
    .description = "With a final slash it takes everything below that path. The next read goes to "
                   "the origin for its bytes, even if their ETag is the same. Releases keep "
                   "theirs. Exits 1, naming them, if any nodes were missed; they catch up when "
                   "they return.",
    .example = "nearshard purge models/gpt2/config.json\nnearshard purge models/gpt2/",
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
