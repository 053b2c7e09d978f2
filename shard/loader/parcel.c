#include "shard/loader/parcel.h"

struct want want_of_range(struct source_file *file, uint64_t offset, uint64_t length)
{
    struct slice slice = {.offset = offset,
                          .run_length = length,
                          .stride = length,
                          .run_count = length > 0,
                          .size = length};
    return (struct want){.file = file, .slice = slice};
}

uint64_t want_end(const struct want *want)
{
    const struct slice *slice = &want->slice;
    return slice->size ? slice_file_offset(slice, slice->size - 1) + 1 : slice->offset;
}

void parcel_advance(struct parcel *parcel, uint64_t offset, uint64_t received)
{
    uint64_t placed = 0;
    for (size_t i = 0; i < parcel->count && parcel->wants[i].slice.offset < offset; i++) {
        const struct slice *slice = &parcel->wants[i].slice;
        placed += slice_bytes_before(slice, offset) - slice_bytes_before(slice, parcel->start);
    }
    parcel->start = offset;
    /* The last one stays, so that a parcel always has a file. */
    for (; parcel->count > 1 && want_end(parcel->wants) <= offset; parcel->count--)
        parcel->wants++;
    if (parcel->tally) {
        atomic_fetch_add_explicit(&parcel->tally->placed, placed, memory_order_relaxed);
        atomic_fetch_add_explicit(&parcel->tally->received, received, memory_order_relaxed);
    }
}

void parcel_put(struct parcel *parcel, const uint8_t *bytes, size_t length)
{
    uint64_t end = parcel->start + length;
    for (size_t i = 0; i < parcel->count && parcel->wants[i].slice.offset < end; i++) {
        const struct want *want = &parcel->wants[i];
        slice_extract(&want->slice, parcel->start, bytes, length,
                      want->data + slice_bytes_before(&want->slice, parcel->start));
    }
    parcel_advance(parcel, end, length);
}

uint64_t parcel_next_run(const struct parcel *parcel, size_t *hint, uint64_t *offset,
                         uint8_t **into)
{
    for (; *hint < parcel->count; ++*hint) {
        const struct want *want = &parcel->wants[*hint];
        uint64_t position = slice_bytes_before(&want->slice, *offset);
        if (position == want->slice.size)
            continue;
        *offset = slice_file_offset(&want->slice, position);
        if (*offset >= parcel->end)
            return 0;
        *into = want->data + position;
        return min_u64(want->slice.run_length - position % want->slice.run_length,
                       parcel->end - *offset);
    }
    return 0;
}
