/* Chooses a format's parser, and keeps account of the bytes that it asks for. */
#include "shard/format/parser.h"

#include <inttypes.h>

static const struct {
    const char *ending;
    bool (*parse)(struct parser *parser);
} formats[] = {
    [FORMAT_SAFETENSORS] = {".safetensors", parse_safetensors},
    /* Not ".index.json": variants are named like model.safetensors.index.fp16.json. */
    [FORMAT_INDEX] = {".json", parse_index},
    [FORMAT_NPY] = {".npy", parse_npy},
    [FORMAT_GGUF] = {".gguf", parse_gguf},
};

bool tensor_format_of(struct text path, enum tensor_format *format, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        struct text ending = text_of(formats[i].ending);
        if (path.length >= ending.length &&
            text_equals_nocase(
                (struct text){path.data + path.length - ending.length, ending.length}, ending)) {
            *format = (enum tensor_format)i;
            return true;
        }
    }
    return error_set(err, ERROR_INVALID,
                     "not a tensor file: the name must end in .safetensors, "
                     ".safetensors.index.json, .npy or .gguf");
}

bool parser_require(struct parser *parser, uint64_t offset, uint64_t length)
{
    if (length > parser->size || offset > parser->size - length)
        return error_set(parser->err, ERROR_DAMAGED,
                         "the header claims %" PRIu64 " bytes at offset %" PRIu64
                         ", but the file has only %" PRIu64
                         "; it is cut short or of another format",
                         length, offset, parser->size);
    /* The length that precedes a safetensors header does not count against the limit. */
    if (offset + length > TENSOR_HEADER_MAX + sizeof(uint64_t))
        return error_set(parser->err, ERROR_DAMAGED, "the header is over the limit of %d bytes",
                         TENSOR_HEADER_MAX);
    if (offset + length <= parser->start.length)
        return true;
    parser->needed = offset + length;
    return false;
}

uint64_t parser_number(const struct parser *parser, uint64_t offset, size_t length)
{
    uint64_t value = 0;
    while (length-- > 0)
        value = value << 8 | (uint8_t)parser->start.data[offset + length];
    return value;
}

struct text parser_file_name(const struct parser *parser)
{
    struct text path = parser->path;
    const char *slash = memrchr(path.data, '/', path.length);
    return slash ? (struct text){slash + 1, (size_t)(path.data + path.length - slash - 1)} : path;
}

/* Names the things that are often found in place of a model. */
static void explain_stand_in(struct text start, struct error *err)
{
    if (text_skip(&start, TEXT("version https://git-lfs")))
        error_set(err, ERROR_DAMAGED, "this is a Git LFS pointer; 'git lfs pull' fetches the file");
    else if (text_skip(&start, TEXT("<!DOCTYPE")) || text_skip(&start, TEXT("<!doctype")) ||
             text_skip(&start, TEXT("<html")))
        error_set(err, ERROR_DAMAGED, "this is a web page; check the address that it came from");
    else if (text_skip(&start, TEXT("PK\3\4")))
        error_set(err, ERROR_DAMAGED,
                  "this is a ZIP archive, as torch.save and numpy.savez write; convert it first");
}

enum parse_result tensor_file_parse(struct text path, struct text start, uint64_t size,
                                    struct tensor_file **out, uint64_t *needed, struct error *err)
{
    enum tensor_format format;
    struct parser parser = {.path = path, .start = start, .size = size, .err = err};
    if (!tensor_format_of(path, &format, err))
        return PARSE_FAILED;
    parser.storage = storage_create(format, err);
    if (!parser.storage)
        return PARSE_FAILED;
    if (formats[format].parse(&parser)) {
        *out = &parser.storage->file;
        return PARSE_DONE;
    }
    tensor_file_free(&parser.storage->file);
    if (parser.needed > 0) {
        *needed = parser.needed;
        return PARSE_MORE;
    }
    explain_stand_in(start, err);
    return PARSE_FAILED;
}
