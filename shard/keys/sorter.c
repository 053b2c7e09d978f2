#include "shard/keys/sorter.h"

#include <stdlib.h>

#include "base/buffer.h"

#define DIGIT_BITS 11
#define DIGIT_VALUES (1U << DIGIT_BITS)
#define RUN_BUFFER_MIN (4 * KIB)
#define RECORD_HEAD (sizeof(uint64_t) + 1)
#define PREFETCH_AHEAD 16

struct item {
    uint64_t order;
    const uint8_t *record; /* A length, then the data. */
};

/* A sorted stretch of the file. */
struct run {
    struct spool_reader reader;
    struct sort_record next;
};

struct sorter {
    struct spool *spool;
    uint64_t memory;

    /* Items grow from the start of the arena, with room for a copy of them, and records from its
     * end. */
    struct item *arena;
    size_t count, record_bytes;

    struct buffer runs; /* struct run */
    struct run **heap;  /* Once merging. The first is the run that was last read from. */
    size_t heap_count;
};

static struct run *run_at(const struct sorter *sorter, size_t i)
{
    return (struct run *)(void *)sorter->runs.data + i;
}

static size_t run_count(const struct sorter *sorter)
{
    return sorter->runs.length / sizeof(struct run);
}

void sorter_close(struct sorter *sorter)
{
    if (!sorter)
        return;
    for (size_t i = 0; i < run_count(sorter); i++)
        spool_reader_free(&run_at(sorter, i)->reader);
    buffer_free(&sorter->runs);
    spool_close(sorter->spool);
    free(sorter->heap);
    free(sorter->arena);
    free(sorter);
}

struct sorter *sorter_open(const char *folder, uint64_t memory, struct error *err)
{
    struct sorter *sorter = calloc(1, sizeof *sorter);
    if (!sorter || !(sorter->arena = malloc(memory))) {
        error_no_memory(err);
    } else if ((sorter->spool = spool_open(folder, false, err))) {
        sorter->memory = memory;
        return sorter;
    }
    sorter_close(sorter);
    return NULL;
}

/* Returns whichever of the two then holds the items. */
static struct item *radix_sort(struct item *items, struct item *spare, size_t count)
{
    for (unsigned shift = 0; shift < 64; shift += DIGIT_BITS) {
        size_t starts[DIGIT_VALUES + 1] = {0};
        for (size_t i = 0; i < count; i++)
            starts[(items[i].order >> shift) % DIGIT_VALUES + 1]++;
        for (size_t digit = 1; digit < DIGIT_VALUES; digit++)
            starts[digit] += starts[digit - 1];
        for (size_t i = 0; i < count; i++)
            spare[starts[(items[i].order >> shift) % DIGIT_VALUES]++] = items[i];
        struct item *sorted = spare;
        spare = items;
        items = sorted;
    }
    return items;
}

static bool write_run(struct sorter *sorter, struct error *err)
{
    size_t count = sorter->count;
    const struct item *items = radix_sort(sorter->arena, sorter->arena + count, count);
    struct run run = {.reader = {.spool = sorter->spool, .offset = spool_position(sorter->spool)}};
    for (size_t i = 0; i < count; i++) {
        __builtin_prefetch(items[min_u64(i + PREFETCH_AHEAD, count - 1)].record);
        size_t length = items[i].record[0];
        uint8_t *room = spool_extend(sorter->spool, RECORD_HEAD + length, err);
        if (!room)
            return false;
        memcpy(room, &items[i].order, sizeof(uint64_t));
        memcpy(room + sizeof(uint64_t), items[i].record, 1 + length);
    }
    run.reader.end = spool_position(sorter->spool);
    buffer_append(&sorter->runs, &run, sizeof run);
    sorter->count = sorter->record_bytes = 0;
    return !sorter->runs.failed || error_no_memory(err);
}

bool sorter_add(struct sorter *sorter, const struct sort_record *record, struct error *err)
{
    size_t size = 1 + (size_t)record->length;
    if ((sorter->count + 1) * 2 * sizeof(struct item) + sorter->record_bytes + size >
            sorter->memory &&
        !write_run(sorter, err))
        return false;
    sorter->record_bytes += size;
    uint8_t *copy = (uint8_t *)sorter->arena + sorter->memory - sorter->record_bytes;
    copy[0] = record->length;
    if (record->length > 0)
        memcpy(copy + 1, record->data, record->length);
    sorter->arena[sorter->count++] = (struct item){record->order, copy};
    return true;
}

static bool read_next(struct run *run, struct error *err)
{
    const uint8_t *head = spool_take(&run->reader, RECORD_HEAD, err);
    if (!head)
        return false;
    memcpy(&run->next.order, head, sizeof(uint64_t));
    run->next.length = head[sizeof(uint64_t)];
    return (run->next.data = spool_take(&run->reader, run->next.length, err)) != NULL;
}

static bool comes_before(const struct run *a, const struct run *b)
{
    return a->next.order < b->next.order || (a->next.order == b->next.order && a < b);
}

static void sift_down(struct sorter *sorter, size_t at)
{
    struct run **heap = sorter->heap, *run = heap[at];
    for (size_t child; (child = 2 * at + 1) < sorter->heap_count; at = child) {
        child += child + 1 < sorter->heap_count && comes_before(heap[child + 1], heap[child]);
        if (!comes_before(heap[child], run))
            break;
        heap[at] = heap[child];
    }
    heap[at] = run;
}

static bool start_merge(struct sorter *sorter, struct error *err)
{
    if ((sorter->count > 0 && !write_run(sorter, err)) || !spool_flush(sorter->spool, err))
        return false;
    free(sorter->arena);
    sorter->arena = NULL;
    size_t count = run_count(sorter);
    if (!(sorter->heap = calloc(count + 1, sizeof *sorter->heap)))
        return error_no_memory(err);
    for (size_t i = 0; i < count; i++) {
        struct run *run = sorter->heap[i] = run_at(sorter, i);
        run->reader.capacity =
            max_u64(RUN_BUFFER_MIN, min_u64(sorter->memory / count, SPOOL_BUFFER));
        if (!read_next(run, err))
            return false;
    }
    sorter->heap_count = count;
    for (size_t i = count / 2; i-- > 0;)
        sift_down(sorter, i);
    return true;
}

static bool advance(struct sorter *sorter, struct error *err)
{
    if (sorter->heap_count == 0)
        return true;
    if (spool_reader_at_end(&sorter->heap[0]->reader))
        sorter->heap[0] = sorter->heap[--sorter->heap_count];
    else if (!read_next(sorter->heap[0], err))
        return false;
    sift_down(sorter, 0);
    return true;
}

enum flow sorter_next(struct sorter *sorter, struct sort_record *record, struct error *err)
{
    if (!(sorter->heap ? advance(sorter, err) : start_merge(sorter, err)))
        return FLOW_ERROR;
    if (sorter->heap_count == 0)
        return FLOW_END;
    *record = sorter->heap[0]->next;
    return FLOW_DATA;
}
