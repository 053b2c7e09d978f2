#include "cache/prefetch.h"

#include <stdlib.h>

#include "base/checksum.h"
#include "base/log.h"
#include "cache/disk/store.h"
#include "cache/fill.h"
#include "cache/parts.h"
#include "cache/waiter.h"

enum {
    JOBS_MAX = 4096,
    LANE_COUNT = 8,
    RECENT_SLOTS = 256,
    SKIPS_PER_TURN = 4096
};
#define TABLE_REPEAT_MS MINUTE_MS

/* What is left of one range. */
struct job {
    struct list link;
    struct version *version;
    uint64_t offset, end;
    const struct trace *trace; /* Lies after the job. */
};

/* One piece in flight. */
struct lane {
    struct prefetcher *prefetcher;
    struct waiter waiter;
    struct piece *piece;
    struct trace *trace;
};

struct prefetcher {
    struct cache *cache;
    struct task kick;
    struct lane lanes[LANE_COUNT];

    pthread_mutex_t lock; /* Guards the rest. */
    struct list jobs;
    size_t job_count;
    struct {
        uint64_t table, until;
    } recent[RECENT_SLOTS];
};

static void free_job(struct job *job)
{
    version_release(job->version);
    free(job);
}

static struct job *take_job(struct prefetcher *prefetcher)
{
    pthread_mutex_lock(&prefetcher->lock);
    struct list *link = list_pop(&prefetcher->jobs);
    prefetcher->job_count -= link != NULL;
    pthread_mutex_unlock(&prefetcher->lock);
    return link ? CONTAINER_OF(link, struct job, link) : NULL;
}

/* To the back, so that a large table does not hold up the others. */
static void queue_job(struct prefetcher *prefetcher, struct job *job)
{
    bool is_wanted = job->offset < job->end && !job->version->retired;
    pthread_mutex_lock(&prefetcher->lock);
    is_wanted = is_wanted && prefetcher->job_count < JOBS_MAX;
    if (is_wanted) {
        list_append(&prefetcher->jobs, &job->link);
        prefetcher->job_count++;
    }
    pthread_mutex_unlock(&prefetcher->lock);
    if (!is_wanted)
        free_job(job);
}

/* After a failure, the rest of that version would most likely fail too. */
static void drop_jobs_of(struct prefetcher *prefetcher, const struct version *version)
{
    pthread_mutex_lock(&prefetcher->lock);
    LIST_EACH (link, &prefetcher->jobs) {
        struct job *job = CONTAINER_OF(link, struct job, link);
        if (job->version == version)
            job->offset = job->end;
    }
    pthread_mutex_unlock(&prefetcher->lock);
}

/* Moves the job past one block, opening a piece if this node should store it and does not.
 * False if there is no room for that now. */
static bool step(struct lane *lane, struct job *job)
{
    struct version *version = job->version;
    struct store *store = version->cache->store;
    uint64_t end = min_u64(job->end, round_down(job->offset, BLOCK_SIZE) + BLOCK_SIZE);
    if (job->offset < end && version_custody(version, job->offset) != CUSTODY_NONE &&
        (!store || (store_presence(store, version, job->offset, end) != STORE_HAS &&
                    store_takes(store, version, job->offset)))) {
        struct piece_request request = {.version = version,
                                        .offset = job->offset,
                                        .end = end,
                                        .purpose = PIECE_FOR_LATER,
                                        .priority = PRIORITY_BACKGROUND,
                                        .is_ahead = true,
                                        .trace = job->trace};
        struct list fills;
        list_init(&fills);
        lane->piece = piece_open(&request, &fills);
        if (!lane->piece)
            return false;
        free(lane->trace);
        lane->trace = trace_clone(job->trace);
        fills_start(&fills);
    }
    job->offset = end;
    return true;
}

static bool finish_piece(struct lane *lane)
{
    struct error err;
    struct version *version = lane->piece->version;
    enum flow flow = waiter_await(&lane->waiter, lane->piece, piece_end(lane->piece), &err);
    if (flow == FLOW_WAIT)
        return false;
    if (flow == FLOW_ERROR) {
        log_for(lane->trace, LOG_WARN, "background fill of %s/%s stopped: %s",
                version->origin->name.data, version->path.data, err.message);
        drop_jobs_of(lane->prefetcher, version);
    }
    waiter_cancel(&lane->waiter);
    piece_forgo(lane->piece);
    lane->piece = NULL;
    return true;
}

