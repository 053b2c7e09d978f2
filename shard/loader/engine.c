#include "shard/loader/engine.h"

#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/task.h"
#include "shard/loader/plan.h"

#define SMALL_TENSOR (256 * KIB)
#define SCRATCH_LEAST (64 * KIB)
#define SCRATCH_MAX (2 * MIB)
#define RESERVE_MAX (128 * MIB)

struct worker {
    struct engine *engine;
    pthread_t thread;
    uint8_t *scratch;
};

struct engine {
    struct arena *arena;
    struct tally *tally;
    struct cancel stop;
    pid_t process; /* A child of it has none of the workers, and must not wait for them. */
    _Atomic uint64_t *unread; /* Wanted bytes of each file. */
    size_t worker_count, running, scratch_size;
    struct worker workers[LOADER_WORKERS_MAX];

    pthread_mutex_t lock; /* Guards the rest, and each want's `missing` and `next`. */
    pthread_cond_t has_room, has_news;
    struct plan plan;
    struct want *ready, **ready_end;
    size_t handed_over;
    struct error failure;

    uint64_t charged; /* Against the memory limit. */
    /* A loop's variable keeps the last tensor alive until the next one replaces it. */
    uint64_t last_charge, replaced_charge;
    size_t in_flight;
    bool caller_waits;
};

static void push_ready(struct engine *engine, struct want *want)
{
    want->next = NULL;
    *engine->ready_end = want;
    engine->ready_end = &want->next;
}

static void fail(struct engine *engine, const struct error *err)
{
    if (engine->failure.kind == ERROR_NONE)
        engine->failure = *err;
    cancel_request(&engine->stop);
    pthread_cond_broadcast(&engine->has_room);
    pthread_cond_signal(&engine->has_news);
}

static uint64_t room_left(const struct engine *engine)
{
    uint64_t limit = engine->plan.memory_limit;
    return limit ? limit - min_u64(engine->charged, limit) : UINT64_MAX;
}

static bool may_take_parcel(const struct engine *engine)
{
    bool stuck = engine->caller_waits && !engine->ready && engine->in_flight == 0;
    return stuck || plan_next_cost(&engine->plan) <= room_left(engine);
}

/* Waits for room. False when there is no more to do. */
static bool take_parcel(struct engine *engine, struct parcel *parcel)
{
    while (engine->failure.kind == ERROR_NONE && engine->plan.left > 0) {
        if (may_take_parcel(engine)) {
            engine->charged += plan_take(&engine->plan, room_left(engine), parcel);
            engine->in_flight++;
            /* One wakes the next, so that a little room does not wake them all. */
            pthread_cond_signal(&engine->has_room);
            return true;
        }
        pthread_cond_wait(&engine->has_room, &engine->lock);
    }
    pthread_cond_broadcast(&engine->has_room);
    return false;
}

static uint64_t bytes_within(const struct parcel *parcel, const struct want *want)
{
    return slice_bytes_before(&want->slice, parcel->end) -
           slice_bytes_before(&want->slice, parcel->start);
}

/* Returns how many wanted bytes the parcel has. */
static uint64_t prepare_memory(const struct engine *engine, const struct parcel *parcel)
{
    uint64_t total = 0;
    for (const struct want *want = parcel->wants; want < parcel->wants + parcel->count; want++) {
        uint64_t size = bytes_within(parcel, want);
        if (!want->in_arena || !arena_has_huge_pages(engine->arena))
            memory_prefault(want->data + slice_bytes_before(&want->slice, parcel->start), size);
        total += size;
    }
    return total;
}

static bool read_parcel(struct engine *engine, struct parcel parcel, struct error *err)
{
    struct source_file *file = parcel.wants->file;
    const struct loader_source_ops *ops = file->source->ops;
    uint64_t size = prepare_memory(engine, &parcel);
    if (ops->read(file, &parcel, err)) {
        bool last = atomic_fetch_sub(&engine->unread[parcel.wants->file_number], size) == size;
        if (!last || !ops->confirm || ops->confirm(file, parcel.cancel, err))
            return true;
    }
    if (parcel.wants->name)
        error_wrap(err, "tensor '%s'", parcel.wants->name);
    return source_blame(file, err);
}

static void finish_parcel(struct engine *engine, const struct parcel *parcel)
{
    for (struct want *want = parcel->wants; want < parcel->wants + parcel->count; want++) {
        want->missing -= bytes_within(parcel, want);
        if (want->missing == 0)
            push_ready(engine, want);
    }
    if (engine->ready)
        pthread_cond_signal(&engine->has_news);
}

