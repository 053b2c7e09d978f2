#include "cache/origin/meter.h"

#include "base/metrics.h"
#include "base/metrics_text.h"
#include "cache/origins.h"

#define AS_IDENTIFIER(id, ...) ROW_##id,
enum row {
    ORIGIN_METRICS(AS_IDENTIFIER) ROW_COUNT
};
#undef AS_IDENTIFIER

void origin_count_requests(struct origin_meter *meter, uint64_t count)
{
    meter->requests += count;
    metric_add(METRIC_ORIGIN_REQUESTS, (int64_t)count);
}

void origin_count_error(struct origin_meter *meter)
{
    meter->errors++;
    metric_add(METRIC_ORIGIN_ERRORS, 1);
}

void origin_count_bytes(struct origin_meter *meter, uint64_t length)
{
    meter->bytes += length;
    metric_add(METRIC_ORIGIN_BYTES, (int64_t)length);
}

void origin_time_first_byte(struct origin_meter *meter, uint64_t ns)
{
    meter->first_byte_ns += ns;
    meter->first_bytes[histogram_bucket_of(ns)]++;
    timing_observe(TIMING_ORIGIN_FIRST_BYTE, ns);
}

struct reading {
    uint64_t counts[ROW_COUNT];
    struct histogram first_byte;
};

/* A name keeps its counts when a reload points it elsewhere. False unless this is the first slot
 * with its name and that name is served, so that a reload under way cannot show one twice. */
static bool read_name(const struct cache *cache, const struct origin *first, struct reading *sum)
{
    *sum = (struct reading){0};
    bool is_served = false;
    const struct origin *origin;
    for (size_t slot = 0; (origin = origins_at(cache, slot)); slot++) {
        if (!text_equals(origin->name, first->name))
            continue;
        if (slot < first->slot)
            return false;
        is_served |= !origin->is_retired;
        sum->counts[ROW_REQUESTS] += origin->meter.requests;
        sum->counts[ROW_ERRORS] += origin->meter.errors;
        sum->counts[ROW_BYTES] += origin->meter.bytes;
        sum->first_byte.sum_ns += origin->meter.first_byte_ns;
        for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
            sum->first_byte.buckets[i] += origin->meter.first_bytes[i];
    }
    return is_served;
}

void origins_render_metrics(const struct cache *cache, struct buffer *out)
{
    static const struct metric_spec specs[] = {ORIGIN_METRICS(METRIC_SPEC)};
    struct buffer labels = {0};
    for (enum row row = 0; row < ROW_COUNT; row++) {
        metrics_render_head(out, &specs[row]);
        const struct origin *origin;
        for (size_t slot = 0; (origin = origins_at(cache, slot)); slot++) {
            struct reading sum;
            if (!read_name(cache, origin, &sum))
                continue;
            labels.length = 0;
            metrics_add_label(&labels, "origin", origin->name);
            if (row == ROW_FIRST_BYTE)
                metrics_render_histogram(out, &specs[row], buffer_text(&labels), &sum.first_byte);
            else
                metrics_render_sample(out, &specs[row], buffer_text(&labels), sum.counts[row]);
        }
    }
    out->failed |= labels.failed;
    buffer_free(&labels);
}