static void run_lane(void *state)
{
    struct lane *lane = state;
    struct prefetcher *prefetcher = lane->prefetcher;
    for (size_t turn = 0; turn < SKIPS_PER_TURN; turn++) {
        if (lane->piece && !finish_piece(lane))
            return;
        struct job *job = take_job(prefetcher);
        if (!job)
            return;
        struct error err;
        bool had_room = step(lane, job);
        if (!had_room && waiter_await_room(&lane->waiter, &err) == FLOW_ERROR) {
            job->offset = job->end;
            waiter_cancel(&lane->waiter);
            had_room = true;
        }
        queue_job(prefetcher, job);
        if (!had_room)
            return;
    }
    loop_post(prefetcher->cache->loop, &prefetcher->kick);
}

static void run_lanes(struct task *task)
{
    struct prefetcher *prefetcher = CONTAINER_OF(task, struct prefetcher, kick);
    for (size_t i = 0; i < LANE_COUNT; i++)
        run_lane(&prefetcher->lanes[i]);
}

static bool fits(struct cache *cache, uint64_t length)
{
    double capacity = (double)(cache->store ? store_capacity(cache->store) : cache->budget.limit);
    double share = cache->peers ? cache->peers->share(cache->peers) : 1;
    return (double)length * share <= capacity * (double)cache->settings->table_fill_percent / 100;
}

void prefetch_range(struct version *version, uint64_t offset, uint64_t length,
                    const struct trace *trace)
{
    struct cache *cache = version->cache;
    struct job *job = length <= BLOCK_SIZE || fits(cache, length)
                          ? malloc(sizeof *job + trace_size(trace))
                          : NULL;
    if (!job)
        return;
    *job = (struct job){.version = version_retain(version),
                        .offset = offset,
                        .end = offset + length,
                        .trace = trace_copy(trace, job + 1)};
    queue_job(cache->prefetcher, job);
    loop_post(cache->loop, &cache->prefetcher->kick);
}

static bool was_recently_started(struct prefetcher *prefetcher, uint64_t table)
{
    uint64_t now = clock_ms();
    size_t slot = table % RECENT_SLOTS;
    pthread_mutex_lock(&prefetcher->lock);
    bool recent = prefetcher->recent[slot].table == table && now < prefetcher->recent[slot].until;
    if (!recent) {
        prefetcher->recent[slot].table = table;
        prefetcher->recent[slot].until = now + TABLE_REPEAT_MS;
    }
    pthread_mutex_unlock(&prefetcher->lock);
    return recent;
}

void prefetch_table(struct version *version, uint64_t offset, uint64_t length,
                    const struct trace *trace)
{
    struct cache *cache = version->cache;
    if (!fits(cache, length) ||
        was_recently_started(cache->prefetcher, scramble(key_hash(&version->key) + offset)))
        return;
    prefetch_range(version, offset, length, trace);
    if (cache->peers)
        cache->peers->spread(cache->peers, version, offset, length, trace);
}

struct prefetcher *prefetcher_create(struct cache *cache)
{
    struct prefetcher *prefetcher = calloc(1, sizeof *prefetcher);
    if (!prefetcher)
        return NULL;
    prefetcher->cache = cache;
    prefetcher->kick.run = run_lanes;
    pthread_mutex_init(&prefetcher->lock, NULL);
    list_init(&prefetcher->jobs);
    for (size_t i = 0; i < LANE_COUNT; i++) {
        struct lane *lane = &prefetcher->lanes[i];
        lane->prefetcher = prefetcher;
        waiter_init(&lane->waiter, &(struct wake){cache->loop, run_lane, lane});
    }
    return prefetcher;
}

void prefetcher_destroy(struct prefetcher *prefetcher)
{
    if (!prefetcher)
        return;
    for (size_t i = 0; i < LANE_COUNT; i++) {
        waiter_cancel(&prefetcher->lanes[i].waiter);
        piece_forgo(prefetcher->lanes[i].piece);
        free(prefetcher->lanes[i].trace);
    }
    for (struct job *job; (job = take_job(prefetcher));)
        free_job(job);
    loop_cancel(prefetcher->cache->loop, &prefetcher->kick);
    pthread_mutex_destroy(&prefetcher->lock);
    free(prefetcher);
}
