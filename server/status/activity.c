#include "server/status/activity.h"

#include <math.h>

#include "base/clock.h"
#include "base/json_build.h"
#include "base/json_read.h"
#include "base/macros.h"
#include "base/metrics.h"

#define RATE_MOST 1e15 /* Keeps any sum of them an integer's worth. */

#define AS_NAME(name) #name,
static const char *const rate_names[] = {ACTIVITY_RATES(AS_NAME)};
static const char *const time_names[] = {ACTIVITY_TIMES(AS_NAME)};
#undef AS_NAME

/* Threads count apart, so a sum that is taken meanwhile can dip below zero. */
static uint64_t level(enum metric metric)
{
    int64_t value = metric_value(metric);
    return value > 0 ? (uint64_t)value : 0;
}

void reading_look(struct reading *reading)
{
    const uint64_t waits[PART_COUNT] = {
        [PART_ORIGIN] = level(METRIC_WAITING_ORIGIN),
        [PART_DISK] = level(METRIC_WAITING_DISK) + level(METRIC_DISK_WRITES_PENDING),
        [PART_PEER] = level(METRIC_WAITING_PEER),
        [PART_CLIENT] = level(METRIC_WAITING_CLIENT),
    };
    reading->counts[RATE_LOOKS]++;
    reading->counts[RATE_THROTTLED_LOOKS] += level(METRIC_FILLS_THROTTLED) > 0;
    for (size_t part = 0; part < PART_COUNT; part++) {
        reading->counts[RATE_ORIGIN_LOOKS + part] += waits[part] > 0;
        reading->counts[RATE_ORIGIN_WAITS + part] += waits[part];
    }
}

static void add_timing(struct reading *reading, size_t kind, enum timing timing)
{
    struct histogram times = timing_read(timing);
    histogram_add(&reading->times[kind], &times);
}

static void read_times(struct reading *reading)
{
    /* Each is followed by one for each tier. */
    static const enum timing tierless[ROUTE_KINDS] = {
        TIMING_FIRST_BYTE_OBJECT_NONE, TIMING_FIRST_BYTE_ROWS_NONE, TIMING_FIRST_BYTE_TENSORS_NONE};
    memset(reading->times, 0, sizeof reading->times);
    for (size_t route = 0; route < ROUTE_KINDS; route++) {
        add_timing(reading, TIME_OBJECT + route, tierless[route]);
        for (size_t tier = 0; tier < TIER_KINDS; tier++) {
            struct histogram times = timing_read((enum timing)(tierless[route] + 1 + tier));
            histogram_add(&reading->times[TIME_OBJECT + route], &times);
            histogram_add(&reading->times[TIME_RAM + tier], &times);
        }
        histogram_add(&reading->times[TIME_ALL], &reading->times[TIME_OBJECT + route]);
    }
    add_timing(reading, TIME_ORIGIN_ANSWER, TIMING_ORIGIN_FIRST_BYTE);
    add_timing(reading, TIME_DISK_READ, TIMING_DISK_READ_SMALL);
    add_timing(reading, TIME_DISK_READ, TIMING_DISK_READ_LARGE);
    add_timing(reading, TIME_PEER_ANSWER, TIMING_PEER_FIRST_BYTE);
    add_timing(reading, TIME_CLIENT_ROUND_TRIP, TIMING_TCP_MIN_RTT_CLIENT);
}

void reading_refresh(struct reading *reading)
{
    static const struct {
        enum rate rate;
        enum metric metric;
    } sources[] = {
        {RATE_RAM_BYTES, METRIC_READ_BYTES_RAM},
        {RATE_DISK_BYTES, METRIC_READ_BYTES_DISK},
        {RATE_PEER_BYTES, METRIC_READ_BYTES_PEER},
        {RATE_ORIGIN_BYTES, METRIC_READ_BYTES_ORIGIN},
        {RATE_ERRORS, METRIC_REPLIES_5XX},
        {RATE_ROW_HITS, METRIC_ROW_HITS},
        {RATE_ROW_MISSES, METRIC_ROW_MISSES},
        {RATE_WORKER_NS, METRIC_WORKER_CPU_NS},
        {RATE_FETCHED_BYTES, METRIC_ORIGIN_BYTES},
        {RATE_WRITTEN_BYTES, METRIC_DISK_WRITTEN_BYTES},
        {RATE_RECEIVED_BYTES, METRIC_PEER_BYTES},
        {RATE_SENT_BYTES, METRIC_SENT_BYTES},
        {RATE_ORIGIN_SEGMENTS, METRIC_TCP_RECEIVED_ORIGIN},
        {RATE_PEER_SEGMENTS, METRIC_TCP_RECEIVED_PEER},
        {RATE_CLIENT_SEGMENTS, METRIC_TCP_SENT_CLIENT},
        {RATE_ORIGIN_LOSSES, METRIC_TCP_OUT_OF_ORDER_ORIGIN},
        {RATE_PEER_LOSSES, METRIC_TCP_OUT_OF_ORDER_PEER},
        {RATE_CLIENT_LOSSES, METRIC_TCP_RETRANSMITS_CLIENT},
    };
    reading->taken_ns = clock_ns();
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        reading->counts[sources[i].rate] = level(sources[i].metric);
    read_times(reading);
    reading->counts[RATE_REQUESTS] = histogram_count(&reading->times[TIME_ALL]);
    for (size_t i = 0; i < TIER_KINDS + ROUTE_KINDS; i++)
        reading->counts[RATE_RAM_REQUESTS + i] = histogram_count(&reading->times[TIME_RAM + i]);
}

