#include "cache/disk/eviction.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/metrics.h"
#include "cache/disk/segment.h"
#include "cache/disk/space.h"
#include "cache/disk/watch.h"

#define INDEX_SHARE_DIVISOR 4

static void unlink_file(struct disk *disk, const struct file_id *id)
{
    char name[FILE_NAME_SIZE];
    file_name(id, name);
    if (disk_is_in_service(disk) && unlinkat(disk->folder_fd, name, 0) != 0 && errno != ENOENT)
        disk_report(disk, "remove", id, errno);
}

void evict_file(struct disk_file *file)
{
    struct store *store = file->disk->store;
    unlink_file(file->disk, &file->id);
    pthread_mutex_lock(&store->lock);
    struct handle *handle = file->is_disowned ? NULL : index_remove(file);
    pthread_mutex_unlock(&store->lock);
    handle_release(handle);
}

void evict_disowned(struct disk *disk)
{
    struct store *store = disk->store;
    pthread_mutex_lock(&store->lock);
    while (disk->disowned) {
        struct disk_file *file = CONTAINER_OF(disk->disowned, struct disk_file, link);
        disk->disowned = file->link.next;
        struct file_id id = file->id;
        const struct disk_file *successor = index_find(store, &id);
        bool must_go = file->is_surplus && !(successor && successor->disk == disk);
        struct handle *handle = index_remove(file);
        pthread_mutex_unlock(&store->lock);
        if (must_go)
            unlink_file(disk, &id);
        handle_release(handle);
        watch_note_progress();
        pthread_mutex_lock(&store->lock);
    }
    pthread_mutex_unlock(&store->lock);
}

/* The space goes before the bits, so that a crash between the two leaks none. */
static bool punch_block(struct disk_file *file, size_t block, uint64_t kept)
{
    struct place place = index_place_of(file);
    struct handle *handle = handle_open(&place, false);
    bool ok = handle != NULL;
    uint64_t holes = ~kept;
    for (struct chunk_run run; ok && chunk_run_take(&holes, BLOCK_CHUNK_COUNT, &run);)
        ok = fallocate(handle->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                       (off_t)(file->data_at + block * BLOCK_SIZE + run.offset),
                       (off_t)(run.end - run.offset)) == 0;
    uint64_t bits = htole64(kept);
    ok = ok && file_write_at(handle->fd, &bits, sizeof bits, file->chunks_at + block * sizeof bits);
    handle_release(handle);
    return ok;
}

/* Where holes cannot be made, the whole file goes, unless it has pins. */
void evict_block(struct disk_file *file, size_t block)
{
    struct store *store = file->disk->store;
    pthread_mutex_lock(&store->lock);
    uint64_t kept = file->blocks[block].chunks;
    bool is_ours = !file->is_disowned;
    bool is_used = file->used_blocks > 0;
    pthread_mutex_unlock(&store->lock);
    if (!is_ours || (is_used && punch_block(file, block, kept)))
        return;
    int number = errno;
    pthread_mutex_lock(&store->lock);
    is_ours = !file->is_disowned;
    bool must_stay = is_used && file->pins;
    pthread_mutex_unlock(&store->lock);
    if (must_stay)
        disk_report(file->disk, "free a block of", &file->id, number);
    else if (is_ours)
        evict_file(file);
}

/* Returns what the disk holds then. */
static uint64_t evict_to(struct disk *disk, uint64_t most)
{
    struct store *store = disk->store;
    for (;;) {
        pthread_mutex_lock(&store->lock);
        uint64_t held = disk->used + disk->incoming;
        bool is_done =
            held <= most && store->index_bytes <= store->budget->limit / INDEX_SHARE_DIVISOR;
        struct disk_block *block = is_done || !disk_is_in_service(disk) ? NULL : index_evict(disk);
        pthread_mutex_unlock(&store->lock);
        if (!block)
            return held;
        metric_add(METRIC_EVICTIONS_DISK, 1);
        evict_block(file_of_block(block), block->index);
        watch_note_progress();
    }
}

bool evict_for(struct disk *disk, uint64_t bytes, bool is_pinned)
{
    uint64_t size = space_size(disk);
    uint64_t most = is_pinned ? disk->limit : size;
    bytes += FOLDER_ALLOWANCE;
    return bytes <= most && evict_to(disk, size - min_u64(size, bytes)) <= most - bytes;
}

void evict_give_up(struct disk *disk)
{
    if (!atomic_exchange(&disk->is_full, true))
        log_warn("the file system of disk %s is full; data is served without being stored there",
                 disk->path);
}

void evict_for_others(struct disk *disk)
{
    space_measure(disk);
    uint64_t size = space_size(disk);
    bool is_squeezed = size < disk->limit;
    uint64_t held = is_squeezed ? evict_to(disk, size) : 0;
    pthread_mutex_lock(&disk->store->lock);
    bool can_evict = disk->fifo.count > 0;
    pthread_mutex_unlock(&disk->store->lock);
    if (is_squeezed && !can_evict && held + BLOCK_SIZE + FOLDER_ALLOWANCE > size)
        evict_give_up(disk);
    else
        disk->is_full = false;
}

void evict_after_refusal(struct disk *disk, uint64_t bytes)
{
    space_measure(disk);
    uint64_t held = evict_to(disk, UINT64_MAX);
    evict_to(disk, held - min_u64(held, 2 * bytes + PAGE_BYTES));
}
