/* What real reads show: failures, latency, hit ratio and throughput. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/json_read.h"
#include "config/units.h"
#include "tools/command/call.h"
#include "tools/command/gate/checks.h"
#include "tools/command/gate/probes.h"

#define THROUGHPUT_READ_SIZE (16 * MIB)

struct reading {
    struct gate *gate;
    const char **urls;
    struct probe_file *files;
    struct probe_plan plan;
    struct probe_results small, large;
    uint64_t fetched_bytes; /* By the whole cluster from its origins, during the small reads. */
};

static bool add_file(struct reading *reading, const char *release, const char *path, uint64_t size,
                     struct error *err)
{
    struct buffer target = {0};
    buffer_printf(&target, release ? "/releases/%s/" : "/%s", release ? release : "");
    buffer_append_url_path(&target, text_of(path));
    reading->files[reading->plan.file_count++] = (struct probe_file){target.data, size};
    return !target.failed || error_no_memory(err);
}

/* An alias is read by its release's name, in case it is switched meanwhile. */
static bool list_files(struct reading *reading, struct error *err)
{
    const struct gate *gate = reading->gate;
    const json_t *files = json_object_get(gate->release, "files");
    size_t count = json_array_size(files);
    while (!gate->release && gate->options.objects[count])
        count++;
    reading->plan.files = reading->files = calloc(count + 1, sizeof *reading->files);
    if (!reading->files)
        return error_no_memory(err);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        const json_t *file = json_array_get(files, i);
        ok = file ? add_file(reading, json_string_or(gate->release, "release", ""),
                             json_string_or(file, "path", ""), json_u64_at(file, "size"), err)
                  : add_file(reading, NULL, gate->options.objects[i], 0, err) &&
                        probe_head(reading->urls[0], reading->files[i].target,
                                   gate->options.time_limit_ms, &reading->files[i].size, err);
    }
    return ok;
}

static bool list_urls(struct reading *reading, struct error *err)
{
    const json_t *urls = reading->gate->urls;
    reading->plan.url_count = json_array_size(urls);
    reading->plan.urls = reading->urls = calloc(json_array_size(urls), sizeof *reading->urls);
    for (size_t i = 0; reading->urls && i < json_array_size(urls); i++)
        reading->urls[i] = json_string_value(json_array_get(urls, i));
    return reading->urls || error_no_memory(err);
}

/* A complete release never needs its origin, so other traffic is not held against it. */
static bool count_fetched(const struct gate *gate, uint64_t *bytes, struct error *err)
{
    *bytes = 0;
    if (strcmp(json_string_or(gate->release, "state", ""), "complete") == 0)
        return true;
    json_t *traffic = call_admin(gate->options.admin, "/v1/traffic", NULL, err);
    *bytes = json_u64_at(traffic, "origin_bytes");
    bool ok = traffic != NULL;
    json_decref(traffic);
    return ok;
}

static bool read_small(struct reading *reading, struct error *err)
{
    uint64_t before, after;
    if (!list_urls(reading, err) || !count_fetched(reading->gate, &before, err) ||
        !list_files(reading, err) || !probes_run(&reading->plan, &reading->small, err) ||
        !count_fetched(reading->gate, &after, err))
        return false;
    reading->fetched_bytes = after - before; /* Huge, and so safe, if a member was lost. */
    return true;
}

static bool read_large(struct reading *reading, struct error *err)
{
    struct probe_plan plan = reading->plan;
    uint64_t size = reading->gate->options.throughput_size;
    plan.size = min_u64(size, THROUGHPUT_READ_SIZE);
    plan.count = divide_up(size, plan.size);
    /* Many small files beside the weights would turn this into another measure of latency. */
    for (size_t i = 0; i < plan.file_count; i++)
        plan.least_file_size =
            max_u64(plan.least_file_size, min_u64(plan.files[i].size, plan.size));
    return probes_run(&plan, &reading->large, err);
}

static enum verdict judge(bool has_threshold, bool is_met)
{
    return !has_threshold ? VERDICT_INFO : is_met ? VERDICT_PASS : VERDICT_FAIL;
}

