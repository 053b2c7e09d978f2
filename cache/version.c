#include "cache/version_state.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/metrics.h"
#include "cache/catalog.h"
#include "cache/disk/store.h"
#include "cache/origins.h"
#include "cache/parts.h"
#include "cache/piece.h"

enum {
    /* Both are odd, so that the starts of blocks fall in every chain. */
    CHAINS_MAX = 1023,
    CHAINS_IF_UNSIZED = 63,
    ACCESS_BITS = 8,
    SHARED_FLAG = 1 << (ACCESS_BITS - 1)
};

static void destroy(struct ref *ref)
{
    struct version *version = CONTAINER_OF(ref, struct version, ref);
    struct cache *cache = version->cache;
    if (version->storable) {
        pthread_mutex_lock(&cache->versions.lock);
        hash_table_remove(&cache->versions.table, &version->link);
        pthread_mutex_unlock(&cache->versions.lock);
    }
    ref_release(version->attachment);
    free(version->stream_proof);
    budget_release(&cache->budget, RAM_METADATA, version->charged);
    pthread_mutex_destroy(&version->lock);
    free(version);
}

bool name_key_derive(struct key *key, const struct origin *origin, struct text path)
{
    struct text parts[] = {key_text(&origin->identity), origin->name, path};
    return key_derive(key, parts, COUNT_OF(parts));
}

/* They share one number, in keys and in descriptions. */
static uint64_t access_and_generation(const struct version *version)
{
    return version->access | (version->is_shared ? SHARED_FLAG : 0) |
           version->generation << ACCESS_BITS;
}

static bool derive_keys(struct version *version)
{
    uint64_t numbers[] = {htole64(access_and_generation(version)),
                          htole64(version->access == ACCESS_UNSIZED ? 0 : version->size)};
    struct text parts[] = {
        key_text(&version->name_key), version->validator, {(const char *)numbers, sizeof numbers}};
    return name_key_derive(&version->name_key, version->origin, version->path) &&
           key_derive(&version->key, parts, COUNT_OF(parts));
}

static struct text place_text(char **cursor, struct text text)
{
    char *copy = *cursor;
    text_copy(text, copy, text.length + 1);
    *cursor += text.length + 1;
    return (struct text){copy, text.length};
}

static struct version *create(const struct version_spec *spec)
{
    size_t chains = spec->size == SIZE_UNKNOWN ? CHAINS_IF_UNSIZED
                                               : min_u64(spec->size / CHAIN_SPAN + 1, CHAINS_MAX);
    size_t bytes = sizeof(struct version) + chains * sizeof(void *) + spec->path.length +
                   spec->validator.length + 2;
    struct version *version = calloc(1, bytes);
    if (!version)
        return NULL;
    ref_init(&version->ref, destroy);
    pthread_mutex_init(&version->lock, NULL);
    version->cache = spec->origin->cache;
    version->origin = spec->origin;
    version->size = spec->size;
    version->access = spec->access;
    version->generation = spec->generation;
    version->is_shared = spec->commit.data != NULL;
    if (version->is_shared)
        memcpy(version->commit, spec->commit.data, HUB_COMMIT_LENGTH);
    version->serial = ++version->cache->versions.serials;
    version->chain_count = chains;
    char *cursor = (char *)(version->chains + chains);
    version->path = place_text(&cursor, spec->path);
    version->validator = place_text(&cursor, spec->validator);
    version->charged = bytes;
    budget_charge(&version->cache->budget, RAM_METADATA, bytes);
    return version;
}

/* Returns the live version with this one's key, retained, or registers this one. */
static struct version *find_or_register(struct version *fresh)
{
    struct version_registry *registry = &fresh->cache->versions;
    uint64_t hash = key_hash(&fresh->key);
    struct version *found = NULL;
    pthread_mutex_lock(&registry->lock);
    for (struct hash_link *link = hash_table_chain(&registry->table, hash); link && !found;
         link = link->next) {
        struct version *version = CONTAINER_OF(link, struct version, link);
        if (key_equals(&version->key, &fresh->key) && ref_try_retain(&version->ref))
            found = version;
    }
    if (!found) {
        fresh->storable = true;
        hash_table_insert(&registry->table, &fresh->link, hash);
    }
    pthread_mutex_unlock(&registry->lock);
    return found;
}

/* Commits can be deleted, so the latest word is the best. But a release's own stays while it works.
 */
static void adopt_commit(struct version *version, struct text commit)
{
    pthread_mutex_lock(&version->lock);
    if (version->frozen == 0 || version->retired)
        memcpy(version->commit, commit.data, HUB_COMMIT_LENGTH);
    pthread_mutex_unlock(&version->lock);
}

static struct text version_commit(const struct version *version, char out[static HUB_COMMIT_LENGTH])
{
    pthread_mutex_t *lock = (pthread_mutex_t *)&version->lock;
    pthread_mutex_lock(lock);
    memcpy(out, version->commit, HUB_COMMIT_LENGTH);
    pthread_mutex_unlock(lock);
    return (struct text){out, HUB_COMMIT_LENGTH};
}

