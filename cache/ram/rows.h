/* Hot rows, kept one by one and apart from blocks, so that no download flushes them. Any thread. */
#ifndef CACHE_RAM_ROWS_H
#define CACHE_RAM_ROWS_H

#include "cache/gather.h"
#include "cache/ram/budget.h"
#include "cache/ram/slabs.h"

/* Larger rows are read from blocks every time. */
#define CACHED_ROW_SIZE_MAX (64 * KIB)

struct rows;

/* Rows in a caller's memory: that of ids[i] belongs at bytes + i * table.row_size. */
struct row_batch {
    uint64_t version_serial;
    struct row_table table;
    const uint64_t *ids;
    size_t count;
    uint8_t *bytes;
    bool is_hot; /* Known to be wanted often, so they skip the queue for newcomers. */
};

/* Becomes the budget's evictor of rows. NULL if memory runs out. */
struct rows *rows_create(struct budget *budget, struct slabs *slabs);
/* Accepts NULL. */
void rows_destroy(struct rows *rows);

/* Copies the rows that it has, writes the positions of the others to `missing`, and counts those.
 */
size_t rows_get(struct rows *rows, const struct row_batch *batch, uint32_t *missing);
/* Offers the rows at these positions. */
void rows_put(struct rows *rows, const struct row_batch *batch, const uint32_t *positions,
              size_t count);

/* As cache_visit_rows() and cache_demote_rows(). */
void rows_visit(struct rows *rows, hot_row_visitor *visit, void *state);
void rows_demote(struct rows *rows, uint64_t version_serial);

#endif
