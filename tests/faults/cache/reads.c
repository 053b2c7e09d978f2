#include "tests/faults/cache/reads.h"

#include "cache/gather.h"
#include "cache/parts.h"
#include "cache/reader.h"
#include "cache/resolve.h"
#include "server/rollout/warm/errand.h"
#include "tests/faults/cache/trials.h"
#include "tests/faults/cache/web_origin.h"

enum {
    ROW_SIZE = 100
};

static const uint64_t row_ids[] = {2000, 3, 1310, 2000};
static atomic_bool never;
static struct workplace place = {.stop = &never};

struct read {
    struct errand errand;
    struct cache *cache;
    const char *name;
    /* Takes over once the name is resolved; may be NULL. */
    enum flow (*take)(struct read *read, const struct read_options *options, struct error *err);
    struct resolve *resolve;
    struct object *object;
    struct reader *reader;
    struct gather *gather;
    uint64_t length;
    unsigned waits_for_room;
    bool is_wrong;
    uint8_t rows[COUNT_OF(row_ids)][ROW_SIZE];
};

bool reads_start(void)
{
    struct error err;
    place.loop = loop_create("reads", &err);
    return place.loop != NULL;
}

void reads_stop(void)
{
    loop_destroy(place.loop);
}

static enum flow take_bytes(struct read *read, const struct read_options *options,
                            struct error *err)
{
    struct version *version = read->object->version;
    if (!read->reader &&
        !(read->reader = reader_open(version, 0, version_size(version), options, err)))
        return FLOW_ERROR;
    enum flow flow;
    for (struct span span; (flow = reader_next(read->reader, MIB, &span, err)) == FLOW_DATA;) {
        read->is_wrong |= memcmp(span.data, web_origin_content() + read->length, span.length) != 0;
        read->length += span.length;
        ref_release(span.owner);
    }
    return flow;
}

static enum flow take_rows(struct read *read, const struct read_options *options, struct error *err)
{
    struct version *version = read->object->version;
    struct row_table table = {0, ROW_SIZE, version_size(version) / ROW_SIZE};
    if (!read->gather && !(read->gather = gather_rows(version, &table, row_ids, COUNT_OF(row_ids),
                                                      read->rows[0], options, err)))
        return FLOW_ERROR;
    return gather_poll(read->gather, err);
}

static enum flow poll_read(struct errand *errand, struct error *err)
{
    struct read *read = CONTAINER_OF(errand, struct read, errand);
    if (!read->resolve) {
        struct text path = text_of(read->name), origin;
        text_split(&path, '/', &origin);
        struct resolve_options options = {.wake = errand->wake, .age_limit = INT64_MAX};
        read->resolve = resolve_open(cache_origin(read->cache, origin), path, &options, err);
    }
    enum flow flow = read->resolve ? resolve_poll(read->resolve, err) : FLOW_ERROR;
    if (flow != FLOW_END)
        return flow;
    if (!read->object)
        read->object = object_retain((struct object *)resolve_object(read->resolve));
    struct read_options options = {.wake = errand->wake, .priority = PRIORITY_URGENT};
    flow = read->take ? read->take(read, &options, err) : FLOW_END;
    /* A read that gets no memory would go on trying for many seconds, so this client leaves. */
    if (flow == FLOW_WAIT && read->cache->room_backlog.reads[PRIORITY_URGENT] > 0 &&
        ++read->waits_for_room > 1 && trial_is_faulty()) {
        error_no_memory(err);
        return FLOW_ERROR;
    }
    return flow;
}

static void close_read(struct errand *errand)
{
    struct read *read = CONTAINER_OF(errand, struct read, errand);
    gather_close(read->gather);
    reader_close(read->reader);
    resolve_close(read->resolve);
}

static bool run(struct read *read)
{
    struct error err = {0};
    read->errand = (struct errand){.poll = poll_read, .close = close_read};
    bool ok = errand_run(&read->errand, &place, &err);
    /* A stream without a validator that has broken off cannot be told from one that changed. */
    if (!ok && err.kind == ERROR_CHANGED && strstr(read->name, "/bare/"))
        err.kind = ERROR_UPSTREAM;
    return trial_step(ok, read->name, &err);
}

struct object *read_name(struct cache *cache, const char *name)
{
    struct read read = {.cache = cache, .name = name};
    run(&read);
    return read.object;
}

bool read_whole(struct cache *cache, const char *name, uint64_t size)
{
    struct read read = {.cache = cache, .name = name, .take = take_bytes};
    bool ok = run(&read);
    trial_expect(!read.is_wrong, "%s has wrong bytes", name);
    trial_expect(!ok || read.length == size, "%s has the wrong length", name);
    object_release(read.object);
    return ok;
}

bool read_rows(struct cache *cache, const char *name)
{
    struct read read = {.cache = cache, .name = name, .take = take_rows};
    bool ok = run(&read);
    for (size_t i = 0; ok && i < COUNT_OF(row_ids); i++)
        trial_expect(!memcmp(read.rows[i], web_origin_content() + row_ids[i] * ROW_SIZE, ROW_SIZE),
                     "%s has a wrong row", name);
    object_release(read.object);
    return ok;
}
