#include "cache/disk/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/file.h"
#include "cache/disk/folder.h"
#include "cache/disk/watch.h"

enum {
    DIRECT_UNTRIED = -2,
    READ_BACK_STEP_CHUNKS = 16
};

static void close_handle(struct ref *ref)
{
    struct handle *handle = CONTAINER_OF(ref, struct handle, ref);
    close(handle->fd);
    if (handle->direct_fd >= 0)
        close(handle->direct_fd);
    free(handle);
}

struct handle *handle_open_name(const struct disk *disk, const char *name, int flags)
{
    struct handle *handle = calloc(1, sizeof *handle);
    if (!handle)
        return NULL;
    handle->fd = openat(disk->folder_fd, name, O_RDWR | O_CLOEXEC | O_NOFOLLOW | flags, 0600);
    if (handle->fd < 0) {
        free(handle);
        return NULL;
    }
    ref_init(&handle->ref, close_handle);
    handle->direct_fd = DIRECT_UNTRIED;
    return handle;
}

/* Keeps the handle for the next user, unless the file was replaced while it was being opened. */
static void share_handle(const struct place *place, struct handle *handle)
{
    struct store *store = place->disk->store;
    pthread_mutex_lock(&store->lock);
    struct disk_file *file = index_find_at(place);
    struct handle *oldest = file && !file->handle ? index_keep_handle(file, handle) : NULL;
    pthread_mutex_unlock(&store->lock);
    handle_release(oldest);
}

static struct handle *look_up(const struct place *place, bool *is_indexed)
{
    struct store *store = place->disk->store;
    pthread_mutex_lock(&store->lock);
    const struct disk_file *file = index_find_at(place);
    struct handle *handle = file ? file->handle : NULL;
    if (handle) {
        ref_retain(&handle->ref);
        list_remove(&handle->link);
        list_append(&store->handles, &handle->link);
    }
    pthread_mutex_unlock(&store->lock);
    *is_indexed = file != NULL;
    return handle;
}

struct handle *handle_open(const struct place *place, bool may_create)
{
    bool is_indexed;
    struct handle *handle = look_up(place, &is_indexed);
    errno = ENOENT;
    if (handle || !is_indexed)
        return handle;
    char name[FILE_NAME_SIZE];
    file_name(&place->id, name);
    handle = handle_open_name(place->disk, name, may_create ? O_CREAT : 0);
    if (handle)
        share_handle(place, handle);
    return handle;
}

/* Some file systems refuse direct I/O when opening, and some only when it is tried. */
static int open_direct(int fd)
{
    static _Alignas(PAGE_BYTES) _Thread_local uint8_t page[PAGE_BYTES];
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    int direct = open(path, O_RDWR | O_CLOEXEC | O_DIRECT);
    if (direct >= 0 && pread(direct, page, sizeof page, PAGE_BYTES) < 0) {
        close(direct);
        return -1;
    }
    return direct;
}

/* For whole pages, past the page cache; or the ordinary one where that cannot be done. */
static int handle_direct_fd(struct handle *handle)
{
    int untried = DIRECT_UNTRIED;
    if (handle->direct_fd == untried) {
        int direct = open_direct(handle->fd);
        if (!atomic_compare_exchange_strong(&handle->direct_fd, &untried, direct) && direct >= 0)
            close(direct);
    }
    return handle->direct_fd >= 0 ? handle->direct_fd : handle->fd;
}

/* Whole blocks bypass the page cache, which would cost a copy and hold them twice. */
static int handle_data_fd(struct handle *handle, const void *bytes, size_t length)
{
    bool is_whole_block = length == BLOCK_SIZE && (uintptr_t)bytes % PAGE_BYTES == 0;
    return is_whole_block ? handle_direct_fd(handle) : handle->fd;
}

static uint64_t checksum_of(const struct place *place, struct extent_in_segment run,
                            const uint8_t *data, size_t page)
{
    uint64_t at = run.offset + page * PAGE_BYTES;
    return page_checksum(&place->id.key, place->id.number * SEGMENT_SIZE + at,
                         data + page * PAGE_BYTES, min_u64(PAGE_BYTES, run.end - at));
}

