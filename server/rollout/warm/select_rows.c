/* Some rows of a table, and the headers that it takes to find them. */
#include <inttypes.h>
#include <stdlib.h>

#include "server/rollout/warm/selection.h"
#include "server/tables/model.h"
#include "shard/slice.h"

struct table_errand {
    struct errand errand;
    struct model model;
    struct text tensor;
    struct located_tensor found;
};

static enum flow poll_table(struct errand *errand, struct error *err)
{
    struct table_errand *table = CONTAINER_OF(errand, struct table_errand, errand);
    table->model.options.wake = errand->wake;
    return model_find(&table->model, table->tensor, &table->found, err);
}

static void close_table(struct errand *errand)
{
    model_close(&CONTAINER_OF(errand, struct table_errand, errand)->model);
}

/* As much as a parser reads. GGUF states no length, so its reads double. */
static uint64_t header_extent(const struct tensor_file *file, uint64_t size)
{
    uint64_t extent =
        file->format == FORMAT_INDEX || file->count == 0 ? size : file->tensors[0].offset;
    if (file->format == FORMAT_GGUF && extent > TENSOR_HEADER_GUESS)
        extent = max_u64(2 * extent, MIB);
    return min_u64(max_u64(extent, TENSOR_HEADER_GUESS), size);
}

static bool add_ranges(struct selected *file, const struct tensor *tensor, const json_t *ids,
                       struct error *err)
{
    uint64_t row_size;
    if (!slice_row_size(tensor, &row_size, err))
        return false;
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const json_t *item = json_array_get(ids, i);
        json_int_t id = json_integer_value(item);
        if (!json_is_integer(item))
            return error_set(err, ERROR_INVALID, "id number %zu is not a whole number", i + 1);
        if (id < 0 || (uint64_t)id >= tensor->shape[0])
            return error_set(err, ERROR_INVALID,
                             "there is no row %lld: '%s' has %" PRIu64 " rows, counted from 0", id,
                             tensor->name.data, tensor->shape[0]);
        if (row_size > 0)
            file->ranges[file->range_count++] =
                (struct byte_range){tensor->offset + (uint64_t)id * row_size, row_size};
    }
    return true;
}

static bool add_file(struct selection *selection, const struct header *header,
                     const struct located_tensor *found, struct error *err)
{
    struct version *version = header_version(header);
    const struct object *object = resolve_object(header_resolve(header));
    struct selected *file =
        selection_add(selection, version_origin(version), object->path, object->path, err);
    if (!file)
        return false;
    const json_t *ids = header == found->holder ? selection->wish->ids : NULL;
    file->object = object_retain((struct object *)object);
    file->ranges = calloc(json_array_size(ids) + 1, sizeof *file->ranges);
    if (!file->ranges)
        return error_no_memory(err);
    file->ranges[file->range_count++].length =
        header_extent(header_file(header), version_size(version));
    return !ids || add_ranges(file, found->tensor, ids, err);
}

bool selection_add_rows(struct selection *selection, const struct named *table, struct error *err)
{
    struct table_errand search = {
        .errand = {.poll = poll_table, .close = close_table},
        .model = {.node = selection->place->node,
                  .target = {.origin = table->origin, .path = table->path},
                  .options.age_limit = AGE_LIMIT_CONFIRMED},
        .tensor = text_of(selection->wish->tensor)};
    const struct model *model = &search.model;
    errand_begin(&search.errand, selection->place);
    bool ok = errand_await(&search.errand, err) == FLOW_END &&
              add_file(selection, model->head, &search.found, err);
    for (size_t i = 0; ok && i < model->shard_count; i++)
        if (model->shards[i] && model->shards[i] != model->head)
            ok = add_file(selection, model->shards[i], &search.found, err);
    errand_end(&search.errand);
    return ok;
}
