#include <stdarg.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/json_read.h"
#include "base/json_text.h"
#include "config/units.h"
#include "tools/command/call.h"
#include "tools/command/gate/checks.h"
#include "tools/command/gate/probes.h"

#define OBJECTS_MAX 256

void gate_record(struct gate *gate, const char *check, enum verdict verdict, json_t *value,
                 json_t *limit, const char *format, ...)
{
    static const char *const results[] = {"fail", "pass", "info"};
    char detail[2 * KIB];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    json_t *text = json_from_text(text_of(detail));
    if (json_array_append_new(gate->checks, json_pack("{ss ss so? so? so}", "check", check,
                                                      "result", results[verdict], "value", value,
                                                      "limit", limit, "detail", text)) != 0) {
        json_decref(gate->checks);
        gate->checks = NULL;
    }
}

static bool has_failed(const json_t *check)
{
    return strcmp(json_string_or(check, "result", ""), "fail") == 0;
}

static void print_table(const json_t *checks, size_t failures)
{
    printf("%-12s%-8s%s\n", "CHECK", "RESULT", "DETAIL");
    for (size_t i = 0; i < json_array_size(checks); i++) {
        const json_t *check = json_array_get(checks, i);
        printf("%-12s%-8s", json_string_or(check, "check", ""),
               has_failed(check) ? "FAIL" : json_string_or(check, "result", ""));
        print_escaped(stdout, text_of(json_string_or(check, "detail", "")));
        putchar('\n');
    }
    if (failures == 0)
        puts("\nThe gate is passed.");
    else
        printf("\n%zu check%s failed.\n", failures, failures == 1 ? "" : "s");
}

static int report(const struct gate *gate, bool as_json)
{
    if (!gate->checks) {
        struct error err;
        error_no_memory(&err);
        return command_fail(&err);
    }
    size_t failures = 0;
    for (size_t i = 0; i < json_array_size(gate->checks); i++)
        failures += has_failed(json_array_get(gate->checks, i));
    int status = EXIT_DONE;
    if (as_json)
        status =
            print_json(json_pack("{sb sO? sO? sO}", "passed", failures == 0, "release",
                                 json_object_get(gate->release, "release"), "digest",
                                 json_object_get(gate->release, "digest"), "checks", gate->checks));
    else
        print_table(gate->checks, failures);
    return failures > 0 ? EXIT_FAILED : status;
}

static bool parse_ratio(const char *text, double *ratio, struct error *err)
{
    char *end;
    *ratio = strtod(text, &end);
    bool is_percent = strcmp(end, "%") == 0;
    *ratio /= is_percent ? 100 : 1;
    return (end != text && (is_percent || !*end) && *ratio >= 0 && *ratio <= 1) ||
           error_set(err, ERROR_INVALID, "--min-hit-ratio is from 0 to 1, such as 0.95 or 95%%");
}

static bool parse_rate(struct text text, uint64_t *rate, struct error *err)
{
    text.length -= text_ends_with(text, TEXT("/s")) ? 2 : 0;
    return unit_parse(UNIT_SIZE, text, 1, TIB, rate, err) || error_wrap(err, "--min-throughput");
}

static bool take_operands(struct gate_options *options, char **operands, struct error *err)
{
    options->objects = operands;
    if (operands[0][0] && !strchr(operands[0], '/') && !operands[1])
        options->release = operands[0];
    for (char **name = operands; !options->release && *name; name++) {
        *name += **name == '/';
        if (!strchr(*name, '/') || strstr(*name, "://") ||
            text_ends_with(text_of(*name), TEXT("/")))
            return error_set(err, ERROR_INVALID,
                             "name one release or alias, or else objects as ORIGIN/PATH");
    }
    if (!options->release && (options->digest || options->regions.count > 0))
        return error_set(err, ERROR_INVALID, "--digest and --region need a release");
    size_t tokens = options->region_token_files.count;
    return tokens == 0 || tokens == options->regions.count ||
           error_set(err, ERROR_INVALID,
                     "give --region-token-file once for each --region, or never");
}

