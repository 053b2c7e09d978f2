#include "cache/resolve.h"

#include <stdlib.h>

#include "base/metrics.h"
#include "cache/inquiry.h"
#include "cache/origin/hub.h"
#include "cache/parts.h"
#include "cache/piece.h"
#include "cache/purges.h"

/* With a stale object at hand, an origin that takes longer than this counts as down. */
#define PATIENCE_MS (3 * SECOND_MS)
/* For this long after a failure, stale objects are served without waiting for the origin. */
#define FAILING_MS ((int64_t)(2 * SECOND_MS))
/* Meanwhile it is asked again in the background, no more often than this. */
#define RECHECK_MS 250
/* How often a request looks whether the node has caught up with purges. */
#define CATCH_UP_POLL_MS 10
#define VIA_MAX 4096
enum {
    ROUNDS_MAX = 8
};

struct resolve {
    struct origin *origin;
    struct text path;
    struct resolve_options options;

    struct object *object; /* The result. */
    enum resolution resolution;
    enum tier tier;

    struct inquiry *inquiry;
    struct object *fallback; /* A stale object to serve should the inquiry fail. */
    bool is_asker;           /* It started the inquiry. */
    bool is_failed, is_timed;
    bool has_read_disk;
    struct object *recorded; /* What the disk had, in case the entry is evicted meanwhile. */
    unsigned rounds;
    uint64_t arrived_ns; /* When it first had to wait. */
    struct inquiry_waiter waiter;
    struct timer patience;
    char texts[];
};

static void wake(struct task *task)
{
    const struct wake *wake = &CONTAINER_OF(task, struct resolve, waiter.task)->options.wake;
    wake->call(wake->state);
}

struct resolve *resolve_open(struct origin *origin, struct text path,
                             const struct resolve_options *options, struct error *err)
{
    struct text via = options->via;
    if (!origin_check_path(path, err))
        return NULL;
    if (via.length > VIA_MAX) {
        error_set(err, ERROR_INVALID, "the Via header has more than %d bytes", VIA_MAX);
        return NULL;
    }
    if (via.data && origin->source->note_via)
        origin->source->note_via(origin->source, via);
    struct resolve *resolve = malloc(sizeof *resolve + path.length + via.length);
    if (!resolve) {
        error_no_memory(err);
        return NULL;
    }
    *resolve = (struct resolve){.origin = origin,
                                .options = *options,
                                .waiter = {.task.run = wake, .loop = options->wake.loop}};
    resolve->path = (struct text){memcpy(resolve->texts, path.data, path.length), path.length};
    if (via.data)
        resolve->options.via.data = memcpy(resolve->texts + path.length, via.data, via.length);
    return resolve;
}

static void stop_waiting(struct resolve *resolve)
{
    if (resolve->is_timed)
        timer_stop(&resolve->patience);
    resolve->is_timed = false;
    if (!resolve->inquiry)
        return;
    pthread_mutex_lock(&resolve->inquiry->shard->lock);
    list_remove(&resolve->waiter.link);
    pthread_mutex_unlock(&resolve->inquiry->shard->lock);
    loop_cancel(resolve->waiter.loop, &resolve->waiter.task);
}

static void leave_inquiry(struct resolve *resolve)
{
    stop_waiting(resolve);
    if (resolve->inquiry)
        ref_release(&resolve->inquiry->ref);
    object_release(resolve->fallback);
    resolve->inquiry = NULL;
    resolve->fallback = NULL;
}

void resolve_release_block(struct resolve *resolve)
{
    const struct piece *first =
        resolve->object && resolve->inquiry ? resolve->inquiry->first_bytes : NULL;
    if (first && first->capacity > CHUNK_SIZE)
        leave_inquiry(resolve);
}

void resolve_close(struct resolve *resolve)
{
    if (!resolve)
        return;
    leave_inquiry(resolve);
    object_release(resolve->recorded);
    object_release(resolve->object);
    free(resolve);
}

static void accept_object(struct resolve *resolve, struct object *object,
                          enum resolution resolution)
{
    static const enum metric metrics[] = {[RESOLVED_FRESH] = METRIC_LOOKUPS_FRESH,
                                          [RESOLVED_STALE] = METRIC_LOOKUPS_STALE,
                                          [RESOLVED_REVALIDATED] = METRIC_LOOKUPS_REVALIDATED,
                                          [RESOLVED_FETCHED] = METRIC_LOOKUPS_FETCHED};
    resolve->object = object_retain(object);
    resolve->resolution = resolution;
    metric_add(metrics[resolution], 1);
}

struct resolve *resolve_frozen(struct object *object, struct error *err)
{
    struct resolve *resolve = calloc(1, sizeof *resolve);
    if (resolve)
        accept_object(resolve, object, RESOLVED_FRESH);
    else
        error_no_memory(err);
    return resolve;
}

