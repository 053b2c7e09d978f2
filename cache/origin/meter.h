/* Counts an origin's traffic, under its name and in the totals. Any thread. */
#ifndef CACHE_ORIGIN_METER_H
#define CACHE_ORIGIN_METER_H

#include <stdatomic.h>

#include "base/buffer.h"
#include "base/histogram.h"

struct cache;

/* Lives inside its origin, and starts zeroed. */
struct origin_meter {
    _Atomic uint64_t requests, errors, bytes;
    _Atomic uint64_t first_byte_ns, first_bytes[HISTOGRAM_BUCKETS];
};

void origin_count_requests(struct origin_meter *meter, uint64_t count);
void origin_count_error(struct origin_meter *meter);
void origin_count_bytes(struct origin_meter *meter, uint64_t length);
void origin_time_first_byte(struct origin_meter *meter, uint64_t ns);

/* Appends ORIGIN_METRICS for each name that is served. */
void origins_render_metrics(const struct cache *cache, struct buffer *out);

#endif
