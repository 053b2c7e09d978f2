/* Cached rows of about one size, packed without gaps into slabs, with an index and S3-FIFO.
 * Not locked; finding may run on many threads at once, and nothing else beside it. */
#ifndef CACHE_RAM_SHELF_H
#define CACHE_RAM_SHELF_H

#include "cache/ram/slabs.h"
#include "cache/s3fifo.h"

struct row_key {
    uint64_t table; /* Never reused for other bytes. */
    uint64_t offset;
};

struct shelf {
    size_t stride, rows_per_slab;
    uint8_t **slabs;
    size_t slab_count, row_count;
    uint64_t *index; /* Open addressing: a hash's upper half, then a row's place. 0 is empty. */
    size_t index_size;
    struct s3fifo fifo;
};

void shelf_init(struct shelf *shelf, size_t row_capacity);
/* Remove its slabs first. */
void shelf_free(struct shelf *shelf);
/* What a slab costs, with its rows' share of the index. */
size_t shelf_slab_cost(const struct shelf *shelf);

static inline bool shelf_is_full(const struct shelf *shelf)
{
    return shelf->row_count == shelf->slab_count * shelf->rows_per_slab;
}

/* False, leaving the slab with the caller, if memory runs out. */
bool shelf_add_slab(struct shelf *shelf, uint8_t *slab);
/* Evicts until a slab is empty, and hands that back. NULL if it has none. */
uint8_t *shelf_remove_slab(struct shelf *shelf);

#define SHELF_BATCH 64

/* Sets rows[i] to the bytes of keys[i] or to NULL, for up to SHELF_BATCH keys, and counts a use
 * of each. The pointers hold until the shelf is changed. */
void shelf_find(struct shelf *shelf, const struct row_key *keys, size_t count,
                const uint8_t **rows);
/* Copies the row, evicting another if full, or counts a use if it is there. Returns its place in
 * the queues, or NULL without a slab. */
struct s3fifo_node *shelf_put(struct shelf *shelf, struct row_key key, const uint8_t *bytes,
                              size_t size);
/* The nth of its `row_count` rows, in no order. */
struct s3fifo_node *shelf_nth(const struct shelf *shelf, size_t n, struct row_key *key);

#endif
