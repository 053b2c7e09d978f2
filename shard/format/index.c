/* The index of a sharded model: JSON whose weight_map gives each tensor's file. */
#include "shard/format/json.h"
#include "shard/format/parser.h"

#include <stdlib.h>

struct index_parser {
    struct parser *parser;
    struct json_scan scan;
    bool has_map;
    /* While scanning, shards are numbered as they first appear. */
    size_t shard_count;
    struct shard_name {
        struct text name;
        uint32_t number;
    } by_name[TENSOR_SHARDS_MAX];
    uint32_t rank_of_number[TENSOR_SHARDS_MAX];
};

/* The name comes from the file, and must not lead out of the index's folder. */
static bool check_shard_name(struct text name, struct text index_name, struct error *err)
{
    bool plain = name.length <= TENSOR_NAME_MAX;
    for (size_t i = 0; i < name.length; i++)
        plain &= (unsigned char)name.data[i] >= ' ' && name.data[i] != '\\';
    struct text rest = name, part;
    while (text_split(&rest, '/', &part))
        plain &= part.length > 0 && !text_equals(part, TEXT(".")) && !text_equals(part, TEXT(".."));
    if (!plain)
        return error_set(err, ERROR_DAMAGED,
                         "shard '%.*s' is not a plain path below the index's folder",
                         NAME_ARGS(name));
    enum tensor_format format;
    /* PyTorch's shards cannot be parsed, but they can be warmed. */
    if (text_ends_with(name, TEXT(".bin")) &&
        memmem(index_name.data, index_name.length, ".bin.index.", strlen(".bin.index.")))
        return true;
    if (!tensor_format_of(name, &format, err) || format != FORMAT_SAFETENSORS)
        return error_set(err, ERROR_DAMAGED, "shard '%.*s' is not a .safetensors file",
                         NAME_ARGS(name));
    return true;
}

static bool number_shard(struct index_parser *index, struct text name, uint32_t *number)
{
    struct error *err = index->parser->err;
    size_t low = 0, high = index->shard_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (text_compare(index->by_name[middle].name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    struct shard_name *slot = &index->by_name[low];
    if (low == index->shard_count || !text_equals(slot->name, name)) {
        if (index->shard_count == TENSOR_SHARDS_MAX)
            return error_set(err, ERROR_DAMAGED, "there are more shards than the limit of %d",
                             TENSOR_SHARDS_MAX);
        if (!check_shard_name(name, parser_file_name(index->parser), err) ||
            !storage_copy(index->parser->storage, name, &name, err))
            return false;
        memmove(slot + 1, slot, (index->shard_count - low) * sizeof *slot);
        *slot = (struct shard_name){name, (uint32_t)index->shard_count++};
    }
    *number = slot->number;
    return true;
}

static bool scan_weight_map(struct index_parser *index)
{
    struct json_scan *scan = &index->scan;
    if (index->has_map)
        return error_set(scan->err, ERROR_DAMAGED, "it appears twice");
    index->has_map = true;
    for (bool more = json_scan_enter(scan, '{'); more; more = json_scan_next(scan, '}')) {
        struct text name, shard;
        if (!json_scan_key(scan, &name))
            return false;
        struct tensor *entry = storage_add(index->parser->storage, name, scan->err);
        if (!entry || !json_scan_string(scan, &shard))
            return false;
        text_skip(&shard, TEXT("./"));
        if (!number_shard(index, shard, &entry->shard))
            return false;
    }
    return !scan->failed;
}

static bool scan_member(struct index_parser *index)
{
    struct json_scan *scan = &index->scan;
    struct file_storage *storage = index->parser->storage;
    struct text key;
    if (!json_scan_key(scan, &key))
        return false;
    if (text_equals(key, TEXT("weight_map")))
        return scan_weight_map(index) || error_wrap(scan->err, "weight_map");
    bool is_metadata = text_equals(key, TEXT("metadata")) && json_scan_peek(scan) == '{';
    const char *value = scan->at;
    return json_scan_skip(scan, TENSOR_NESTING_MAX) &&
           (!is_metadata || storage_copy(storage, (struct text){value, (size_t)(scan->at - value)},
                                         &storage->file.metadata, scan->err));
}

static bool scan_index(struct index_parser *index)
{
    struct json_scan *scan = &index->scan;
    struct text json = {index->parser->start.data, index->parser->size};
    text_skip(&json, TEXT("\xef\xbb\xbf"));
    json_scan_open(scan, json, ERROR_DAMAGED, index->parser->err);
    for (bool more = json_scan_enter(scan, '{'); more; more = json_scan_next(scan, '}'))
        if (!scan_member(index))
            json_scan_fail(scan);
    if (!json_scan_close(scan))
        return false;
    return index->shard_count > 0 ||
           error_set(scan->err, ERROR_DAMAGED,
                     "this JSON has no weight_map with tensors, so it is not a model's index");
}

/* Renumbers the shards in the order of their names. */
static bool list_shards(struct index_parser *index)
{
    struct file_storage *storage = index->parser->storage;
    struct text *shards =
        storage_alloc(storage, index->shard_count * sizeof *shards, index->parser->err);
    if (!shards)
        return false;
    for (uint32_t i = 0; i < index->shard_count; i++) {
        shards[i] = index->by_name[i].name;
        index->rank_of_number[index->by_name[i].number] = i;
    }
    for (size_t i = 0; i < storage->file.count; i++)
        storage->tensors[i].shard = index->rank_of_number[storage->tensors[i].shard];
    storage->file.shards = shards;
    storage->file.shard_count = index->shard_count;
    return true;
}

bool parse_index(struct parser *parser)
{
    if (!parser_require(parser, 0, parser->size))
        return false;
    struct index_parser *index = calloc(1, sizeof *index);
    if (!index)
        return error_no_memory(parser->err);
    index->parser = parser;
    bool ok = scan_index(index) && list_shards(index);
    free(index);
    return ok && storage_finish(parser->storage, parser->err);
}
