#include "cache/fill.h"

#include <stdlib.h>

#include "base/metrics.h"
#include "cache/disk/store.h"
#include "cache/parts.h"
#include "cache/purges.h"
#include "cache/ram/slabs.h"
#include "cache/throttle.h"
#include "cache/waiter.h"

struct fill_state {
    struct fill fill;
    struct piece *piece;
    struct fill_plan plan;
    struct task disk_read;
    struct fill_state *next_in_batch;
};

static struct fill_state *state_of(struct fill *fill)
{
    return CONTAINER_OF(fill, struct fill_state, fill);
}

static struct backlog *backlog_of(const struct version *version, const struct fill_plan *plan)
{
    return plan->try_disk ? &version->cache->disk_backlog : &approach_to(version->origin)->fills;
}

static atomic_size_t *tally_of(const struct fill_state *state)
{
    return &backlog_of(state->fill.version, &state->plan)->reads[state->plan.priority];
}

static void count_waiting(enum tier tier, int delta)
{
    metric_add(tier == TIER_ORIGIN ? METRIC_WAITING_ORIGIN
               : tier == TIER_PEER ? METRIC_WAITING_PEER
                                   : METRIC_WAITING_DISK,
               delta);
}

bool fill_is_crowded(const struct version *version, const struct fill_plan *plan)
{
    return backlog_is_full(backlog_of(version, plan), plan->priority, version->cache->settings);
}

void fill_hasten(struct fill *fill, enum priority priority)
{
    struct pool *disk_readers = fill->version->cache->disk_readers;
    fill->priority = priority;
    if (disk_readers)
        pool_hasten(disk_readers, &state_of(fill)->disk_read, priority);
}

struct fill *fill_create(struct piece *piece, const struct fill_plan *plan)
{
    struct fill_state *state = malloc(sizeof *state + trace_size(plan->trace));
    if (!state)
        return NULL;
    *state = (struct fill_state){.fill = {.version = piece->version,
                                          .offset = piece->offset,
                                          .end = piece_end(piece),
                                          .position = piece->offset,
                                          .bytes = piece->bytes,
                                          .reach = plan->reach,
                                          .priority = plan->priority,
                                          .trace = trace_copy(plan->trace, state + 1)},
                                 .piece = piece,
                                 .plan = *plan};
    ref_retain(&piece->ref);
    piece->fill = &state->fill;
    piece->tier = plan->try_disk ? TIER_DISK : TIER_ORIGIN;
    piece->is_foreign = !plan->is_owned;
    ++*tally_of(state);
    metric_add(METRIC_FILLS, 1);
    count_waiting(piece->tier, 1);
    return &state->fill;
}

void fill_discard(struct fill *fill)
{
    struct fill_state *state = state_of(fill);
    --*tally_of(state);
    metric_add(METRIC_FILLS, -1);
    count_waiting(state->piece->tier, -1);
    piece_release(state->piece);
    free(state);
}

void fill_set_tier(struct fill *fill, enum tier tier)
{
    enum tier former = atomic_exchange(&state_of(fill)->piece->tier, (uint8_t)tier);
    if (former != tier) {
        count_waiting(former, -1);
        count_waiting(tier, 1);
    }
}

void fill_write(struct fill *fill, uint64_t offset, const uint8_t *data, size_t length)
{
    uint64_t from = max_u64(offset, fill->position);
    uint64_t to = min_u64(offset + length, fill->end);
    if (from < to)
        memcpy(fill->bytes + (from - fill->offset), data + (from - offset), to - from);
}

void fill_publish(struct fill *fill, uint64_t position)
{
    position = min_u64(position, fill->end);
    if (position <= fill->position)
        return;
    struct piece *piece = state_of(fill)->piece;
    fill->position = position;
    pthread_mutex_lock(&fill->version->lock);
    piece->ready = (uint32_t)(position - fill->offset);
    waiters_wake(piece);
    pthread_mutex_unlock(&fill->version->lock);
}

/* Under the version's lock. */
static void settle(struct piece *piece, enum piece_state state)
{
    piece->fill = NULL;
    piece->state = (uint8_t)state;
    waiters_wake(piece);
}

static void announce(struct fill *fill, enum piece_state state)
{
    pthread_mutex_lock(&fill->version->lock);
    settle(state_of(fill)->piece, state);
    pthread_mutex_unlock(&fill->version->lock);
}

static bool is_worth_keeping(const struct fill_state *state, bool is_on_disk)
{
    const struct piece *piece = state->piece;
    switch (state->plan.purpose) {
    case PIECE_FOR_ROWS:
        /* Without a disk, the chunks around fetched rows have nowhere else to go. */
        return !is_on_disk && !piece->is_foreign;
    case PIECE_FOR_LATER:
        return !is_on_disk;
    default:
        /* A stream that ended early is read back from disk into a piece of the right size. */
        return !is_on_disk || piece->ready > piece->capacity / 2;
    }
}

bool piece_store(struct piece *piece)
{
    struct store *store = piece->version->cache->store;
    if (!store)
        return false;
    ref_retain(&piece->ref);
    return store_write(
        store, piece->version, piece->offset,
        (struct span){.data = piece->bytes, .length = piece->ready, .owner = &piece->ref}, NULL);
}

