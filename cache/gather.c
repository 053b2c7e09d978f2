#include "cache/gather.h"

#include <stdlib.h>

#include "base/metrics.h"
#include "cache/fill.h"
#include "cache/parts.h"
#include "cache/prefetch.h"
#include "cache/ram/rows.h"
#include "cache/waiter.h"

/* Parts are fetched in waves, which bounds memory and gives each owner one batch per wave. */
#define WAVE_PIECES 1024
#define WAVE_BYTES (16 * MIB)
/* Parts that nearly touch are fetched as one run. */
#define RUN_GAP 512
#define RUN_BYTES MIB

/* Wanted bytes within one chunk. */
struct part {
    uint64_t offset;
    uint8_t *into;
    uint32_t length;
    bool is_hit;
    struct piece *piece; /* Held from the start of its wave until it is copied. */
};

struct gather {
    struct version *version;
    struct read_options options;
    enum tier tier;
    bool is_admitted;
    struct waiter waiter;

    /* Sorted by offset. Those from `wave_start` to `wave_left` are still to be copied, and those
     * from `wave_end` on are still to be opened. */
    struct part *parts;
    size_t part_count, wave_start, wave_left, wave_end;

    /* For rows: which of them to offer to the row cache at the end. */
    struct row_batch batch;
    size_t missing_count;
    uint32_t *missing;
    uint64_t ids[];
};

static struct gather *create(struct version *version, size_t id_count,
                             const struct read_options *options)
{
    struct gather *gather =
        malloc(sizeof *gather + id_count * (sizeof(uint64_t) + sizeof(uint32_t)));
    if (!gather)
        return NULL;
    *gather = (struct gather){.version = version_retain(version),
                              .options = *options,
                              .is_admitted = options->priority != PRIORITY_URGENT};
    gather->missing = (uint32_t *)(gather->ids + id_count);
    waiter_init(&gather->waiter, &options->wake);
    return gather;
}

void gather_close(struct gather *gather)
{
    if (!gather)
        return;
    waiter_cancel(&gather->waiter);
    for (size_t i = gather->wave_start; i < gather->wave_left; i++)
        piece_release(gather->parts[i].piece);
    free(gather->parts);
    version_release(gather->version);
    free(gather);
}

static size_t parts_at_most(uint64_t length)
{
    return length / CHUNK_SIZE + 2;
}

static void add_parts(struct gather *gather, struct byte_range range, uint8_t *into)
{
    for (uint64_t done = 0; done < range.length;) {
        uint64_t offset = range.offset + done;
        uint64_t length = min_u64(range.length - done, CHUNK_SIZE - offset % CHUNK_SIZE);
        gather->parts[gather->part_count++] =
            (struct part){.offset = offset, .into = into + done, .length = (uint32_t)length};
        done += length;
    }
}

static int compare_parts(const void *a, const void *b)
{
    return compare_u64(((const struct part *)a)->offset, ((const struct part *)b)->offset);
}

static struct gather *fail_for_memory(struct gather *gather, struct error *err)
{
    gather_close(gather);
    error_no_memory(err);
    return NULL;
}

struct gather *gather_ranges(struct version *version, const struct byte_range *ranges, size_t count,
                             uint8_t *into, const struct read_options *options, struct error *err)
{
    size_t most = 1;
    for (size_t i = 0; i < count; i++)
        most += parts_at_most(ranges[i].length);
    struct gather *gather = create(version, 0, options);
    if (!gather || !(gather->parts = malloc(most * sizeof(struct part))))
        return fail_for_memory(gather, err);
    for (size_t i = 0; i < count; into += ranges[i++].length)
        add_parts(gather, ranges[i], into);
    qsort(gather->parts, gather->part_count, sizeof(struct part), compare_parts);
    return gather;
}

static struct gather *open_rows(struct version *version, const struct row_table *table,
                                const uint64_t *ids, size_t count, uint8_t *into, bool is_hot,
                                const struct read_options *options, struct error *err)
{
    struct gather *gather = create(version, count, options);
    if (!gather)
        return fail_for_memory(gather, err);
    if (count == 0 || table->row_size == 0)
        return gather;
    memcpy(gather->ids, ids, count * sizeof *ids);
    gather->batch = (struct row_batch){version->serial, *table, gather->ids, count, into, is_hot};
    size_t missed = rows_get(version->cache->rows, &gather->batch, gather->missing);
    metric_add(METRIC_ROW_HITS, is_hot ? 0 : (int64_t)(count - missed));
    metric_add(METRIC_READ_BYTES_RAM, (int64_t)((count - missed) * table->row_size));
    if (missed == 0)
        return gather;

    metric_add(METRIC_ROW_MISSES, is_hot ? 0 : (int64_t)missed);
    gather->missing_count = missed;
    gather->parts = malloc(missed * parts_at_most(table->row_size) * sizeof(struct part));
    if (!gather->parts)
        return fail_for_memory(gather, err);
    for (size_t i = 0; i < missed; i++) {
        size_t at = gather->missing[i];
        struct byte_range row = {table->offset + ids[at] * table->row_size, table->row_size};
        add_parts(gather, row, into + at * table->row_size);
    }
    qsort(gather->parts, gather->part_count, sizeof(struct part), compare_parts);
    return gather;
}

