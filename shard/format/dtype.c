#include "shard/format/dtype.h"

#include "base/macros.h"

/* clang-format off */
#define PLAIN(name, kind, bytes, ggml_id, npy) {name, 1, bytes, false, ggml_id, npy, DTYPE_##kind, CODEC_NONE}
#define PACKED(name, elements, bytes) {name, elements, bytes, false, -1, NULL, DTYPE_OPAQUE, CODEC_NONE}
#define QUANTISED(name, elements, bytes, id) {name, elements, bytes, true, id, NULL, DTYPE_OPAQUE, CODEC_NONE}
/* The same, for those that can be converted. */
#define REAL(name, kind, bytes, ggml_id, npy) {#name, 1, bytes, false, ggml_id, npy, DTYPE_##kind, CODEC_##name}
#define DEQUANTISED(name, elements, bytes, id) {#name, elements, bytes, true, id, NULL, DTYPE_OPAQUE, CODEC_##name}

static const struct dtype dtypes[] = {
    REAL(F32, FLOAT, 4, 0, "f4"),
    REAL(F16, FLOAT, 2, 1, "f2"),
    REAL(BF16, BFLOAT, 2, 30, NULL),
    REAL(F64, FLOAT, 8, 28, "f8"),
    PLAIN("I8", SIGNED, 1, 24, "i1"),
    PLAIN("I16", SIGNED, 2, 25, "i2"),
    PLAIN("I32", SIGNED, 4, 26, "i4"),
    PLAIN("I64", SIGNED, 8, 27, "i8"),
    PLAIN("U8", UNSIGNED, 1, -1, "u1"),
    PLAIN("U16", UNSIGNED, 2, -1, "u2"),
    PLAIN("U32", UNSIGNED, 4, -1, "u4"),
    PLAIN("U64", UNSIGNED, 8, -1, "u8"),
    PLAIN("BOOL", BOOL, 1, -1, "b1"),
    PLAIN("C64", OPAQUE, 8, -1, "c8"),
    REAL(F8_E4M3, OPAQUE, 1, -1, NULL),
    REAL(F8_E5M2, OPAQUE, 1, -1, NULL),
    REAL(F8_E8M0, OPAQUE, 1, -1, NULL),
    REAL(F8_E4M3FNUZ, OPAQUE, 1, -1, NULL),
    REAL(F8_E5M2FNUZ, OPAQUE, 1, -1, NULL),
    PACKED("F4", 2, 1),
    PACKED("F6_E2M3", 4, 3),
    PACKED("F6_E3M2", 4, 3),
    DEQUANTISED(Q4_0, 32, 18, 2),
    QUANTISED("Q4_1", 32, 20, 3),
    QUANTISED("Q5_0", 32, 22, 6),
    QUANTISED("Q5_1", 32, 24, 7),
    DEQUANTISED(Q8_0, 32, 34, 8),
    QUANTISED("Q8_1", 32, 36, 9),
    QUANTISED("Q2_K", 256, 84, 10),
    QUANTISED("Q3_K", 256, 110, 11),
    DEQUANTISED(Q4_K, 256, 144, 12),
    QUANTISED("Q5_K", 256, 176, 13),
    DEQUANTISED(Q6_K, 256, 210, 14),
    QUANTISED("Q8_K", 256, 292, 15),
    QUANTISED("IQ2_XXS", 256, 66, 16),
    QUANTISED("IQ2_XS", 256, 74, 17),
    QUANTISED("IQ3_XXS", 256, 98, 18),
    QUANTISED("IQ1_S", 256, 50, 19),
    QUANTISED("IQ4_NL", 32, 18, 20),
    QUANTISED("IQ3_S", 256, 110, 21),
    QUANTISED("IQ2_S", 256, 82, 22),
    QUANTISED("IQ4_XS", 256, 136, 23),
    QUANTISED("IQ1_M", 256, 56, 29),
    QUANTISED("TQ1_0", 256, 54, 34),
    QUANTISED("TQ2_0", 256, 66, 35),
    QUANTISED("MXFP4", 32, 17, 39),
    QUANTISED("NVFP4", 64, 36, 40),
    QUANTISED("Q1_0", 128, 18, 41),
    QUANTISED("Q2_0", 64, 18, 42),
};
/* clang-format on */

const struct dtype *dtype_by_name(struct text name)
{
    for (size_t i = 0; i < COUNT_OF(dtypes); i++)
        if (text_equals(name, text_of(dtypes[i].name)))
            return &dtypes[i];
    return NULL;
}

const struct dtype *dtype_by_ggml_id(uint32_t id)
{
    for (size_t i = 0; i < COUNT_OF(dtypes); i++)
        if (dtypes[i].ggml_id >= 0 && (uint32_t)dtypes[i].ggml_id == id)
            return &dtypes[i];
    return NULL;
}

const struct dtype *dtype_by_npy_code(struct text code)
{
    for (size_t i = 0; i < COUNT_OF(dtypes); i++)
        if (dtypes[i].npy && text_equals(code, text_of(dtypes[i].npy)))
            return &dtypes[i];
    return NULL;
}

bool dtype_size(const struct dtype *dtype, uint64_t elements, uint64_t *bytes)
{
    return elements % dtype->block_elements == 0 &&
           !__builtin_mul_overflow(elements / dtype->block_elements, dtype->block_bytes, bytes);
}
