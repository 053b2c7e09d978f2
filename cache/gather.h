/* Copies scattered ranges of a version into the caller's memory. What is missing is fetched
 * together and sparsely. Used on one loop; the version's size must be known. */
#ifndef CACHE_GATHER_H
#define CACHE_GATHER_H

#include "base/span.h"
#include "cache/version.h"
#include "cache/wake.h"

struct cache;
struct gather;

struct byte_range {
    uint64_t offset, length;
};

/* Rows of equal size that lie one after another in a version. */
struct row_table {
    uint64_t offset, row_size, row_count;
};

/* Both retain the version, copy their list, and write the results one after another to `into`,
 * which must live until closing and is written only from within these calls and gather_poll().
 * Ranges and ids must lie within the version. On failure they return NULL and fill err. */
struct gather *gather_ranges(struct version *version, const struct byte_range *ranges, size_t count,
                             uint8_t *into, const struct read_options *options, struct error *err);
/* Goes through the row cache. A table that is in use and fits is filled in the background. */
struct gather *gather_rows(struct version *version, const struct row_table *table,
                           const uint64_t *ids, size_t count, uint8_t *into,
                           const struct read_options *options, struct error *err);
/* The same, to load rows that are known to be hot: they are kept as if they had been read often,
 * count as neither hits nor misses, and start no background fill. */
struct gather *gather_hot_rows(struct version *version, const struct row_table *table,
                               const uint64_t *ids, size_t count, uint8_t *into,
                               const struct read_options *options, struct error *err);

/* FLOW_END once all is written, FLOW_WAIT until woken, or FLOW_ERROR as for reader_next(). */
enum flow gather_poll(struct gather *gather, struct error *err);
/* The farthest tier that it has read from; or, after FLOW_WAIT, the one that it waits for. */
enum tier gather_tier(const struct gather *gather);
/* At any time. Accepts NULL. */
void gather_close(struct gather *gather);

/* A row in the row cache, which knows it by these three whatever its table. */
struct hot_row {
    uint64_t version_serial, offset;
    uint32_t size;
    uint8_t heat; /* From 0 to 7, the hottest. */
};

typedef void hot_row_visitor(void *state, const struct hot_row *rows, size_t count);

/* These two walk the whole row cache, so they are not for loops. They lock it for a few rows at a
 * time, and may miss or repeat rows that move meanwhile. `visit` is called with no lock held. */
void cache_visit_rows(struct cache *cache, hot_row_visitor *visit, void *state);
/* Makes a version's rows the first to leave, but for those that are read again before then. */
void cache_demote_rows(struct cache *cache, uint64_t version_serial);

#endif
