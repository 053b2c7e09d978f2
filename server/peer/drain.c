#include "server/peer/drain.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

#include "base/json_text.h"
#include "base/log.h"
#include "base/pool.h"
#include "cache/catalog.h"
#include "cache/disk/format.h"
#include "cache/disk/store.h"
#include "server/peer/asking.h"
#include "server/peer/itinerary.h"
#include "server/rollout/keeper.h"

#define POLL_MS 10
/* For members to take note, and for this node's disk to catch up. */
#define SETTLE_MAX_MS (10 * MINUTE_MS)
/* For new owners to pin any more of a release. */
#define PINNING_STALL_MS (2 * MINUTE_MS)
#define PINNING_POLL_MS 50
enum {
    PULLS_AT_ONCE = 16
};

enum drain_state {
    DRAIN_NONE,
    DRAIN_RUNNING,
    DRAIN_DONE,
    DRAIN_FAILED
};

struct drain {
    struct peers *peers;
    struct keeper *keeper;
    struct pool *thread;
    struct task task;
    atomic_bool is_stopping;

    pthread_mutex_t lock; /* Guards the rest. */
    pthread_cond_t pull_ended;
    enum drain_state state;
    size_t pulls;
    uint64_t total_bytes, handed_bytes, failed_bytes;
    struct error first_failure;
};

/* One pass over the disk: the first counts, and the second hands over. */
struct pass {
    struct drain *drain;
    struct view *view;
    bool hands_over;
    struct version *version;
    struct object *object;
};

struct drain_call {
    struct peer_call call;
    struct drain *drain;
    uint64_t length;
};

static void count_result(struct drain *drain, uint64_t length, const struct error *failure)
{
    pthread_mutex_lock(&drain->lock);
    if (failure && drain->failed_bytes == 0)
        drain->first_failure = *failure;
    *(failure ? &drain->failed_bytes : &drain->handed_bytes) += length;
    drain->pulls--;
    pthread_cond_signal(&drain->pull_ended);
    pthread_mutex_unlock(&drain->lock);
}

/* What was evicted here meanwhile, and has since changed at the origin, is no loss. */
static void end_pull(struct peer_call *call, enum call_outcome outcome, const struct error *failure)
{
    struct drain_call *pull = CONTAINER_OF(call, struct drain_call, call);
    struct error named = {0};
    bool has_failed = outcome != CALL_DONE && failure->kind != ERROR_CHANGED;
    if (has_failed)
        error_set(&named, failure->kind, "handing over to %s: %s", call->member->id,
                  failure->message);
    count_result(pull->drain, pull->length, has_failed ? &named : NULL);
    free(pull);
}

/* Returns with the lock held. */
static void await_pulls_below(struct drain *drain, size_t most)
{
    pthread_mutex_lock(&drain->lock);
    while (drain->pulls >= most && !drain->is_stopping)
        pthread_cond_wait(&drain->pull_ended, &drain->lock);
}

static void hand_to(struct pass *pass, struct member *member, uint64_t offset, uint64_t length)
{
    static const struct peer_call_ops ops = {.end = end_pull};
    struct drain *drain = pass->drain;
    await_pulls_below(drain, PULLS_AT_ONCE);
    drain->pulls += pass->hands_over;
    drain->total_bytes += pass->hands_over ? 0 : length;
    pthread_mutex_unlock(&drain->lock);
    if (!pass->hands_over)
        return;
    struct drain_call *pull = malloc(sizeof *pull);
    if (!pull) {
        struct error err;
        error_no_memory(&err);
        count_result(drain, length, &err);
        return;
    }
    pull_call_init(&pull->call, &ops, drain->peers, member, pass->version,
                   offset < BLOCK_SIZE ? pass->object : NULL, offset, length, true, NULL);
    pull->drain = drain;
    pull->length = length;
    peer_call_post(&pull->call);
}

