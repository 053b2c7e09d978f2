#include "cache/ram/shelf.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/checksum.h"
#include "base/metrics.h"

/* A place is a slab's number and a row's number in it, 16 bits each. */
enum {
    PLACE_BITS = 16,
    SLABS_MAX = 1 << PLACE_BITS,
    INDEX_BYTES_PER_ROW = 24
};

#define HUGE_PAGE_SIZE (2 * MIB)

struct row {
    struct s3fifo_node node;
    struct row_key key;
    uint8_t bytes[];
};

void shelf_init(struct shelf *shelf, size_t row_capacity)
{
    *shelf = (struct shelf){.stride = round_up(sizeof(struct row) + row_capacity, 16)};
    shelf->rows_per_slab = min_u64(SLAB_SIZE / shelf->stride, 1 << PLACE_BITS);
    s3fifo_init(&shelf->fifo);
}

void shelf_free(struct shelf *shelf)
{
    free(shelf->slabs);
    free(shelf->index);
    s3fifo_free(&shelf->fifo);
}

size_t shelf_slab_cost(const struct shelf *shelf)
{
    return SLAB_SIZE + shelf->rows_per_slab * (INDEX_BYTES_PER_ROW + S3FIFO_GHOST_BYTES);
}

/* The top bit keeps index entries from being 0. */
static uint32_t tag_of(struct row_key key)
{
    return (uint32_t)(scramble(key.table * 0x9e3779b97f4a7c15U + key.offset) >> 32) | 1U << 31;
}

static uint32_t nth_place(const struct shelf *shelf, size_t n)
{
    return (uint32_t)(n / shelf->rows_per_slab << PLACE_BITS | n % shelf->rows_per_slab);
}

static struct row *row_at(const struct shelf *shelf, uint32_t place)
{
    uint8_t *slab = shelf->slabs[place >> PLACE_BITS];
    return (struct row *)(void *)(slab + (place & (SLABS_MAX - 1)) * shelf->stride);
}

/* The index entry of the key, or the empty one where it would go. */
static uint64_t *locate(const struct shelf *shelf, struct row_key key, uint32_t tag)
{
    size_t mask = shelf->index_size - 1;
    for (size_t at = tag & mask;; at = (at + 1) & mask) {
        uint64_t *entry = &shelf->index[at];
        if (*entry == 0)
            return entry;
        if (*entry >> 32 != tag)
            continue;
        const struct row *row = row_at(shelf, (uint32_t)*entry);
        if (row->key.table == key.table && row->key.offset == key.offset)
            return entry;
    }
}

/* Pulls later entries back over the gap, so that no search ends early. */
static void erase(struct shelf *shelf, const uint64_t *entry)
{
    size_t mask = shelf->index_size - 1;
    size_t gap = (size_t)(entry - shelf->index);
    for (size_t at = (gap + 1) & mask; shelf->index[at] != 0; at = (at + 1) & mask) {
        size_t home = (shelf->index[at] >> 32) & mask;
        if (((at - home) & mask) >= ((at - gap) & mask)) {
            shelf->index[gap] = shelf->index[at];
            gap = at;
        }
    }
    shelf->index[gap] = 0;
}

/* Every look-up lands on another page of it, so a large one gets huge pages. */
static uint64_t *allocate_index(size_t size)
{
    size_t bytes = size * sizeof(uint64_t);
    if (bytes < HUGE_PAGE_SIZE)
        return calloc(1, bytes);
    uint64_t *index = aligned_alloc(HUGE_PAGE_SIZE, bytes);
    if (!index)
        return NULL;
    madvise(index, bytes, MADV_HUGEPAGE);
    return memset(index, 0, bytes);
}

static bool fit_index(struct shelf *shelf, size_t slab_count)
{
    size_t wanted = slab_count * shelf->rows_per_slab * 3 / 2 + 1;
    if (shelf->index_size >= wanted && shelf->index_size < 4 * wanted)
        return true;
    size_t size = 2;
    while (size < wanted)
        size *= 2;
    uint64_t *index = allocate_index(size);
    if (!index)
        return false;
    for (size_t i = 0; i < shelf->index_size; i++) {
        if (shelf->index[i] == 0)
            continue;
        size_t at = (shelf->index[i] >> 32) & (size - 1);
        while (index[at] != 0)
            at = (at + 1) & (size - 1);
        index[at] = shelf->index[i];
    }
    free(shelf->index);
    shelf->index = index;
    shelf->index_size = size;
    return true;
}

