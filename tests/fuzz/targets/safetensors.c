/* safetensors headers, and the index of a sharded model. */
#include "tests/fuzz/tensor_check.h"

static bool parse_file(struct text input)
{
    return parse_tensor_file(TEXT("a.safetensors"), input);
}

/* With the header's length mended, so that the JSON can grow and shrink. */
static bool parse_header(struct text input)
{
    if (input.length >= 16)
        memcpy((char *)input.data + 8, &(uint64_t){htole64(input.length - 16)}, 8);
    return parse_file(input);
}

static bool parse_index(struct text input)
{
    return parse_tensor_file(TEXT("model.safetensors.index.json"), input);
}

static void seed_header(fuzz_parser *parser, uint64_t data_size, struct text json)
{
    struct buffer file = {0};
    encode_u64(&file, data_size);
    if (parser != parse_index)
        encode_u64(&file, json.length);
    buffer_append_text(&file, json);
    seed_buffer(parser, &file);
}

static void sow(void)
{
    seed_header(parse_file, 0, TEXT("{}"));
    seed_header(parse_header, 30,
                TEXT("{\"__metadata__\":{\"format\":\"pt\",\"\\u00e9\":\"\\ud83d\\ude00\\n\"},"
                     "\"b\":{\"dtype\":\"F32\",\"shape\":[2,3],\"data_offsets\":[6,30]},"
                     "\"a\\t\":{\"dtype\":\"BF16\",\"shape\":[3],\"data_offsets\":[0,6]},"
                     "\"e\":{\"dtype\":\"F4\",\"shape\":[0,2],\"data_offsets\":[30,30]}}  "));
    seed_header(parse_index, 0,
                TEXT("{\"metadata\":{\"total_size\":1e3,\"x\":[null,true,-0.5]},\"weight_map\":"
                     "{\"a\":\"m-1.safetensors\",\"b\":\"sub/"
                     "m-2.safetensors\",\"c\":\"m-1.safetensors\"}}"));
}

const struct fuzz_target safetensors_target = {
    "safetensors",
    {parse_file, parse_header, parse_index},
    sow,
    "\"dtype\": \"shape\": \"data_offsets\": \"__metadata__\": \"weight_map\": F8_E4M3 F6_E2M3 "
    "BOOL "
    "I64 \\u0000 \\ud800 ../ 18446744073709551615 4294967296 null"};
