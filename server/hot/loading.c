#include "server/hot/loading.h"

#include <stdlib.h>

#include "base/clock.h"

#define BATCH_BYTES MIB
#define ROW_OVERHEAD 64 /* About what the row cache keeps beside each row. */

bool loading_is_over(const struct loading *loading)
{
    return loading->room == 0 || *loading->place->stop || clock_ms() >= loading->deadline;
}

void loading_note(struct loading *loading, const struct error *failure)
{
    if (loading->failure.kind == ERROR_NONE)
        loading->failure = *failure;
}

static enum flow within_deadline(const struct loading *loading, enum flow flow, struct error *err)
{
    if (flow != FLOW_WAIT || clock_ms() < loading->deadline)
        return flow;
    error_set(err, ERROR_TIMEOUT, "the time ran out");
    return FLOW_ERROR;
}

static struct read_options in_background(const struct errand *errand)
{
    return (struct read_options){.wake = errand->wake, .priority = PRIORITY_BACKGROUND};
}

static void take_room(struct loading *loading, size_t count, uint64_t size)
{
    loading->room -= min_u64(loading->room, count * (size + ROW_OVERHEAD));
}

struct batch {
    struct errand errand;
    const struct loading *loading;
    const struct loading_rows *rows;
    size_t first, count;
    uint8_t *into;
    struct gather *gather;
};

static enum flow poll_batch(struct errand *errand, struct error *err)
{
    struct batch *batch = CONTAINER_OF(errand, struct batch, errand);
    const struct loading_rows *rows = batch->rows;
    struct read_options options = in_background(errand);
    if (!batch->gather)
        batch->gather = gather_hot_rows(rows->version, &rows->table, rows->ids + batch->first,
                                        batch->count, batch->into, &options, err);
    return batch->gather ? within_deadline(batch->loading, gather_poll(batch->gather, err), err)
                         : FLOW_ERROR;
}

static void close_batch(struct errand *errand)
{
    gather_close(CONTAINER_OF(errand, struct batch, errand)->gather);
}

bool loading_add(struct loading *loading, const struct loading_rows *rows, struct error *err)
{
    uint64_t size = rows->table.row_size;
    size_t step = min_u64(divide_up(BATCH_BYTES, size), rows->count);
    uint8_t *bytes = malloc(step * size + 1);
    bool ok = bytes || error_no_memory(err);
    for (size_t done = 0; ok && done < rows->count && loading->room > 0; done += step) {
        step = min_u64(step, rows->count - done);
        struct batch batch = {.errand = {.poll = poll_batch, .close = close_batch},
                              .loading = loading,
                              .rows = rows,
                              .first = done,
                              .count = step,
                              .into = bytes};
        ok = errand_run(&batch.errand, loading->place, err);
        if (ok) {
            take_room(loading, step, size);
            loading->rows += step;
            metric_add(loading->metric, (int64_t)step);
        }
    }
    free(bytes);
    return ok;
}

struct search {
    struct errand errand;
    const struct loading *loading;
    struct version *version;
    const struct key_index *index;
    struct loading_rows *rows;
    struct buffer keys;
    bool has_keys; /* It first finds them, and then their rows. */
    struct key_search *running;
};

static struct key_search *open_search(struct search *search, struct error *err)
{
    struct cache *cache = search->loading->place->node->cache;
    struct loading_rows *rows = search->rows;
    struct read_options options = in_background(&search->errand);
    struct key_list keys = {.count = rows->count, .texts = search->keys.data};
    struct key_search *opened =
        search->has_keys
            ? key_search_rows(cache, search->version, search->index, keys, rows->ids, &options, err)
            : key_search_keys(cache, search->version, search->index, rows->ids, rows->count,
                              &search->keys, &options, err);
    if (opened && search->has_keys)
        key_search_mark_hot(opened);
    return opened;
}

static enum flow poll_search(struct errand *errand, struct error *err)
{
    struct search *search = CONTAINER_OF(errand, struct search, errand);
    if (!search->running)
        search->running = open_search(search, err);
    return search->running
               ? within_deadline(search->loading, key_search_poll(search->running, err), err)
               : FLOW_ERROR;
}

static void close_search(struct errand *errand)
{
    struct search *search = CONTAINER_OF(errand, struct search, errand);
    key_search_close(search->running);
    search->running = NULL;
}

bool loading_follow_keys(struct loading *loading, struct version *former,
                         const struct key_index *former_index, const struct key_index *index,
                         struct loading_rows *rows, struct error *err)
{
    struct search search = {.errand = {.poll = poll_search, .close = close_search},
                            .loading = loading,
                            .version = former,
                            .index = former_index,
                            .rows = rows};
    bool ok = errand_run(&search.errand, loading->place, err);
    search.has_keys = true;
    search.version = rows->version;
    search.index = index;
    ok = ok && errand_run(&search.errand, loading->place, err);
    buffer_free(&search.keys);
    take_room(loading, rows->count, index->block_size);
    return ok;
}

static struct resolve *resolve_name_of(const struct version *version,
                                       const struct resolve_options *options, struct error *err)
{
    struct buffer name = {0};
    version_append_name(version, &name);
    bool ok = !name.failed || error_no_memory(err);
    struct resolve *resolve =
        ok ? resolve_open(version_origin(version), buffer_text(&name), options, err) : NULL;
    buffer_free(&name);
    return resolve;
}

static struct header *open_header(const struct loading_file *file, struct error *err)
{
    struct resolve_options options = {.wake = file->errand.wake, .age_limit = INT64_MAX};
    struct resolve *resolve = file->frozen ? resolve_frozen(file->frozen, err)
                                           : resolve_name_of(file->named, &options, err);
    return resolve ? header_adopt(file->loading->place->node, resolve, &options, err) : NULL;
}

static enum flow poll_file(struct errand *errand, struct error *err)
{
    struct loading_file *file = CONTAINER_OF(errand, struct loading_file, errand);
    if (!file->header)
        file->header = open_header(file, err);
    return file->header ? within_deadline(file->loading, header_poll(file->header, err), err)
                        : FLOW_ERROR;
}

static void close_file(struct errand *errand)
{
    header_close(CONTAINER_OF(errand, struct loading_file, errand)->header);
}

static bool await_file(struct loading_file *file, const struct loading *loading, struct error *err)
{
    file->loading = loading;
    file->errand = (struct errand){.poll = poll_file, .close = close_file};
    errand_begin(&file->errand, loading->place);
    return errand_await(&file->errand, err) == FLOW_END;
}

bool loading_open_frozen(struct loading_file *file, const struct loading *loading,
                         struct version *version, struct error *err)
{
    file->frozen =
        object_create(version, &(struct freshness){0}, (struct text[OBJECT_HEADER_COUNT]){{0}});
    return file->frozen ? await_file(file, loading, err) : error_no_memory(err);
}

bool loading_open_current(struct loading_file *file, const struct loading *loading,
                          struct version *version, struct error *err)
{
    file->named = version;
    return await_file(file, loading, err);
}

void loading_close_file(struct loading_file *file)
{
    if (file->loading)
        errand_end(&file->errand);
    object_release(file->frozen);
    *file = (struct loading_file){0};
}