void activity_between(const struct reading *earlier, const struct reading *later,
                      struct activity *out)
{
    double seconds = (double)max_u64(later->taken_ns - earlier->taken_ns, 1) / 1e9;
    for (size_t i = 0; i < RATE_COUNT; i++)
        out->rates[i] = (double)(later->counts[i] - earlier->counts[i]) / seconds;
    for (size_t i = 0; i < TIME_COUNT; i++) {
        out->times[i] = later->times[i];
        histogram_subtract(&out->times[i], &earlier->times[i]);
    }
}

/* Each bucket that is not empty, and its count. */
static json_t *encode_times(const struct histogram *times)
{
    json_t *pairs = json_array();
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        if (times->buckets[i] == 0)
            continue;
        json_push(&pairs, json_integer((json_int_t)i));
        json_push(&pairs, json_integer((json_int_t)times->buckets[i]));
    }
    return pairs;
}

json_t *activity_encode(const struct activity *activity, bool is_point)
{
    json_t *encoded = json_object();
    for (size_t i = 0; i < (is_point ? RATE_RAM_REQUESTS : RATE_COUNT); i++)
        if (activity->rates[i] > 0)
            json_put(&encoded, rate_names[i], json_real(activity->rates[i]));
    for (size_t i = 0; i < (is_point ? TIME_RAM : TIME_COUNT); i++)
        if (histogram_count(&activity->times[i]) > 0)
            json_put(&encoded, time_names[i], encode_times(&activity->times[i]));
    return encoded;
}

static void add_times(struct histogram *sum, const json_t *pairs)
{
    for (size_t i = 0; i + 1 < json_array_size(pairs); i += 2) {
        json_int_t bucket = json_integer_value(json_array_get(pairs, i));
        json_int_t count = json_integer_value(json_array_get(pairs, i + 1));
        if (bucket >= 0 && bucket < HISTOGRAM_BUCKETS && count > 0)
            sum->buckets[bucket] += (uint64_t)count;
    }
}

void activity_add(struct activity *sum, const json_t *encoded)
{
    for (size_t i = 0; i < RATE_COUNT; i++) {
        double rate = json_real_at(encoded, rate_names[i]);
        sum->rates[i] += fmin(fmax(rate, 0), RATE_MOST);
    }
    for (size_t i = 0; i < TIME_COUNT; i++)
        add_times(&sum->times[i], json_object_get(encoded, time_names[i]));
}

double activity_waiting(const struct activity *activity, enum part part)
{
    double looks = activity->rates[RATE_LOOKS];
    return looks > 0 ? activity->rates[RATE_ORIGIN_LOOKS + part] / looks : 0;
}

json_t *figure_to_json(double value)
{
    double scale = value > 1e-9 ? pow(10, fmax(3 - floor(log10(value)), 0)) : 1;
    return json_real(round(value * scale) / scale);
}

static json_t *percentile_to_json(const struct histogram *times, double share)
{
    return figure_to_json((double)histogram_quantile_ns(times, share) / 1e6);
}

json_t *latency_to_json(const struct histogram *times)
{
    if (histogram_count(times) == 0)
        return json_null();
    return json_pack("{so so so}", "p50_ms", percentile_to_json(times, 0.5), "p95_ms",
                     percentile_to_json(times, 0.95), "p99_ms", percentile_to_json(times, 0.99));
}

json_t *waiting_to_json(const double shares[static PART_COUNT])
{
    static const char *const names[PART_COUNT] = {"origin", "disk", "peer", "client"};
    json_t *waiting = json_object();
    for (size_t part = 0; part < PART_COUNT; part++)
        json_put(&waiting, names[part], figure_to_json(shares[part]));
    return waiting;
}