struct version *version_open(const struct version_spec *spec, bool storable, struct error *err)
{
    if (spec->size > OBJECT_SIZE_MAX && spec->size != SIZE_UNKNOWN) {
        error_set(err, ERROR_UPSTREAM, "the object has %" PRIu64 " bytes; the limit is 64 TiB",
                  spec->size);
        return NULL;
    }
    struct version *fresh = create(spec);
    if (!fresh || !derive_keys(fresh)) {
        version_release(fresh);
        error_no_memory(err);
        return NULL;
    }
    struct version *live = storable ? find_or_register(fresh) : NULL;
    if (!live)
        return fresh;
    version_release(fresh);
    if (spec->size != SIZE_UNKNOWN)
        version_set_size(live, spec->size);
    if (live->is_shared)
        adopt_commit(live, spec->commit);
    return live;
}

bool version_set_size(struct version *version, uint64_t size)
{
    uint64_t before = SIZE_UNKNOWN;
    if (!atomic_compare_exchange_strong(&version->size, &before, size))
        return before == size;
    catalog_save(version);
    return true;
}

void version_retire(struct version *version)
{
    if (!version->storable || atomic_exchange(&version->retired, true))
        return;
    metric_add(METRIC_VERSIONS_REPLACED, 1);
    pieces_doom(version);
    if (version->cache->store)
        store_doom(version->cache->store, version);
}

void version_lose_name(struct version *version)
{
    if (!version->is_shared)
        version_retire(version);
}

struct version *version_retain(struct version *version)
{
    ref_retain(&version->ref);
    return version;
}

void version_release(struct version *version)
{
    if (version)
        ref_release(&version->ref);
}

const struct key *version_key(const struct version *version)
{
    return &version->key;
}

uint64_t version_size(const struct version *version)
{
    return version->size;
}

struct origin *version_origin(const struct version *version)
{
    return version->origin;
}

struct text version_path(const struct version *version)
{
    return version->path;
}

void version_append_name(const struct version *version, struct buffer *out)
{
    struct hub_name name;
    struct error ignored;
    char commit[HUB_COMMIT_LENGTH];
    if (version->is_shared && hub_name_parse(version->path, &name, &ignored)) {
        name.revision = version_commit(version, commit);
        hub_name_append(out, &name);
    } else {
        buffer_append_text(out, version->path);
    }
}

struct ref *version_attachment(const struct version *version)
{
    return version->attachment;
}

struct ref *version_attach(struct version *version, struct ref *attachment)
{
    struct ref *earlier = NULL;
    if (atomic_compare_exchange_strong(&version->attachment, &earlier, attachment))
        return attachment;
    ref_release(attachment);
    return earlier;
}

bool version_charge(struct version *version, size_t bytes, struct error *err)
{
    if (!budget_reserve(&version->cache->budget, RAM_METADATA, bytes, OVERDRAFT_MOST))
        return error_set(err, ERROR_OVERLOAD,
                         "no room for %zu bytes of metadata; retry, or raise --ram", bytes);
    version->charged += bytes;
    return true;
}

void version_encode(const struct version *version, struct buffer *out)
{
    version_encode_at(version, (struct text){0}, out);
}

void version_encode_at(const struct version *version, struct text commit, struct buffer *out)
{
    encode_text(out, version->origin->name);
    encode_text(out, key_text(&version->origin->identity));
    encode_text(out, version->path);
    encode_text(out, version->validator);
    encode_u64(out, version->size);
    encode_u64(out, access_and_generation(version));
    char own[HUB_COMMIT_LENGTH];
    if (version->is_shared)
        buffer_append_text(out, hub_is_commit(commit) ? commit : version_commit(version, own));
}

size_t version_encoded_length(const struct version *version)
{
    return 6 * sizeof(uint64_t) + version->origin->name.length + sizeof(struct key) +
           version->path.length + version->validator.length +
           (version->is_shared ? HUB_COMMIT_LENGTH : 0);
}

bool version_decode(struct cache *cache, struct decoder *in, struct version_spec *spec,
                    struct error *err)
{
    struct text name = decode_text(in);
    struct text identity = decode_text(in);
    spec->path = decode_text(in);
    spec->validator = decode_text(in);
    spec->size = decode_u64(in);
    uint64_t both = decode_u64(in), access = both % SHARED_FLAG;
    spec->generation = both >> ACCESS_BITS;
    spec->commit = both & SHARED_FLAG ? decode_bytes(in, HUB_COMMIT_LENGTH) : (struct text){0};
    in->failed |= both & SHARED_FLAG && !hub_is_commit(spec->commit);
    if (in->failed || access > ACCESS_UNSIZED || spec->validator.length == 0 ||
        spec->validator.length >= VALIDATOR_MAX ||
        (spec->size == SIZE_UNKNOWN && access != ACCESS_UNSIZED) ||
        !origin_check_path(spec->path, err))
        return error_set(err, ERROR_DAMAGED, "the description of a version is malformed");
    spec->access = (enum version_access)access;
    spec->origin = origins_find(cache, name, identity);
    if (!spec->origin)
        return error_set(err, ERROR_NOT_FOUND, "this node has no origin %.*s, or another one",
                         TEXT_ARGS(name));
    return true;
}
