#include "shard/format/encode.h"

#include <math.h>

#include "shard/format/json.h"

static const char *const names[] = {"raw", "npy", "safetensors", "json"};

bool encoding_by_name(struct text name, enum encoding *encoding, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (text_equals(name, text_of(names[i]))) {
            *encoding = (enum encoding)i;
            return true;
        }
    }
    return error_set(err, ERROR_INVALID, "unknown format '%.*s'; use raw, npy, safetensors or json",
                     (int)min_u64(name.length, 40), name.data);
}

struct text encoding_name(enum encoding encoding)
{
    return text_of(names[encoding]);
}

bool encoding_check(enum encoding encoding, const struct dtype *dtype, struct error *err)
{
    bool possible = encoding == ENCODING_RAW || (encoding == ENCODING_NPY && dtype->npy) ||
                    (encoding == ENCODING_SAFETENSORS && !dtype->quantised) ||
                    (encoding == ENCODING_JSON && dtype->kind != DTYPE_OPAQUE);
    return possible || error_set(err, ERROR_INVALID, "format=%s cannot hold %s; use format=%s%s",
                                 names[encoding], dtype->name,
                                 dtype->quantised ? "raw" : "raw or format=safetensors",
                                 dtype->codec == CODEC_NONE ? "" : ", or convert with dtype=F32");
}

/* Both formats pad their header with spaces, and state its length in a little-endian field that
 * ends at `header_at`. */
static void pad_and_measure(struct buffer *out, size_t start, size_t header_at, size_t field_size,
                            size_t alignment)
{
    size_t padding = round_up(out->length - start + 1, alignment) - (out->length - start);
    char *spaces = buffer_extend(out, padding);
    if (!spaces)
        return;
    memset(spaces, ' ', padding);
    size_t length = out->length - header_at;
    for (size_t i = 0; i < field_size; i++)
        out->data[header_at - field_size + i] = (char)(length >> (8 * i));
}

static void write_npy_prefix(struct buffer *out, const struct array_layout *layout)
{
    size_t start = out->length;
    buffer_append_text(out, TEXT("\x93NUMPY\1\0\0\0"));
    size_t header_at = out->length;
    buffer_append_text(out, TEXT("{'descr': '"));
    buffer_append_text(out, layout->dtype->block_bytes == 1 ? TEXT("|") : TEXT("<"));
    buffer_append_text(out, text_of(layout->dtype->npy));
    buffer_append_text(out, TEXT("', 'fortran_order': False, 'shape': ("));
    json_write_u64s(out, layout->shape, layout->rank);
    buffer_append_text(out, layout->rank == 1 ? TEXT(",), }") : TEXT("), }"));
    pad_and_measure(out, start, header_at, 2, 64);
    if (!out->failed)
        out->data[out->length - 1] = '\n';
}

static void write_type_and_shape(struct buffer *out, const struct array_layout *layout)
{
    buffer_append_text(out, TEXT("{\"dtype\":"));
    json_write_string(out, text_of(layout->dtype->name));
    buffer_append_text(out, TEXT(",\"shape\":["));
    json_write_u64s(out, layout->shape, layout->rank);
    buffer_append_text(out, TEXT("],"));
}

static void write_safetensors_prefix(struct buffer *out, const struct array_layout *arrays,
                                     size_t count)
{
    size_t start = out->length;
    buffer_extend(out, 8);
    for (const struct array_layout *array = arrays; array < arrays + count; array++) {
        buffer_append_text(out, array == arrays ? TEXT("{") : TEXT(","));
        json_write_string(out, array->name);
        buffer_append_text(out, TEXT(":"));
        write_type_and_shape(out, array);
        buffer_append_text(out, TEXT("\"data_offsets\":["));
        json_write_u64s(out, (uint64_t[]){array->offset, array->offset + array->size}, 2);
        buffer_append_text(out, TEXT("]}"));
    }
    buffer_append_text(out, TEXT("}"));
    pad_and_measure(out, start, start + 8, 8, 8);
}

