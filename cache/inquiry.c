#include "cache/inquiry.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/metrics.h"
#include "cache/disk/store.h"
#include "cache/parts.h"
#include "cache/piece.h"

static void destroy(struct ref *ref)
{
    struct inquiry *inquiry = CONTAINER_OF(ref, struct inquiry, ref);
    piece_forgo(inquiry->first_bytes);
    object_release(inquiry->object);
    object_release(inquiry->lookup.known);
    free(inquiry->lookup.trace);
    budget_release(&inquiry->lookup.origin->cache->budget, RAM_METADATA, sizeof *inquiry);
    free(inquiry);
}

static bool may_have_record(const struct catalog_entry *entry)
{
    struct key key;
    return name_key_derive(&key, entry->origin, (struct text){entry->path, entry->path_length}) &&
           store_may_have_record(entry->origin->cache->store, &key);
}

struct inquiry *inquiry_create(struct catalog_entry *entry, enum lookup_lane lane,
                               const struct resolve_options *options, bool has_fallback)
{
    struct text via = options->via;
    struct inquiry *inquiry = calloc(1, sizeof *inquiry + entry->path_length + via.length + 2);
    if (!inquiry)
        return NULL;
    ref_init(&inquiry->ref, destroy);
    budget_charge(&entry->origin->cache->budget, RAM_METADATA, sizeof *inquiry);
    char *path_copy = memcpy(inquiry->texts, entry->path, entry->path_length);
    char *via_copy = path_copy + entry->path_length + 1;
    text_copy(via, via_copy, via.length + 1);

    /* Caches on the way may still believe in a version that this node has seen replaced. */
    bool is_outdated = entry->object && entry->object->version->retired;
    int64_t age_limit = is_outdated && options->age_limit > 0 ? 0 : options->age_limit;
    inquiry->lookup = (struct lookup){
        .origin = entry->origin,
        .path = {path_copy, entry->path_length},
        .known = is_outdated ? NULL : object_retain(entry->object),
        .via = {via.data ? via_copy : NULL, via.length},
        .age_limit = is_outdated && entry->is_held ? AGE_LIMIT_CONFIRMED : age_limit,
        .generation = entry->object ? entry->object->version->generation : entry->generation,
        .reach = entry->is_private ? REACH_ORIGIN : options->reach,
        .has_fallback = has_fallback,
        .tier = TIER_ORIGIN,
        .trace = trace_clone(options->trace),
    };
    inquiry->shard = entry->shard;
    list_init(&inquiry->waiters);
    inquiry->lane = lane;
    inquiry->started_ns = clock_ns();
    entry->disk_checked = entry->disk_checked || !may_have_record(entry);
    inquiry->is_for_disk = !entry->disk_checked;
    if (!entry->is_private)
        entry->inquiries[lane] = inquiry;
    return inquiry;
}

static enum metric waiting_metric(const struct inquiry *inquiry)
{
    return inquiry->is_for_disk              ? METRIC_WAITING_DISK
           : inquiry->lane == LANE_FORWARDED ? METRIC_WAITING_PEER
                                             : METRIC_WAITING_ORIGIN;
}

/* Applies the outcome to the entry, under its lock. Returns an object that is no longer current. */
typedef struct object *entry_change(struct catalog_entry *entry, struct inquiry *inquiry);

static void conclude(struct inquiry *inquiry, enum inquiry_state state, entry_change *change)
{
    approach_to(inquiry->lookup.origin)->lookups.reads[PRIORITY_URGENT]--;
    metric_add(waiting_metric(inquiry), -1);
    struct object *former = NULL;
    /* A shared inquiry keeps its entry alive, so only a private or purged one can miss it. */
    struct catalog_entry *entry = catalog_lock(inquiry->lookup.origin, inquiry->lookup.path);
    if (!entry)
        pthread_mutex_lock(&inquiry->shard->lock);
    if (entry && entry->inquiries[inquiry->lane] == inquiry)
        entry->inquiries[inquiry->lane] = NULL;
    /* A slow answer must not undo that of a later question, nor a purge. */
    if (entry && change && inquiry->started_ns >= entry->checked_ns &&
        inquiry->lookup.generation >= entry->generation)
        former = change(entry, inquiry);
    inquiry->state = state;
    for (struct list *link; (link = list_pop(&inquiry->waiters));) {
        struct inquiry_waiter *waiter = CONTAINER_OF(link, struct inquiry_waiter, link);
        loop_post(waiter->loop, &waiter->task);
    }
    pthread_mutex_unlock(&inquiry->shard->lock);
    object_release(former);
    ref_release(&inquiry->ref);
}

static struct object *adopt_record(struct catalog_entry *entry, struct inquiry *inquiry)
{
    catalog_adopt_record(entry, inquiry->object);
    return NULL;
}

