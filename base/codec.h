/* Little-endian numbers and counted texts, for records on disk and messages between nodes. */
#ifndef BASE_CODEC_H
#define BASE_CODEC_H

#include <endian.h>

#include "base/buffer.h"

static inline void encode_u64(struct buffer *out, uint64_t value)
{
    value = htole64(value);
    buffer_append(out, &value, sizeof value);
}

/* Keeps absent apart from empty. */
static inline void encode_text(struct buffer *out, struct text text)
{
    encode_u64(out, text.data ? text.length + 1 : 0);
    buffer_append_text(out, text);
}

/* Reading past the end sets `failed` and gives zeros: check it once at the end. */
struct decoder {
    struct text rest;
    bool failed;
};

/* Borrows from the input. */
static inline struct text decode_bytes(struct decoder *in, uint64_t length)
{
    if (in->failed || length > in->rest.length) {
        in->failed = true;
        return (struct text){0};
    }
    struct text bytes = {in->rest.data, length};
    in->rest = (struct text){in->rest.data + length, in->rest.length - length};
    return bytes;
}

static inline uint64_t decode_u64(struct decoder *in)
{
    uint64_t value = 0;
    struct text bytes = decode_bytes(in, sizeof value);
    if (bytes.data)
        memcpy(&value, bytes.data, sizeof value);
    return le64toh(value);
}

static inline struct text decode_text(struct decoder *in)
{
    uint64_t count = decode_u64(in);
    return count == 0 ? (struct text){0} : decode_bytes(in, count - 1);
}

#endif