static void keep(struct fill_state *state)
{
    struct piece *piece = state->piece;
    struct version *version = piece->version;
    struct cache *cache = version->cache;
    bool is_on_disk = piece->tier == TIER_DISK;
    if (!is_on_disk && !piece->is_foreign)
        is_on_disk = piece_store(piece);
    if (!version_is_obsolete(version) && is_worth_keeping(state, is_on_disk))
        kept_add(piece_is_large(piece) ? &cache->kept_blocks : &cache->kept_small, piece,
                 piece_cost(piece));
}

/* Other owners copy what came from the origin, once they can find it here. The first chunk was
 * offered to them with the look-up. */
static void replicate(struct piece *piece, const struct trace *trace)
{
    struct peer_source *peers = piece->version->cache->peers;
    if (peers && piece->tier == TIER_ORIGIN && piece_end(piece) > CHUNK_SIZE &&
        piece->version->cache->settings->replicas > 1)
        peers->spread(peers, piece->version, piece->offset, piece->ready, trace);
}

void fill_finish(struct fill *fill)
{
    struct piece *piece = state_of(fill)->piece;
    piece->ready = (uint32_t)(fill->position - fill->offset);
    bool is_kept = fill->version->storable && piece->ready > 0;
    if (is_kept)
        keep(state_of(fill));
    announce(fill, PIECE_WHOLE);
    if (is_kept)
        replicate(piece, fill->trace);
    fill_discard(fill);
}

void fill_fail(struct fill *fill, const struct error *failure)
{
    struct version *version = fill->version;
    if (failure->kind == ERROR_CHANGED)
        version_retire(version);
    struct error *copy = malloc(sizeof *copy);
    if (copy)
        *copy = *failure;
    state_of(fill)->piece->failure = copy;
    announce(fill, PIECE_FAILED);
    fill_discard(fill);
}

bool fill_abandon(struct fill *fill)
{
    struct piece *piece = state_of(fill)->piece;
    if (piece->ref.count > 1)
        return false;
    /* Readers join under this lock, so none can arrive between the check and the end. */
    pthread_mutex_lock(&fill->version->lock);
    bool is_unwanted = piece->ref.count == 1 && !(piece->must_finish && fill->version->storable);
    if (is_unwanted)
        settle(piece, PIECE_FAILED);
    pthread_mutex_unlock(&fill->version->lock);
    if (is_unwanted) {
        metric_add(METRIC_FILLS_CANCELLED, 1);
        fill_discard(fill);
    }
    return is_unwanted;
}

/* A purge says that the origin may have other bytes under the same validator. A frozen version
 * outlives it, and would take those for its own. */
void fills_ask_origin(const struct version *version, struct list *fills)
{
    static const struct error purged = {
        ERROR_CHANGED, "it was purged since it was frozen, so the origin's bytes may be others"};
    struct origin *origin = version->origin;
    if (version->frozen == 0 ||
        version->generation >= purges_generation(origin->cache->purges, origin, version->path)) {
        throttle_fetch(approach_to(origin)->throttle, fills);
        return;
    }
    for (struct list *link; (link = list_pop(fills));)
        fill_fail(CONTAINER_OF(link, struct fill, link), &purged);
}

static void send_to_source(struct list *fills)
{
    static const struct error miss = {ERROR_NOT_FOUND, "not in this node's cache"};
    struct list onward;
    list_init(&onward);
    const struct version *version = NULL;
    for (struct list *link; (link = list_pop(fills));) {
        struct fill *fill = CONTAINER_OF(link, struct fill, link);
        if (fill->reach == REACH_CACHE) {
            fill_fail(fill, &miss);
        } else {
            version = fill->version;
            list_append(&onward, link);
        }
    }
    if (!version)
        return;
    struct peer_source *peers = version->storable ? version->cache->peers : NULL;
    if (peers)
        peers->source.fetch(&peers->source, &onward);
    else
        fills_ask_origin(version, &onward);
}

static void pass_disk_by(struct fill_state *state)
{
    --*tally_of(state);
    state->plan.try_disk = false;
    ++*tally_of(state);
    struct list alone;
    list_init_with(&alone, &state->fill.link);
    fill_set_tier(&state->fill, TIER_ORIGIN);
    send_to_source(&alone);
}

struct disk_read {
    struct rescue rescue;
    struct fill_state *state;
    struct worker *worker;
    /* After a rescue, one of these keeps the memory that the read may still write to. */
    uint8_t *slab;
    struct piece *piece;
};

static void rescue_fill(struct rescue *rescue)
{
    static const struct error no_room = {ERROR_OVERLOAD, "a disk hangs, and memory is short"};
    struct disk_read *read = CONTAINER_OF(rescue, struct disk_read, rescue);
    struct fill *fill = &read->state->fill;
    struct piece *piece = read->state->piece;
    pool_replace_worker(read->worker);
    bool is_moved = piece_move_out(piece);
    if (is_moved && piece_is_large(piece)) {
        read->slab = fill->bytes;
    } else {
        ref_retain(&piece->ref);
        read->piece = piece;
    }
    version_retain(fill->version);
    fill->bytes = piece->bytes;
    if (is_moved)
        pass_disk_by(read->state);
    else
        fill_fail(fill, &no_room);
}

