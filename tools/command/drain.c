#include <jansson.h>

#include "base/clock.h"
#include "base/json_read.h"
#include "config/units.h"
#include "tools/command/call.h"
#include "tools/command/progress.h"

#define POLL_MS 100

static bool is_in_state(const json_t *report, const char *state)
{
    return text_equals(json_text_at(report, "state"), text_of(state));
}

/* The last report, for the caller to release; or NULL. */
static json_t *drain_to_end(const char *admin, const char *target, struct error *err)
{
    struct progress progress;
    progress_start(&progress, "handing over");
    json_t *start = json_object();
    json_t *report = call_admin(admin, target, start, err);
    json_decref(start);
    while (is_in_state(report, "running")) {
        progress_update(&progress,
                        json_u64_at(report, "handed_bytes") + json_u64_at(report, "failed_bytes"),
                        json_u64_at(report, "total_bytes"));
        json_decref(report);
        clock_sleep_ms(POLL_MS);
        report = call_admin(admin, target, NULL, err);
    }
    progress_end(&progress);
    return report;
}

static int explain(const char *node, const json_t *report)
{
    char size[UNIT_TEXT_SIZE];
    if (is_in_state(report, "done")) {
        print_escaped(stdout, text_of(node));
        printf(" has left the ring and handed over %s. It can be stopped.\n",
               size_describe(json_u64_at(report, "handed_bytes"), size));
        return EXIT_DONE;
    }
    struct error err;
    const char *cause = json_string_at(report, "error");
    if (cause)
        error_set(&err, ERROR_UPSTREAM,
                  "%s has left the ring, but %s was not handed over; drain it again (%s)", node,
                  size_describe(json_u64_at(report, "failed_bytes"), size), cause);
    else
        error_set(&err, ERROR_UPSTREAM, "%s restarted, and is back in the ring; drain it again",
                  node);
    return command_fail(&err);
}

static int run(int argc, char **argv)
{
    const char *admin = NULL;
    bool as_json = false;
    const struct option_spec options[] = {ADMIN_OPTION(&admin), JSON_OPTION(&as_json), {0}};
    int status;
    if (!command_parse(&drain_command, options, argc, argv, &status))
        return status;
    struct error err;
    struct buffer target = {0};
    buffer_printf(&target, "/v1/drain/");
    buffer_append_url_path(&target, text_of(argv[0]));
    error_no_memory(&err);
    json_t *report = target.failed ? NULL : drain_to_end(admin, target.data, &err);
    buffer_free(&target);
    if (!report)
        return command_fail(&err);
    if (as_json) {
        bool is_done = is_in_state(report, "done");
        return print_json(report) == EXIT_DONE && is_done ? EXIT_DONE : EXIT_FAILED;
    }
    status = explain(argv[0], report);
    json_decref(report);
    return status;
}

const struct command drain_command = {
    .name = "drain",
    .operands = "NODE",
    .summary = "Hand a node's data over to the others, before it leaves",
    .description = "Takes the node out of the ring, and waits until the new owners have stored the "
                   "blocks on its disks. The node goes on serving clients, and rejoins if it is "
                   "restarted. The drain goes on if this command is interrupted.",
    .example = "nearshard drain n3\nnearshard drain n3 --admin http://127.0.0.1:8471",
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
