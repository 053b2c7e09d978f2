#include "cache/catalog.h"

#include <stdlib.h>

#include "base/checksum.h"
#include "cache/disk/store.h"
#include "cache/parts.h"
#include "cache/piece.h"
#include "cache/purges.h"

enum {
    SHARD_COUNT = 32
};
/* A record that only grows older is rewritten no more often than this. */
#define RESAVE_MS ((int64_t)(10 * SECOND_MS))

struct catalog {
    struct cache *cache;
    uint64_t seed; /* Secret, so that clients cannot aim names at one chain. */
    atomic_size_t next_to_evict;
    struct catalog_shard shards[SHARD_COUNT];
};

static uint32_t entry_cost(size_t path_length)
{
    return (uint32_t)(sizeof(struct catalog_entry) + path_length + S3FIFO_GHOST_BYTES +
                      2 * sizeof(void *));
}

static bool must_stay(struct s3fifo_node *node)
{
    const struct catalog_entry *entry = CONTAINER_OF(node, struct catalog_entry, node);
    for (size_t lane = 0; lane < LANE_COUNT; lane++)
        if (entry->inquiries[lane])
            return true;
    return catalog_is_held(entry);
}

static bool evict_from(struct catalog *catalog, struct catalog_shard *shard,
                       bool (*is_busy)(struct s3fifo_node *))
{
    pthread_mutex_lock(&shard->lock);
    struct s3fifo_node *node = s3fifo_evict(&shard->fifo, is_busy);
    struct catalog_entry *entry = node ? CONTAINER_OF(node, struct catalog_entry, node) : NULL;
    if (entry)
        hash_table_remove(&shard->table, &entry->link);
    pthread_mutex_unlock(&shard->lock);
    if (!entry)
        return false;
    object_release(entry->object);
    free(entry->missing_reason);
    budget_release(&catalog->cache->budget, RAM_METADATA, entry_cost(entry->path_length));
    free(entry);
    return true;
}

static bool evict(void *state)
{
    struct catalog *catalog = state;
    size_t first = catalog->next_to_evict++;
    for (size_t i = 0; i < SHARD_COUNT; i++)
        if (evict_from(catalog, &catalog->shards[(first + i) % SHARD_COUNT], must_stay))
            return true;
    return false;
}

struct catalog *catalog_create(struct cache *cache)
{
    struct catalog *catalog = calloc(1, sizeof *catalog);
    if (!catalog)
        return NULL;
    catalog->cache = cache;
    struct key secret = {0};
    bool ok = key_random(&secret);
    catalog->seed = key_hash(&secret);
    for (size_t i = 0; i < SHARD_COUNT; i++) {
        pthread_mutex_init(&catalog->shards[i].lock, NULL);
        s3fifo_init(&catalog->shards[i].fifo);
        ok &= hash_table_init(&catalog->shards[i].table);
    }
    if (!ok) {
        catalog_destroy(catalog);
        return NULL;
    }
    cache->budget.evictors[RAM_METADATA] = (struct evictor){evict, catalog};
    return catalog;
}

void catalog_destroy(struct catalog *catalog)
{
    if (!catalog)
        return;
    for (size_t i = 0; i < SHARD_COUNT; i++) {
        struct catalog_shard *shard = &catalog->shards[i];
        while (evict_from(catalog, shard, NULL)) {
        }
        s3fifo_free(&shard->fifo);
        hash_table_free(&shard->table);
        pthread_mutex_destroy(&shard->lock);
    }
    free(catalog);
}

static struct text path_of(const struct catalog_entry *entry)
{
    return (struct text){entry->path, entry->path_length};
}

static struct catalog_entry *add_entry(struct catalog_shard *shard, struct origin *origin,
                                       struct text path, uint64_t hash)
{
    struct catalog_entry *entry = calloc(1, sizeof *entry + path.length + 1);
    if (!entry)
        return NULL;
    entry->shard = shard;
    entry->origin = origin;
    entry->disk_checked = !origin->cache->store;
    entry->path_length = (uint16_t)path.length;
    memcpy(entry->path, path.data, path.length);
    hash_table_insert(&shard->table, &entry->link, hash);
    s3fifo_insert(&shard->fifo, &entry->node, hash, 1);
    budget_charge(&origin->cache->budget, RAM_METADATA, entry_cost(path.length));
    return entry;
}

/* It is not retired, since a release may still be serving it. */
static void evict_first(struct version *version)
{
    pieces_doom(version);
    if (version->cache->store)
        store_doom(version->cache->store, version);
}

/* Look-ups in flight go on for those who already wait, but nobody else can join them. */
static void forget_before(struct catalog_entry *entry, uint64_t generation)
{
    entry->generation = generation;
    entry->missing_until = entry->failed_at = 0;
    memset(entry->inquiries, 0, sizeof entry->inquiries);
    if (!entry->object || entry->object->version->generation >= generation)
        return;
    evict_first(entry->object->version);
    object_release(catalog_replace(entry, NULL));
}

static struct catalog_entry *apply_purges(struct catalog_entry *entry)
{
    struct purges *purges = entry->origin->cache->purges;
    uint64_t digest = purges_digest(purges);
    if (digest == entry->purges_digest)
        return entry;
    entry->purges_digest = digest;
    uint64_t generation = purges_generation(purges, entry->origin, path_of(entry));
    if (generation > entry->generation)
        forget_before(entry, generation);
    return entry;
}

static bool is_purged(const struct catalog_entry *entry, const struct object *object)
{
    return object->version->generation < entry->generation;
}

