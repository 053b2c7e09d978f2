/* GGUF headers, alone and as the first part of a split model. */
#include "tests/fuzz/tensor_check.h"

enum {
    TYPE_U16 = 2,
    TYPE_U32 = 4,
    TYPE_I32,
    TYPE_F32,
    TYPE_BOOL,
    TYPE_STRING,
    TYPE_ARRAY
};

static bool parse_whole(struct text input)
{
    return parse_tensor_file(TEXT("a.gguf"), input);
}

static bool parse_part(struct text input)
{
    return parse_tensor_file(TEXT("a-00001-of-00002.gguf"), input);
}

static void put(struct buffer *out, uint64_t number, size_t size)
{
    buffer_append(out, &(uint64_t){htole64(number)}, size);
}

static void put_string(struct buffer *out, const char *string)
{
    put(out, strlen(string), 8);
    buffer_append_text(out, text_of(string));
}

static void put_pair(struct buffer *out, const char *key, unsigned type, uint64_t value,
                     size_t size)
{
    put_string(out, key);
    put(out, type, 4);
    put(out, value, size);
}

static void put_tensor(struct buffer *out, const char *name, unsigned type, uint64_t offset)
{
    put_string(out, name);
    put(out, 2, 4);
    put(out, 32, 8);
    put(out, 2, 8);
    put(out, type, 4);
    put(out, offset, 8);
}

static void seed_model(fuzz_parser *parser)
{
    struct buffer file = {0};
    put(&file, 4096, 8);
    buffer_append_text(&file, TEXT("GGUF"));
    put(&file, 3, 4);
    put(&file, 2, 8);
    put(&file, parser == parse_part ? 8 : 5, 8);
    put_pair(&file, "general.alignment", TYPE_U32, 32, 4);
    put_pair(&file, "scale", TYPE_F32, 0x3fc00000, 4);
    put_pair(&file, "flag", TYPE_BOOL, 1, 1);
    put_pair(&file, "general.name", TYPE_STRING, 0, 0);
    put_string(&file, "a \"model\"");
    put_pair(&file, "tokens", TYPE_ARRAY, TYPE_STRING, 4);
    put(&file, 2, 8);
    put_string(&file, "a");
    put_string(&file, "b");
    if (parser == parse_part) {
        put_pair(&file, "split.no", TYPE_U16, 0, 2);
        put_pair(&file, "split.count", TYPE_U16, 2, 2);
        put_pair(&file, "split.tensors.count", TYPE_I32, 3, 4);
    }
    put_tensor(&file, "plain", 0, 0);
    put_tensor(&file, "quantised", 8, 256);
    seed_buffer(parser, &file);
}

static void sow(void)
{
    seed_model(parse_whole);
    seed_model(parse_part);
}

const struct fuzz_target gguf_target = {
    "gguf",
    {parse_whole, parse_part},
    sow,
    "GGUF general.alignment split.no split.count split.tensors.count"};