static void lose_patience(struct timer *timer)
{
    struct resolve *resolve = CONTAINER_OF(timer, struct resolve, patience);
    if (resolve->inquiry->state == INQUIRY_RUNNING) {
        struct catalog_entry *entry = catalog_lock(resolve->origin, resolve->path);
        if (entry) {
            entry->failed_at = clock_wall_ms();
            catalog_unlock(entry);
        }
        accept_object(resolve, resolve->fallback, RESOLVED_STALE);
        leave_inquiry(resolve);
    }
    wake(&resolve->waiter.task);
}

/* Whether the object is young enough for this request, if it may be `slack` past its lifetime. */
static bool suits(const struct resolve *resolve, const struct object *object, int64_t now,
                  int64_t slack)
{
    int64_t age = freshness_age(&object->freshness, now);
    return age < object->freshness.lifetime + slack && age < resolve->options.age_limit;
}

static bool covers_failure(const struct object *object, int64_t now)
{
    const struct freshness *freshness = &object->freshness;
    return freshness_age(freshness, now) < freshness->lifetime + freshness->if_error;
}

static enum lookup_lane choose_lane(struct resolve *resolve)
{
    if (resolve->options.reach == REACH_ANYWHERE &&
        (hub_name_is_derived(resolve->origin, resolve->path) ||
         cache_custody(resolve->origin, resolve->path, 0) == CUSTODY_FIRST))
        resolve->options.reach = REACH_ORIGIN;
    return resolve->options.reach == REACH_ANYWHERE ? LANE_FORWARDED : LANE_DIRECT;
}

/* Under the entry's lock. Sets *started if there was none to join. */
static void join_inquiry(struct resolve *resolve, struct catalog_entry *entry,
                         enum lookup_lane lane, struct inquiry **started)
{
    if (resolve->arrived_ns == 0)
        resolve->arrived_ns = clock_ns();
    resolve->inquiry = entry->inquiries[lane];
    resolve->is_asker = !resolve->inquiry;
    if (resolve->is_asker)
        resolve->inquiry = *started =
            inquiry_create(entry, lane, &resolve->options, resolve->fallback != NULL);
    if (!resolve->inquiry)
        return;
    ref_retain(&resolve->inquiry->ref);
    list_append(&resolve->inquiry->waiters, &resolve->waiter.link);
}

/* Under the entry's lock, for an entry that is not fresh. False for a remembered 404. */
static bool consult(struct resolve *resolve, struct catalog_entry *entry, enum lookup_lane lane,
                    struct inquiry **started)
{
    int64_t now = clock_wall_ms();
    if (now < entry->missing_until && resolve->options.age_limit > 0)
        return false;
    struct object *known = entry->object && !entry->object->version->retired ? entry->object : NULL;
    bool needs_origin = resolve->options.age_limit == AGE_LIMIT_CONFIRMED;
    if (known && entry->is_held && !needs_origin) {
        accept_object(resolve, known, RESOLVED_FRESH);
        return true;
    }
    bool has_fallback = known && !needs_origin && covers_failure(known, now);
    bool is_failing = entry->failed_at != 0 && resolve->options.age_limit > 0 &&
                      (entry->inquiries[lane] || now - entry->failed_at < FAILING_MS);
    if ((has_fallback && is_failing) ||
        (known && suits(resolve, known, now, known->freshness.while_revalidate))) {
        accept_object(resolve, known, RESOLVED_STALE);
        if (!entry->inquiries[lane] && now - entry->failed_at >= RECHECK_MS)
            *started = inquiry_create(entry, lane, &resolve->options, true);
        return true;
    }
    resolve->fallback = has_fallback ? object_retain(known) : NULL;
    join_inquiry(resolve, entry, lane, started);
    return true;
}

static bool accept_if_fresh(struct resolve *resolve, struct catalog_entry *entry)
{
    struct object *object = entry->object;
    if (object && resolve->rounds == 1)
        s3fifo_touch(&entry->node);
    if (!object || object->version->retired || !suits(resolve, object, clock_wall_ms(), 0))
        return false;
    accept_object(resolve, object, RESOLVED_FRESH);
    return true;
}

