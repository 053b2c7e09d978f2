/* Runs that lie close together are picked out of one sequential read that covers them. Runs that
 * lie far apart are gathered, a window at a time, so that the gaps are never fetched. */
#include "server/tables/slice_reader.h"

#include <stdlib.h>

#include "cache/gather.h"
#include "cache/waiter.h"

/* A sparse fill rounds a run outward to whole chunks, so it would fetch smaller gaps anyway. */
#define SPARSE_GAP (2 * CHUNK_SIZE)
#define LONG_RUN (64 * KIB)
#define PIECE_MAX (256 * KIB)
#define WINDOWS 4
#define WINDOW_BYTES MIB
#define WINDOW_RUNS 32

struct window {
    struct gather *gather; /* NULL once the bytes are complete. */
    struct span bytes;     /* What has not been handed over. */
};

struct slice_reader {
    struct cache *cache;
    struct version *version;
    struct read_options options;
    struct slice slice;
    uint64_t position, end; /* In the slice. */

    struct reader *cover; /* NULL if the runs are gathered. */
    uint64_t file_offset; /* Of the cover's next byte. */

    struct window windows[WINDOWS]; /* A ring. */
    size_t first, count;
    uint64_t requested; /* Where the next window starts. */
    struct waiter room; /* Waits while there is none for a window. */
    enum tier tier;
};

/* Takes the cover's next bytes, up to that offset of the file. */
static enum flow take_covering(struct slice_reader *reader, uint64_t file_end, struct span *out,
                               struct error *err)
{
    enum flow flow = reader_next(reader->cover, file_end - reader->file_offset, out, err);
    if (flow == FLOW_DATA)
        reader->file_offset += out->length;
    return flow;
}

static enum flow skip_gap(struct slice_reader *reader, struct error *err)
{
    uint64_t run_start = slice_file_offset(&reader->slice, reader->position);
    while (reader->file_offset < run_start) {
        struct span gap;
        enum flow flow = take_covering(reader, run_start, &gap, err);
        if (flow != FLOW_DATA)
            return flow;
        ref_release(gap.owner);
    }
    return reader_poll(reader->cover, err);
}

/* Short runs are copied together. Long ones go out as they are, one by one, and so do short ones
 * while there is no room for a copy. */
static enum flow next_from_cover(struct slice_reader *reader, size_t limit, struct span *out,
                                 struct error *err)
{
    const struct slice *slice = &reader->slice;
    enum flow flow = skip_gap(reader, err);
    if (flow != FLOW_DATA)
        return flow;
    uint64_t wanted = min_u64(limit, reader->end - reader->position);
    uint64_t in_run = min_u64(wanted, slice->run_length - reader->position % slice->run_length);
    uint64_t offset = reader->file_offset, piece = min_u64(wanted, PIECE_MAX);
    uint8_t *into = slice->run_length < LONG_RUN && in_run < piece
                        ? cache_alloc_span(reader->cache, piece, out, err)
                        : NULL;
    uint64_t last = reader->position + (into ? piece : in_run) - 1;
    struct span covering;
    flow = take_covering(reader, slice_file_offset(slice, last) + 1, &covering, err);
    if (flow != FLOW_DATA) {
        ref_release(into ? out->owner : NULL);
        return flow;
    }
    if (into) {
        out->length = slice_extract(slice, offset, covering.data, covering.length, into);
        ref_release(covering.owner);
    } else {
        *out = covering;
    }
    reader->position += out->length;
    return FLOW_DATA;
}

static bool add_window(struct slice_reader *reader, struct error *err)
{
    const struct slice *slice = &reader->slice;
    struct byte_range ranges[WINDOW_RUNS];
    size_t count = 0;
    uint64_t at = reader->requested, end = min_u64(reader->end, at + WINDOW_BYTES);
    for (; at < end && count < WINDOW_RUNS; at += ranges[count++].length) {
        ranges[count].offset = slice_file_offset(slice, at);
        ranges[count].length = min_u64(slice->run_length - at % slice->run_length, end - at);
    }
    struct window window = {0};
    uint8_t *into = cache_alloc_span(reader->cache, at - reader->requested, &window.bytes, err);
    if (!into)
        return false;
    window.gather = gather_ranges(reader->version, ranges, count, into, &reader->options, err);
    if (!window.gather) {
        ref_release(window.bytes.owner);
        return false;
    }
    reader->windows[(reader->first + reader->count++) % WINDOWS] = window;
    reader->requested = at;
    return true;
}

