/* Where in its file the bytes of a part of a tensor lie. No I/O, no allocation. Any thread. */
#ifndef SHARD_SLICE_H
#define SHARD_SLICE_H

#include "shard/format/tensor_file.h"

/* The runs, one after another, are the slice in row-major order. Run i starts at
 * offset + i * stride in the file. A contiguous slice has one run, and an empty one has none. */
struct slice {
    uint32_t rank;
    uint64_t shape[TENSOR_RANK_MAX];
    uint64_t offset, run_length, stride, run_count;
    uint64_t size; /* run_length * run_count */
};

void slice_whole(const struct tensor *tensor, struct slice *out);

/* These two cut along `dim`, which counts from the last if negative. They fail with ERROR_INVALID
 * and the reason if an argument is out of range, or a cut would split a byte or a quantisation
 * block. */

/* Positions start to stop - 1. Nothing is clamped. */
bool slice_range(const struct tensor *tensor, int64_t dim, uint64_t start, uint64_t stop,
                 struct slice *out, struct error *err);
/* Part `part`, from 0, of `parts`, divided as numpy.array_split does: the first
 * length % parts parts are one longer than the rest. */
bool slice_part(const struct tensor *tensor, int64_t dim, uint64_t part, uint64_t parts,
                struct slice *out, struct error *err);

/* The length of that dimension, or ERROR_INVALID if there is none. */
bool slice_dim_length(const struct tensor *tensor, int64_t dim, uint64_t *length,
                      struct error *err);

/* The size of one position along the first dimension. Fails with ERROR_INVALID for a scalar, and
 * where a row is not whole bytes or blocks. */
bool slice_row_size(const struct tensor *tensor, uint64_t *size, struct error *err);

/* Where in the file the byte at `position` of the slice lies. position < slice->size. */
static inline uint64_t slice_file_offset(const struct slice *slice, uint64_t position)
{
    return slice->offset + position / slice->run_length * slice->stride +
           position % slice->run_length;
}

/* How many of the slice's bytes lie before that offset of the file. */
uint64_t slice_bytes_before(const struct slice *slice, uint64_t file_offset);

/* `bytes` holds `length` bytes of the file from `file_offset`. Copies those that belong to the
 * slice to `into`, one after another, and returns their number. Their place in the slice is
 * slice_bytes_before(slice, file_offset). */
size_t slice_extract(const struct slice *slice, uint64_t file_offset, const uint8_t *bytes,
                     size_t length, uint8_t *into);

#endif
