/* Some rows of a table, and the headers and blocks of a key index that it takes to find them. */
#include <inttypes.h>
#include <stdlib.h>

#include "server/rollout/warm/selection.h"
#include "server/tables/key_search.h"
#include "server/tables/model.h"
#include "shard/slice.h"

struct table_errand {
    struct errand errand;
    struct model model;
    struct text tensor;
    struct located_tensor found;

    struct key_list keys; /* Empty for ids. */
    struct key_index index;
    struct key_search *search;
    struct buffer key_texts, rows, blocks; /* The last two hold uint64_t. */
};

static bool start_search(struct table_errand *table, struct error *err)
{
    struct read_options options = model_read_options(&table->model, PRIORITY_BACKGROUND);
    if (model_key_index(&table->found, &table->index, err))
        table->search =
            key_search_rows(table->model.node->cache, header_version(table->found.holder),
                            &table->index, table->keys, (void *)table->rows.data, &options, err);
    if (table->search)
        key_search_list_blocks(table->search, &table->blocks);
    return table->search != NULL;
}

static enum flow poll_table(struct errand *errand, struct error *err)
{
    struct table_errand *table = CONTAINER_OF(errand, struct table_errand, errand);
    table->model.options.wake = errand->wake;
    table->model.options.trace = errand->place->trace;
    enum flow flow = model_find(&table->model, table->tensor, &table->found, err);
    if (flow != FLOW_END || table->keys.count == 0)
        return flow;
    return table->search || start_search(table, err) ? key_search_poll(table->search, err)
                                                     : FLOW_ERROR;
}

static void close_table(struct errand *errand)
{
    struct table_errand *table = CONTAINER_OF(errand, struct table_errand, errand);
    key_search_close(table->search);
    model_close(&table->model);
}

static bool take_keys(struct table_errand *table, const json_t *keys, struct error *err)
{
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const json_t *item = json_array_get(keys, i);
        struct text key = {json_string_value(item), json_string_length(item)};
        char digits[24];
        if (json_is_integer(item)) {
            snprintf(digits, sizeof digits, "%lld", json_integer_value(item));
            key = text_of(digits);
        }
        if (!key.data)
            return error_set(err, ERROR_INVALID, "key number %zu is not a string or a whole number",
                             i + 1);
        key_list_append(&table->key_texts, key);
    }
    table->keys = (struct key_list){.count = json_array_size(keys), .texts = table->key_texts.data};
    buffer_extend(&table->rows, table->keys.count * sizeof(uint64_t));
    return (!table->key_texts.failed && !table->rows.failed) || error_no_memory(err);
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

/* Counts the numbers that stand for no row. */
static size_t add_numbered(struct selected *file, uint64_t offset, uint64_t size,
                           const struct buffer *list)
{
    const uint64_t *numbers = (const void *)list->data;
    size_t missing = 0;
    for (size_t i = 0; i < list->length / sizeof *numbers; i++) {
        if (numbers[i] == ROW_MISSING)
            missing++;
        else if (size > 0)
            file->ranges[file->range_count++] =
                (struct byte_range){offset + numbers[i] * size, size};
    }
    return missing;
}

/* A list of hot keys is often older than the table, so a few that are gone are no failure. */
static bool add_keyed(struct selection *selection, struct selected *file,
                      const struct table_errand *table, struct error *err)
{
    uint64_t row_size;
    if (!slice_row_size(table->found.tensor, &row_size, err))
        return false;
    add_numbered(file, table->index.blocks_offset, table->index.block_size, &table->blocks);
    size_t missing = add_numbered(file, table->found.tensor->offset, row_size, &table->rows);
    if (missing == table->keys.count)
        return error_set(err, ERROR_NOT_FOUND, "the table has none of these keys");
    if (missing > 0)
        selection_warn(selection, "the table lacks %zu of the %zu keys", missing,
                       table->keys.count);
    return true;
}

static bool add_file(struct selection *selection, const struct header *header,
                     const struct table_errand *table, struct error *err)
{
    struct version *version = header_version(header);
    struct selected *file = selection_add(selection, version_origin(version), version_path(version),
                                          version_path(version), err);
    if (!file)
        return false;
    const json_t *ids = header == table->found.holder ? selection->wish->ids : NULL;
    size_t blocks = table->blocks.length / sizeof(uint64_t);
    file->object = object_retain((struct object *)resolve_object(header_resolve(header)));
    file->ranges = calloc(json_array_size(ids) + blocks + 1, sizeof *file->ranges);
    if (!file->ranges || table->blocks.failed)
        return error_no_memory(err);
    file->ranges[file->range_count++].length =
        header_extent(header_file(header), version_size(version));
    if (!ids)
        return true;
    if (selection->wish->by_key)
        return add_keyed(selection, file, table, err);
    if (key_index_present(header_file(header)))
        return error_set(
            err, ERROR_INVALID,
            "this table is packed with keys, and ids are row positions; use --keys or --keys-file");
    return add_ranges(file, table->found.tensor, ids, err);
}

bool selection_add_rows(struct selection *selection, const struct named *table, struct error *err)
{
    const struct wish *wish = selection->wish;
    struct table_errand search = {
        .errand = {.poll = poll_table, .close = close_table},
        .model = {.node = selection->place->node,
                  .target = {.origin = table->origin, .path = table->path},
                  .options.age_limit = AGE_LIMIT_CONFIRMED},
        .tensor = text_of(wish->tensor)};
    const struct model *model = &search.model;
    errand_begin(&search.errand, selection->place);
    bool ok = (!wish->by_key || take_keys(&search, wish->ids, err)) &&
              errand_await(&search.errand, err) == FLOW_END &&
              add_file(selection, model->head, &search, err);
    for (size_t i = 0; ok && i < model->shard_count; i++)
        if (model->shards[i] && model->shards[i] != model->head)
            ok = add_file(selection, model->shards[i], &search, err);
    errand_end(&search.errand);
    buffer_free(&search.key_texts);
    buffer_free(&search.rows);
    buffer_free(&search.blocks);
    return ok;
}
