/* safetensors: a 64-bit length, that much JSON, then data that the tensors cover exactly. */
#include "shard/format/json.h"
#include "shard/format/parser.h"

#include <inttypes.h>

#define LENGTH_BYTES 8

/* One tensor's object in the JSON. */
struct entry {
    const struct dtype *dtype;
    uint64_t shape[TENSOR_RANK_MAX], offsets[2];
    size_t rank, offset_count;
    bool has_shape, has_offsets;
};

static bool scan_numbers(struct json_scan *scan, const char *field, uint64_t *numbers,
                         size_t capacity, size_t *count)
{
    for (bool more = json_scan_enter(scan, '['); more; more = json_scan_next(scan, ']')) {
        if (*count == capacity)
            return error_set(scan->err, ERROR_DAMAGED, "%s has more than %zu numbers", field,
                             capacity);
        json_scan_u64(scan, &numbers[(*count)++]);
    }
    return !scan->failed;
}

static bool scan_dtype(struct json_scan *scan, struct entry *entry)
{
    struct text name;
    if (!json_scan_string(scan, &name))
        return false;
    entry->dtype = dtype_by_name(name);
    if (!entry->dtype || entry->dtype->quantised)
        return error_set(scan->err, ERROR_DAMAGED, "unknown dtype '%.*s'", NAME_ARGS(name));
    return true;
}

static bool scan_field(struct json_scan *scan, struct entry *entry)
{
    struct text key;
    if (!json_scan_key(scan, &key))
        return false;
    if (text_equals(key, TEXT("dtype"))) {
        if (!entry->dtype)
            return scan_dtype(scan, entry);
    } else if (text_equals(key, TEXT("shape"))) {
        if (!entry->has_shape) {
            entry->has_shape = true;
            return scan_numbers(scan, "shape", entry->shape, TENSOR_RANK_MAX, &entry->rank);
        }
    } else if (text_equals(key, TEXT("data_offsets"))) {
        if (!entry->has_offsets) {
            entry->has_offsets = true;
            return scan_numbers(scan, "data_offsets", entry->offsets, 2, &entry->offset_count);
        }
    } else {
        return json_scan_skip(scan, TENSOR_NESTING_MAX);
    }
    return error_set(scan->err, ERROR_DAMAGED, "%.*s appears twice", NAME_ARGS(key));
}

/* Leaves the offset relative to the start of the data. */
static bool scan_entry(struct parser *parser, struct json_scan *scan, struct tensor *tensor)
{
    struct entry entry = {0};
    for (bool more = json_scan_enter(scan, '{'); more; more = json_scan_next(scan, '}'))
        if (!scan_field(scan, &entry))
            return false;
    if (scan->failed)
        return false;
    if (!entry.dtype || !entry.has_shape || entry.offset_count != 2)
        return error_set(parser->err, ERROR_DAMAGED,
                         "it needs a dtype, a shape and two data_offsets");
    if (!storage_describe(parser->storage, tensor, entry.dtype, entry.shape, entry.rank,
                          parser->err))
        return false;
    if (entry.offsets[1] < entry.offsets[0] || entry.offsets[1] - entry.offsets[0] != tensor->size)
        return error_set(parser->err, ERROR_DAMAGED,
                         "its dtype and shape take %" PRIu64 " bytes, but its data_offsets are "
                         "[%" PRIu64 ", %" PRIu64 "]",
                         tensor->size, entry.offsets[0], entry.offsets[1]);
    tensor->offset = entry.offsets[0];
    return true;
}

static bool scan_tensor(struct parser *parser, struct json_scan *scan, struct text name)
{
    struct tensor *tensor = storage_add(parser->storage, name, parser->err);
    return tensor && (scan_entry(parser, scan, tensor) ||
                      error_wrap(parser->err, "tensor '%.*s'", NAME_ARGS(tensor->name)));
}

static bool scan_metadata(struct parser *parser, struct json_scan *scan)
{
    if (json_scan_peek(scan) == 'n')
        return json_scan_skip(scan, 0);
    struct text json = {.data = scan->at}, ignored;
    for (bool more = json_scan_enter(scan, '{'); more; more = json_scan_next(scan, '}'))
        if (json_scan_key(scan, &ignored))
            json_scan_string(scan, &ignored);
    if (scan->failed)
        return error_wrap(parser->err, "__metadata__ must map strings to strings");
    json.length = (size_t)(scan->at - json.data);
    return storage_copy(parser->storage, json, &parser->storage->file.metadata, parser->err);
}

static bool scan_header(struct parser *parser, struct text json)
{
    struct json_scan scan;
    bool has_metadata = false;
    json_scan_open(&scan, json, ERROR_DAMAGED, parser->err);
    for (bool more = json_scan_enter(&scan, '{'); more; more = json_scan_next(&scan, '}')) {
        struct text key;
        bool ok = json_scan_key(&scan, &key);
        if (ok && text_equals(key, TEXT("__metadata__"))) {
            ok = has_metadata ? error_set(parser->err, ERROR_DAMAGED, "__metadata__ appears twice")
                              : scan_metadata(parser, &scan);
            has_metadata = true;
        } else if (ok) {
            ok = scan_tensor(parser, &scan, key);
        }
        if (!ok)
            json_scan_fail(&scan);
    }
    return json_scan_close(&scan);
}

/* Checks that the sorted tensors leave no gap and no overlap, and makes their offsets absolute. */
static bool place_tensors(struct parser *parser, uint64_t data_start)
{
    uint64_t covered = 0, available = parser->size - data_start;
    for (size_t i = 0; i < parser->storage->file.count; i++) {
        struct tensor *tensor = &parser->storage->tensors[i];
        if (tensor->offset != covered)
            return error_set(parser->err, ERROR_DAMAGED,
                             "tensor '%.*s' starts at %" PRIu64 " of the data, not %" PRIu64
                             ", so there is %s",
                             NAME_ARGS(tensor->name), tensor->offset, covered,
                             tensor->offset < covered ? "an overlap" : "a gap");
        covered += tensor->size;
        tensor->offset += data_start;
    }
    if (covered != available)
        return error_set(parser->err, ERROR_DAMAGED,
                         "the tensors take %" PRIu64 " bytes, but %" PRIu64
                         " follow the header; the file %s",
                         covered, available, covered > available ? "is cut short" : "is too long");
    return true;
}

bool parse_safetensors(struct parser *parser)
{
    if (!parser_require(parser, 0, LENGTH_BYTES))
        return false;
    uint64_t length = parser_number(parser, 0, LENGTH_BYTES);
    return parser_require(parser, LENGTH_BYTES, length) &&
           scan_header(parser, (struct text){parser->start.data + LENGTH_BYTES, length}) &&
           storage_finish(parser->storage, parser->err) &&
           place_tensors(parser, LENGTH_BYTES + length);
}
