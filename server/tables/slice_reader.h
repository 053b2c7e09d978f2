/* Reads a slice of a tensor in order, in bounded memory. Used on one loop. Each call behaves as
 * its namesake in cache/reader.h. */
#ifndef SERVER_TABLES_SLICE_READER_H
#define SERVER_TABLES_SLICE_READER_H

#include "cache/cache.h"
#include "cache/reader.h"
#include "shard/slice.h"

struct slice_reader;

/* Reads `length` bytes, at least one, from `position` of the slice, which is copied. */
struct slice_reader *slice_reader_open(struct cache *cache, struct version *version,
                                       const struct slice *slice, uint64_t position,
                                       uint64_t length, const struct read_options *options,
                                       struct error *err);
enum flow slice_reader_poll(struct slice_reader *reader, struct error *err);
enum flow slice_reader_next(struct slice_reader *reader, size_t limit, struct span *out,
                            struct error *err);
enum tier slice_reader_tier(const struct slice_reader *reader);
void slice_reader_close(struct slice_reader *reader);

#endif
