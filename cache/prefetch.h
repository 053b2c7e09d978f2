/* Fills that no request waits for, at the lowest priority. Any thread. They are best efforts: one
 * that fails, or that finds 4,096 others waiting, is dropped. The trace is copied. */
#ifndef CACHE_PREFETCH_H
#define CACHE_PREFETCH_H

#include "base/trace.h"
#include "cache/version.h"

struct cache;

/* Stores this node's part of the range, unless that is more than table_fill_percent of its cache
 * and more than a block. */
void prefetch_range(struct version *version, uint64_t offset, uint64_t length,
                    const struct trace *trace);
/* The same on every node of the cluster, at most once a minute for one table. */
void prefetch_table(struct version *version, uint64_t offset, uint64_t length,
                    const struct trace *trace);

struct prefetcher;

/* Runs on the cache's loop. NULL if memory runs out. */
struct prefetcher *prefetcher_create(struct cache *cache);
/* Stop the loop first. Accepts NULL. */
void prefetcher_destroy(struct prefetcher *prefetcher);

#endif
