/* GGUF: counts, typed key-value pairs, tensor descriptions, then aligned data. */
#include "shard/format/encode.h"
#include "shard/format/json.h"
#include "shard/format/parser.h"

#include <inttypes.h>
#include <stdio.h>

#define DEFAULT_ALIGNMENT 32
#define GGUF_RANK_MAX 4
/* Metadata shows only the length of longer values: a vocabulary takes megabytes. */
#define SHOWN_ARRAY_MAX 256
#define SHOWN_STRING_MAX (64 * KIB)
#define SHOWN_METADATA_MAX (16 * MIB)

enum value_type {
    VALUE_STRING = 8,
    VALUE_ARRAY = 9,
    VALUE_LAST = 12,
};

/* The other value types, by number. */
static const struct {
    const char *dtype;
    size_t size;
} scalars[VALUE_LAST + 1] = {
    {"U8", 1},  {"I8", 1},   {"U16", 2},        {"I16", 2}, {"U32", 4}, {"I32", 4},
    {"F32", 4}, {"BOOL", 1}, [10] = {"U64", 8}, {"I64", 8}, {"F64", 8},
};

struct gguf_parser {
    struct parser *parser;
    struct error *err;
    uint64_t at;
    uint64_t alignment; /* 0 until stated. */
    struct buffer metadata;
};

static bool read_number(struct gguf_parser *gguf, size_t length, uint64_t *value)
{
    if (!parser_require(gguf->parser, gguf->at, length))
        return false;
    *value = parser_number(gguf->parser, gguf->at, length);
    gguf->at += length;
    return true;
}

static bool read_string(struct gguf_parser *gguf, struct text *string)
{
    uint64_t length;
    if (!read_number(gguf, 8, &length) || !parser_require(gguf->parser, gguf->at, length))
        return false;
    *string = (struct text){gguf->parser->start.data + gguf->at, length};
    gguf->at += length;
    return true;
}

static bool read_type(struct gguf_parser *gguf, enum value_type *type)
{
    uint64_t number;
    if (!read_number(gguf, 4, &number))
        return false;
    *type = (enum value_type)min_u64(number, VALUE_LAST);
    return number <= VALUE_LAST ||
           error_set(gguf->err, ERROR_DAMAGED, "unknown value type %" PRIu64, number);
}

static bool read_scalar(struct gguf_parser *gguf, enum value_type type, bool show)
{
    if (!parser_require(gguf->parser, gguf->at, scalars[type].size))
        return false;
    if (show)
        encode_element(&gguf->metadata, dtype_by_name(text_of(scalars[type].dtype)),
                       (const uint8_t *)gguf->parser->start.data + gguf->at);
    gguf->at += scalars[type].size;
    return true;
}

static bool read_value(struct gguf_parser *gguf, enum value_type type, unsigned depth, bool show);

