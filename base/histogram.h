/* Durations counted in buckets, as plain values that can be added and subtracted. base/metrics.h
 * has those that the process keeps. */
#ifndef BASE_HISTOGRAM_H
#define BASE_HISTOGRAM_H

#include <stddef.h>
#include <stdint.h>

/* Bounds are 1, 1.5, 2.5, 4 and 6 times each power of ten, from 10 us to 600 s. The last bucket has
 * no bound. */
#define HISTOGRAM_BUCKETS 41

struct histogram {
    uint64_t buckets[HISTOGRAM_BUCKETS]; /* Each duration is in one alone. */
    uint64_t sum_ns;
};

/* The longest duration in the bucket; UINT64_MAX for the last. */
uint64_t histogram_bound_ns(size_t bucket);
size_t histogram_bucket_of(uint64_t ns);

void histogram_add(struct histogram *sum, const struct histogram *more);
/* Leaves what was observed between an earlier reading and this one. */
void histogram_subtract(struct histogram *later, const struct histogram *earlier);
uint64_t histogram_count(const struct histogram *histogram);
/* For a share from 0 to 1. It interpolates as Prometheus does, so the two agree. 0 if it is empty,
 * and at most the last bound. */
uint64_t histogram_quantile_ns(const struct histogram *histogram, double share);

#endif