static void read_record(struct task *task)
{
    struct inquiry *inquiry = CONTAINER_OF(task, struct inquiry, disk_read);
    inquiry->object = catalog_load(inquiry->lookup.origin, inquiry->lookup.path);
    conclude(inquiry, INQUIRY_LOADED, adopt_record);
}

void inquiry_start(struct inquiry *inquiry)
{
    struct lookup *lookup = &inquiry->lookup;
    struct cache *cache = lookup->origin->cache;
    struct backlog *backlog = &approach_to(lookup->origin)->lookups;
    bool is_crowded = backlog_is_full(backlog, PRIORITY_URGENT, cache->settings);
    backlog->reads[PRIORITY_URGENT]++;
    metric_add(waiting_metric(inquiry), 1);
    if (is_crowded) {
        backlog_refuse("look-ups at the origin", cache->settings, &inquiry->failure);
        conclude(inquiry, INQUIRY_FAILED, NULL);
    } else if (!budget_reserve(&cache->budget, RAM_METADATA, 0, OVERDRAFT_MOST)) {
        error_set(&inquiry->failure, ERROR_OVERLOAD,
                  "the RAM tier is full of work in progress; retry, or raise --ram");
        conclude(inquiry, INQUIRY_FAILED, NULL);
    } else if (inquiry->is_for_disk) {
        inquiry->disk_read.run = read_record;
        pool_submit(cache->disk_readers, &inquiry->disk_read, PRIORITY_URGENT);
    } else {
        struct source *source =
            lookup->reach == REACH_ANYWHERE ? cache_source(lookup->origin) : lookup->origin->source;
        source->look_up(source, lookup);
    }
}

static void note_answer(struct catalog_entry *entry, const struct inquiry *inquiry)
{
    entry->checked_ns = inquiry->started_ns;
    entry->disk_checked = true;
    entry->failed_at = 0;
    entry->missing_until = 0;
}

static struct object *adopt_answer(struct catalog_entry *entry, struct inquiry *inquiry)
{
    struct version *version = inquiry->object->version;
    note_answer(entry, inquiry);
    version->retired = false;
    if (catalog_is_held(entry) && entry->object->version != version)
        return NULL;
    entry->is_private = !version->storable;
    if (entry->object && entry->object->version != version)
        version_lose_name(entry->object->version);
    return catalog_replace(entry, version->storable ? inquiry->object : NULL);
}

void lookup_finish(struct lookup *lookup, struct object *object, struct piece *first_bytes)
{
    struct inquiry *inquiry = CONTAINER_OF(lookup, struct inquiry, lookup);
    inquiry->object = object;
    inquiry->first_bytes = first_bytes;
    struct version *version = version_retain(object->version);
    struct cache *cache = version->cache;
    bool is_news = (lookup->tier == TIER_ORIGIN || version->is_shared) && version->storable &&
                   (!lookup->known || lookup->known->version != version);
    struct trace *trace = lookup->trace;
    lookup->trace = NULL;
    conclude(inquiry, INQUIRY_FOUND, adopt_answer);
    if (is_news && cache->peers && cache->settings->replicas > 1)
        cache->peers->spread(cache->peers, version, 0, min_u64(version->size, CHUNK_SIZE), trace);
    free(trace);
    version_release(version);
}

static struct object *adopt_refusal(struct catalog_entry *entry, struct inquiry *inquiry)
{
    note_answer(entry, inquiry);
    if (catalog_is_held(entry))
        return NULL;
    if (inquiry->failure.kind == ERROR_NOT_FOUND) {
        /* A peer's 404 may be a remembered one already, and must not be made to last longer. */
        if (inquiry->lookup.tier == TIER_ORIGIN)
            entry->missing_until =
                clock_wall_ms() + (int64_t)entry->origin->cache->settings->negative_ttl;
        free(entry->missing_reason);
        entry->missing_reason = strdup(inquiry->failure.message);
        if (entry->object)
            version_lose_name(entry->object->version);
    }
    return catalog_replace(entry, NULL);
}

static struct object *note_failure(struct catalog_entry *entry, struct inquiry *inquiry)
{
    (void)inquiry;
    entry->failed_at = clock_wall_ms();
    return NULL;
}

void lookup_fail(struct lookup *lookup, const struct error *failure)
{
    struct inquiry *inquiry = CONTAINER_OF(lookup, struct inquiry, lookup);
    inquiry->failure = *failure;
    bool is_refusal = failure->kind == ERROR_NOT_FOUND || failure->kind == ERROR_FORBIDDEN;
    if (!is_refusal && failure->kind != ERROR_CANCELLED && lookup->has_fallback)
        log_for(lookup->trace, LOG_WARN, "serving %s/%s stale: %s", lookup->origin->name.data,
                lookup->path.data, failure->message);
    conclude(inquiry, INQUIRY_FAILED, is_refusal ? adopt_refusal : note_failure);
}
