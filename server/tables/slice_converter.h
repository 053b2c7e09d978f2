/* Converts a slice to another type as it is streamed, a bounded piece for each call. Used on one
 * loop. */
#ifndef SERVER_TABLES_SLICE_CONVERTER_H
#define SERVER_TABLES_SLICE_CONVERTER_H

#include "cache/gather.h"
#include "server/tables/slice_reader.h"

/* Lives inside its owner, zeroed, and ends with slice_converter_close(). */
struct slice_converter {
    struct cache *cache;
    const struct dtype *from, *to;
    uint64_t skip, left; /* Of the converted bytes. */
    struct span ready;
    size_t carried; /* The start of a block, whose end has not come yet. */
    uint8_t carry[DTYPE_BLOCK_MAX];
};

/* For that range of the converted slice. Returns the range of the stored slice to read. */
struct byte_range slice_converter_open(struct slice_converter *converter, struct cache *cache,
                                       const struct dtype *from, const struct dtype *to,
                                       struct byte_range wanted);
/* As slice_reader_next(). It can also fail with ERROR_OVERLOAD. */
enum flow slice_converter_next(struct slice_converter *converter, struct slice_reader *reader,
                               size_t limit, struct span *out, struct error *err);
void slice_converter_close(struct slice_converter *converter);

#endif