struct gather *gather_rows(struct version *version, const struct row_table *table,
                           const uint64_t *ids, size_t count, uint8_t *into,
                           const struct read_options *options, struct error *err)
{
    return open_rows(version, table, ids, count, into, false, options, err);
}

struct gather *gather_hot_rows(struct version *version, const struct row_table *table,
                               const uint64_t *ids, size_t count, uint8_t *into,
                               const struct read_options *options, struct error *err)
{
    return open_rows(version, table, ids, count, into, true, options, err);
}

void cache_visit_rows(struct cache *cache, hot_row_visitor *visit, void *state)
{
    rows_visit(cache->rows, visit, state);
}

void cache_demote_rows(struct cache *cache, uint64_t version_serial)
{
    rows_demote(cache->rows, version_serial);
}

static uint64_t part_end(const struct part *part)
{
    return part->offset + part->length;
}

static struct piece_request request_run(const struct gather *gather, size_t first)
{
    struct piece_request request = {.version = gather->version,
                                    .offset = gather->parts[first].offset,
                                    .end = part_end(&gather->parts[first]),
                                    .purpose = PIECE_FOR_ROWS,
                                    .priority = gather->options.priority,
                                    .reach = gather->options.reach,
                                    .trace = gather->options.trace};
    uint64_t limit = round_down(request.offset, RUN_BYTES) + RUN_BYTES;
    for (size_t i = first + 1; i < gather->part_count; i++) {
        const struct part *part = &gather->parts[i];
        if (part->offset > request.end + RUN_GAP || part_end(part) > limit)
            break;
        request.end = max_u64(request.end, part_end(part));
    }
    return request;
}

/* FLOW_DATA if it opened any piece. A request for rows may be refused until it has started a fill;
 * other gathers may be in the middle of a reply. */
static enum flow open_wave(struct gather *gather, struct error *err)
{
    struct error refusal;
    refusal.kind = ERROR_NONE;
    struct piece_request request = {0};
    struct list fills;
    list_init(&fills);
    struct piece *piece = NULL;
    bool is_hit = false;
    size_t at = gather->wave_start = gather->wave_end;
    for (size_t pieces = 0, bytes = 0; at < gather->part_count; at++) {
        struct part *part = &gather->parts[at];
        if (piece && part_end(part) <= piece_end(piece)) {
            ref_retain(&piece->ref);
        } else {
            if (pieces == WAVE_PIECES || bytes >= WAVE_BYTES)
                break;
            request = request_run(gather, at);
            request.refusal = gather->is_admitted ? NULL : &refusal;
            if (!(piece = piece_open(&request, &fills)))
                break;
            gather->is_admitted |= !list_is_empty(&fills);
            is_hit = piece_count_hit(piece);
            pieces++;
            bytes += piece->state == PIECE_WHOLE ? 0 : piece->capacity;
        }
        part->piece = piece;
        part->is_hit = is_hit;
    }
    gather->wave_left = gather->wave_end = at;
    fills_start(&fills);
    return at > gather->wave_start && refusal.kind == ERROR_NONE
               ? FLOW_DATA
               : waiter_queue_for_room(&gather->waiter, &request, err);
}

/* From the back: the piece that was asked for last tends to arrive last, so one wait does. */
static enum flow copy_wave(struct gather *gather, struct error *err)
{
    for (; gather->wave_left > gather->wave_start; gather->wave_left--) {
        struct part *part = &gather->parts[gather->wave_left - 1];
        struct piece *piece = part->piece;
        enum flow flow = waiter_await(&gather->waiter, piece, part_end(part), err);
        if (flow == FLOW_END) {
            error_set(err, ERROR_CHANGED, "the object ends before the bytes that were asked for");
            return FLOW_ERROR;
        }
        if (flow != FLOW_DATA)
            return flow;
        piece_count_bytes(piece, part->is_hit, part->length, &gather->tier);
        waiter_cancel(&gather->waiter);
        memcpy(part->into, piece->bytes + (part->offset - piece->offset), part->length);
        if (piece->state == PIECE_FILLING)
            piece->must_finish = true;
        piece_release(piece);
    }
    return FLOW_END;
}

static void keep_rows(struct gather *gather)
{
    struct version *version = gather->version;
    const struct row_table *table = &gather->batch.table;
    if (gather->missing_count == 0 || !version->storable)
        return;
    rows_put(version->cache->rows, &gather->batch, gather->missing, gather->missing_count);
    gather->missing_count = 0;
    if (gather->tier >= TIER_PEER && !gather->batch.is_hot)
        prefetch_table(version, table->offset, table->row_count * table->row_size,
                       gather->options.trace);
}

enum flow gather_poll(struct gather *gather, struct error *err)
{
    for (;;) {
        enum flow flow = copy_wave(gather, err);
        if (flow != FLOW_END)
            return flow;
        if (gather->wave_end == gather->part_count)
            break;
        if ((flow = open_wave(gather, err)) != FLOW_DATA)
            return flow;
    }
    keep_rows(gather);
    return FLOW_END;
}

enum tier gather_tier(const struct gather *gather)
{
    return gather->waiter.piece ? waiter_tier(&gather->waiter) : gather->tier;
}