static void check_outcomes(const struct reading *reading)
{
    const struct probe_results *small = &reading->small, *large = &reading->large;
    uint64_t failed = small->failed + large->failed, all = failed + small->done + large->done;
    json_t *value = json_integer((json_int_t)failed), *limit = json_integer(0);
    if (failed > 0)
        gate_record(reading->gate, "reads", VERDICT_FAIL, value, limit,
                    "%" PRIu64 " of %" PRIu64 " failed, the first at %s", failed, all,
                    (small->failed ? small : large)->first_failure.message);
    else if (small->done < reading->plan.count)
        gate_record(reading->gate, "reads", VERDICT_FAIL, value, limit,
                    "only %" PRIu64 " of %" PRIu64 " ended within --time-limit", small->done,
                    reading->plan.count);
    else
        gate_record(reading->gate, "reads", VERDICT_PASS, value, limit,
                    "none of %" PRIu64 " failed", all);
}

static void check_latency(const struct reading *reading, const char *check, unsigned percent,
                          uint64_t most_ms)
{
    double ms = (double)probes_percentile_us(&reading->small, percent) / 1000;
    char limit[48] = "";
    if (most_ms)
        snprintf(limit, sizeof limit, ", at most %" PRIu64 " ms", most_ms);
    gate_record(reading->gate, check, judge(most_ms, ms <= (double)most_ms), json_real(ms),
                most_ms ? json_integer((json_int_t)most_ms) : NULL, "%.1f ms%s", ms, limit);
}

/* Cache-Status says "peer" also where that peer went to the origin, and says "ram" of bytes that
 * came with the look-up for an object's size. So what the cluster fetched counts as missed too. */
static void check_hit_ratio(const struct reading *reading)
{
    const struct probe_results *small = &reading->small;
    uint64_t missed =
        max_u64(small->origin_bytes, min_u64(reading->fetched_bytes, small->distinct_bytes));
    double ratio =
        (double)(small->distinct_bytes - missed) / (double)max_u64(small->distinct_bytes, 1);
    double least = reading->gate->options.min_hit_ratio;
    char limit[48] = "";
    if (least > 0)
        snprintf(limit, sizeof limit, ", at least %g%%", 100 * least);
    gate_record(reading->gate, "hit_ratio", judge(least > 0, ratio >= least), json_real(ratio),
                least > 0 ? json_real(least) : NULL, "%.1f%%%s", 100 * ratio, limit);
}

static void check_throughput(const struct reading *reading)
{
    uint64_t rate =
        (uint64_t)((double)reading->large.bytes * 1e6 / (double)reading->large.elapsed_us);
    uint64_t least = reading->gate->options.min_throughput;
    char size[UNIT_TEXT_SIZE], limit[UNIT_TEXT_SIZE + 16] = "";
    if (least)
        snprintf(limit, sizeof limit, ", at least %s/s", size_describe(least, size));
    gate_record(reading->gate, "throughput", judge(least, rate >= least),
                json_integer((json_int_t)rate), least ? json_integer((json_int_t)least) : NULL,
                "%s/s%s", size_describe(rate, size), limit);
}

void check_reads(struct gate *gate)
{
    const struct gate_options *options = &gate->options;
    if (json_array_size(gate->urls) == 0 || (options->release && !gate->release)) {
        gate_record(gate, "reads", VERDICT_FAIL, NULL, NULL, "not tried, for the reason above");
        return;
    }
    struct reading reading = {.gate = gate,
                              .plan = {.count = options->probes,
                                       .size = options->probe_size,
                                       .connections = options->connections,
                                       .time_limit_ms = options->time_limit_ms}};
    struct error err;
    bool ok = read_small(&reading, &err) && (reading.small.done == 0 || read_large(&reading, &err));
    if (ok)
        check_outcomes(&reading);
    else
        gate_record(gate, "reads", VERDICT_FAIL, NULL, NULL, "%s", err.message);
    if (ok && reading.small.done > 0) {
        check_latency(&reading, "p95", 95, options->max_p95_ms);
        check_latency(&reading, "p99", 99, options->max_p99_ms);
        check_hit_ratio(&reading);
        check_throughput(&reading);
    }
    for (size_t i = 0; i < reading.plan.file_count; i++)
        free(reading.files[i].target);
    free(reading.files);
    free(reading.urls);
    free(reading.small.latencies_us);
    free(reading.large.latencies_us);
}