static uint64_t checksums_at(const struct place *place, struct extent_in_segment run)
{
    return place->layout.checksums_at + run.offset / PAGE_BYTES * sizeof(uint64_t);
}

static size_t checksums_size(struct extent_in_segment run)
{
    return divide_up(run.end - run.offset, PAGE_BYTES) * sizeof(uint64_t);
}

bool segment_write(struct handle *handle, const struct place *place, struct extent_in_segment run,
                   const uint8_t *data)
{
    size_t length = run.end - run.offset;
    uint64_t checksums[BLOCK_PAGES];
    size_t pages = divide_up(length, PAGE_BYTES);
    for (size_t i = 0; i < pages; i++)
        checksums[i] = checksum_of(place, run, data, i);
    return file_write_at(handle_data_fd(handle, data, length), data, length,
                         place->layout.data_at + run.offset) &&
           file_write_at(handle->fd, checksums, checksums_size(run), checksums_at(place, run));
}

static uint64_t failed_chunks(const struct place *place, struct extent_in_segment run,
                              const uint8_t *data, const uint64_t *checksums)
{
    uint64_t failed = 0;
    for (size_t i = 0, at = run.offset; at < run.end; i++, at += PAGE_BYTES)
        if (checksums[i] != checksum_of(place, run, data, i))
            failed |= chunk_mask(at, at + 1);
    return failed;
}

static uint64_t read_checked(const struct handle *handle, int data_fd, const struct place *place,
                             struct extent_in_segment run, uint8_t *into)
{
    uint64_t checksums[BLOCK_PAGES];
    if (!file_read_at(handle->fd, checksums, checksums_size(run), checksums_at(place, run)) ||
        !file_read_at(data_fd, into, run.end - run.offset, place->layout.data_at + run.offset))
        return chunk_mask(run.offset, run.end);
    errno = 0;
    return failed_chunks(place, run, into, checksums);
}

uint64_t segment_read(struct handle *handle, const struct place *place,
                      struct extent_in_segment run, uint8_t *into)
{
    return read_checked(handle, handle_data_fd(handle, into, run.end - run.offset), place, run,
                        into);
}

void segment_add_to_batch(struct handle *handle, struct batched_run *run, struct read_batch *batch,
                          size_t number)
{
    uint64_t at = run->place.layout.data_at + run->extent.offset;
    struct iovec checksums = {run->checksums, checksums_size(run->extent)};
    int fd = at % PAGE_BYTES == 0 ? handle_direct_fd(handle) : handle->fd;
    if (fd != handle->fd &&
        preadv2(handle->fd, &checksums, 1, (off_t)checksums_at(&run->place, run->extent),
                RWF_NOWAIT) == (ssize_t)checksums.iov_len)
        read_batch_add(batch, number, fd, at, run->extent.end - run->extent.offset);
}

bool segment_passes(const struct batched_run *run, const uint8_t *bytes)
{
    return failed_chunks(&run->place, run->extent, bytes, run->checksums) == 0;
}

/* A stream's last segment is laid out as a full one, and ends where its file does. */
static uint64_t segment_length(struct handle *handle, const struct place *place)
{
    const struct segment_layout *layout = &place->layout;
    struct stat status;
    if (layout->capacity < SEGMENT_SIZE)
        return layout->capacity;
    if (fstat(handle->fd, &status) != 0)
        return 0;
    return min_u64(max_u64((uint64_t)status.st_size, layout->data_at + 1) - layout->data_at,
                   SEGMENT_SIZE);
}

/* What the page cache holds says nothing of the device. */
static uint64_t read_from_device(struct handle *handle, const struct place *place,
                                 struct extent_in_segment run, uint8_t *into)
{
    uint64_t at = place->layout.data_at + run.offset;
    uint64_t length = run.end - run.offset;
    int fd = (at | length) % PAGE_BYTES == 0 ? handle_direct_fd(handle) : handle->fd;
    if (fd == handle->fd)
        posix_fadvise(fd, (off_t)round_down(at, PAGE_BYTES), (off_t)(length + 2 * PAGE_BYTES),
                      POSIX_FADV_DONTNEED);
    return read_checked(handle, fd, place, run, into);
}