/* Leaves the resolve with an object or an inquiry, or fails. */
static bool ask_catalog(struct resolve *resolve, struct error *err)
{
    if (++resolve->rounds > ROUNDS_MAX)
        return error_set(err, ERROR_OVERLOAD, "the look-up keeps being displaced; retry");
    struct catalog_entry *entry = catalog_lock(resolve->origin, resolve->path);
    if (!entry)
        return error_no_memory(err);
    if (resolve->has_read_disk)
        catalog_adopt_record(entry, resolve->recorded);
    struct inquiry *started = NULL;
    bool exists =
        accept_if_fresh(resolve, entry) || consult(resolve, entry, choose_lane(resolve), &started);
    if (!exists)
        error_set(err, ERROR_NOT_FOUND, "%s",
                  entry->missing_reason ? entry->missing_reason : "there is no such object");
    catalog_unlock(entry);
    if (started)
        inquiry_start(started);
    if (!exists)
        return false;
    if (resolve->inquiry && resolve->fallback) {
        timer_init(&resolve->patience, resolve->waiter.loop, lose_patience);
        timer_start(&resolve->patience, PATIENCE_MS);
        resolve->is_timed = true;
    }
    return resolve->object || resolve->inquiry || error_no_memory(err);
}

/* An answer to a question asked before this request came is good only while it is fresh. */
static void take_answer(struct resolve *resolve)
{
    struct inquiry *inquiry = resolve->inquiry;
    struct object *object = inquiry->object;
    bool is_usable = resolve->is_asker ||
                     (object->version->storable && (inquiry->started_ns >= resolve->arrived_ns ||
                                                    suits(resolve, object, clock_wall_ms(), 0)));
    if (resolve->options.age_limit == AGE_LIMIT_CONFIRMED)
        is_usable &= inquiry->lookup.age_limit == AGE_LIMIT_CONFIRMED;
    if (!is_usable) {
        leave_inquiry(resolve);
        return;
    }
    const struct object *known = inquiry->lookup.known;
    bool is_same = known && known->version == object->version;
    enum resolution resolution = is_same ? RESOLVED_REVALIDATED : RESOLVED_FETCHED;
    if (inquiry->lookup.tier < TIER_PEER) /* A hub's file, found in documents that were at hand. */
        resolution = freshness_age(&object->freshness, clock_wall_ms()) < object->freshness.lifetime
                         ? RESOLVED_FRESH
                         : RESOLVED_STALE;
    accept_object(resolve, object, resolution);
    resolve->tier = inquiry->lookup.tier;
    stop_waiting(resolve);
}

static bool take_failure(struct resolve *resolve, struct error *err)
{
    *err = resolve->inquiry->failure;
    bool is_refusal = err->kind == ERROR_NOT_FOUND || err->kind == ERROR_FORBIDDEN;
    /* That inquiry gave up early for the sake of a fallback which this request does not have. */
    if (!is_refusal && !resolve->fallback && resolve->inquiry->lookup.has_fallback) {
        leave_inquiry(resolve);
        return true;
    }
    stop_waiting(resolve);
    if (is_refusal || !resolve->fallback)
        return false;
    accept_object(resolve, resolve->fallback, RESOLVED_STALE);
    return true;
}

static void look_again(struct timer *timer)
{
    wake(&CONTAINER_OF(timer, struct resolve, patience)->waiter.task);
}

static bool waits_for_purges(struct resolve *resolve)
{
    stop_waiting(resolve);
    if (purges_are_current(resolve->origin->cache->purges, clock_wall_ms()))
        return false;
    timer_init(&resolve->patience, resolve->waiter.loop, look_again);
    timer_start(&resolve->patience, CATCH_UP_POLL_MS);
    resolve->is_timed = true;
    return true;
}

static enum flow advance(struct resolve *resolve, struct error *err)
{
    while (!resolve->object) {
        if (!resolve->inquiry) {
            if (waits_for_purges(resolve))
                return FLOW_WAIT;
            if (!ask_catalog(resolve, err))
                return FLOW_ERROR;
            continue;
        }
        switch (atomic_load(&resolve->inquiry->state)) {
        case INQUIRY_RUNNING:
            return FLOW_WAIT;
        case INQUIRY_LOADED:
            resolve->tier = TIER_DISK;
            resolve->has_read_disk = true;
            object_release(resolve->recorded);
            resolve->recorded = object_retain(resolve->inquiry->object);
            leave_inquiry(resolve);
            break;
        case INQUIRY_FOUND:
            take_answer(resolve);
            break;
        case INQUIRY_FAILED:
            if (!take_failure(resolve, err))
                return FLOW_ERROR;
        }
    }
    return FLOW_END;
}

enum flow resolve_poll(struct resolve *resolve, struct error *err)
{
    enum flow flow = advance(resolve, err);
    if (flow == FLOW_ERROR && !resolve->is_failed) {
        resolve->is_failed = true;
        metric_add(METRIC_LOOKUPS_FAILED, 1);
    }
    return flow;
}

const struct object *resolve_object(const struct resolve *resolve)
{
    return resolve->object;
}

enum resolution resolve_resolution(const struct resolve *resolve)
{
    return resolve->resolution;
}

enum tier resolve_tier(const struct resolve *resolve)
{
    return resolve->tier;
}
