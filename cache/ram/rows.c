#include "cache/ram/rows.h"

#include <stdlib.h>

#include "base/clock.h"
#include "cache/ram/shelf.h"

/* Sizes rise in steps of 16 bytes up to 256, then in eight steps per doubling up to 64 KiB. */
enum {
    LINEAR_CLASSES = 16,
    CLASS_COUNT = LINEAR_CLASSES + 8 * 8,
    ROW_SIZE_BITS = 17, /* In a key's table, below the version's serial. */
    WALK_BATCH = 256
};

struct size_class {
    pthread_rwlock_t lock; /* Guards the shelf. */
    struct shelf shelf;
    atomic_size_t slab_count; /* For choosing among classes without their locks. */
    _Atomic int64_t last_used;
};

struct rows {
    struct budget *budget;
    struct slabs *slabs;
    struct size_class classes[CLASS_COUNT];
};

static size_t class_capacity(size_t index)
{
    if (index < LINEAR_CLASSES)
        return 16 * (index + 1);
    index -= LINEAR_CLASSES;
    return (9 + index % 8) << (5 + index / 8);
}

static struct size_class *class_for(struct rows *rows, uint64_t size)
{
    if (size == 0 || size > CACHED_ROW_SIZE_MAX)
        return NULL;
    size_t index = 0;
    while (class_capacity(index) < size)
        index++;
    return &rows->classes[index];
}

static bool shrink(struct rows *rows, struct size_class *class)
{
    pthread_rwlock_wrlock(&class->lock);
    uint8_t *slab = shelf_remove_slab(&class->shelf);
    class->slab_count = class->shelf.slab_count;
    pthread_rwlock_unlock(&class->lock);
    if (slab) {
        slab_return(rows->slabs, slab, false);
        budget_release(rows->budget, RAM_ROWS, shelf_slab_cost(&class->shelf));
    }
    return slab != NULL;
}

static bool is_idle(const struct size_class *class)
{
    return clock_wall_ms() - class->last_used > (int64_t)ROWS_IDLE_MS;
}

/* An idle class if there is one, else the largest; NULL if all are empty. */
static struct size_class *pick_donor(struct rows *rows)
{
    struct size_class *donor = NULL;
    for (size_t i = 0; i < CLASS_COUNT; i++) {
        struct size_class *class = &rows->classes[i];
        if (class->slab_count == 0)
            continue;
        if (is_idle(class))
            return class;
        if (!donor || class->slab_count > donor->slab_count)
            donor = class;
    }
    return donor;
}

static bool evict_slab(void *rows)
{
    struct size_class *donor = pick_donor(rows);
    return donor && shrink(rows, donor);
}

/* Where this fails, new rows replace old ones of their class. */
static void try_to_grow(struct rows *rows, struct size_class *class)
{
    size_t cost = shelf_slab_cost(&class->shelf);
    if (!budget_favours_rows(rows->budget, cost)) {
        struct size_class *donor = pick_donor(rows);
        if (!donor || donor == class ||
            !(is_idle(donor) || donor->slab_count > class->slab_count + 1) || !shrink(rows, donor))
            return;
    }
    if (!budget_reserve(rows->budget, RAM_ROWS, cost, OVERDRAFT_NONE))
        return;
    uint8_t *slab = slab_take(rows->slabs);
    pthread_rwlock_wrlock(&class->lock);
    bool added = slab && shelf_is_full(&class->shelf) && shelf_add_slab(&class->shelf, slab);
    class->slab_count = class->shelf.slab_count;
    pthread_rwlock_unlock(&class->lock);
    if (added)
        return;
    if (slab)
        slab_return(rows->slabs, slab, false);
    budget_release(rows->budget, RAM_ROWS, cost);
}

