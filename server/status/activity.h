/* What nodes did over a stretch of time, as plain values that add up over a cluster. Any thread. */
#ifndef SERVER_STATUS_ACTIVITY_H
#define SERVER_STATUS_ACTIVITY_H

#include <jansson.h>
#include <stdbool.h>

#include "base/histogram.h"

/* The names are those by which nodes of different builds understand each other. */
/* clang-format off */
#define ACTIVITY_RATES(X) \
    /* What a point of a chart needs comes first. Tiers are in the order of enum tier. */ \
    X(REQUESTS) X(RAM_BYTES) X(DISK_BYTES) X(PEER_BYTES) X(ORIGIN_BYTES) \
    X(RAM_REQUESTS) X(DISK_REQUESTS) X(PEER_REQUESTS) X(ORIGIN_REQUESTS) \
    X(OBJECT_REQUESTS) X(ROWS_REQUESTS) X(TENSORS_REQUESTS) \
    X(ERRORS) X(ROW_HITS) X(ROW_MISSES) X(WORKER_NS) \
    X(FETCHED_BYTES) X(WRITTEN_BYTES) X(RECEIVED_BYTES) X(SENT_BYTES) \
    X(ORIGIN_SEGMENTS) X(PEER_SEGMENTS) X(CLIENT_SEGMENTS) \
    X(ORIGIN_LOSSES) X(PEER_LOSSES) X(CLIENT_LOSSES) \
    /* Of the looks at what waits: all of them, those that found some, and how many they found. */ \
    X(LOOKS) X(THROTTLED_LOOKS) \
    X(ORIGIN_LOOKS) X(DISK_LOOKS) X(PEER_LOOKS) X(CLIENT_LOOKS) \
    X(ORIGIN_WAITS) X(DISK_WAITS) X(PEER_WAITS) X(CLIENT_WAITS)

/* Clients' times to the first byte, in the order of their rates; then one for each part. */
#define ACTIVITY_TIMES(X) \
    X(ALL) X(RAM) X(DISK) X(PEER) X(ORIGIN) X(OBJECT) X(ROWS) X(TENSORS) \
    X(ORIGIN_ANSWER) X(DISK_READ) X(PEER_ANSWER) X(CLIENT_ROUND_TRIP)

#define AS_RATE(name) RATE_##name,
#define AS_TIME(name) TIME_##name,
enum rate { ACTIVITY_RATES(AS_RATE) RATE_COUNT };
enum time_kind { ACTIVITY_TIMES(AS_TIME) TIME_COUNT };
#undef AS_RATE
#undef AS_TIME

/* What work can wait for, from the farthest upstream. */
enum part { PART_ORIGIN, PART_DISK, PART_PEER, PART_CLIENT, PART_COUNT };
/* clang-format on */

#define TIER_KINDS 4
#define ROUTE_KINDS 3

/* Totals since the process began. */
struct reading {
    uint64_t taken_ns;
    uint64_t counts[RATE_COUNT];
    struct histogram times[TIME_COUNT];
};

struct activity {
    double rates[RATE_COUNT]; /* For each second. */
    struct histogram times[TIME_COUNT];
};

/* Looks at what is waiting now, and adds that to the counts of looks and waits. */
void reading_look(struct reading *reading);
/* Brings all the rest up to date, from the metrics. */
void reading_refresh(struct reading *reading);

void activity_between(const struct reading *earlier, const struct reading *later,
                      struct activity *out);
/* For another node; `is_point` keeps only what a chart needs. NULL if memory runs out. */
json_t *activity_encode(const struct activity *activity, bool is_point);
/* Adds what was encoded. Whatever is absent or malformed counts as nothing. */
void activity_add(struct activity *sum, const json_t *encoded);

/* The share of the time in which something waited for the part; meaningless for a sum. */
double activity_waiting(const struct activity *activity, enum part part);

/* These give the report's values, or NULL if memory runs out. */

/* To four digits. */
json_t *figure_to_json(double value);
/* The percentiles in milliseconds, or null if nothing was timed. */
json_t *latency_to_json(const struct histogram *times);
/* Takes a share for each part. */
json_t *waiting_to_json(const double shares[static PART_COUNT]);

#endif