static void *work(void *argument)
{
    const struct worker *worker = argument;
    struct engine *engine = worker->engine;
    struct parcel parcel = {.scratch = worker->scratch,
                            .scratch_size = engine->scratch_size,
                            .tally = engine->tally,
                            .cancel = &engine->stop};
    pthread_mutex_lock(&engine->lock);
    while (take_parcel(engine, &parcel)) {
        pthread_mutex_unlock(&engine->lock);
        struct error err;
        bool ok = read_parcel(engine, parcel, &err);
        pthread_mutex_lock(&engine->lock);
        engine->in_flight--;
        if (ok)
            finish_parcel(engine, &parcel);
        else
            fail(engine, &err);
    }
    pthread_mutex_unlock(&engine->lock);
    return NULL;
}

/* The arena holds the workers' scratch buffers, the small wants and the large ones, in that
 * order. Small ones lie together, so that keeping them does not keep a huge page for each. */
static bool provide_memory(struct engine *engine, struct error *err)
{
    struct want *wants = engine->plan.wants;
    uint64_t sizes[2] = {engine->worker_count * engine->scratch_size, 0};
    for (size_t i = 0; i < engine->plan.count; i++)
        if (!wants[i].data)
            sizes[wants[i].slice.size > SMALL_TENSOR] +=
                round_up(wants[i].slice.size, ARENA_ALIGNMENT);
    engine->arena = arena_create(sizes[0] + sizes[1], engine->plan.memory_limit > 0, err);
    if (!engine->arena)
        return false;

    uint64_t offsets[2] = {0, sizes[0]};
    for (size_t i = 0; i < engine->worker_count; i++, offsets[0] += engine->scratch_size)
        engine->workers[i].scratch = arena_claim(engine->arena, offsets[0], engine->scratch_size);
    for (struct want *want = wants; want < wants + engine->plan.count; want++) {
        if (want->data)
            continue;
        uint64_t *offset = &offsets[want->slice.size > SMALL_TENSOR];
        want->data = arena_claim(engine->arena, *offset, want->slice.size);
        want->in_arena = true;
        *offset += round_up(want->slice.size, ARENA_ALIGNMENT);
    }
    return true;
}

static bool count_bytes(struct engine *engine, struct error *err)
{
    struct want *wants = engine->plan.wants;
    size_t files = 1;
    uint64_t total = 0;
    for (size_t i = 0; i < engine->plan.count; i++) {
        files = max_u64(files, wants[i].file_number + 1);
        if ((total += wants[i].slice.size) > SOURCE_FILE_SIZE_MAX)
            return error_set(err, ERROR_LIMIT, "a load may ask for 64 TiB at most");
    }
    if (!(engine->unread = calloc(files, sizeof *engine->unread)))
        return error_no_memory(err);
    for (struct want *want = wants; want < wants + engine->plan.count; want++) {
        want->missing = want->slice.size;
        engine->unread[want->file_number] += want->slice.size;
        if (want->missing == 0)
            push_ready(engine, want);
    }
    return true;
}

static bool start_workers(struct engine *engine, struct error *err)
{
    for (; engine->running < engine->worker_count; engine->running++) {
        struct worker *worker = &engine->workers[engine->running];
        worker->engine = engine;
        if (!thread_start(&worker->thread, "nearshard-load", work, worker, err))
            return engine->running > 0;
    }
    return true;
}

/* No more than there can be parcels. */
static size_t useful_workers(const struct plan *plan)
{
    uint64_t parcels = 0;
    for (size_t i = plan->next; i < plan->count && parcels < plan->workers; i++)
        parcels += divide_up(want_end(&plan->wants[i]) - plan->wants[i].slice.offset, MIB);
    return min_u64(parcels, plan->workers);
}

/* Part of a limit is kept back: half for buffers, and half for huge pages that are partly used. */
static void make_plan(struct engine *engine, struct want *wants, size_t count, size_t workers,
                      uint64_t memory_limit)
{
    uint64_t reserve = memory_limit ? min_u64(memory_limit / 4, RESERVE_MAX) : RESERVE_MAX;
    plan_init(&engine->plan, wants, count, workers, memory_limit ? memory_limit - reserve : 0);
    engine->worker_count = useful_workers(&engine->plan);
    uint64_t share = round_down(reserve / 2 / workers, SCRATCH_LEAST);
    engine->scratch_size = min_u64(max_u64(share, SCRATCH_LEAST), SCRATCH_MAX);
}