struct rows *rows_create(struct budget *budget, struct slabs *slabs)
{
    struct rows *rows = calloc(1, sizeof *rows);
    if (!rows)
        return NULL;
    rows->budget = budget;
    rows->slabs = slabs;
    pthread_rwlockattr_t fair;
    pthread_rwlockattr_init(&fair);
    pthread_rwlockattr_setkind_np(&fair, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    for (size_t i = 0; i < CLASS_COUNT; i++) {
        pthread_rwlock_init(&rows->classes[i].lock, &fair);
        shelf_init(&rows->classes[i].shelf, class_capacity(i));
    }
    pthread_rwlockattr_destroy(&fair);
    budget->evictors[RAM_ROWS] = (struct evictor){evict_slab, rows};
    return rows;
}

/* The slabs go with their mapping. */
void rows_destroy(struct rows *rows)
{
    if (!rows)
        return;
    for (size_t i = 0; i < CLASS_COUNT; i++) {
        struct shelf *shelf = &rows->classes[i].shelf;
        budget_release(rows->budget, RAM_ROWS, shelf->slab_count * shelf_slab_cost(shelf));
        shelf_free(shelf);
        pthread_rwlock_destroy(&rows->classes[i].lock);
    }
    free(rows);
}

static struct row_key key_at(const struct row_batch *batch, size_t position)
{
    const struct row_table *table = &batch->table;
    return (struct row_key){batch->version_serial << ROW_SIZE_BITS | table->row_size,
                            table->offset + batch->ids[position] * table->row_size};
}

static void prefetch_row(const uint8_t *row, size_t size)
{
    for (size_t at = 0; row && at < min_u64(size, 1024); at += 64)
        __builtin_prefetch(row + at);
}

static size_t get_some(struct size_class *class, const struct row_batch *batch, size_t first,
                       uint32_t *missing)
{
    enum {
        COPY_AHEAD = 3
    };
    size_t count = min_u64(batch->count - first, SHELF_BATCH);
    size_t size = batch->table.row_size;
    struct row_key keys[SHELF_BATCH];
    const uint8_t *found[SHELF_BATCH + COPY_AHEAD] = {0};
    for (size_t i = 0; i < count; i++)
        keys[i] = key_at(batch, first + i);

    size_t missed = 0;
    pthread_rwlock_rdlock(&class->lock);
    shelf_find(&class->shelf, keys, count, found);
    for (size_t i = 0; i < count; i++) {
        prefetch_row(found[i + COPY_AHEAD], size);
        if (found[i])
            memcpy(batch->bytes + (first + i) * size, found[i], size);
        else
            missing[missed++] = (uint32_t)(first + i);
    }
    pthread_rwlock_unlock(&class->lock);
    return missed;
}

size_t rows_get(struct rows *rows, const struct row_batch *batch, uint32_t *missing)
{
    struct size_class *class = class_for(rows, batch->table.row_size);
    size_t missed = 0;
    if (!class) {
        for (; missed < batch->count; missed++)
            missing[missed] = (uint32_t)missed;
        return missed;
    }
    int64_t now = clock_wall_ms();
    if (llabs(now - class->last_used) > (int64_t)SECOND_MS)
        rows->budget->rows_read_at = class->last_used = now;
    for (size_t first = 0; first < batch->count; first += SHELF_BATCH)
        missed += get_some(class, batch, first, missing + missed);
    return missed;
}

void rows_put(struct rows *rows, const struct row_batch *batch, const uint32_t *positions,
              size_t count)
{
    size_t size = batch->table.row_size;
    struct size_class *class = class_for(rows, size);
    for (size_t done = 0; class && done < count;) {
        size_t end = min_u64(done + SHELF_BATCH, count);
        bool tried_to_grow = false;
        pthread_rwlock_wrlock(&class->lock);
        for (; done < end; done++) {
            if (!tried_to_grow && shelf_is_full(&class->shelf)) {
                pthread_rwlock_unlock(&class->lock);
                try_to_grow(rows, class);
                tried_to_grow = true;
                pthread_rwlock_wrlock(&class->lock);
            }
            struct s3fifo_node *node = shelf_put(&class->shelf, key_at(batch, positions[done]),
                                                 batch->bytes + positions[done] * size, size);
            if (node && batch->is_hot)
                s3fifo_promote(&class->shelf.fifo, node);
        }
        pthread_rwlock_unlock(&class->lock);
    }
}

static size_t describe_some(struct size_class *class, size_t first, struct hot_row *out)
{
    size_t count = 0;
    pthread_rwlock_rdlock(&class->lock);
    for (; count < WALK_BATCH && first + count < class->shelf.row_count; count++) {
        struct row_key key;
        const struct s3fifo_node *node = shelf_nth(&class->shelf, first + count, &key);
        out[count] =
            (struct hot_row){.version_serial = key.table >> ROW_SIZE_BITS,
                             .offset = key.offset,
                             .size = (uint32_t)(key.table % (1U << ROW_SIZE_BITS)),
                             .heat = (uint8_t)(4 * (node->queue == S3FIFO_MAIN) + node->uses)};
    }
    pthread_rwlock_unlock(&class->lock);
    return count;
}

void rows_visit(struct rows *rows, hot_row_visitor *visit, void *state)
{
    struct hot_row found[WALK_BATCH];
    for (size_t i = 0; i < CLASS_COUNT; i++)
        for (size_t first = 0, count; (count = describe_some(&rows->classes[i], first, found));
             first += count)
            visit(state, found, count);
}

/* False once there are no more. */
static bool demote_some(struct size_class *class, size_t first, uint64_t version_serial)
{
    pthread_rwlock_wrlock(&class->lock);
    size_t end = min_u64(first + WALK_BATCH, class->shelf.row_count);
    for (size_t n = first; n < end; n++) {
        struct row_key key;
        struct s3fifo_node *node = shelf_nth(&class->shelf, n, &key);
        if (key.table >> ROW_SIZE_BITS == version_serial)
            s3fifo_doom(&class->shelf.fifo, node);
    }
    pthread_rwlock_unlock(&class->lock);
    return end > first;
}

void rows_demote(struct rows *rows, uint64_t version_serial)
{
    for (size_t i = 0; i < CLASS_COUNT; i++)
        for (size_t first = 0; demote_some(&rows->classes[i], first, version_serial);)
            first += WALK_BATCH;
}