/* A block that this node merely stood in for has its real owners still. */
static bool was_owner(const struct view *view, const struct place *place)
{
    for (size_t i = 0; i < view->previous_count; i++) {
        struct owners owners;
        view_owners(&view->previous[i], place->object_hash, place->block, &owners);
        for (size_t j = 0; j < owners.replicas; j++)
            if (owners.members[j]->is_self)
                return true;
    }
    return false;
}

static void hand_over_run(struct pass *pass, uint64_t offset, uint64_t end)
{
    struct version *version = pass->version;
    struct place place =
        place_of(version->origin, version->path, version_placed_block(version, offset));
    if (offset >= version->size || !was_owner(pass->view, &place))
        return;
    struct owners owners;
    view_owners(&pass->view->current, place.object_hash, place.block, &owners);
    for (size_t i = 0; i < owners.replicas; i++)
        hand_to(pass, owners.members[i], offset, min_u64(end, version->size) - offset);
}

static void hand_over_block(struct pass *pass, uint64_t offset, uint64_t chunks)
{
    for (struct chunk_run run; chunk_run_take(&chunks, BLOCK_CHUNK_COUNT, &run);)
        hand_over_run(pass, offset + run.offset, offset + run.end);
}

static bool visit_segment(void *state, struct text encoded, uint64_t offset, const uint64_t *chunks,
                          size_t block_count)
{
    struct pass *pass = state;
    struct decoder in = {encoded, false};
    struct version_spec spec;
    struct error ignored; /* What belongs to no origin of this node is of no use to its peers. */
    if (!version_decode(pass->drain->peers->cache, &in, &spec, &ignored) ||
        !(pass->version = version_open(&spec, true, &ignored)))
        return true;
    struct object *recorded =
        offset == 0 && pass->hands_over ? catalog_load(spec.origin, spec.path) : NULL;
    pass->object = recorded && recorded->version == pass->version ? recorded : NULL;
    for (size_t i = 0; i < block_count && !pass->version->retired && !pass->drain->is_stopping; i++)
        hand_over_block(pass, offset + i * BLOCK_SIZE, chunks[i]);
    object_release(recorded);
    version_release(pass->version);
    return !pass->drain->is_stopping;
}

static bool leave_and_settle(struct drain *drain)
{
    struct store *store = cache_store(drain->peers->cache);
    uint64_t deadline = clock_ms() + SETTLE_MAX_MS;
    cluster_leave(drain->peers->cluster);
    while (!cluster_has_left(drain->peers->cluster) ||
           (store && (store_is_scanning(store) || store_backlog(store) >= CHUNK_SIZE))) {
        if (drain->is_stopping || clock_ms() > deadline)
            return false;
        clock_sleep_ms(POLL_MS);
    }
    return true;
}

/* Returns the bytes of releases that their new owners have not pinned. */
static uint64_t await_pins(struct drain *drain)
{
    uint64_t least = UINT64_MAX, deadline = 0, left;
    while ((left = keeper_bytes_to_hand_over(drain->keeper)) > 0 && !drain->is_stopping) {
        if (left < least)
            deadline = clock_ms() + PINNING_STALL_MS;
        else if (clock_ms() > deadline)
            break;
        least = min_u64(least, left);
        clock_sleep_ms(PINNING_POLL_MS);
    }
    return left;
}

