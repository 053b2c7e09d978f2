/* Reads of segments, each checked against its checksums. They are declared in cache/disk/store.h
 * and cache/disk/pins.h. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/file.h"
#include "cache/disk/folder.h"
#include "cache/disk/pins.h"

#define VERIFY_STEP_CHUNKS 16

typedef bool file_reader(int fd, void *data, size_t length, uint64_t offset);

static bool read_without_waiting(int fd, void *data, size_t length, uint64_t offset)
{
    return preadv2(fd, &(struct iovec){data, length}, 1, (off_t)offset, RWF_NOWAIT) ==
           (ssize_t)length;
}

/* Returns the chunks that failed, with errno set, or 0 for a wrong checksum. */
static uint64_t read_checked(file_reader *read_at, const struct handle *handle, int data_fd,
                             const struct version *version, uint64_t offset, size_t length,
                             uint8_t *into)
{
    struct segment_layout layout = segment_layout(version, segment_id(version, offset).number);
    uint64_t within = offset % SEGMENT_SIZE;
    uint64_t checksums[BLOCK_PAGES];
    size_t pages = divide_up(length, PAGE_BYTES);
    if (!read_at(handle->fd, checksums, pages * sizeof checksums[0],
                 layout.checksums_at + within / PAGE_BYTES * sizeof checksums[0]) ||
        !read_at(data_fd, into, length, layout.data_at + within))
        return chunk_mask(offset, offset + length);
    errno = 0;
    uint64_t failed = 0;
    for (size_t i = 0; i < pages; i++) {
        uint64_t at = offset + i * PAGE_BYTES;
        if (checksums[i] != page_checksum(version, at, into + i * PAGE_BYTES,
                                          min_u64(PAGE_BYTES, length - i * PAGE_BYTES)))
            failed |= chunk_mask(at, at + 1);
    }
    return failed;
}

/* Chunks that were evicted while they were being read are gone, not damaged. */
static void forget_chunks(struct store *store, const struct version *version, uint64_t offset,
                          uint64_t chunks, int number)
{
    bool is_passing = number == EMFILE || number == ENFILE || number == ENOMEM;
    pthread_mutex_lock(&store->lock);
    struct disk_block *block = index_find_block(store, version, offset);
    const struct disk *disk =
        block && (block->chunks & chunks) == chunks ? file_of_block(block)->disk : NULL;
    if (disk && !is_passing)
        index_forget_chunks(block, chunks);
    pthread_mutex_unlock(&store->lock);
    struct file_id id = segment_id(version, offset);
    if (disk)
        disk_report_damage(disk, &id, number);
}

bool store_read(struct store *store, const struct version *version, uint64_t offset, uint64_t end,
                uint8_t *into)
{
    struct file_id id = segment_id(version, offset);
    folder_find_early(store, &id);
    if (store_presence(store, version, offset, end) != STORE_HAS)
        return false;
    struct handle *handle = handle_open(store, &id, false);
    uint64_t failed =
        handle ? read_checked(file_read_at, handle, handle_data_fd(handle, into, end - offset),
                              version, offset, end - offset, into)
               : chunk_mask(offset, end);
    int number = errno;
    handle_release(handle);
    if (failed)
        forget_chunks(store, version, offset, failed, number);
    else
        store_touch(store, version, offset);
    return failed == 0;
}

bool store_read_cached(struct store *store, const struct version *version, uint64_t offset,
                       uint64_t end, uint8_t *into)
{
    struct file_id id = segment_id(version, offset);
    struct handle *handle = store_presence(store, version, offset, end) == STORE_HAS
                                ? handle_open(store, &id, false)
                                : NULL;
    bool is_read = handle && read_checked(read_without_waiting, handle, handle->fd, version, offset,
                                          end - offset, into) == 0;
    handle_release(handle);
    if (is_read)
        store_touch(store, version, offset);
    return is_read;
}

