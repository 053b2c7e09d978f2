#include "cache/disk/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/metrics.h"
#include "cache/disk/folder.h"

/* Kept back from the limit for the folders themselves. */
#define FOLDER_ALLOWANCE ((FOLDER_COUNT + 8) * PAGE_BYTES)
#define INDEX_SHARE_DIVISOR 4
#define RECORD_DRAFT "objects/draft"

struct change {
    struct task task;
    struct disk *disk;
    struct file_id id;
    void (*make)(struct change *change);

    const struct version *version; /* For a segment. */
    uint64_t offset;
    struct span bytes;
    char record[];
};

static void remove_file(struct disk_file *file)
{
    struct disk *disk = file->disk;
    char name[FILE_NAME_SIZE];
    file_name(&file->id, name);
    if (unlinkat(disk->folder_fd, name, 0) != 0 && errno != ENOENT)
        disk_report(disk, "remove", &file->id, errno);
    pthread_mutex_lock(&disk->store->lock);
    struct handle *handle = index_remove(file);
    pthread_mutex_unlock(&disk->store->lock);
    handle_release(handle);
}

/* The space goes before the bits, so that a crash between the two leaks none. */
static bool punch_block(struct disk_file *file, size_t block, uint64_t kept)
{
    struct handle *handle = handle_open(file->disk->store, &file->id, false);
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

/* Frees what the index no longer counts of a block. Where holes cannot be made, the whole file
 * goes, unless it has pins. */
static void free_block(struct disk_file *file, size_t block)
{
    struct store *store = file->disk->store;
    pthread_mutex_lock(&store->lock);
    uint64_t kept = file->blocks[block].chunks;
    pthread_mutex_unlock(&store->lock);
    if (file->used_blocks > 0 && punch_block(file, block, kept))
        return;
    int number = errno;
    pthread_mutex_lock(&store->lock);
    bool must_stay = file->used_blocks > 0 && file->pins;
    pthread_mutex_unlock(&store->lock);
    if (must_stay)
        disk_report(file->disk, "free a block of", &file->id, number);
    else
        remove_file(file);
}

static bool evict_to(struct disk *disk, uint64_t most)
{
    struct store *store = disk->store;
    for (;;) {
        pthread_mutex_lock(&store->lock);
        bool fits = disk->used <= most;
        bool is_done = fits && store->index_bytes <= store->budget->limit / INDEX_SHARE_DIVISOR;
        struct disk_block *block = is_done ? NULL : index_evict(disk);
        pthread_mutex_unlock(&store->lock);
        if (!block)
            return fits;
        metric_add(METRIC_EVICTIONS_DISK, 1);
        free_block(file_of_block(block), block->index);
    }
}

bool writer_make_room(struct disk *disk, uint64_t bytes)
{
    uint64_t limit = disk->limit;
    return bytes + FOLDER_ALLOWANCE <= limit && evict_to(disk, limit - bytes - FOLDER_ALLOWANCE);
}

/* The file system is fuller than the limit allows for, so free some for the next write. */
static void recover(struct change *change, int number)
{
    struct disk *disk = change->disk;
    disk_report(disk, "write", &change->id, number);
    if (number != ENOSPC && number != EDQUOT)
        return;
    pthread_mutex_lock(&disk->store->lock);
    uint64_t used = disk->used;
    pthread_mutex_unlock(&disk->store->lock);
    evict_to(disk, used - min_u64(used, 2 * change->bytes.length + PAGE_BYTES));
}

static struct disk_file *find_own(struct change *change)
{
    struct store *store = change->disk->store;
    pthread_mutex_lock(&store->lock);
    struct disk_file *file = index_find(store, &change->id);
    file = file && file->disk == change->disk ? file : NULL;
    pthread_mutex_unlock(&store->lock);
    return file;
}

static struct disk_file *find_or_add(struct change *change, const struct segment_layout *layout)
{
    struct store *store = change->disk->store;
    pthread_mutex_lock(&store->lock);
    struct disk_file *file = index_find(store, &change->id);
    if (!file)
        file = index_add(change->disk, &change->id, layout);
    file = file && file->disk == change->disk ? file : NULL;
    pthread_mutex_unlock(&store->lock);
    return file;
}

static bool write_run(struct handle *handle, const struct change *change,
                      const struct segment_layout *layout, uint64_t offset, uint64_t end)
{
    const uint8_t *data = change->bytes.data + (offset - change->offset);
    size_t length = end - offset;
    uint64_t checksums[BLOCK_PAGES];
    size_t pages = divide_up(length, PAGE_BYTES);
    for (size_t i = 0; i < pages; i++)
        checksums[i] =
            page_checksum(change->version, offset + i * PAGE_BYTES, data + i * PAGE_BYTES,
                          min_u64(PAGE_BYTES, length - i * PAGE_BYTES));
    uint64_t within = offset % SEGMENT_SIZE;
    if (!file_write_at(handle_data_fd(handle, data, length), data, length,
                       layout->data_at + within))
        return false;
    metric_add(METRIC_DISK_WRITTEN_BYTES, (int64_t)length);
    return file_write_at(handle->fd, checksums, pages * sizeof checksums[0],
                         layout->checksums_at + within / PAGE_BYTES * sizeof checksums[0]);
}

static bool write_chunks(struct handle *handle, const struct change *change,
                         const struct segment_layout *layout, uint64_t chunks)
{
    uint64_t block_start = round_down(change->offset, BLOCK_SIZE);
    for (struct chunk_run run; chunk_run_take(&chunks, BLOCK_CHUNK_COUNT, &run);) {
        uint64_t end = min_u64(block_start + run.end, change->offset + change->bytes.length);
        if (!write_run(handle, change, layout, block_start + run.offset, end))
            return false;
    }
    return true;
}

/* Written whole each time, so that a file that was emptied or deleted behind our back heals. */
static bool write_head(struct handle *handle, const struct change *change,
                       const struct disk_file *file, size_t block, uint64_t added)
{
    uint64_t chunks[SEGMENT_BLOCKS];
    pthread_mutex_lock(&change->disk->store->lock);
    for (size_t i = 0; i < file->block_count; i++)
        chunks[i] = htole64(file->blocks[i].chunks | (i == block ? added : 0));
    pthread_mutex_unlock(&change->disk->store->lock);

    struct buffer head = {0};
    segment_encode_head(change->version, change->id.number, &head);
    buffer_append(&head, chunks, file->block_count * sizeof chunks[0]);
    errno = ENOMEM;
    bool ok = !head.failed && file_write_at(handle->fd, head.data, head.length, 0);
    buffer_free(&head);
    return ok;
}

/* The chunks that the change holds whole and the disk lacks. */
static uint64_t chunks_to_write(struct change *change, size_t block)
{
    uint64_t end = change->offset + change->bytes.length;
    uint64_t from = round_up(change->offset, CHUNK_SIZE);
    uint64_t to = end == change->version->size ? end : round_down(end, CHUNK_SIZE);
    struct store *store = change->disk->store;
    pthread_mutex_lock(&store->lock);
    const struct disk_file *file = index_find(store, &change->id);
    uint64_t present = file ? file->blocks[block].chunks : 0;
    pthread_mutex_unlock(&store->lock);
    return from < to ? chunk_mask(from, to) & ~present : 0;
}

/* The head goes first. After a crash it may name chunks that are not there, which fail their
 * checksums; the other order would leave space that nothing accounts for. */
static void write_segment(struct change *change)
{
    struct store *store = change->disk->store;
    struct segment_layout layout = segment_layout(change->version, change->id.number);
    size_t block = change->offset % SEGMENT_SIZE / BLOCK_SIZE;
    uint64_t chunks = chunks_to_write(change, block);
    if (chunks == 0 || !writer_make_room(change->disk, segment_block_cost(&layout, block, chunks) +
                                                           segment_overhead(&layout)))
        return;
    struct disk_file *file = find_or_add(change, &layout);
    if (!file)
        return;
    struct handle *handle = handle_open(store, &change->id, true);
    bool ok = handle && write_head(handle, change, file, block, chunks) &&
              write_chunks(handle, change, &layout, chunks);
    int number = errno;
    handle_release(handle);

    pthread_mutex_lock(&store->lock);
    if (ok)
        index_add_chunks(file, block, chunks,
                         segment_block_cost(&layout, block, file->blocks[block].chunks | chunks));
    bool is_counted = file->blocks[block].node.cost > 0;
    pthread_mutex_unlock(&store->lock);
    if (!is_counted)
        free_block(file, block);
    if (!ok)
        recover(change, number);
}

static bool replace_record(const struct change *change, const struct buffer *content)
{
    int folder = change->disk->folder_fd;
    int fd =
        openat(folder, RECORD_DRAFT, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd < 0)
        return false;
    bool ok = file_write_at(fd, content->data, content->length, 0);
    int number = errno;
    close(fd);
    errno = number;
    char name[FILE_NAME_SIZE];
    file_name(&change->id, name);
    return ok && renameat(folder, RECORD_DRAFT, folder, name) == 0;
}

/* If the new record cannot be written, the old one must go: it names a version of the past. */
static void write_record(struct change *change)
{
    struct buffer content = {0};
    record_encode(&change->id, (struct text){change->record, change->bytes.length}, &content);
    uint32_t cost = (uint32_t)round_up(content.length, PAGE_BYTES);
    bool is_wanted = change->bytes.length > 0 && !content.failed &&
                     content.length <= RECORD_FILE_MAX && writer_make_room(change->disk, cost);
    struct disk_file *file = is_wanted ? find_or_add(change, NULL) : find_own(change);
    bool is_written = file && is_wanted && replace_record(change, &content);
    int number = errno;
    buffer_free(&content);
    if (is_written) {
        pthread_mutex_lock(&change->disk->store->lock);
        index_add_chunks(file, 0, 1, cost);
        pthread_mutex_unlock(&change->disk->store->lock);
    } else if (file) {
        remove_file(file);
        if (is_wanted)
            recover(change, number);
    }
}

static struct disk *choose_disk(struct store *store, const struct file_id *id)
{
    pthread_mutex_lock(&store->lock);
    struct disk *disk = index_home(store, id);
    pthread_mutex_unlock(&store->lock);
    return disk ? disk : index_usual_disk(store, id);
}

static void run_change(struct task *task)
{
    struct change *change = CONTAINER_OF(task, struct change, task);
    struct store *store = change->disk->store;
    folder_find_early(store, &change->id);
    struct disk *disk = choose_disk(store, &change->id);
    if (disk != change->disk) {
        change->disk = disk;
        pool_submit(disk->writer, task, PRIORITY_BULK);
        return;
    }
    change->make(change);
    uint64_t backlog = sizeof *change + change->bytes.length;
    if (change->id.number == RECORD_NUMBER)
        budget_release(store->budget, RAM_METADATA, backlog);
    ref_release(change->bytes.owner);
    free(change);
    store->backlog -= backlog;
    metric_add(METRIC_DISK_WRITES_PENDING, -1);
}

static void queue_change(struct store *store, struct change *change)
{
    change->task.run = run_change;
    change->disk = choose_disk(store, &change->id);
    store->backlog += sizeof *change + change->bytes.length;
    metric_add(METRIC_DISK_WRITES_PENDING, 1);
    pool_submit(change->disk->writer, &change->task, PRIORITY_BULK);
}

void store_write(struct store *store, const struct version *version, uint64_t offset,
                 struct span bytes)
{
    struct change *change = malloc(sizeof *change);
    if (!change) {
        ref_release(bytes.owner);
        return;
    }
    *change = (struct change){.id = segment_id(version, offset),
                              .make = write_segment,
                              .version = version,
                              .offset = offset,
                              .bytes = bytes};
    queue_change(store, change);
}

void store_put_record(struct store *store, const struct key *key, struct text record)
{
    struct change *change = malloc(sizeof *change + record.length);
    if (!change)
        return;
    *change = (struct change){
        .id = {*key, RECORD_NUMBER}, .make = write_record, .bytes.length = record.length};
    memcpy(change->record, record.data, record.length);
    budget_charge(store->budget, RAM_METADATA, sizeof *change + record.length);
    queue_change(store, change);
}
