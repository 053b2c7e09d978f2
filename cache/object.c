#include "cache/object.h"

#include <stdlib.h>

#include "cache/parts.h"

/* Far beyond any real time, yet sums of a few cannot overflow. */
#define TIME_MAX ((int64_t)1 << 52)

#define NAME(literal)                \
    {                                \
        literal, sizeof(literal) - 1 \
    }
const struct text object_header_names[OBJECT_HEADER_COUNT] = {
    [OBJECT_ETAG] = NAME("etag"),
    [OBJECT_LAST_MODIFIED] = NAME("last-modified"),
    [OBJECT_CACHE_CONTROL] = NAME("cache-control"),
    [OBJECT_EXPIRES] = NAME("expires"),
    [OBJECT_VARY] = NAME("vary"),
    [OBJECT_CONTENT_TYPE] = NAME("content-type"),
    [OBJECT_CONTENT_DISPOSITION] = NAME("content-disposition"),
    [OBJECT_CONTENT_LANGUAGE] = NAME("content-language"),
    [OBJECT_REPO_COMMIT] = NAME("x-repo-commit"),
};

static size_t footprint(const struct version *version, struct text path, const struct text *headers)
{
    size_t bytes = sizeof(struct object) + (version->is_shared ? path.length + 1 : 0);
    for (size_t i = 0; i < OBJECT_HEADER_COUNT; i++)
        bytes += headers[i].length;
    return bytes;
}

static void destroy(struct ref *ref)
{
    struct object *object = CONTAINER_OF(ref, struct object, ref);
    budget_release(&object->version->cache->budget, RAM_METADATA,
                   footprint(object->version, object->path, object->headers));
    version_release(object->version);
    free(object);
}

/* The prefix keeps clients from taking 32 hex digits for an MD5 of the content. */
static struct text make_up_etag(const struct version *version, char out[static KEY_HEX_SIZE + 4])
{
    memcpy(out, "\"v-", 4);
    hex_encode(&version->key, sizeof version->key, out + 3);
    memcpy(out + KEY_HEX_SIZE + 2, "\"", 2);
    return text_of(out);
}

struct object *object_create(struct version *version, const struct freshness *freshness,
                             const struct text headers[static OBJECT_HEADER_COUNT])
{
    return object_create_at(version->path, version, freshness, headers);
}

struct object *object_create_at(struct text path, struct version *version,
                                const struct freshness *freshness,
                                const struct text headers[static OBJECT_HEADER_COUNT])
{
    char etag[KEY_HEX_SIZE + 4];
    struct text kept[OBJECT_HEADER_COUNT];
    memcpy(kept, headers, sizeof kept);
    if (kept[OBJECT_ETAG].length == 0)
        kept[OBJECT_ETAG] = make_up_etag(version, etag);

    struct object *object = malloc(footprint(version, path, kept));
    if (!object)
        return NULL;
    *object = (struct object){.version = version_retain(version), .freshness = *freshness};
    ref_init(&object->ref, destroy);
    char *cursor = (char *)(object + 1);
    for (size_t i = 0; i < OBJECT_HEADER_COUNT; i++) {
        if (!kept[i].data)
            continue;
        object->headers[i] = (struct text){cursor, kept[i].length};
        cursor = mempcpy(cursor, kept[i].data, kept[i].length);
    }
    object->path = version->path;
    if (version->is_shared) {
        text_copy(path, cursor, path.length + 1);
        object->path = (struct text){cursor, path.length};
    }
    budget_charge(&version->cache->budget, RAM_METADATA, footprint(version, path, kept));
    return object;
}

struct object *object_retain(struct object *object)
{
    if (object)
        ref_retain(&object->ref);
    return object;
}

void object_release(struct object *object)
{
    if (object)
        ref_release(&object->ref);
}

void object_encode(const struct object *object, int64_t epoch, struct buffer *out)
{
    version_encode_at(object->version, object->headers[OBJECT_REPO_COMMIT], out);
    if (object->version->is_shared)
        encode_text(out, object->path);
    encode_u64(out, (uint64_t)(object->freshness.born - epoch));
    encode_u64(out, (uint64_t)object->freshness.lifetime);
    encode_u64(out, (uint64_t)object->freshness.while_revalidate);
    encode_u64(out, (uint64_t)object->freshness.if_error);
    encode_u64(out, OBJECT_HEADER_COUNT);
    for (size_t i = 0; i < OBJECT_HEADER_COUNT; i++)
        encode_text(out, object->headers[i]);
}

static int64_t decode_time(struct decoder *in)
{
    int64_t time = (int64_t)decode_u64(in);
    in->failed |= time > TIME_MAX || time < -TIME_MAX;
    return in->failed ? 0 : time;
}

struct object *object_decode(struct cache *cache, struct decoder *in, int64_t epoch,
                             struct error *err)
{
    struct version_spec spec;
    if (!version_decode(cache, in, &spec, err))
        return NULL;
    struct text path = spec.commit.data ? decode_text(in) : spec.path;
    struct freshness freshness = {.storable = true};
    freshness.born = decode_time(in) + epoch;
    freshness.lifetime = decode_time(in);
    freshness.while_revalidate = decode_time(in);
    freshness.if_error = decode_time(in);
    struct text headers[OBJECT_HEADER_COUNT] = {0};
    for (uint64_t i = 0, count = decode_u64(in); i < count && !in->failed; i++) {
        struct text value = decode_text(in);
        if (i < OBJECT_HEADER_COUNT)
            headers[i] = value;
    }
    if (in->failed || !origin_check_path(path, err)) {
        error_set(err, ERROR_DAMAGED, "the description of an object is malformed");
        return NULL;
    }
    struct version *version = version_open(&spec, true, err);
    struct object *object = version ? object_create_at(path, version, &freshness, headers) : NULL;
    if (version && !object)
        error_no_memory(err);
    version_release(version);
    return object;
}
