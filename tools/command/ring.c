#include <jansson.h>

#include "base/clock.h"
#include "base/json_read.h"
#include "tools/command/report.h"
#include "tools/command/ring_wait.h"

#define DEFAULT_WAIT_MS (5 * MINUTE_MS)

static json_int_t integer_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static void print_table(const json_t *members)
{
    static const struct report_column columns[] = {
        {"NODE", "id", false},       {"URL", "url", false},
        {"ZONE", "zone", false},     {"WEIGHT", "weight", false},
        {"HEALTH", "health", false}, {"STATE", "state", false},
        {"SHARE", "share", false},   {0}};
    json_t *rows = json_deep_copy(members);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        json_object_set_new(row, "share", json_sprintf("%.1f%%", 100 * json_real_at(row, "share")));
    }
    report_table(rows, columns);
    json_decref(rows);
}

static void print_problems(const json_t *members)
{
    const char *gap = "\n";
    for (size_t i = 0; i < json_array_size(members); i++) {
        const json_t *member = json_array_get(members, i);
        const json_t *problems = json_object_get(member, "problems");
        for (size_t j = 0; j < json_array_size(problems); j++, gap = "") {
            printf("%sProblem with ", gap);
            print_escaped(stdout, text_of(json_string_or(member, "id", "-")));
            fputs(": ", stdout);
            print_escaped(stdout, text_of(json_string_value(json_array_get(problems, j))));
            putchar('\n');
        }
    }
}

static void print_members(const json_t *report)
{
    fputs("As seen by ", stdout);
    print_escaped(stdout, text_of(json_string_or(report, "node", "-")));
    fputs(": ring ", stdout);
    print_escaped(stdout, text_of(json_string_or(report, "digest", "-")));
    json_int_t replicas = integer_at(report, "replicas");
    printf(", %lld %s of each block\n\n", replicas, replicas == 1 ? "copy" : "copies");

    const json_t *members = json_object_get(report, "members");
    print_table(members);
    print_problems(members);
}

static void print_ids(const char *before, const json_t *ids, const char *after)
{
    for (size_t i = 0; i < json_array_size(ids); i++) {
        fputs(i == 0 ? before : " ", stdout);
        print_escaped(stdout, text_of(json_string_value(json_array_get(ids, i))));
    }
    fputs(json_array_size(ids) > 0 ? after : "", stdout);
}

static void print_blocks(const json_t *blocks)
{
    printf("\nBLOCK     OWNERS (STAND-INS)\n");
    for (size_t i = 0; i < json_array_size(blocks); i++) {
        const json_t *block = json_array_get(blocks, i);
        printf("%-10lld", integer_at(block, "block"));
        print_ids("", json_object_get(block, "owners"), "");
        print_ids(" (", json_object_get(block, "stand_ins"), ")");
        putchar('\n');
    }
}

/* `name` is NULL for the members alone. */
static json_t *fetch_page(const char *admin, const char *name, json_int_t first, struct error *err)
{
    struct buffer target = {0};
    buffer_printf(&target, "/v1/ring");
    if (name) {
        buffer_printf(&target, "/");
        buffer_append_url_path(&target, text_of(name));
        buffer_printf(&target, "?first=%lld", first);
    }
    json_t *page = NULL;
    if (target.failed)
        error_no_memory(err);
    else
        page = call_admin(admin, target.data, NULL, err);
    buffer_free(&target);
    return page;
}

static bool append_page(json_t *report, const json_t *page, struct error *err)
{
    json_t *object = json_object_get(report, "object");
    const json_t *more = json_object_get(page, "object");
    if (!json_equal(json_object_get(report, "digest"), json_object_get(page, "digest")) ||
        integer_at(object, "size") != integer_at(more, "size") ||
        json_array_size(json_object_get(more, "blocks")) == 0)
        return error_set(err, ERROR_CHANGED, "the ring or the object changed meanwhile: try again");
    return (json_array_extend(json_object_get(object, "blocks"), json_object_get(more, "blocks")) ==
                0 &&
            json_object_set(object, "next", json_object_get(more, "next")) == 0) ||
           error_no_memory(err);
}

static json_t *fetch_report(const char *admin, const char *name, struct error *err)
{
    json_t *report = fetch_page(admin, name, 0, err);
    bool ok = report && (json_is_array(json_object_get(report, "members")) ||
                         error_set(err, ERROR_UPSTREAM, "the reply is no list of members"));
    for (json_int_t next; ok && (next = integer_at(json_object_get(report, "object"), "next"));) {
        json_t *page = fetch_page(admin, name, next, err);
        ok = page && append_page(report, page, err);
        json_decref(page);
    }
    if (!ok)
        json_decref(report);
    return ok ? report : NULL;
}

static int run(int argc, char **argv)
{
    const char *admin = NULL;
    bool as_json = false;
    uint64_t awaited = 0, timeout = 0;
    const struct option_spec options[] = {
        {"--wait-for", OPTION_COUNT, &awaited, "N",
         "First wait until the ring has at least N members, and all are ready and agree on it",
         .least = 1, .most = 8192},
        {"--timeout", OPTION_DURATION, &timeout, "DURATION", "For that wait; 5m by default",
         .least = 1, .most = DAY_MS},
        ADMIN_OPTION(&admin),
        JSON_OPTION(&as_json),
        {0}};
    int status;
    if (!command_parse(&ring_command, options, argc, argv, &status))
        return status;
    const char *name = argv[0] ? argv[0] + (argv[0][0] == '/') : NULL;
    if (name && (!strchr(name, '/') || strstr(name, "://")))
        return command_misuse(&ring_command, "name an object as ORIGIN/PATH, such as "
                                             "models/gpt2/model.safetensors");
    if (timeout && !awaited)
        return command_misuse(&ring_command, "--timeout goes with --wait-for");
    struct error err;
    if (awaited && !ring_wait(admin, awaited, timeout ? timeout : DEFAULT_WAIT_MS, &err))
        return command_fail(&err);
    json_t *report = fetch_report(admin, name, &err);
    if (!report)
        return command_fail(&err);
    if (as_json)
        return print_json(report);
    print_members(report);
    if (name)
        print_blocks(json_object_get(json_object_get(report, "object"), "blocks"));
    json_decref(report);
    return EXIT_DONE;
}

const struct command ring_command = {
    .name = "ring",
    .operands = "[ORIGIN/PATH]",
    .summary = "Show the cluster's members, or an object's owners",
    .description = "Prints the members as one node sees them, with their health, their share of "
                   "blocks and any problems. With an object, it also lists who owns each block, "
                   "and who stands in when an owner is down.",
    .example = "nearshard ring\nnearshard ring models/gpt2/model.safetensors --admin "
               "http://127.0.0.1:8471\nnearshard ring --wait-for 3 --timeout 10m",
    .most_operands = 1,
    .run = run,
};
