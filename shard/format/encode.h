/* The forms in which an array of rows is handed to a client. No I/O. Any thread. */
#ifndef SHARD_FORMAT_ENCODE_H
#define SHARD_FORMAT_ENCODE_H

#include "shard/format/tensor_file.h"

enum encoding {
    ENCODING_RAW,
    ENCODING_NPY,
    ENCODING_SAFETENSORS,
    ENCODING_JSON,
};

/* An array that is apart from any file. */
struct array_layout {
    struct text name; /* For safetensors. */
    const struct dtype *dtype;
    uint32_t rank;
    uint64_t shape[TENSOR_RANK_MAX];
    uint64_t size;
    uint64_t offset; /* Of its bytes, from the start of the prefix. */
};

/* Fails with ERROR_INVALID, listing the names. */
bool encoding_by_name(struct text name, enum encoding *encoding, struct error *err);
struct text encoding_name(enum encoding encoding);
/* Fails with ERROR_INVALID if the encoding has no way to hold that type. The functions below are
 * only for types that pass. */
bool encoding_check(enum encoding encoding, const struct dtype *dtype, struct error *err);

/* Writes to the empty `out` what a binary encoding puts before the arrays' bytes, gives each its
 * offset, and returns the length of it all. Raw and npy hold one array. */
uint64_t encode_prefix(struct buffer *out, enum encoding encoding, struct array_layout *arrays,
                       size_t count);
/* Appends {"dtype", "shape", "rows"}, and a second array as "missing". Gives up and returns false
 * once out is over `limit` bytes. */
bool encode_json(struct buffer *out, const struct array_layout *arrays, size_t count,
                 const uint8_t *bytes, uint64_t limit);
/* Appends one element as JSON. */
void encode_element(struct buffer *out, const struct dtype *dtype, const uint8_t *bytes);

#endif