static enum flow poll_window(struct slice_reader *reader, size_t nth, struct error *err)
{
    struct window *window = &reader->windows[(reader->first + nth) % WINDOWS];
    if (!window->gather)
        return FLOW_DATA;
    enum flow flow = gather_poll(window->gather, err);
    reader->tier = (enum tier)max_u64(reader->tier, gather_tier(window->gather));
    if (flow != FLOW_END)
        return flow;
    gather_close(window->gather);
    window->gather = NULL;
    return FLOW_DATA;
}

static enum flow poll_windows(struct slice_reader *reader, struct error *err)
{
    if (reader->count == 0 && !add_window(reader, err))
        return waiter_await_room(&reader->room, err);
    waiter_cancel(&reader->room);
    enum flow flow = poll_window(reader, 0, err);
    if (flow != FLOW_WAIT)
        return flow;
    /* Looking ahead is optional: a failure there shows when that window is due. */
    struct error later;
    while (reader->count < WINDOWS && reader->requested < reader->end && add_window(reader, &later))
        continue;
    for (size_t nth = 1; nth < reader->count; nth++)
        poll_window(reader, nth, &later);
    return FLOW_WAIT;
}

static enum flow next_from_windows(struct slice_reader *reader, size_t limit, struct span *out,
                                   struct error *err)
{
    enum flow flow = poll_windows(reader, err);
    if (flow != FLOW_DATA)
        return flow;
    struct span *bytes = &reader->windows[reader->first].bytes;
    *out = span_take(bytes, limit);
    reader->position += out->length;
    if (bytes->length == 0) {
        reader->first = (reader->first + 1) % WINDOWS;
        reader->count--;
    }
    return FLOW_DATA;
}

struct slice_reader *slice_reader_open(struct cache *cache, struct version *version,
                                       const struct slice *slice, uint64_t position,
                                       uint64_t length, const struct read_options *options,
                                       struct error *err)
{
    struct slice_reader *reader = malloc(sizeof *reader);
    if (!reader) {
        error_no_memory(err);
        return NULL;
    }
    *reader = (struct slice_reader){
        .cache = cache,
        .version = version_retain(version),
        .options = *options,
        .slice = *slice,
        .position = position,
        .end = position + length,
        .file_offset = slice_file_offset(slice, position),
        .requested = position,
    };
    waiter_init(&reader->room, &options->wake);
    uint64_t covered = slice_file_offset(slice, reader->end - 1) + 1 - reader->file_offset;
    if (covered > length && slice->stride - slice->run_length >= SPARSE_GAP)
        return reader;
    reader->cover = reader_open(version, reader->file_offset, covered, options, err);
    if (reader->cover)
        return reader;
    slice_reader_close(reader);
    return NULL;
}

enum flow slice_reader_poll(struct slice_reader *reader, struct error *err)
{
    if (reader->position == reader->end)
        return FLOW_END;
    return reader->cover ? reader_poll(reader->cover, err) : poll_windows(reader, err);
}

enum flow slice_reader_next(struct slice_reader *reader, size_t limit, struct span *out,
                            struct error *err)
{
    if (reader->position == reader->end)
        return FLOW_END;
    return reader->cover ? next_from_cover(reader, limit, out, err)
                         : next_from_windows(reader, limit, out, err);
}

enum tier slice_reader_tier(const struct slice_reader *reader)
{
    return reader->cover ? reader_tier(reader->cover) : reader->tier;
}

void slice_reader_close(struct slice_reader *reader)
{
    if (!reader)
        return;
    for (size_t i = 0; i < WINDOWS; i++) {
        gather_close(reader->windows[i].gather);
        ref_release(reader->windows[i].bytes.owner);
    }
    waiter_cancel(&reader->room);
    reader_close(reader->cover);
    version_release(reader->version);
    free(reader);
}