/* NOLINTNEXTLINE(misc-no-recursion): bounded by depth. */
static bool read_array(struct gguf_parser *gguf, unsigned depth, bool show)
{
    enum value_type type;
    uint64_t count;
    if (depth == TENSOR_NESTING_MAX)
        return error_set(gguf->err, ERROR_DAMAGED, "arrays nest deeper than the limit of %d",
                         TENSOR_NESTING_MAX);
    /* Each item takes a byte at least, so this refuses a wild count at once. */
    if (!read_type(gguf, &type) || !read_number(gguf, 8, &count) ||
        !parser_require(gguf->parser, gguf->at, count))
        return false;
    bool show_items = show && count <= SHOWN_ARRAY_MAX;
    if (show_items)
        buffer_append(&gguf->metadata, "[", 1);
    for (uint64_t i = 0; i < count; i++) {
        if (show_items && i > 0)
            buffer_append(&gguf->metadata, ",", 1);
        if (!read_value(gguf, type, depth + 1, show_items))
            return false;
    }
    if (show_items)
        buffer_append(&gguf->metadata, "]", 1);
    else if (show)
        buffer_printf(&gguf->metadata, "{\"array_length\":%" PRIu64 "}", count);
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by depth. */
static bool read_value(struct gguf_parser *gguf, enum value_type type, unsigned depth, bool show)
{
    struct text string;
    if (gguf->metadata.length > SHOWN_METADATA_MAX)
        return error_set(gguf->err, ERROR_DAMAGED, "the metadata is over the limit of %d MiB",
                         (int)(SHOWN_METADATA_MAX / MIB));
    if (type == VALUE_ARRAY)
        return read_array(gguf, depth, show);
    if (type != VALUE_STRING)
        return read_scalar(gguf, type, show);
    if (!read_string(gguf, &string))
        return false;
    if (show && string.length <= SHOWN_STRING_MAX)
        json_write_string(&gguf->metadata, string);
    else if (show)
        buffer_printf(&gguf->metadata, "{\"string_length\":%zu}", string.length);
    return true;
}

/* Keeps the values that say where tensors lie, taking them from the JSON just written. */
static bool note_layout(struct gguf_parser *gguf, struct text key, struct text json)
{
    struct file_storage *storage = gguf->parser->storage;
    uint64_t *field = text_equals(key, TEXT("general.alignment"))     ? &gguf->alignment
                      : text_equals(key, TEXT("split.no"))            ? &storage->split_number
                      : text_equals(key, TEXT("split.count"))         ? &storage->split_count
                      : text_equals(key, TEXT("split.tensors.count")) ? &storage->split_tensors
                                                                      : NULL;
    if (!field)
        return true;
    if (*field != 0)
        return error_set(gguf->err, ERROR_DAMAGED, "it appears twice");
    if (!text_to_u64(json, field) || *field > UINT32_MAX)
        return error_set(gguf->err, ERROR_DAMAGED, "it must be a whole number of up to 32 bits");
    if (field == &gguf->alignment && __builtin_popcountll(*field) != 1)
        return error_set(gguf->err, ERROR_DAMAGED, "it must be a power of two");
    return true;
}

static bool read_keyed_value(struct gguf_parser *gguf, struct text key)
{
    struct buffer *out = &gguf->metadata;
    enum value_type type;
    if (key.length > UINT16_MAX)
        return error_set(gguf->err, ERROR_DAMAGED, "its name is over %d bytes", UINT16_MAX);
    json_write_string(out, key);
    buffer_append(out, ":", 1);
    size_t value_at = out->length;
    if (!read_type(gguf, &type) || !read_value(gguf, type, 0, true))
        return false;
    if (out->failed)
        return error_no_memory(gguf->err);
    return note_layout(gguf, key, (struct text){out->data + value_at, out->length - value_at});
}

static bool read_metadata(struct gguf_parser *gguf, uint64_t count)
{
    struct file_storage *storage = gguf->parser->storage;
    buffer_append(&gguf->metadata, "{", 1);
    for (uint64_t i = 0; i < count; i++) {
        struct text key;
        if (i > 0)
            buffer_append(&gguf->metadata, ",", 1);
        if (!read_string(gguf, &key))
            return false;
        if (!read_keyed_value(gguf, key))
            return !gguf->parser->needed && error_wrap(gguf->err, "key '%.*s'", NAME_ARGS(key));
    }
    buffer_append(&gguf->metadata, "}", 1);
    if (gguf->metadata.failed)
        return error_no_memory(gguf->err);
    return storage_copy(storage, buffer_text(&gguf->metadata), &storage->file.metadata, gguf->err);
}

/* Leaves the offset relative to the start of the data. */
static bool read_description(struct gguf_parser *gguf, struct tensor *tensor)
{
    uint64_t rank, shape[GGUF_RANK_MAX], type;
    if (!read_number(gguf, 4, &rank))
        return false;
    if (rank > GGUF_RANK_MAX)
        return error_set(gguf->err, ERROR_DAMAGED, "it has %" PRIu64 " dimensions; GGUF allows %d",
                         rank, GGUF_RANK_MAX);
    for (uint64_t i = rank; i-- > 0;) /* GGUF puts the innermost first. */
        if (!read_number(gguf, 8, &shape[i]))
            return false;
    if (!read_number(gguf, 4, &type) || !read_number(gguf, 8, &tensor->offset))
        return false;
    const struct dtype *dtype = dtype_by_ggml_id((uint32_t)type);
    if (!dtype)
        return error_set(gguf->err, ERROR_DAMAGED, "unknown ggml type %" PRIu64, type);
    if ((rank > 0 ? shape[rank - 1] : 1) % dtype->block_elements != 0)
        return error_set(gguf->err, ERROR_DAMAGED,
                         "its innermost dimension is not whole %s blocks of %d", dtype->name,
                         dtype->block_elements);
    return storage_describe(gguf->parser->storage, tensor, dtype, shape, rank, gguf->err);
}

static bool read_tensors(struct gguf_parser *gguf, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++) {
        struct text name;
        if (!read_string(gguf, &name))
            return false;
        struct tensor *tensor = storage_add(gguf->parser->storage, name, gguf->err);
        if (!tensor)
            return false;
        if (!read_description(gguf, tensor))
            return !gguf->parser->needed && error_wrap(gguf->err, "tensor '%.*s'", NAME_ARGS(name));
    }
    return storage_finish(gguf->parser->storage, gguf->err);
}

