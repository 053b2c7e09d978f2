#include "cache/reader.h"

#include <stdlib.h>

#include "base/metrics.h"
#include "cache/fill.h"
#include "cache/parts.h"
#include "cache/waiter.h"

/* From this length on, a read brings in whole blocks. */
#define DOWNLOAD_LEAST (BLOCK_SIZE / 4)
/* Enough to keep a disk busy. */
#define DISK_WINDOW 8
/* A client that takes nothing for this long gives up what is held for it. */
#define STALL_MS (5 * SECOND_MS)
/* The same while others lack room, which they are taken to do for CROWDED_MS after one did. */
#define CROWDED_STALL_MS 250
#define CROWDED_MS (2 * SECOND_MS)

struct held_piece {
    struct piece *piece;
    bool is_hit;
};

struct reader {
    struct version *version;
    uint64_t position, end;
    uint64_t opened_until;
    enum piece_purpose purpose;
    enum priority priority;
    enum reach reach;
    const struct trace *trace;
    enum tier tier;
    struct wake wake;
    struct waiter waiter;

    bool is_admitted, is_watched, has_moved, is_waiting;
    uint64_t stalled_ms;
    uint64_t yielded_at; /* The position at which it last gave up its pieces. */
    struct timer stall_timer;

    /* A ring of the pieces from `position` to `opened_until`. */
    size_t window, first, count, capacity;
    struct held_piece held[];
};

static struct held_piece *held_at(struct reader *reader, size_t index)
{
    return &reader->held[(reader->first + index) % reader->capacity];
}

static uint64_t known_end(const struct reader *reader)
{
    return min_u64(reader->end, reader->version->size);
}

static void drop_all(struct reader *reader)
{
    waiter_cancel(&reader->waiter);
    while (reader->count > 0)
        piece_forgo(held_at(reader, --reader->count)->piece);
    reader->opened_until = reader->position;
    reader->window = 1;
}

/* What may not be stored has to be fetched again, and a stream from its start. */
static bool should_yield(const struct version *version, uint64_t stalled_ms)
{
    if (version->storable && stalled_ms >= STALL_MS)
        return true;
    return version->access == ACCESS_RANGES &&
           stalled_ms >= (version->storable ? CROWDED_STALL_MS : STALL_MS) &&
           clock_ms() < version->cache->crowded_ms + CROWDED_MS;
}

/* To yield would waste a fetch; or it has only just got its bytes back, and may be waiting for its
 * turn on a busy loop. */
static bool deserves_patience(struct reader *reader)
{
    for (size_t i = 0; i < reader->count; i++)
        if (held_at(reader, i)->piece->state == PIECE_FILLING)
            return true;
    return reader->yielded_at == reader->position;
}

static void check_for_stall(struct timer *timer)
{
    struct reader *reader = CONTAINER_OF(timer, struct reader, stall_timer);
    bool is_stalled = !reader->has_moved && !reader->is_waiting;
    reader->stalled_ms = is_stalled ? reader->stalled_ms + CROWDED_STALL_MS : 0;
    reader->has_moved = false;
    if (reader->count > 0 && should_yield(reader->version, reader->stalled_ms) &&
        (reader->stalled_ms >= STALL_MS || !deserves_patience(reader))) {
        drop_all(reader);
        reader->yielded_at = reader->position;
        metric_add(METRIC_READERS_YIELDED, 1);
    }
    if (reader->count > 0)
        timer_start(timer, CROWDED_STALL_MS);
}

/* From here on the reader waits for its client, which may never come back for the bytes. */
static void end_wait(void *state)
{
    struct reader *reader = state;
    reader->is_waiting = false;
    reader->has_moved = true;
    reader->wake.call(reader->wake.state);
}

static void watch_for_stall(struct reader *reader)
{
    if (reader->count == 0)
        return;
    if (!reader->is_watched)
        timer_init(&reader->stall_timer, reader->wake.loop, check_for_stall);
    reader->is_watched = true;
    if (!timer_is_running(&reader->stall_timer))
        timer_start(&reader->stall_timer, CROWDED_STALL_MS);
}

struct reader *reader_open(struct version *version, uint64_t offset, uint64_t length,
                           const struct read_options *options, struct error *err)
{
    uint64_t end = length == SIZE_UNKNOWN ? SIZE_UNKNOWN : offset + length;
    uint64_t blocks = divide_up(end, BLOCK_SIZE) - offset / BLOCK_SIZE;
    size_t capacity =
        min_u64(max_u64(blocks, 1), version->cache->settings->read_ahead / BLOCK_SIZE + 1);
    struct reader *reader = malloc(sizeof *reader + capacity * sizeof reader->held[0]);
    if (!reader) {
        error_no_memory(err);
        return NULL;
    }
    *reader =
        (struct reader){.version = version_retain(version),
                        .position = offset,
                        .end = end,
                        .opened_until = offset,
                        .purpose = length >= DOWNLOAD_LEAST ? PIECE_FOR_DOWNLOAD : PIECE_FOR_RANGE,
                        .priority = options->priority,
                        .reach = options->reach,
                        .trace = options->trace,
                        .wake = options->wake,
                        .yielded_at = SIZE_UNKNOWN,
                        .window = 1,
                        .capacity = capacity};
    waiter_init(&reader->waiter, &(struct wake){options->wake.loop, end_wait, reader});
    return reader;
}

void reader_close(struct reader *reader)
{
    if (!reader)
        return;
    drop_all(reader);
    if (reader->is_watched)
        timer_stop(&reader->stall_timer);
    version_release(reader->version);
    free(reader);
}

