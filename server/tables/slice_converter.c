#include "server/tables/slice_converter.h"

#include "shard/compute/compute.h"

#define PIECE_ELEMENTS (64 * KIB)

static size_t converted_block_size(const struct slice_converter *converter)
{
    return (size_t)converter->from->block_elements * converter->to->block_bytes;
}

struct byte_range slice_converter_open(struct slice_converter *converter, struct cache *cache,
                                       const struct dtype *from, const struct dtype *to,
                                       struct byte_range wanted)
{
    *converter =
        (struct slice_converter){.cache = cache, .from = from, .to = to, .left = wanted.length};
    uint64_t size = converted_block_size(converter);
    converter->skip = wanted.offset % size;
    uint64_t blocks = (converter->skip + wanted.length + size - 1) / size;
    return (struct byte_range){wanted.offset / size * from->block_bytes,
                               blocks * from->block_bytes};
}

static uint8_t *convert_blocks(const struct slice_converter *converter, const uint8_t *blocks,
                               size_t count, uint8_t *into)
{
    compute_convert(kernels_best(), converter->from, blocks, converter->to, into,
                    count * converter->from->block_elements);
    return into + count * converted_block_size(converter);
}

static void carry(struct slice_converter *converter, struct span *stored, size_t length)
{
    memcpy(converter->carry + converter->carried, stored->data, length);
    converter->carried += length;
    stored->data += length;
    stored->length -= length;
}

static bool convert(struct slice_converter *converter, struct span stored, struct error *err)
{
    size_t block = converter->from->block_bytes;
    size_t size = (converter->carried + stored.length) / block * converted_block_size(converter);
    if (size > 0) {
        uint8_t *into = cache_alloc_span(converter->cache, size, &converter->ready, err);
        if (!into)
            return false;
        if (converter->carried > 0) {
            carry(converter, &stored, block - converter->carried);
            into = convert_blocks(converter, converter->carry, 1, into);
            converter->carried = 0;
        }
        convert_blocks(converter, stored.data, stored.length / block, into);
        stored.data += stored.length / block * block;
        stored.length %= block;
        converter->ready.data += converter->skip;
        converter->ready.length = min_u64(size - converter->skip, converter->left);
        converter->left -= converter->ready.length;
        converter->skip = 0;
    }
    carry(converter, &stored, stored.length);
    return true;
}

enum flow slice_converter_next(struct slice_converter *converter, struct slice_reader *reader,
                               size_t limit, struct span *out, struct error *err)
{
    size_t most = PIECE_ELEMENTS / converter->from->block_elements * converter->from->block_bytes;
    while (converter->ready.length == 0) {
        struct span stored;
        enum flow flow = slice_reader_next(reader, most, &stored, err);
        if (flow != FLOW_DATA)
            return flow;
        bool ok = convert(converter, stored, err);
        ref_release(stored.owner);
        if (!ok)
            return FLOW_ERROR;
    }
    *out = span_take(&converter->ready, limit);
    return FLOW_DATA;
}

void slice_converter_close(struct slice_converter *converter)
{
    ref_release(converter->ready.owner);
    converter->ready = (struct span){0};
}
