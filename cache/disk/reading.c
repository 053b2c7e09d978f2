/* Reads of segments, each checked against its checksums. They are declared in cache/disk/store.h
 * and cache/disk/pins.h. */
#include <errno.h>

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
        watch_begin(&watch, place.disk, rescue);
        struct handle *handle = handle_open(&place, false);
        uint64_t failed = handle ? segment_read(handle, &place, run, into) : chunks;
        int number = errno;
        handle_release(handle);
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

bool store_read_cached(struct store *store, const struct version *version, uint64_t offset,
                       uint64_t end, uint8_t *into)
{
    struct place place;
    struct handle *handle = locate(store, version, offset, chunk_mask(offset, end), &place)
                                ? handle_find(&place)
                                : NULL;
    bool is_read = handle && segment_read_cached(handle, &place, extent_of(offset, end), into);
    handle_release(handle);
    if (is_read)
        store_count_use(store, version, offset, true);
    return is_read;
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