static void read_from_disk(struct task *task)
{
    struct fill_state *state = CONTAINER_OF(task, struct fill_state, disk_read);
    struct fill *fill = &state->fill;
    if (fill_abandon(fill))
        return;
    struct version *version = fill->version;
    /* The size of a stream may have become known since the piece was planned. */
    uint64_t stop = min_u64(fill->end, version->size);
    struct disk_read read = {{rescue_fill}, state, pool_own_worker(), NULL, NULL};
    enum store_outcome outcome = stop <= fill->offset
                                     ? STORE_READ
                                     : store_read(version->cache->store, version, fill->offset,
                                                  stop, fill->bytes, &read.rescue);
    if (outcome == STORE_READ) {
        fill->position = max_u64(stop, fill->offset);
        fill_finish(fill);
    } else if (outcome == STORE_MISSED) {
        pass_disk_by(state);
    } else {
        if (read.slab)
            slab_return(version->cache->slabs, read.slab, false);
        piece_release(read.piece);
        version_release(version);
    }
}

static void queue_disk_task(struct fill_state *state, void (*run)(struct task *))
{
    state->disk_read.run = run;
    pool_submit(state->fill.version->cache->disk_readers, &state->disk_read, state->fill.priority);
}

struct batch_read {
    struct rescue rescue;
    struct worker *worker;
    struct fill_state *states[STORE_RUNS_MOST];
    size_t count;
};

static void rescue_batch(struct rescue *rescue)
{
    struct batch_read *read = CONTAINER_OF(rescue, struct batch_read, rescue);
    pool_replace_worker(read->worker);
    for (size_t i = 0; i < read->count; i++)
        pass_disk_by(read->states[i]);
}

/* Takes those on the first one's disk, and returns the others as a chain. */
static struct fill_state *take_one_disk(struct batch_read *read, struct fill_state *first)
{
    struct version *version = first->fill.version;
    struct fill_state *others = NULL;
    struct fill_state **end = &others;
    for (struct fill_state *state = first; state; state = state->next_in_batch) {
        if (store_share_a_disk(version->cache->store, version, first->fill.offset,
                               state->fill.offset)) {
            read->states[read->count++] = state;
        } else {
            *end = state;
            end = &state->next_in_batch;
        }
    }
    *end = NULL;
    return others;
}

static void read_batch_from_disk(struct task *task)
{
    struct fill_state *first = CONTAINER_OF(task, struct fill_state, disk_read);
    struct version *version = first->fill.version;
    struct batch_read read = {.rescue = {rescue_batch}, .worker = pool_own_worker()};
    struct fill_state *others = take_one_disk(&read, first);
    if (others)
        queue_disk_task(others, read_batch_from_disk);

    struct page_run runs[STORE_RUNS_MOST];
    for (size_t i = 0; i < read.count; i++) {
        const struct fill *fill = &read.states[i]->fill;
        runs[i] = (struct page_run){fill->offset, fill->end, fill->bytes, false};
    }
    if (!store_read_runs(version->cache->store, version, runs, read.count, &read.rescue))
        return;
    for (size_t i = 0; i < read.count; i++) {
        struct fill *fill = &read.states[i]->fill;
        if (runs[i].is_read) {
            fill->position = fill->end;
            fill_finish(fill);
        } else {
            queue_disk_task(read.states[i], read_from_disk);
        }
    }
}

/* The pages of a request for rows, which cost far less together than with a task each. */
struct batch {
    struct fill_state *first, *last;
    size_t count, bytes;
};

static void start_batch(struct batch *batch)
{
    if (batch->first)
        queue_disk_task(batch->first, batch->count == 1 ? read_from_disk : read_batch_from_disk);
    *batch = (struct batch){0};
}

static void start_disk_read(struct fill_state *state, struct batch *batch)
{
    size_t bytes = round_up(state->fill.end - state->fill.offset, PAGE_BYTES);
    if (state->plan.purpose != PIECE_FOR_ROWS || state->plan.priority != PRIORITY_URGENT ||
        bytes > CHUNK_SIZE) {
        queue_disk_task(state, read_from_disk);
        return;
    }
    if (batch->count == STORE_RUNS_MOST || batch->bytes + bytes > STORE_RUNS_BYTES)
        start_batch(batch);
    *(batch->first ? &batch->last->next_in_batch : &batch->first) = state;
    batch->last = state;
    batch->count++;
    batch->bytes += bytes;
}

void fills_start(struct list *fills)
{
    struct batch batch = {0};
    LIST_EACH (link, fills) {
        struct fill_state *state = state_of(CONTAINER_OF(link, struct fill, link));
        if (state->plan.try_disk) {
            list_remove(link);
            start_disk_read(state, &batch);
        }
    }
    start_batch(&batch);
    send_to_source(fills);
}
