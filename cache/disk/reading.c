/* Reads of segments, each checked against its checksums. They are declared in cache/disk/store.h
 * and cache/disk/pins.h. */
#include <errno.h>

#include "base/clock.h"
#include "base/metrics.h"
#include "cache/disk/pins.h"
#include "cache/disk/scan.h"
#include "cache/disk/segment.h"
#include "cache/disk/watch.h"

/* False unless a disk in service has all of these chunks, and the block. */
static bool locate(struct store *store, const struct version *version, uint64_t offset,
                   uint64_t chunks, struct place *place)
{
    pthread_mutex_lock(&store->lock);
    struct disk_block *block = index_find_block(store, version, offset);
    bool is_there = block && (block->chunks & chunks) == chunks;
    if (is_there)
        *place = index_place_of(file_of_block(block));
    pthread_mutex_unlock(&store->lock);
    return is_there && disk_is_in_service(place->disk);
}

static struct extent_in_segment extent_of(uint64_t offset, uint64_t end)
{
    return (struct extent_in_segment){offset % SEGMENT_SIZE,
                                      end - round_down(offset, SEGMENT_SIZE)};
}

/* This thread makes the calls itself, since handing them over would cost as much as a row does. */
enum store_outcome store_read(struct store *store, const struct version *version, uint64_t offset,
                              uint64_t end, uint8_t *into, struct rescue *rescue)
{
    struct file_id id = segment_id(version, offset);
    scan_find_early(store, &id);
    struct extent_in_segment run = extent_of(offset, end);
    uint64_t chunks = chunk_mask(offset, end);
    /* A second try follows a segment that has just moved. */
    struct place place;
    for (int tries = 2; tries > 0 && locate(store, version, offset, chunks, &place); tries--) {
        struct watch watch;
        uint64_t began_ns = clock_ns();
        watch_begin(&watch, place.disk, rescue);
        struct handle *handle = handle_open(&place, false);
        uint64_t failed = handle ? segment_read(handle, &place, run, into) : chunks;
        int number = errno;
        handle_release(handle);
        timing_observe(end - offset <= CHUNK_SIZE ? TIMING_DISK_READ_SMALL : TIMING_DISK_READ_LARGE,
                       clock_ns() - began_ns);
        if (!watch_end(&watch))
            return STORE_RESCUED;
        if (failed == 0) {
            store_count_use(store, version, offset, true);
            return STORE_READ;
        }
        if (segment_forget(&place, run.offset / BLOCK_SIZE, failed, number))
            break;
    }
    return STORE_MISSED;
}

bool store_share_a_disk(struct store *store, const struct version *version, uint64_t offset,
                        uint64_t other_offset)
{
    struct place place;
    struct place other;
    return store->disk_count == 1 || offset / SEGMENT_SIZE == other_offset / SEGMENT_SIZE ||
           (locate(store, version, offset, 0, &place) &&
            locate(store, version, other_offset, 0, &other) && place.disk == other.disk);
}

/* Runs without a disk are passed over. Those of one segment are neighbours. */
static void run_batch(struct read_batch *batch, struct batched_run *runs, size_t count)
{
    struct handle *handles[STORE_RUNS_MOST];
    size_t handle_count = 0;
    const struct place *opened = NULL;
    for (size_t i = 0; i < count; i++) {
        const struct place *place = &runs[i].place;
        if (!place->disk)
            continue;
        if (!opened || opened->serial != place->serial) {
            handles[handle_count++] = handle_open(place, false);
            opened = place;
        }
        if (handles[handle_count - 1])
            segment_add_to_batch(handles[handle_count - 1], &runs[i], batch, i);
    }
    read_batch_run(batch);
    while (handle_count > 0)
        handle_release(handles[--handle_count]);
}

bool store_read_runs(struct store *store, const struct version *version, struct page_run *runs,
                     size_t count, struct rescue *rescue)
{
    struct batched_run batched[STORE_RUNS_MOST];
    struct disk *disk = NULL;
    for (size_t i = 0; i < count; i++) {
        struct place *place = &batched[i].place;
        batched[i].extent = extent_of(runs[i].offset, runs[i].end);
        if (locate(store, version, runs[i].offset, chunk_mask(runs[i].offset, runs[i].end),
                   place) &&
            (!disk || place->disk == disk))
            disk = place->disk;
        else
            place->disk = NULL;
    }
    struct read_batch *batch = disk ? read_batch_take() : NULL;
    if (!batch)
        return true;

    struct watch watch;
    uint64_t began_ns = clock_ns();
    watch_begin(&watch, disk, rescue);
    run_batch(batch, batched, count);
    timing_observe(TIMING_DISK_READ_SMALL, clock_ns() - began_ns);
    bool is_in_time = watch_end(&watch);
    for (size_t i = 0; is_in_time && i < count; i++) {
        const uint8_t *bytes = read_batch_bytes(batch, i);
        runs[i].is_read = bytes && segment_passes(&batched[i], bytes);
        if (!runs[i].is_read)
            continue;
        memcpy(runs[i].into, bytes, runs[i].end - runs[i].offset);
        store_count_use(store, version, runs[i].offset, true);
    }
    read_batch_give_back(batch);
    return is_in_time;
}

/* Only chunks that stay where they were read count. Another try follows a segment that has moved.
 */
uint64_t store_verify(struct store *store, const struct version *version, uint64_t offset,
                      uint64_t chunks)
{
    struct file_id id = segment_id(version, offset);
    scan_find_early(store, &id);
    struct place place;
    for (int tries = 2; tries > 0 && locate(store, version, offset, 0, &place); tries--) {
        struct block_part part = {
            offset % SEGMENT_SIZE / BLOCK_SIZE, chunks,
            min_u64(version->size - round_down(offset, SEGMENT_SIZE), SEGMENT_SIZE)};
        uint64_t good = segment_check(&place, &part, true, NULL);
        pthread_mutex_lock(&store->lock);
        struct disk_file *file = index_find_at(&place);
        good &= file ? file->blocks[part.block].chunks : 0;
        if (file && good != 0 && good == chunks)
            file->blocks[part.block].is_verified = true;
        pthread_mutex_unlock(&store->lock);
        if (file)
            return good;
    }
    return 0;
}