/* Safetensors allows no gaps, so wider types go first to keep every array aligned. */
static uint64_t place_arrays(struct array_layout *arrays, size_t count)
{
    uint64_t end = 0;
    for (unsigned width = 8; width > 0; width /= 2) {
        for (size_t i = 0; i < count; i++) {
            unsigned bytes = arrays[i].dtype->block_bytes;
            if (min_u64(bytes & -bytes, 8) == width) {
                arrays[i].offset = end;
                end += arrays[i].size;
            }
        }
    }
    return end;
}

uint64_t encode_prefix(struct buffer *out, enum encoding encoding, struct array_layout *arrays,
                       size_t count)
{
    uint64_t size = place_arrays(arrays, count);
    if (encoding == ENCODING_NPY)
        write_npy_prefix(out, arrays);
    else if (encoding == ENCODING_SAFETENSORS)
        write_safetensors_prefix(out, arrays, count);
    for (size_t i = 0; i < count; i++)
        arrays[i].offset += out->length;
    return out->length + size;
}

static double half_value(uint64_t bits)
{
    int exponent = (int)(bits >> 10 & 31);
    double fraction = (double)(bits & 1023), magnitude;
    if (exponent == 31)
        magnitude = fraction == 0 ? INFINITY : NAN;
    else if (exponent == 0)
        magnitude = fraction * 0x1p-24;
    else
        magnitude = (fraction + 1024) * 0x1p-25 * (double)(1U << exponent);
    return bits >> 15 ? -magnitude : magnitude;
}

static double real_value(const struct dtype *dtype, uint64_t bits)
{
    union {
        uint32_t bits;
        float value;
    } single = {(uint32_t)(dtype->kind == DTYPE_BFLOAT ? bits << 16 : bits)};
    union {
        uint64_t bits;
        double value;
    } wide = {bits};
    if (dtype->kind == DTYPE_FLOAT && dtype->block_bytes == 2)
        return half_value(bits);
    return dtype->block_bytes == 8 ? wide.value : single.value;
}

void encode_element(struct buffer *out, const struct dtype *dtype, const uint8_t *bytes)
{
    uint64_t bits = 0;
    for (size_t i = dtype->block_bytes; i-- > 0;)
        bits = bits << 8 | bytes[i];
    if (dtype->kind == DTYPE_FLOAT || dtype->kind == DTYPE_BFLOAT) {
        json_write_real(out, real_value(dtype, bits), dtype->block_bytes < 8);
    } else if (dtype->kind == DTYPE_BOOL) {
        buffer_append_text(out, bits ? TEXT("true") : TEXT("false"));
    } else if (dtype->kind == DTYPE_SIGNED && bytes[dtype->block_bytes - 1] >= 0x80) {
        uint64_t modulus = dtype->block_bytes < 8 ? (uint64_t)1 << (8 * dtype->block_bytes) : 0;
        buffer_append_text(out, TEXT("-"));
        buffer_append_u64(out, modulus - bits);
    } else {
        buffer_append_u64(out, bits);
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by the rank. */
static void write_nested(struct buffer *out, const struct array_layout *layout, size_t dim,
                         const uint8_t **bytes, uint64_t limit)
{
    if (dim == layout->rank) {
        encode_element(out, layout->dtype, *bytes);
        *bytes += layout->dtype->block_bytes;
        return;
    }
    buffer_append_text(out, TEXT("["));
    for (uint64_t i = 0; i < layout->shape[dim] && out->length <= limit && !out->failed; i++) {
        if (i > 0)
            buffer_append_text(out, TEXT(","));
        write_nested(out, layout, dim + 1, bytes, limit);
    }
    buffer_append_text(out, TEXT("]"));
}

bool encode_json(struct buffer *out, const struct array_layout *arrays, size_t count,
                 const uint8_t *bytes, uint64_t limit)
{
    write_type_and_shape(out, arrays);
    for (size_t i = 0; i < count; i++) {
        const uint8_t *next = bytes + arrays[i].offset;
        buffer_append_text(out, i == 0 ? TEXT("\"rows\":") : TEXT(",\"missing\":"));
        write_nested(out, &arrays[i], 0, &next, limit);
    }
    buffer_append_text(out, TEXT("}\n"));
    return out->length <= limit;
}