/* The window opens at once for a miss, since the client has asked for all of these bytes, and
 * closes again over a run of hits. */
static void adapt_window(struct reader *reader, const struct held_piece *held)
{
    if (held->is_hit)
        reader->window -= reader->window > 1;
    else if (held->piece->tier == TIER_DISK)
        reader->window = max_u64(reader->window, min_u64(DISK_WINDOW, reader->capacity));
    else
        reader->window = reader->capacity;
}

void reader_admit(struct reader *reader)
{
    reader->is_admitted = true;
}

static struct piece_request request_next(const struct reader *reader, struct error *refusal)
{
    bool is_ahead = reader->count > 0;
    return (struct piece_request){
        .version = reader->version,
        .offset = reader->opened_until,
        .end =
            min_u64(known_end(reader), round_down(reader->opened_until, BLOCK_SIZE) + BLOCK_SIZE),
        .purpose = reader->purpose,
        .priority =
            is_ahead && reader->priority < PRIORITY_AHEAD ? PRIORITY_AHEAD : reader->priority,
        .reach = reader->reach,
        .trace = reader->trace,
        .is_ahead = is_ahead,
        .refusal = reader->is_admitted ? NULL : refusal,
    };
}

static bool open_next(struct reader *reader, struct list *fills, struct error *refusal)
{
    struct piece_request request = request_next(reader, refusal);
    struct piece *piece = piece_open(&request, fills);
    if (!piece)
        return false;
    struct held_piece *held = held_at(reader, reader->count++);
    *held = (struct held_piece){piece, piece_count_hit(piece)};
    reader->is_admitted = true;
    adapt_window(reader, held);
    reader->opened_until = piece_end(piece);
    return true;
}

static void top_up(struct reader *reader, struct error *refusal)
{
    struct list fills;
    list_init(&fills);
    while (reader->count < reader->window && reader->opened_until < known_end(reader) &&
           open_next(reader, &fills, refusal)) {
    }
    fills_start(&fills);
}

static void pass_first(struct reader *reader)
{
    waiter_cancel(&reader->waiter);
    struct piece *piece = held_at(reader, 0)->piece;
    if (piece->state == PIECE_FILLING)
        piece->must_finish = true;
    piece_release(piece);
    reader->first = (reader->first + 1) % reader->capacity;
    if (--reader->count > 0) {
        piece_reach(held_at(reader, 0)->piece, reader->priority);
        top_up(reader, NULL);
    }
}

static enum flow poll_first(struct reader *reader, struct error *err)
{
    if (reader->position >= known_end(reader))
        return FLOW_END;
    if (reader->count == 0) {
        struct error refusal;
        refusal.kind = ERROR_NONE;
        top_up(reader, &refusal);
        if (reader->count == 0) {
            struct piece_request failed = request_next(reader, &refusal);
            return waiter_queue_for_room(&reader->waiter, &failed, err);
        }
        waiter_cancel(&reader->waiter);
        piece_reach(held_at(reader, 0)->piece, reader->priority);
    }
    struct held_piece *held = held_at(reader, 0);
    enum flow flow = waiter_await(&reader->waiter, held->piece, reader->position + 1, err);
    if (flow == FLOW_DATA)
        piece_count_bytes(held->piece, held->is_hit, 0, &reader->tier);
    return flow;
}

static enum flow poll_moving(struct reader *reader, struct error *err)
{
    enum flow flow = poll_first(reader, err);
    reader->is_waiting = flow == FLOW_WAIT;
    reader->has_moved = true;
    return flow;
}

enum flow reader_poll(struct reader *reader, struct error *err)
{
    enum flow flow = poll_moving(reader, err);
    watch_for_stall(reader);
    return flow;
}

static void take(struct reader *reader, size_t limit, struct span *out)
{
    struct held_piece *held = held_at(reader, 0);
    struct piece *piece = held->piece;
    uint64_t ready_until = min_u64(piece->offset + piece->ready, reader->end);
    ref_retain(&piece->ref);
    *out = (struct span){.data = piece->bytes + (reader->position - piece->offset),
                         .length = min_u64(limit, ready_until - reader->position),
                         .owner = &piece->ref,
                         .spliceable = piece_lend(piece)};
    piece_count_bytes(piece, held->is_hit, out->length, &reader->tier);
    reader->position += out->length;
    if (reader->position == min_u64(piece_end(piece), reader->end))
        pass_first(reader);
}

enum flow reader_next(struct reader *reader, size_t limit, struct span *out, struct error *err)
{
    enum flow flow = poll_moving(reader, err);
    if (flow == FLOW_DATA)
        take(reader, limit, out);
    watch_for_stall(reader);
    return flow;
}

bool reader_should_replace(const struct span *span, uint64_t waited_ms)
{
    const struct piece *piece = piece_of(span->owner);
    return piece && should_yield(piece->version, waited_ms);
}

struct reader *reader_reopen(const struct span *span, const struct wake *wake)
{
    const struct piece *piece = piece_of(span->owner);
    struct read_options options = {.wake = *wake, .priority = PRIORITY_BULK};
    struct error no_memory;
    struct reader *reader =
        reader_open(piece->version, piece->offset + (size_t)(span->data - piece->bytes),
                    span->length, &options, &no_memory);
    if (!reader)
        return NULL;
    reader_admit(reader);
    metric_add(METRIC_READERS_YIELDED, 1);
    return reader;
}

enum tier reader_tier(const struct reader *reader)
{
    return reader->is_waiting ? waiter_tier(&reader->waiter) : reader->tier;
}
