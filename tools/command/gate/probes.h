/* Timed range reads, spread evenly over some files and in turn over some nodes. They block. */
#ifndef TOOLS_COMMAND_GATE_PROBES_H
#define TOOLS_COMMAND_GATE_PROBES_H

#include "base/error.h"

#define PROBES_MAX 100000
#define PROBE_CONNECTIONS_MAX 64

struct probe_file {
    char *target; /* Encoded, from its first slash on. */
    uint64_t size;
};

struct probe_plan {
    const char *const *urls; /* Of nodes; at least one. */
    size_t url_count;
    const struct probe_file *files;
    size_t file_count;
    uint64_t count, size;     /* Of the reads. Where the files have too few places, some repeat. */
    uint64_t least_file_size; /* Smaller files are passed over. */
    uint64_t connections, time_limit_ms;
};

/* The caller zeroes it, and frees `latencies_us`. */
struct probe_results {
    uint64_t *latencies_us; /* Sorted, for each read that went well; connecting is not counted. */
    uint64_t done, failed;  /* The rest were cut off or never begun, for lack of time. */
    struct error first_failure;
    uint64_t bytes, elapsed_us; /* Of all reads together. */
    /* Of reads that went well, without repeats: all their bytes, and those from the origin. */
    uint64_t distinct_bytes, origin_bytes;
};

/* A read that fails is a result. This fails only if the reads cannot be made at all. */
bool probes_run(const struct probe_plan *plan, struct probe_results *results, struct error *err);
/* By nearest rank. There must be a read that went well. */
uint64_t probes_percentile_us(const struct probe_results *results, unsigned percent);

/* One HEAD. `size` may be NULL; otherwise the reply must state a length. */
bool probe_head(const char *url, const char *target, uint64_t time_limit_ms, uint64_t *size,
                struct error *err);

#endif