struct engine *engine_start(const struct loader_source *source, struct want *wants, size_t count,
                            uint64_t memory_limit, struct tally *tally, const struct cancel *cancel,
                            struct error *err)
{
    struct engine *engine = calloc(1, sizeof *engine);
    if (!engine) {
        error_no_memory(err);
        return NULL;
    }
    pthread_mutex_init(&engine->lock, NULL);
    pthread_cond_init(&engine->has_room, NULL);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&engine->has_news, &monotonic);
    pthread_condattr_destroy(&monotonic);
    engine->process = getpid();
    engine->tally = tally;
    engine->stop.parent = cancel;
    engine->ready_end = &engine->ready;
    make_plan(engine, wants, count, source->workers, memory_limit);
    if (!count_bytes(engine, err) || !provide_memory(engine, err) || !start_workers(engine, err)) {
        engine_destroy(engine);
        return NULL;
    }
    return engine;
}

void engine_abort(struct engine *engine, const struct error *why)
{
    pthread_mutex_lock(&engine->lock);
    fail(engine, why);
    pthread_mutex_unlock(&engine->lock);
    while (engine->running > 0)
        pthread_join(engine->workers[--engine->running].thread, NULL);
}

static void give_back(struct engine *engine, struct want *want)
{
    if (!want->in_arena)
        return;
    arena_give_back(engine->arena, want->data, want->slice.size);
    want->data = NULL;
    want->in_arena = false;
}

void engine_destroy(struct engine *engine)
{
    if (!engine || engine->process != getpid())
        return;
    engine_abort(engine, &(struct error){ERROR_CANCELLED, "cancelled"});
    for (size_t i = 0; i < engine->worker_count && engine->arena; i++)
        arena_give_back(engine->arena, engine->workers[i].scratch, engine->scratch_size);
    for (struct want *want = engine->ready; want; want = want->next)
        give_back(engine, want);
    for (size_t i = 0; i < engine->plan.count; i++)
        if (engine->plan.wants[i].missing > 0)
            give_back(engine, &engine->plan.wants[i]);
    arena_release(engine->arena);
    pthread_cond_destroy(&engine->has_news);
    pthread_cond_destroy(&engine->has_room);
    pthread_mutex_destroy(&engine->lock);
    free(engine->unread);
    free(engine);
}

static struct want *hand_over(struct engine *engine)
{
    struct want *want = engine->ready;
    if (!(engine->ready = want->next))
        engine->ready_end = &engine->ready;
    engine->handed_over++;
    engine->caller_waits = false;
    engine->replaced_charge = engine->last_charge;
    engine->last_charge = want->in_arena ? want->slice.size : 0;
    return want;
}

static enum engine_step wait_for_news(struct engine *engine, uint64_t deadline_ms)
{
    for (;;) {
        if (engine->failure.kind == ERROR_NONE && engine->handed_over == engine->plan.count)
            return ENGINE_END;
        struct error cancelled;
        if (engine->failure.kind == ERROR_NONE && !cancel_check(&engine->stop, &cancelled))
            fail(engine, &cancelled);
        if (engine->failure.kind != ERROR_NONE)
            return ENGINE_FAILED;
        if (engine->ready)
            return ENGINE_READY;
        uint64_t now = clock_ms();
        if (now >= deadline_ms)
            return ENGINE_PENDING;
        uint64_t until = min_u64(deadline_ms, now + CANCEL_POLL_MS);
        struct timespec time = {(time_t)(until / 1000), (long)(until % 1000) * 1000000};
        pthread_cond_timedwait(&engine->has_news, &engine->lock, &time);
    }
}

enum engine_step engine_next(struct engine *engine, int timeout_ms, struct want **whole,
                             struct error *err)
{
    if (engine->process != getpid()) {
        error_set(err, ERROR_INVALID, "a load cannot go on after fork(); start it in the child");
        return ENGINE_FAILED;
    }
    pthread_mutex_lock(&engine->lock);
    engine->charged -= engine->replaced_charge;
    engine->replaced_charge = 0;
    engine->caller_waits = true;
    pthread_cond_signal(&engine->has_room);
    enum engine_step step =
        wait_for_news(engine, timeout_ms < 0 ? UINT64_MAX : clock_ms() + (uint64_t)timeout_ms);
    if (step == ENGINE_READY)
        *whole = hand_over(engine);
    else if (step == ENGINE_FAILED)
        *err = engine->failure;
    pthread_mutex_unlock(&engine->lock);
    if (step == ENGINE_FAILED)
        engine_abort(engine, err);
    return step;
}

struct arena *engine_arena(const struct engine *engine)
{
    return engine->arena;
}
