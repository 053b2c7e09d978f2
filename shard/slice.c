#include "shard/slice.h"

#include <inttypes.h>

static uint64_t product(const uint64_t *lengths, size_t count)
{
    uint64_t result = 1;
    for (size_t i = 0; i < count; i++)
        result *= lengths[i];
    return result;
}

static void set_runs(struct slice *slice, uint64_t length, uint64_t stride, uint64_t count)
{
    slice->size = length * count;
    bool contiguous = count == 1 || length == stride || slice->size == 0;
    slice->run_length = contiguous ? slice->size : length;
    slice->stride = contiguous ? slice->size : stride;
    slice->run_count = contiguous ? slice->size > 0 : count;
}

void slice_whole(const struct tensor *tensor, struct slice *out)
{
    *out = (struct slice){.rank = tensor->rank, .offset = tensor->offset};
    for (size_t i = 0; i < tensor->rank; i++)
        out->shape[i] = tensor->shape[i];
    set_runs(out, tensor->size, tensor->size, 1);
}

static size_t axis_of(const struct tensor *tensor, int64_t dim)
{
    return (size_t)(dim < 0 ? dim + tensor->rank : dim);
}

bool slice_dim_length(const struct tensor *tensor, int64_t dim, uint64_t *length, struct error *err)
{
    int64_t rank = tensor->rank;
    bool exists = dim >= -rank && dim < rank;
    *length = exists ? tensor->shape[axis_of(tensor, dim)] : 0;
    if (exists)
        return true;
    if (rank == 0)
        return error_set(err, ERROR_INVALID, "a scalar has no dimension to cut along");
    return error_set(err, ERROR_INVALID,
                     "dim %" PRId64 " is out of range; the dimensions are 0 to %" PRId64, dim,
                     rank - 1);
}

static bool refuse_cut(const struct dtype *dtype, const char *what, uint64_t elements,
                       struct error *err)
{
    return error_set(err, ERROR_INVALID,
                     "%s would split a %s: %s is stored %d elements at a time, and the cut comes "
                     "after %" PRIu64,
                     what, dtype->quantised ? "quantisation block" : "byte", dtype->name,
                     dtype->block_elements, elements);
}

bool slice_range(const struct tensor *tensor, int64_t dim, uint64_t start, uint64_t stop,
                 struct slice *out, struct error *err)
{
    uint64_t length;
    if (!slice_dim_length(tensor, dim, &length, err))
        return false;
    if (start > stop || stop > length)
        return error_set(err, ERROR_INVALID,
                         "start %" PRIu64 " and stop %" PRIu64 " must be in order and at most "
                         "%" PRIu64 ", the length of dim %" PRId64,
                         start, stop, length, dim);
    size_t axis = axis_of(tensor, dim);
    slice_whole(tensor, out);
    out->shape[axis] = stop - start;
    if (stop - start == length)
        return true;
    if (start == stop || tensor->size == 0) {
        set_runs(out, 0, 0, 0);
        return true;
    }
    uint64_t outer = product(tensor->shape, axis);
    uint64_t inner = product(tensor->shape + axis + 1, tensor->rank - axis - 1);
    const uint64_t cuts[] = {start * inner, stop * inner, length * inner};
    uint64_t bytes[COUNT_OF(cuts)];
    for (size_t i = 0; i < COUNT_OF(cuts); i++)
        if (!dtype_size(tensor->dtype, cuts[i], &bytes[i]))
            return refuse_cut(tensor->dtype, "the slice", cuts[i], err);
    out->offset += bytes[0];
    set_runs(out, bytes[1] - bytes[0], bytes[2], outer);
    return true;
}

bool slice_part(const struct tensor *tensor, int64_t dim, uint64_t part, uint64_t parts,
                struct slice *out, struct error *err)
{
    uint64_t length;
    if (!slice_dim_length(tensor, dim, &length, err))
        return false;
    if (part >= parts)
        return error_set(err, ERROR_INVALID,
                         "part %" PRIu64 " must be less than parts, %" PRIu64 "; it counts from 0",
                         part, parts);
    uint64_t least = length / parts, longer = length % parts;
    uint64_t start = part * least + min_u64(part, longer);
    return slice_range(tensor, dim, start, start + least + (part < longer), out, err);
}

bool slice_row_size(const struct tensor *tensor, uint64_t *size, struct error *err)
{
    if (tensor->rank == 0)
        return error_set(err, ERROR_INVALID, "a scalar has no rows");
    uint64_t elements = product(tensor->shape + 1, tensor->rank - 1);
    return dtype_size(tensor->dtype, elements, size) ||
           refuse_cut(tensor->dtype, "a row", elements, err);
}

uint64_t slice_bytes_before(const struct slice *slice, uint64_t file_offset)
{
    if (slice->size == 0 || file_offset <= slice->offset)
        return 0;
    uint64_t distance = file_offset - slice->offset;
    uint64_t runs = distance / slice->stride;
    if (runs >= slice->run_count)
        return slice->size;
    return runs * slice->run_length + min_u64(distance % slice->stride, slice->run_length);
}

size_t slice_extract(const struct slice *slice, uint64_t file_offset, const uint8_t *bytes,
                     size_t length, uint8_t *into)
{
    uint64_t first = slice_bytes_before(slice, file_offset);
    size_t total = slice_bytes_before(slice, file_offset + length) - first;
    if (total == 0)
        return 0;
    size_t from = slice_file_offset(slice, first) - file_offset;
    size_t run = slice->run_length - first % slice->run_length;
    for (size_t copied = 0; copied < total; run = slice->run_length) {
        memcpy(into + copied, bytes + from, min_u64(run, total - copied));
        copied += run;
        from += run + slice->stride - slice->run_length;
    }
    return total;
}