/* Checks the places of the sorted tensors, and makes their offsets absolute. */
static bool place_tensors(struct gguf_parser *gguf)
{
    struct file_storage *storage = gguf->parser->storage;
    uint64_t alignment = gguf->alignment ? gguf->alignment : DEFAULT_ALIGNMENT;
    uint64_t data_start = min_u64(round_up(gguf->at, alignment), gguf->parser->size);
    uint64_t covered = 0, available = gguf->parser->size - data_start;
    for (size_t i = 0; i < storage->file.count; i++) {
        struct tensor *tensor = &storage->tensors[i];
        const char *fault = tensor->offset % alignment != 0 ? "is not aligned"
                            : tensor->offset < covered      ? "overlaps the one before"
                                                            : NULL;
        if (tensor->size > available || tensor->offset > available - tensor->size)
            fault = "ends past the end of the file, which is cut short";
        if (fault)
            return error_set(gguf->err, ERROR_DAMAGED, "tensor '%.*s' %s", NAME_ARGS(tensor->name),
                             fault);
        covered = tensor->offset + tensor->size;
        tensor->offset += data_start;
    }
    return true;
}

static struct text part_ending(uint64_t number, uint64_t count, char out[static 64])
{
    snprintf(out, 64, "-%05" PRIu64 "-of-%05" PRIu64 ".gguf", number + 1, count);
    return text_of(out);
}

/* The first part of a split file stands for them all. They are found by name. */
static bool list_parts(struct parser *parser)
{
    struct file_storage *storage = parser->storage;
    uint64_t count = storage->split_count;
    if (count <= 1 || storage->split_number != 0)
        return true;
    char scratch[64];
    struct text name = parser_file_name(parser), ending = part_ending(0, count, scratch);
    if (count > TENSOR_SHARDS_MAX)
        return error_set(parser->err, ERROR_DAMAGED, "there are more parts than the limit of %d",
                         TENSOR_SHARDS_MAX);
    if (!text_ends_with(name, ending))
        return error_set(parser->err, ERROR_DAMAGED,
                         "it is the first of %" PRIu64 " parts, so its name must end in %s", count,
                         ending.data);
    struct text *shards = storage_alloc(storage, count * sizeof *shards, parser->err);
    for (uint64_t i = 0; shards && i < count; i++) {
        char *part = storage_alloc(storage, name.length + 1, parser->err);
        if (!part)
            return false;
        size_t stem = name.length - ending.length;
        memcpy(part, name.data, stem);
        text_copy(part_ending(i, count, scratch), part + stem, ending.length + 1);
        shards[i] = (struct text){part, name.length};
    }
    storage->file.shards = shards;
    storage->file.shard_count = count;
    return shards != NULL;
}

static bool read_header(struct gguf_parser *gguf)
{
    uint64_t magic, version, tensor_count, key_count;
    if (!read_number(gguf, 4, &magic) || !read_number(gguf, 4, &version))
        return false;
    if (memcmp(gguf->parser->start.data, "GGUF", 4) != 0)
        return error_set(gguf->err, ERROR_DAMAGED, "it does not start as a GGUF file does");
    if (__builtin_bswap32((uint32_t)version) == 3)
        return error_set(gguf->err, ERROR_DAMAGED,
                         "big-endian GGUF is not supported; gguf-convert-endian converts it");
    if (version != 2 && version != 3)
        return error_set(gguf->err, ERROR_DAMAGED,
                         "GGUF version %" PRIu64 " is not supported, only 2 and 3", version);
    return read_number(gguf, 8, &tensor_count) && read_number(gguf, 8, &key_count) &&
           read_metadata(gguf, key_count) && read_tensors(gguf, tensor_count);
}

bool parse_gguf(struct parser *parser)
{
    struct gguf_parser gguf = {.parser = parser, .err = parser->err};
    bool ok = read_header(&gguf) && place_tensors(&gguf) && list_parts(parser);
    buffer_free(&gguf.metadata);
    if (parser->needed > 0) {
        /* The header states no length. Doubling keeps the reads and the repeated work few. */
        uint64_t guess = parser->start.length < TENSOR_HEADER_GUESS
                             ? TENSOR_HEADER_GUESS
                             : max_u64(2 * parser->start.length, MIB);
        guess = min_u64(guess, min_u64(parser->size, TENSOR_HEADER_MAX));
        parser->needed = max_u64(parser->needed, guess);
    }
    return ok;
}