uint64_t segment_read_back(struct handle *handle, const struct place *place, struct block_part part,
                           uint8_t *into)
{
    uint8_t *scratch = into ? NULL : aligned_alloc(PAGE_BYTES, READ_BACK_STEP_CHUNKS * CHUNK_SIZE);
    errno = ENOMEM;
    if (!into && !scratch)
        return part.chunks;
    uint64_t start = part.block * BLOCK_SIZE;
    uint64_t end = min_u64(start + BLOCK_SIZE, part.length);
    uint64_t rest = start < end ? part.chunks & chunk_mask(start, end) : 0;
    uint64_t failed = part.chunks & ~rest;
    int number = 0;
    for (struct chunk_run run; chunk_run_take(&rest, READ_BACK_STEP_CHUNKS, &run);) {
        watch_note_progress();
        uint64_t bad = read_from_device(
            handle, place,
            (struct extent_in_segment){start + run.offset, min_u64(start + run.end, end)},
            into ? into + run.offset : scratch);
        number = bad && errno != 0 ? errno : number;
        failed |= bad;
    }
    free(scratch);
    errno = number;
    return failed;
}

bool segment_forget(const struct place *place, size_t block, uint64_t chunks, int number)
{
    struct store *store = place->disk->store;
    bool is_passing = number == EMFILE || number == ENFILE || number == ENOMEM;
    pthread_mutex_lock(&store->lock);
    struct disk_file *file = index_find_at(place);
    bool is_there = file && (file->blocks[block].chunks & chunks) == chunks;
    if (is_there && !is_passing)
        index_forget_chunks(&file->blocks[block], chunks);
    pthread_mutex_unlock(&store->lock);
    if (is_there)
        disk_report_damage(place->disk, &place->id, number);
    return is_there;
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
static bool sync_segment(struct handle *handle, const struct place *place)
{
    if (fdatasync(handle->fd) != 0 ||
        (!handle->is_name_synced && !folder_sync_name(place->disk, &place->id)))
        return false;
    handle->is_name_synced = true;
    return true;
}

/* Only a file that is gone is forgotten: any other failure may pass, and this may be the last
 * copy. */
static void note_unusable(const struct place *place, int number)
{
    struct store *store = place->disk->store;
    pthread_mutex_lock(&store->lock);
    struct disk_file *file = index_find_at(place);
    struct handle *handle = file && number == ENOENT ? index_forget_file(file) : NULL;
    pthread_mutex_unlock(&store->lock);
    handle_release(handle);
    if (file)
        disk_report(place->disk, "check", &place->id, number);
}

struct check {
    struct place place;
    struct block_part part;
    bool must_sync;
    uint8_t *into;
    uint64_t good;
};

static void run_check(struct disk *disk, void *state)
{
    (void)disk;
    struct check *check = state;
    const struct place *place = &check->place;
    struct block_part *part = &check->part;
    struct handle *handle = handle_open(place, false);
    if (handle && is_still_named(handle) && (!check->must_sync || sync_segment(handle, place)) &&
        (part->length != 0 || (part->length = segment_length(handle, place)) != 0)) {
        uint64_t failed = segment_read_back(handle, place, *part, check->into);
        if (failed)
            segment_forget(place, part->block, failed, errno);
        check->good = part->chunks & ~failed;
    } else {
        note_unusable(place, errno);
    }
    handle_release(handle);
}

static void free_check(void *state)
{
    free(((struct check *)state)->into);
}

uint64_t segment_check(const struct place *place, struct block_part *part, bool must_sync,
                       uint8_t **into)
{
    static const struct call_kind kind = {CALL_LONG, sizeof(struct check), run_check, free_check};
    struct store *store = place->disk->store;
    pthread_mutex_lock(&store->lock);
    const struct disk_file *file = index_find_at(place);
    part->chunks &= file && part->block < file->block_count ? file->blocks[part->block].chunks : 0;
    pthread_mutex_unlock(&store->lock);
    struct check check = {*place, *part, must_sync, into ? *into : NULL, 0};
    if (part->chunks == 0 || disk_call(place->disk, &kind, &check)) {
        *part = check.part;
        return check.good;
    }
    if (into)
        *into = NULL;
    return 0;
}
