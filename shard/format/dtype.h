/* Element types, under safetensors' names, and ggml's for quantised types. Any thread. */
#ifndef SHARD_FORMAT_DTYPE_H
#define SHARD_FORMAT_DTYPE_H

#include "base/text.h"

#define DTYPE_BLOCK_MAX 292 /* Bytes, of Q8_K. */

/* How an element stands for a number. */
enum dtype_kind {
    DTYPE_OPAQUE, /* In a way that nothing here decodes. */
    DTYPE_BOOL,
    DTYPE_SIGNED,
    DTYPE_UNSIGNED,
    DTYPE_FLOAT,
    DTYPE_BFLOAT,
};

/* Which kernels of shard/compute read a type. */
enum dtype_codec {
    CODEC_NONE,
    CODEC_F64,
    CODEC_F32,
    CODEC_F16,
    CODEC_BF16,
    CODEC_F8_E4M3,
    CODEC_F8_E5M2,
    CODEC_F8_E4M3FNUZ,
    CODEC_F8_E5M2FNUZ,
    CODEC_F8_E8M0,
    CODEC_Q8_0,
    CODEC_Q4_0,
    CODEC_Q4_K,
    CODEC_Q6_K,
    CODEC_COUNT
};

/* Static, so equal types are equal pointers. Always little-endian. */
struct dtype {
    const char *name;
    /* The fewest elements that can be stored alone, and their size: 1 in 4 bytes for F32, 2 in 1
     * for F4, 32 in 34 for Q8_0. */
    uint16_t block_elements, block_bytes;
    bool quantised;  /* A ggml block type, for which safetensors has no name. */
    int ggml_id;     /* -1 where GGUF has none. */
    const char *npy; /* NumPy's code without the byte order, such as "f4"; or NULL. */
    enum dtype_kind kind;
    enum dtype_codec codec;
};

/* Each returns NULL for an unknown type. */
const struct dtype *dtype_by_name(struct text name);
const struct dtype *dtype_by_ggml_id(uint32_t id);
const struct dtype *dtype_by_npy_code(struct text code);

/* False if the elements do not fill whole blocks, or their size does not fit in 64 bits. */
bool dtype_size(const struct dtype *dtype, uint64_t elements, uint64_t *bytes);

#endif
