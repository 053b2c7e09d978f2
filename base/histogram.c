#include "base/histogram.h"

#define PER_DECADE 5
#define DECADE(ns) (ns), (ns)*3 / 2, (ns)*5 / 2, (ns)*4, (ns)*6
#define US ((uint64_t)1000)
#define MS (1000 * US)
#define S (1000 * MS)

static const uint64_t bounds[HISTOGRAM_BUCKETS] = {DECADE(10 * US), DECADE(100 * US), DECADE(MS),
                                                   DECADE(10 * MS), DECADE(100 * MS), DECADE(S),
                                                   DECADE(10 * S),  DECADE(100 * S),  UINT64_MAX};

uint64_t histogram_bound_ns(size_t bucket)
{
    return bounds[bucket];
}

/* From the short end, where the requests are that cannot spare the time. */
size_t histogram_bucket_of(uint64_t ns)
{
    size_t bucket = 0;
    while (bucket + PER_DECADE < HISTOGRAM_BUCKETS && ns > bounds[bucket + PER_DECADE - 1])
        bucket += PER_DECADE;
    while (ns > bounds[bucket])
        bucket++;
    return bucket;
}

void histogram_add(struct histogram *sum, const struct histogram *more)
{
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
        sum->buckets[i] += more->buckets[i];
    sum->sum_ns += more->sum_ns;
}

void histogram_subtract(struct histogram *later, const struct histogram *earlier)
{
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
        later->buckets[i] -= earlier->buckets[i];
    later->sum_ns -= earlier->sum_ns;
}

uint64_t histogram_count(const struct histogram *histogram)
{
    uint64_t count = 0;
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
        count += histogram->buckets[i];
    return count;
}

uint64_t histogram_quantile_ns(const struct histogram *histogram, double share)
{
    uint64_t count = histogram_count(histogram);
    double rank = share * (double)count;
    uint64_t lower = 0;
    for (size_t i = 0; count > 0 && i < HISTOGRAM_BUCKETS - 1; lower = bounds[i++]) {
        double inside = (double)histogram->buckets[i];
        if (inside > 0 && rank <= inside)
            return lower + (uint64_t)((double)(bounds[i] - lower) * rank / inside);
        rank -= inside;
    }
    return lower;
}