bool shelf_add_slab(struct shelf *shelf, uint8_t *slab)
{
    if (shelf->slab_count == SLABS_MAX || !fit_index(shelf, shelf->slab_count + 1))
        return false;
    uint8_t **slabs = realloc(shelf->slabs, (shelf->slab_count + 1) * sizeof *slabs);
    if (!slabs)
        return false;
    slabs[shelf->slab_count++] = slab;
    shelf->slabs = slabs;
    return true;
}

/* Returns the place that it frees. */
static uint32_t evict(struct shelf *shelf)
{
    struct row *row = CONTAINER_OF(s3fifo_evict(&shelf->fifo, NULL), struct row, node);
    uint64_t *entry = locate(shelf, row->key, row->node.tag);
    uint32_t place = (uint32_t)*entry;
    erase(shelf, entry);
    metric_add(METRIC_EVICTIONS_ROWS, 1);
    return place;
}

static void move_row(struct shelf *shelf, uint32_t from, uint32_t to)
{
    struct row *row = row_at(shelf, from);
    *locate(shelf, row->key, row->node.tag) = (uint64_t)row->node.tag << 32 | to;
    memcpy(row_at(shelf, to), row, shelf->stride);
    s3fifo_moved(&row_at(shelf, to)->node);
}

uint8_t *shelf_remove_slab(struct shelf *shelf)
{
    if (shelf->slab_count == 0)
        return NULL;
    while (shelf->row_count > (shelf->slab_count - 1) * shelf->rows_per_slab) {
        uint32_t gap = evict(shelf);
        uint32_t last = nth_place(shelf, --shelf->row_count);
        if (gap != last)
            move_row(shelf, last, gap);
    }
    fit_index(shelf, --shelf->slab_count); /* A larger index serves as well. */
    return shelf->slabs[shelf->slab_count];
}

/* In passes, so that the cache misses of the whole batch overlap. */
void shelf_find(struct shelf *shelf, const struct row_key *keys, size_t count, const uint8_t **rows)
{
    if (shelf->row_count == 0) {
        memset(rows, 0, count * sizeof *rows);
        return;
    }
    uint32_t tags[SHELF_BATCH];
    size_t mask = shelf->index_size - 1;
    for (size_t i = 0; i < count; i++) {
        tags[i] = tag_of(keys[i]);
        __builtin_prefetch(&shelf->index[tags[i] & mask]);
    }
    for (size_t i = 0; i < count; i++) {
        size_t at = tags[i] & mask;
        while (shelf->index[at] != 0 && shelf->index[at] >> 32 != tags[i])
            at = (at + 1) & mask;
        if (shelf->index[at] != 0) {
            struct row *row = row_at(shelf, (uint32_t)shelf->index[at]);
            __builtin_prefetch(&row->node.uses);
            __builtin_prefetch(row->bytes + 32);
        }
    }
    for (size_t i = 0; i < count; i++) {
        uint64_t entry = *locate(shelf, keys[i], tags[i]);
        struct row *row = entry ? row_at(shelf, (uint32_t)entry) : NULL;
        rows[i] = row ? row->bytes : NULL;
        if (row)
            s3fifo_touch(&row->node);
    }
}

struct s3fifo_node *shelf_put(struct shelf *shelf, struct row_key key, const uint8_t *bytes,
                              size_t size)
{
    uint32_t tag = tag_of(key);
    if (shelf->slab_count == 0)
        return NULL;
    uint64_t entry = *locate(shelf, key, tag);
    if (entry != 0) {
        struct s3fifo_node *node = &row_at(shelf, (uint32_t)entry)->node;
        s3fifo_touch(node);
        return node;
    }
    uint32_t place = shelf_is_full(shelf) ? evict(shelf) : nth_place(shelf, shelf->row_count++);
    *locate(shelf, key, tag) = (uint64_t)tag << 32 | place;
    struct row *row = row_at(shelf, place);
    row->key = key;
    memcpy(row->bytes, bytes, size);
    s3fifo_insert(&shelf->fifo, &row->node, (uint64_t)tag << 32, 1);
    return &row->node;
}

struct s3fifo_node *shelf_nth(const struct shelf *shelf, size_t n, struct row_key *key)
{
    struct row *row = row_at(shelf, nth_place(shelf, n));
    *key = row->key;
    return &row->node;
}
