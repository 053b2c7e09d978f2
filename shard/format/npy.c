/* NumPy's .npy: a magic string, a version, a length, a Python dict, then one array. */
#include "shard/format/parser.h"

#include <inttypes.h>

#define MAGIC "\x93NUMPY"
#define VERSION_AT 6
#define LENGTH_AT 8

struct npy_header {
    struct text descr;
    uint64_t shape[TENSOR_RANK_MAX];
    size_t rank;
    bool fortran_order, has_order, has_shape;
};

static bool take(struct text *rest, const char *token)
{
    *rest = text_trim(*rest);
    return text_skip(rest, text_of(token));
}

static bool take_string(struct text *rest, struct text *string)
{
    if (!take(rest, "'") && !take(rest, "\""))
        return false;
    return text_split(rest, rest->data[-1], string) && rest->data;
}

static bool take_length(struct text *rest, uint64_t *length)
{
    *rest = text_trim(*rest);
    struct text digits = {rest->data, 0};
    while (digits.length < rest->length && rest->data[digits.length] >= '0' &&
           rest->data[digits.length] <= '9')
        digits.length++;
    text_skip(rest, digits);
    text_skip(rest, TEXT("L")); /* Python 2 wrote long integers so. */
    return text_to_u64(digits, length);
}

static bool malformed(struct error *err)
{
    return error_set(err, ERROR_DAMAGED,
                     "the header is not a dict of descr, fortran_order and shape");
}

static bool take_shape(struct text *rest, struct npy_header *header, struct error *err)
{
    if (!take(rest, "("))
        return malformed(err);
    while (!take(rest, ")")) {
        if (header->rank == TENSOR_RANK_MAX)
            return error_set(err, ERROR_DAMAGED, "the shape has more than %d dimensions",
                             TENSOR_RANK_MAX);
        if (!take_length(rest, &header->shape[header->rank++]))
            return malformed(err);
        if (!take(rest, ","))
            return take(rest, ")") || malformed(err);
    }
    return true;
}

static bool take_item(struct text *rest, struct npy_header *header, struct error *err)
{
    struct text key;
    if (!take_string(rest, &key) || !take(rest, ":"))
        return malformed(err);
    if (text_equals(key, TEXT("shape")) && !header->has_shape) {
        header->has_shape = true;
        return take_shape(rest, header, err);
    }
    if (text_equals(key, TEXT("fortran_order")) && !header->has_order) {
        header->has_order = true;
        header->fortran_order = take(rest, "True");
        return header->fortran_order || take(rest, "False") || malformed(err);
    }
    if (!text_equals(key, TEXT("descr")) || header->descr.data)
        return malformed(err);
    if (take(rest, "["))
        return error_set(err, ERROR_DAMAGED,
                         "structured dtypes are not supported; save each field as its own array");
    return take_string(rest, &header->descr) || malformed(err);
}

static bool take_dict(struct text rest, struct npy_header *header, struct error *err)
{
    if (!take(&rest, "{"))
        return malformed(err);
    while (!take(&rest, "}")) {
        if (!take_item(&rest, header, err))
            return false;
        if (take(&rest, "}"))
            break;
        if (!take(&rest, ","))
            return malformed(err);
    }
    bool complete = header->descr.data && header->has_order && header->has_shape;
    return (complete && text_trim(rest).length == 0) || malformed(err);
}

static const struct dtype *find_dtype(struct text descr, struct error *err)
{
    struct text code = descr;
    bool big_endian = text_skip(&code, TEXT(">"));
    if (!big_endian && !text_skip(&code, TEXT("<")) && !text_skip(&code, TEXT("|")))
        text_skip(&code, TEXT("="));
    const struct dtype *dtype = dtype_by_npy_code(code);
    if (dtype && (!big_endian || dtype->block_bytes == 1))
        return dtype;
    if (dtype)
        error_set(err, ERROR_DAMAGED,
                  "big-endian arrays are not supported; save array.astype('<%s')", dtype->npy);
    else
        error_set(err, ERROR_DAMAGED,
                  "dtype '%.*s'%s is not supported; save numbers of up to 64 bits",
                  NAME_ARGS(descr), text_equals(code, TEXT("O")) ? " (pickled objects)" : "");
    return NULL;
}

static bool check_order(const struct npy_header *header, struct error *err)
{
    size_t long_dimensions = 0;
    for (size_t i = 0; i < header->rank; i++)
        long_dimensions += header->shape[i] > 1;
    if (header->fortran_order && long_dimensions > 1)
        return error_set(err, ERROR_DAMAGED,
                         "the array is in Fortran order, so its rows are not contiguous; save "
                         "numpy.ascontiguousarray(array)");
    return true;
}

static bool add_array(struct parser *parser, const struct npy_header *header, uint64_t offset)
{
    const struct dtype *dtype = find_dtype(header->descr, parser->err);
    if (!dtype || !check_order(header, parser->err))
        return false;
    struct text stem = parser_file_name(parser);
    stem.length -= strlen(".npy");
    struct tensor *tensor = storage_add(parser->storage, stem, parser->err);
    if (!tensor ||
        !storage_describe(parser->storage, tensor, dtype, header->shape, header->rank, parser->err))
        return false;
    tensor->offset = offset;
    if (tensor->size > parser->size - offset)
        return error_set(parser->err, ERROR_DAMAGED,
                         "the array takes %" PRIu64 " bytes, but %" PRIu64
                         " follow the header; the file is cut short",
                         tensor->size, parser->size - offset);
    return storage_finish(parser->storage, parser->err);
}

bool parse_npy(struct parser *parser)
{
    if (!parser_require(parser, 0, LENGTH_AT))
        return false;
    if (memcmp(parser->start.data, MAGIC, strlen(MAGIC)) != 0)
        return error_set(parser->err, ERROR_DAMAGED, "it does not start as a .npy file does");
    uint64_t version = parser_number(parser, VERSION_AT, 1);
    if (version < 1 || version > 3)
        return error_set(parser->err, ERROR_DAMAGED,
                         ".npy version %" PRIu64 " is not supported, only 1 to 3", version);
    size_t length_bytes = version == 1 ? 2 : 4;
    if (!parser_require(parser, LENGTH_AT, length_bytes))
        return false;
    uint64_t dict_at = LENGTH_AT + length_bytes;
    uint64_t length = parser_number(parser, LENGTH_AT, length_bytes);
    struct npy_header header = {0};
    return parser_require(parser, dict_at, length) &&
           take_dict((struct text){parser->start.data + dict_at, length}, &header, parser->err) &&
           add_array(parser, &header, dict_at + length);
}