struct catalog_entry *catalog_lock(struct origin *origin, struct text path)
{
    struct catalog *catalog = origin->cache->catalog;
    uint64_t hash = checksum(path.data, path.length, catalog->seed + (uintptr_t)origin);
    struct catalog_shard *shard = &catalog->shards[(hash >> 58) % SHARD_COUNT];
    pthread_mutex_lock(&shard->lock);
    for (struct hash_link *link = hash_table_chain(&shard->table, hash); link; link = link->next) {
        struct catalog_entry *entry = CONTAINER_OF(link, struct catalog_entry, link);
        if (link->hash == hash && entry->origin == origin && text_equals(path_of(entry), path))
            return apply_purges(entry);
    }
    struct catalog_entry *entry = add_entry(shard, origin, path, hash);
    if (entry)
        return apply_purges(entry);
    pthread_mutex_unlock(&shard->lock);
    return NULL;
}

void catalog_unlock(struct catalog_entry *entry)
{
    pthread_mutex_unlock(&entry->shard->lock);
}

/* Queued under the entry's lock, so that records reach the disk in the order of the changes. */
static void save(struct catalog_entry *entry)
{
    struct store *store = entry->origin->cache->store;
    struct key name_key;
    if (!name_key_derive(&name_key, entry->origin, path_of(entry)))
        return;
    struct buffer record = {0};
    if (entry->object && entry->object->version->size != SIZE_UNKNOWN)
        object_encode(entry->object, 0, &record);
    store_put_record(store, &name_key, record.failed ? TEXT("") : buffer_text(&record));
    buffer_free(&record);
    entry->saved_at = clock_wall_ms();
}

struct object *catalog_replace(struct catalog_entry *entry, struct object *object)
{
    struct object *former = entry->object;
    entry->object = object_retain(object);
    entry->is_held &= object && former && object->version == former->version;
    if ((!object && !former) || !entry->origin->cache->store)
        return former;
    bool only_older =
        object && former && object->version == former->version &&
        object->freshness.lifetime == former->freshness.lifetime &&
        text_equals(object->headers[OBJECT_REPO_COMMIT], former->headers[OBJECT_REPO_COMMIT]);
    if (!only_older || clock_wall_ms() - entry->saved_at > RESAVE_MS)
        save(entry);
    return former;
}

void catalog_adopt_record(struct catalog_entry *entry, struct object *recorded)
{
    if (recorded && is_purged(entry, recorded))
        evict_first(recorded->version);
    else if (!entry->disk_checked && !entry->object)
        entry->object = object_retain(recorded);
    entry->disk_checked = true;
}

void catalog_save(struct version *version)
{
    struct catalog_entry *entry = version->storable && version->cache->store
                                      ? catalog_lock(version->origin, version->path)
                                      : NULL;
    if (!entry)
        return;
    if (entry->object && entry->object->version == version)
        save(entry);
    catalog_unlock(entry);
}

struct object *catalog_peek(struct version *version)
{
    struct catalog_entry *entry =
        version->is_shared ? NULL : catalog_lock(version->origin, version->path);
    if (!entry)
        return NULL;
    struct object *object =
        entry->object && entry->object->version == version ? object_retain(entry->object) : NULL;
    catalog_unlock(entry);
    return object;
}

void catalog_offer(struct object *object)
{
    struct version *version = object->version;
    struct catalog_entry *entry = catalog_lock(version->origin, object->path);
    if (!entry)
        return;
    struct object *former = entry->object;
    bool is_later =
        former ? object->freshness.born > former->freshness.born : entry->checked_ns == 0;
    is_later &= !catalog_is_held(entry) && !is_purged(entry, object);
    former = is_later && !version->retired ? catalog_replace(entry, object) : NULL;
    entry->disk_checked |= entry->object != NULL;
    catalog_unlock(entry);
    if (former && former->version != version)
        version_lose_name(former->version);
    object_release(former);
    budget_reserve(&version->cache->budget, RAM_METADATA, 0, OVERDRAFT_MOST);
}

bool catalog_is_held(const struct catalog_entry *entry)
{
    return entry->is_held && entry->object && !entry->object->version->retired;
}

void catalog_hold(struct object *object, bool replaces)
{
    struct version *version = object->version;
    struct catalog_entry *entry = catalog_lock(version->origin, object->path);
    if (!entry)
        return;
    struct object *former = NULL;
    bool is_current = entry->object && entry->object->version == version && !version->retired;
    if (is_current || (replaces && !is_purged(entry, object))) {
        version->retired = false;
        former = catalog_replace(entry, object);
        entry->is_held = entry->disk_checked = true;
        entry->missing_until = 0;
    }
    catalog_unlock(entry);
    if (former && former->version != version)
        version_lose_name(former->version);
    object_release(former);
}

void catalog_let_go(const struct object *object)
{
    const struct version *version = object->version;
    struct catalog_entry *entry = catalog_lock(version->origin, object->path);
    if (!entry)
        return;
    entry->is_held &= entry->object && entry->object->version != version;
    catalog_unlock(entry);
}

struct object *catalog_load(struct origin *origin, struct text path)
{
    struct key name_key;
    struct buffer record = {0};
    struct object *object = NULL;
    if (name_key_derive(&name_key, origin, path) &&
        store_get_record(origin->cache->store, &name_key, &record)) {
        struct error ignored; /* A record that does not fit this node is a miss. */
        struct decoder in = {buffer_text(&record), false};
        object = object_decode(origin->cache, &in, 0, &ignored);
    }
    buffer_free(&record);
    /* A stream with parts missing may not be repeatable, and would break off in mid-reply. */
    if (object && (object->version->origin != origin || !text_equals(object->path, path) ||
                   (object->version->access != ACCESS_RANGES &&
                    !store_has_all(origin->cache->store, object->version)))) {
        object_release(object);
        return NULL;
    }
    return object;
}
