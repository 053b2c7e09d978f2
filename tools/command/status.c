#include "base/clock.h"
#include "config/units.h"
#include "tools/command/call.h"
#include "tools/command/status_text.h"

#define WINDOW_MOST_MS (2 * MINUTE_MS)
/* Enough to give back the node's rounded figures as it wrote them. */
#define FIGURES JSON_REAL_PRECISION(15)

struct wish {
    const char *admin;
    bool as_json, watches;
    uint64_t window_ms, interval_ms, count;
};

static json_t *fetch_report(const struct wish *wish, struct error *err)
{
    char window[UNIT_TEXT_SIZE];
    char target[2 * UNIT_TEXT_SIZE];
    snprintf(target, sizeof target, "/v1/status?window=%s",
             unit_format(UNIT_DURATION, wish->window_ms, window));
    json_t *report = call_admin(wish->admin, target, NULL, err);
    if (!report || json_is_object(json_object_get(report, "verdict")))
        return report;
    json_decref(report);
    error_set(err, ERROR_UPSTREAM, "the reply is no status report");
    return NULL;
}

static void print_report(const struct wish *wish, const json_t *report)
{
    if (wish->as_json) {
        json_dumpf(report, stdout, FIGURES | (wish->watches ? JSON_COMPACT : JSON_INDENT(2)));
        putchar('\n');
    } else {
        status_print(report, wish->watches);
    }
}

/* Trying again cannot mend these. */
static bool is_lasting(const struct error *err)
{
    return err->kind == ERROR_INVALID || err->kind == ERROR_UNAUTHENTICATED ||
           err->kind == ERROR_FORBIDDEN || err->kind == ERROR_NOT_FOUND;
}

/* A watch outlasts a restart of its node, but not a wrong address. */
static int watch(const struct wish *wish)
{
    bool redraws = wish->watches && !wish->as_json && status_has_terminal();
    for (uint64_t round = 1;; round++) {
        uint64_t began_ms = clock_ms();
        struct error err;
        json_t *report = fetch_report(wish, &err);
        if (!report && (round == 1 || is_lasting(&err)))
            return command_fail(&err);
        if (round > 1 && !wish->as_json && !redraws && report)
            putchar('\n');
        if (redraws)
            fputs("\033[H\033[J", stdout);
        int status = report ? EXIT_DONE : command_fail(&err);
        if (report)
            print_report(wish, report);
        json_decref(report);
        if (round == wish->count || fflush(stdout) != 0)
            return status;
        clock_sleep_ms(wish->interval_ms - min_u64(clock_ms() - began_ms, wish->interval_ms));
    }
}

static int run(int argc, char **argv)
{
    struct wish wish = {.window_ms = 10 * SECOND_MS};
    const struct option_spec options[] = {
        {"--watch", OPTION_SWITCH, &wish.watches, .letter = 'w',
         .help = "Report again and again; with --json, a line for each report"},
        {"--interval", OPTION_DURATION, &wish.interval_ms, "DURATION",
         "Between the reports of --watch; by default 2s", .least = 100, .most = DAY_MS},
        {"--count", OPTION_COUNT, &wish.count, "N", "End --watch after that many reports",
         .least = 1},
        {"--window", OPTION_DURATION, &wish.window_ms, "DURATION",
         "The time that the figures cover, from 1s to 2m; by default 10s", .least = SECOND_MS,
         .most = WINDOW_MOST_MS},
        ADMIN_OPTION(&wish.admin),
        JSON_OPTION(&wish.as_json),
        {0},
    };
    int status;
    if (!command_parse(&status_command, options, argc, argv, &status))
        return status;
    if (!wish.watches && (wish.interval_ms || wish.count))
        return command_misuse(&status_command, "--interval and --count need --watch");
    wish.count = wish.watches ? wish.count : 1;
    wish.interval_ms = wish.interval_ms ? wish.interval_ms : 2 * SECOND_MS;
    /* A screen that is written at once does not flicker. */
    static char output[64 * KIB];
    setvbuf(stdout, output, _IOFBF, sizeof output);
    return watch(&wish);
}

const struct command status_command = {
    .name = "status",
    .operands = "",
    .summary = "Show what the cluster is doing, and which part is slow",
    .description = "Prints the nodes, tiers, hit ratios, times to the first byte, hottest objects, "
                   "releases and jobs of the last seconds, and says whether the origin, a disk or "
                   "the network is the slow part. A browser shows the same, with charts, at the "
                   "admin listener's address.",
    .example = "nearshard status\nnearshard status --watch --admin http://127.0.0.1:8471\n"
               "nearshard status --window 1m --json",
    .run = run,
};