static bool parse_options(struct gate_options *given, bool *as_json, int argc, char **argv,
                          int *status)
{
    const char *ratio = NULL, *rate = NULL;
    /* clang-format off */
    const struct option_spec options[] = {
        {"--max-p95", OPTION_DURATION, &given->max_p95_ms, "TIME", "Limit for the 95th percentile of the probes' latency", 0, 1, HOUR_MS},
        {"--max-p99", OPTION_DURATION, &given->max_p99_ms, "TIME", "The same for the 99th", 0, 1, HOUR_MS},
        {"--min-throughput", OPTION_STRING, &rate, "SIZE/s", "Least rate of large reads, such as 500MB/s", 0, 0, 0},
        {"--min-hit-ratio", OPTION_STRING, &ratio, "RATIO", "Least share of the probes' bytes that need no origin, such as 99%", 0, 0, 0},
        {"--max-down", OPTION_COUNT, &given->max_down, "N", "Unhealthy nodes to accept; 0 by default", 0, 0, 4096},
        {"--allow-single-copy", OPTION_SWITCH, &given->allows_single_copy, NULL, "Accept a release that would not survive the loss of a node", 0, 0, 0},
        {"--digest", OPTION_STRING, &given->digest, "DIGEST", "The digest that the release must have", 0, 0, 0},
        {"--region", OPTION_STRINGS, &given->regions, "URL", "Another region's admin listener, where the name must be complete with the same digest; may be repeated", 0, 0, 0},
        {"--region-token-file", OPTION_STRINGS, &given->region_token_files, "FILE", "The admin token of each --region, in order; by default this region's", 0, 0, 0},
        {"--url", OPTION_STRINGS, &given->urls, "URL", "Where to read; may be repeated. By default every healthy member", 0, 0, 0},
        {"--probes", OPTION_COUNT, &given->probes, "N", "Reads for latency and hit ratio; 200 by default", 0, 1, PROBES_MAX},
        {"--probe-size", OPTION_SIZE, &given->probe_size, "SIZE", "Of each; 64KiB by default", 0, 1, GIB},
        {"--throughput-size", OPTION_SIZE, &given->throughput_size, "SIZE", "The most to read for throughput; 256MiB by default", 0, 1, TIB},
        {"--connections", OPTION_COUNT, &given->connections, "N", "Reads at a time; 4 by default", 0, 1, PROBE_CONNECTIONS_MAX},
        {"--time-limit", OPTION_DURATION, &given->time_limit_ms, "TIME", "For the probes, and again for throughput; 30s by default", 0, 1, HOUR_MS},
        ADMIN_OPTION(&given->admin), TOKEN_OPTION, JSON_OPTION(as_json), {0}};
    /* clang-format on */
    if (!command_parse(&gate_command, options, argc, argv, status))
        return false;
    struct error err;
    if ((!ratio || parse_ratio(ratio, &given->min_hit_ratio, &err)) &&
        (!rate || parse_rate(text_of(rate), &given->min_throughput, &err)) &&
        take_operands(given, argv, &err))
        return true;
    *status = command_misuse(&gate_command, "%s", err.message);
    return false;
}

static int run(int argc, char **argv)
{
    struct gate gate = {.options = {.probes = 200,
                                    .probe_size = 64 * KIB,
                                    .throughput_size = 256 * MIB,
                                    .connections = 4,
                                    .time_limit_ms = 30 * SECOND_MS}};
    bool as_json = false;
    int status;
    if (!parse_options(&gate.options, &as_json, argc, argv, &status))
        return status;
    gate.urls = json_array();
    gate.checks = json_array();
    check_release(&gate);
    check_nodes(&gate);
    check_reads(&gate);
    status = report(&gate, as_json);
    json_decref(gate.release);
    json_decref(gate.urls);
    json_decref(gate.checks);
    return status;
}

const struct command gate_command = {
    .name = "gate",
    .operands = "RELEASE | ORIGIN/PATH...",
    .summary = "Check that a release is fit to roll out",
    .description = "For a deployment pipeline. Checks that the release or alias is complete and "
                   "survives the loss of a node, that the nodes are healthy, and that real reads "
                   "succeed and meet the thresholds given. With objects in place of a release, it "
                   "checks the nodes and the reads. Exits 1 on a breach.",
    .example = "nearshard gate v2 --max-p99 50ms --min-throughput 500MB/s --min-hit-ratio 100%\n"
               "nearshard gate prod --region http://cache.eu.example.com:8471 --json",
    .least_operands = 1,
    .most_operands = OBJECTS_MAX,
    .run = run,
};
