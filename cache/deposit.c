#include "cache/deposit.h"

#include "base/clock.h"
#include "cache/disk/format.h"
#include "cache/disk/pins.h"
#include "cache/disk/store.h"
#include "cache/fill.h"
#include "cache/parts.h"
#include "cache/waiter.h"

#define CANCEL_CHECK_MS 50
/* For a longer run, a peer would fetch the whole block from the origin. */
#define SPARSE_RUN_CHUNKS 8

/* Lives on the caller's stack. Until `ref` is released, it is for the cache's loop. */
struct deposit {
    struct version *version;
    uint64_t offset;
    uint64_t unopened; /* Chunks. */
    unsigned run_chunks;
    const struct trace *trace;
    const atomic_bool *is_cancelled;
    struct error failure;

    struct waiter waiter;
    struct timer cancel_check;
    size_t count, written;
    struct {
        struct piece *piece;
        uint64_t offset, end;
    } runs[BLOCK_CHUNK_COUNT];

    struct ref ref; /* Held by the loop, and by each write. */
    pthread_mutex_t lock;
    pthread_cond_t ended;
    bool is_over;
};

static void end(struct ref *ref)
{
    struct deposit *deposit = CONTAINER_OF(ref, struct deposit, ref);
    pthread_mutex_lock(&deposit->lock);
    deposit->is_over = true;
    pthread_cond_signal(&deposit->ended);
    pthread_mutex_unlock(&deposit->lock);
}

static void leave_loop(struct deposit *deposit)
{
    waiter_cancel(&deposit->waiter);
    timer_stop(&deposit->cancel_check);
    ref_release(&deposit->ref);
}

/* All are started together, so that a source can ask for them in one request. False if there is no
 * room for the next. */
static bool open_runs(struct deposit *deposit)
{
    struct list fills;
    list_init(&fills);
    uint64_t rest = deposit->unopened;
    for (struct chunk_run run; chunk_run_take(&rest, deposit->run_chunks, &run);) {
        struct piece_request request = {
            .version = deposit->version,
            .offset = deposit->offset + run.offset,
            .end = min_u64(deposit->offset + run.end, deposit->version->size),
            .purpose = PIECE_FOR_LATER,
            .priority = PRIORITY_BACKGROUND,
            .trace = deposit->trace};
        struct piece *piece = piece_open(&request, &fills);
        if (!piece)
            break;
        deposit->runs[deposit->count].piece = piece;
        deposit->runs[deposit->count].offset = request.offset;
        deposit->runs[deposit->count++].end = request.end;
        deposit->unopened = rest;
    }
    fills_start(&fills);
    return deposit->unopened == 0;
}

/* The fill stores only what the ring's replicas should, and a piece may have been in RAM all along.
 * What is on disk by the time of this write is not written twice. */
static enum flow write_next(struct deposit *deposit)
{
    struct piece *piece = deposit->runs[deposit->written].piece;
    uint64_t offset = deposit->runs[deposit->written].offset;
    uint64_t stop = deposit->runs[deposit->written].end;
    enum flow flow = waiter_await(&deposit->waiter, piece, stop, &deposit->failure);
    if (flow == FLOW_END)
        error_set(&deposit->failure, ERROR_CHANGED, "the object is shorter than it was");
    if (flow != FLOW_DATA)
        return flow;
    ref_retain(&deposit->ref);
    ref_retain(&piece->ref);
    store_write(deposit->version->cache->store, deposit->version, offset,
                (struct span){.data = piece->bytes + (offset - piece->offset),
                              .length = stop - offset,
                              .owner = &piece->ref},
                &deposit->ref);
    deposit->written++;
    return FLOW_DATA;
}

static void advance(void *state)
{
    struct deposit *deposit = state;
    enum flow flow =
        open_runs(deposit) ? FLOW_DATA : waiter_await_room(&deposit->waiter, &deposit->failure);
    while (flow == FLOW_DATA && deposit->written < deposit->count)
        flow = write_next(deposit);
    if (flow != FLOW_WAIT)
        leave_loop(deposit);
}

static void check_if_cancelled(struct timer *timer)
{
    struct deposit *deposit = CONTAINER_OF(timer, struct deposit, cancel_check);
    if (!*deposit->is_cancelled) {
        timer_start(timer, CANCEL_CHECK_MS);
        return;
    }
    error_set(&deposit->failure, ERROR_CANCELLED, "it is no longer wanted");
    leave_loop(deposit);
}

static void begin(void *state)
{
    struct deposit *deposit = state;
    struct loop *loop = deposit->version->cache->loop;
    waiter_init(&deposit->waiter, &(struct wake){loop, advance, deposit});
    timer_init(&deposit->cancel_check, loop, check_if_cancelled);
    timer_start(&deposit->cancel_check, CANCEL_CHECK_MS);
    advance(deposit);
}

static void fetch(struct deposit *deposit)
{
    ref_init(&deposit->ref, end);
    pthread_mutex_init(&deposit->lock, NULL);
    pthread_cond_init(&deposit->ended, NULL);
    loop_call(deposit->version->cache->loop, begin, deposit);
    pthread_mutex_lock(&deposit->lock);
    while (!deposit->is_over)
        pthread_cond_wait(&deposit->ended, &deposit->lock);
    pthread_mutex_unlock(&deposit->lock);
    for (size_t i = 0; i < deposit->count; i++)
        piece_forgo(deposit->runs[i].piece);
    pthread_cond_destroy(&deposit->ended);
    pthread_mutex_destroy(&deposit->lock);
}

bool deposit_block(struct version *version, uint64_t offset, uint64_t chunks,
                   const struct trace *trace, const atomic_bool *is_cancelled, struct error *err)
{
    struct store *store = version->cache->store;
    uint64_t missing = chunks & ~store_verify(store, version, offset, chunks);
    if (missing == 0)
        return true;
    /* Other readers ask for whole blocks, and can share only a fetch that is whole too. */
    bool is_whole = chunks == chunk_mask(offset, min_u64(offset + BLOCK_SIZE, version->size)) &&
                    2 * __builtin_popcountll(missing) >= __builtin_popcountll(chunks);
    struct deposit deposit = {.version = version,
                              .offset = offset,
                              .unopened = is_whole ? chunks : missing,
                              .run_chunks = is_whole ? BLOCK_CHUNK_COUNT : SPARSE_RUN_CHUNKS,
                              .trace = trace,
                              .is_cancelled = is_cancelled};
    fetch(&deposit);
    if (deposit.failure.kind != ERROR_NONE) {
        *err = deposit.failure;
        return false;
    }
    return store_verify(store, version, offset, chunks) == chunks ||
           error_set(err, ERROR_SYSTEM, "the disk did not keep the bytes; see the node's log");
}