static void run(struct task *task)
{
    struct drain *drain = CONTAINER_OF(task, struct drain, task);
    struct store *store = cache_store(drain->peers->cache);
    log_info("draining: leaving the ring and handing the disk's data over");
    bool has_left = leave_and_settle(drain);
    struct pass pass = {.drain = drain, .view = cluster_view(drain->peers->cluster)};
    bool has_heirs = ring_size(pass.view->current.ring) > 0;
    if (has_left && store) {
        store_visit(store, visit_segment, &pass);
        pass.hands_over = true;
        store_visit(store, visit_segment, &pass);
    }
    view_release(pass.view);

    await_pulls_below(drain, 1);
    bool is_handed = has_left && has_heirs && drain->first_failure.kind == ERROR_NONE;
    pthread_mutex_unlock(&drain->lock);
    uint64_t unpinned = is_handed ? await_pins(drain) : 0;

    pthread_mutex_lock(&drain->lock);
    drain->failed_bytes += unpinned;
    drain->handed_bytes -= min_u64(unpinned, drain->handed_bytes);
    if (unpinned > 0)
        error_set(&drain->first_failure, ERROR_TIMEOUT,
                  "the new owners have not pinned a release; `nearshard release show` says why");
    if (!has_left || !has_heirs)
        error_set(&drain->first_failure, ERROR_TIMEOUT, "%s",
                  has_left ? "all other members are leaving too"
                           : "the members or the disk did not settle in time");
    drain->state = drain->first_failure.kind == ERROR_NONE ? DRAIN_DONE : DRAIN_FAILED;
    if (!drain->is_stopping)
        log_info("drain ended: %" PRIu64 " bytes handed over, %" PRIu64 " not", drain->handed_bytes,
                 drain->failed_bytes);
    pthread_mutex_unlock(&drain->lock);
}

static bool has_heir(struct cluster *cluster)
{
    struct view *view = cluster_view(cluster);
    bool found = false;
    for (size_t i = 0; i < ring_size(view->current.ring); i++)
        found |= !view->current.members[i]->is_self && member_is_up(view->current.members[i]);
    view_release(view);
    return found;
}

bool drain_start(struct drain *drain, struct keeper *keeper, struct error *err)
{
    if (!has_heir(drain->peers->cluster))
        return error_set(err, ERROR_INVALID, "no other member is up to take this node's data");
    pthread_mutex_lock(&drain->lock);
    if (drain->state != DRAIN_RUNNING) {
        drain->state = DRAIN_RUNNING;
        drain->keeper = keeper;
        drain->total_bytes = drain->handed_bytes = drain->failed_bytes = 0;
        drain->first_failure = (struct error){0};
        pool_submit(drain->thread, &drain->task, PRIORITY_BACKGROUND);
    }
    pthread_mutex_unlock(&drain->lock);
    return true;
}

json_t *drain_report(struct drain *drain)
{
    static const char *const states[] = {"none", "running", "done", "failed"};
    pthread_mutex_lock(&drain->lock);
    const struct error *failure = &drain->first_failure;
    json_t *report = json_pack(
        "{ss ss sI sI sI so}", "node", trust_node_id(cluster_trust(drain->peers->cluster)), "state",
        states[drain->state], "total_bytes", (json_int_t)drain->total_bytes, "handed_bytes",
        (json_int_t)drain->handed_bytes, "failed_bytes", (json_int_t)drain->failed_bytes, "error",
        failure->kind == ERROR_NONE ? json_null() : json_from_text(text_of(failure->message)));
    pthread_mutex_unlock(&drain->lock);

    return report;
}

struct drain *drain_create(struct peers *peers, struct error *err)
{
    struct drain *drain = calloc(1, sizeof *drain);
    if (!drain) {
        error_no_memory(err);
        return NULL;
    }
    drain->peers = peers;
    drain->task.run = run;
    pthread_mutex_init(&drain->lock, NULL);
    pthread_cond_init(&drain->pull_ended, NULL);
    drain->thread = pool_create("drain", 1, err);
    if (drain->thread)
        return drain;
    drain_destroy(drain);
    return NULL;
}

void drain_stop(struct drain *drain)
{
    pthread_mutex_lock(&drain->lock);
    drain->is_stopping = true;
    pthread_cond_signal(&drain->pull_ended);
    pthread_mutex_unlock(&drain->lock);
    pool_destroy(drain->thread);
    drain->thread = NULL;
}

void drain_destroy(struct drain *drain)
{
    if (!drain)
        return;
    pthread_cond_destroy(&drain->pull_ended);
    pthread_mutex_destroy(&drain->lock);
    free(drain);
}
