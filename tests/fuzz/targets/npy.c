/* .npy headers. */
#include "tests/fuzz/tensor_check.h"

static bool parse_file(struct text input)
{
    return parse_tensor_file(TEXT("a.npy"), input);
}

/* With the length of a version 1 header mended. */
static bool parse_header(struct text input)
{
    if (input.length >= 18)
        memcpy((char *)input.data + 16, &(uint64_t){htole64(input.length - 18)}, 2);
    return parse_file(input);
}

static void seed_array(char version, uint64_t data_size, struct text header)
{
    struct buffer file = {0};
    encode_u64(&file, data_size);
    buffer_append_text(&file, TEXT("\x93NUMPY"));
    buffer_append(&file, (char[]){version, 0}, 2);
    buffer_append(&file, &(uint64_t){htole64(header.length)}, version == 1 ? 2 : 4);
    buffer_append_text(&file, header);
    seed_buffer(version == 1 ? parse_header : parse_file, &file);
}

static void sow(void)
{
    seed_array(1, 24, TEXT("{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }   \n"));
    seed_array(1, 1, TEXT("{'descr': '|b1', 'fortran_order': False, 'shape': (), }\n"));
    seed_array(2, 40, TEXT("{\"shape\": (5,), \"fortran_order\": False, \"descr\": \"<i8\"}\n"));
}

const struct fuzz_target npy_target = {"npy",
                                       {parse_file, parse_header},
                                       sow,
                                       "'descr': 'fortran_order': 'shape': True False '>f2' '|O' "
                                       "[('a', 3L 18446744073709551615 4294967296,"};
