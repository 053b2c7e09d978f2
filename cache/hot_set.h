/* Which rows the row cache holds, hottest first: where they lie, and not their bytes. These calls
 * take long for a large set, so they are for any thread but a loop's. */
#ifndef CACHE_HOT_SET_H
#define CACHE_HOT_SET_H

#include "base/buffer.h"
#include "cache/version.h"

#define HOT_SET_FORMAT 1
#define HOT_SET_ENCODED_MAX (256 * MIB)

struct cache;

/* Rows of one version and size that are about equally hot. */
struct hot_run {
    struct version *version; /* Retained. */
    uint64_t row_size;
    const uint64_t *offsets; /* Rising. Each row lies within the version. */
    size_t count;
};

/* Starts zeroed. End it with hot_set_free(), after a failure too, and before the cache closes. */
struct hot_set {
    struct hot_run *runs;
    size_t run_count;
    uint64_t *offsets;
    size_t row_count;
};

typedef bool hot_set_filter(const struct version *version, const void *state);

/* The `most` hottest rows of the versions that a request could still get, and that `wants`, which
 * may be NULL. Fails if memory runs out. */
bool hot_set_take(struct hot_set *set, struct cache *cache, uint64_t most, hot_set_filter *wants,
                  const void *state, struct error *err);
void hot_set_free(struct hot_set *set);

/* The stored form, which has a format number and a checksum. It leaves out the coldest runs if
 * they would take it over HOT_SET_ENCODED_MAX. */
void hot_set_encode(const struct hot_set *set, struct buffer *out);
/* Leaves out the rows of origins that this cache lacks. Fails with ERROR_DAMAGED, or with
 * ERROR_INVALID for a later format. */
bool hot_set_decode(struct hot_set *set, struct cache *cache, struct text encoded,
                    struct error *err);

/* How many bytes of rows the row cache could hold now. */
uint64_t hot_set_room(const struct cache *cache);

#endif