/* A file that was deleted behind our back stays readable while it is open. */
static bool is_still_named(const struct handle *handle)
{
    struct stat status;
    bool is_gone = fstat(handle->fd, &status) == 0 && status.st_nlink == 0;
    errno = ENOENT;
    return !is_gone;
}

/* False with errno set. */
static bool sync_segment(const struct disk *disk, struct handle *handle, const struct file_id *id)
{
    if (!is_still_named(handle) || fdatasync(handle->fd) != 0)
        return false;
    char name[FILE_NAME_SIZE];
    file_name(id, name);
    *strrchr(name, '/') = '\0';
    if (!handle->is_name_synced && !folder_sync(disk, name))
        return false;
    handle->is_name_synced = true;
    return true;
}

/* Opens and syncs it, or returns NULL. Only a file that is gone is forgotten: any other failure may
 * pass, and this may be the last copy. */
static struct handle *open_synced(struct store *store, const struct file_id *id)
{
    pthread_mutex_lock(&store->lock);
    struct disk_file *file = index_find(store, id);
    const struct disk *disk = file ? file->disk : NULL;
    uint32_t serial = file ? file->serial : 0;
    pthread_mutex_unlock(&store->lock);
    if (!disk)
        return NULL;
    struct handle *handle = handle_open(store, id, false);
    if (handle && sync_segment(disk, handle, id))
        return handle;
    int number = errno;
    disk_report(disk, "sync", id, number);
    handle_release(handle);
    pthread_mutex_lock(&store->lock);
    file = index_find(store, id);
    handle = number == ENOENT && file && file->serial == serial ? index_forget_file(file) : NULL;
    pthread_mutex_unlock(&store->lock);
    handle_release(handle);
    return NULL;
}

/* What the page cache holds says nothing of the device. */
static uint64_t read_back(struct handle *handle, const struct version *version, uint64_t offset,
                          size_t length, uint8_t *into)
{
    struct segment_layout layout = segment_layout(version, segment_id(version, offset).number);
    uint64_t at = layout.data_at + offset % SEGMENT_SIZE;
    int fd = (at | length) % PAGE_BYTES == 0 ? handle_direct_fd(handle) : handle->fd;
    if (fd == handle->fd)
        posix_fadvise(fd, (off_t)round_down(at, PAGE_BYTES), (off_t)(length + 2 * PAGE_BYTES),
                      POSIX_FADV_DONTNEED);
    return read_checked(file_read_at, handle, fd, version, offset, length, into);
}

static uint64_t check_chunks(struct store *store, struct handle *handle,
                             const struct version *version, uint64_t offset, uint64_t chunks)
{
    uint8_t *scratch = aligned_alloc(PAGE_BYTES, VERIFY_STEP_CHUNKS * CHUNK_SIZE);
    uint64_t good = 0;
    for (struct chunk_run run; scratch && chunk_run_take(&chunks, VERIFY_STEP_CHUNKS, &run);) {
        uint64_t from = offset + run.offset;
        uint64_t to = min_u64(offset + run.end, version->size);
        uint64_t failed = read_back(handle, version, from, to - from, scratch);
        if (failed)
            forget_chunks(store, version, offset, failed, errno);
        good |= chunk_mask(from, to) & ~failed;
    }
    free(scratch);
    return good;
}

uint64_t store_verify(struct store *store, const struct version *version, uint64_t offset,
                      uint64_t chunks)
{
    struct file_id id = segment_id(version, offset);
    uint64_t stored = chunks & store_block_state(store, version, offset).stored;
    if (stored == 0)
        return 0;
    struct handle *handle = open_synced(store, &id);
    uint64_t good = handle ? check_chunks(store, handle, version, offset, stored) : 0;
    handle_release(handle);

    pthread_mutex_lock(&store->lock);
    struct disk_block *block = index_find_block(store, version, offset);
    good &= block ? block->chunks : 0;
    if (block && good == chunks)
        block->is_verified = true;
    pthread_mutex_unlock(&store->lock);
    return good;
}
