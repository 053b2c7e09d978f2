#include "shard/loader/piece.h"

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

void piece_advance(struct piece *piece, uint64_t offset, uint64_t received)
{
    uint64_t placed = 0;
    for (size_t i = 0; i < piece->count && piece->wants[i].slice.offset < offset; i++) {
        const struct slice *slice = &piece->wants[i].slice;
        placed += slice_bytes_before(slice, offset) - slice_bytes_before(slice, piece->start);
    }
    piece->start = offset;
    /* The last one stays, so that a piece always has a file. */
    for (; piece->count > 1 && want_end(piece->wants) <= offset; piece->count--)
        piece->wants++;
    if (piece->tally) {
        atomic_fetch_add_explicit(&piece->tally->placed, placed, memory_order_relaxed);
        atomic_fetch_add_explicit(&piece->tally->received, received, memory_order_relaxed);
    }
}

void piece_put(struct piece *piece, const uint8_t *bytes, size_t length)
{
    uint64_t end = piece->start + length;
    for (size_t i = 0; i < piece->count && piece->wants[i].slice.offset < end; i++) {
        const struct want *want = &piece->wants[i];
        slice_extract(&want->slice, piece->start, bytes, length,
                      want->data + slice_bytes_before(&want->slice, piece->start));
    }
    piece_advance(piece, end, length);
}

uint64_t piece_next_run(const struct piece *piece, size_t *hint, uint64_t *offset, uint8_t **into)
{
    for (; *hint < piece->count; ++*hint) {
        const struct want *want = &piece->wants[*hint];
        uint64_t position = slice_bytes_before(&want->slice, *offset);
        if (position == want->slice.size)
            continue;
        *offset = slice_file_offset(&want->slice, position);
        if (*offset >= piece->end)
            return 0;
        *into = want->data + position;
        return min_u64(want->slice.run_length - position % want->slice.run_length,
                       piece->end - *offset);
    }
    return 0;
}
