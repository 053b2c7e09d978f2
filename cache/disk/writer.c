#include "cache/disk/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/metrics.h"
#include "cache/disk/eviction.h"
#include "cache/disk/folder.h"
#include "cache/disk/scan.h"
#include "cache/disk/segment.h"
#include "cache/disk/space.h"
#include "cache/disk/watch.h"

struct change {
    struct task task;
    struct file_id id;
    /* Returns the errno of a write that failed, or 0. */
    int (*make)(struct change *change);
    bool is_needed; /* Neither a budget nor a full disk keeps it from being tried. */

    /* Under this disk's lock. A change is listed until it is over or dropped. */
    struct disk *disk;
    struct list link;
    bool is_running;
    struct ref *receipt;

    const struct version *version; /* For a segment. */
    uint64_t offset;
    struct span bytes;
    char record[];
};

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

static bool write_chunks(struct handle *handle, const struct change *change,
                         const struct place *place, uint64_t chunks)
{
    uint64_t start = change->offset % SEGMENT_SIZE;
    uint64_t block_start = round_down(start, BLOCK_SIZE);
    uint64_t began_ns = clock_ns();
    for (struct chunk_run run; chunk_run_take(&chunks, BLOCK_CHUNK_COUNT, &run);) {
        struct extent_in_segment extent = {
            block_start + run.offset, min_u64(block_start + run.end, start + change->bytes.length)};
        if (!segment_write(handle, place, extent, change->bytes.data + (extent.offset - start)))
            return false;
        metric_add(METRIC_DISK_WRITTEN_BYTES, (int64_t)(extent.end - extent.offset));
        watch_note_progress();
    }
    timing_observe(TIMING_DISK_WRITE, clock_ns() - began_ns);
    return true;
}

/* Written whole each time, so that a file that was emptied or deleted behind our back heals. Not
 * for one that was disowned: the index has forgotten its chunks, and its disk may come back. */
static bool write_head(struct handle *handle, const struct change *change,
                       const struct disk_file *file, size_t block, uint64_t added)
{
    uint64_t chunks[SEGMENT_BLOCKS];
    pthread_mutex_lock(&change->disk->store->lock);
    for (size_t i = 0; i < file->block_count; i++)
        chunks[i] = htole64(file->blocks[i].chunks | (i == block ? added : 0));
    bool is_ours = !file->is_disowned;
    pthread_mutex_unlock(&change->disk->store->lock);
    if (!is_ours)
        return false;

    struct buffer head = {0};
    segment_encode_head(change->version, change->id.number, &head);
    buffer_append(&head, chunks, file->block_count * sizeof chunks[0]);
    errno = ENOMEM;
    bool ok = !head.failed && file_write_at(handle->fd, head.data, head.length, 0);
    buffer_free(&head);
    return ok;
}

/* Under the lock. */
static uint64_t pinned_chunks(const struct store *store, const struct change *change)
{
    const struct pinned_segment *pins = index_find_pins(store, &change->id);
    size_t block = change->offset % SEGMENT_SIZE / BLOCK_SIZE;
    return pins && block < pins->layout.block_count ? pins->blocks[block][PINS_OF_ANY_KIND] : 0;
}

static void count_skipped(const struct change *change)
{
    if (change->version)
        metric_add(METRIC_DISK_SKIPPED_BYTES, (int64_t)change->bytes.length);
}

/* The chunks that the change holds whole, and that the disk lacks and takes. */
static uint64_t chunks_to_write(struct change *change, size_t block)
{
    uint64_t end = change->offset + change->bytes.length;
    uint64_t from = round_up(change->offset, CHUNK_SIZE);
    uint64_t to = end == change->version->size ? end : round_down(end, CHUNK_SIZE);
    struct store *store = change->disk->store;
    pthread_mutex_lock(&store->lock);
    const struct disk_file *file = index_find(store, &change->id);
    uint64_t present = file ? file->blocks[block].chunks : 0;
    uint64_t pinned = pinned_chunks(store, change);
    pthread_mutex_unlock(&store->lock);
    uint64_t chunks = from < to ? chunk_mask(from, to) & ~present : 0;
    change->is_needed = (chunks & pinned) != 0;
    if (chunks == 0 || space_state(change->disk) == DISK_OK)
        return chunks;
    if (!change->is_needed)
        count_skipped(change);
    return chunks & pinned;
}

/* The head goes first. After a crash it may name chunks that are not there, which fail their
 * checksums; the other order would leave space that nothing accounts for. */
static int write_segment(struct change *change)
{
    struct disk *disk = change->disk;
    struct segment_layout layout = segment_layout(change->version, change->id.number);
    size_t block = change->offset % SEGMENT_SIZE / BLOCK_SIZE;
    uint64_t chunks = chunks_to_write(change, block);
    if (chunks == 0)
        return 0;
    uint64_t cost = segment_block_cost(&layout, block, chunks);
    bool has_room = evict_for(disk, cost + segment_overhead(&layout), change->is_needed);
    struct disk_file *file = has_room ? find_or_add(change, &layout) : NULL;
    if (!file) {
        count_skipped(change);
        return 0;
    }
    struct place place = index_place_of(file);
    struct handle *handle = handle_open(&place, true);
    bool ok = handle && write_head(handle, change, file, block, chunks) &&
              write_chunks(handle, change, &place, chunks);
    int number = errno;
    handle_release(handle);

    pthread_mutex_lock(&disk->store->lock);
    if (ok)
        index_add_chunks(file, block, chunks,
                         segment_block_cost(&layout, block, file->blocks[block].chunks | chunks));
    bool is_counted = file->blocks[block].node.cost > 0;
    number = ok || file->is_disowned ? 0 : number;
    pthread_mutex_unlock(&disk->store->lock);
    if (!is_counted)
        evict_block(file, block);
    if (ok)
        space_count_written(disk, cost + PAGE_BYTES); /* The head and the checksums. */
    return number;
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
static int write_record(struct change *change)
{
    struct disk *disk = change->disk;
    struct buffer content = {0};
    record_encode(&change->id, (struct text){change->record, change->bytes.length}, &content);
    uint32_t cost = (uint32_t)round_up(content.length, PAGE_BYTES);
    bool is_wanted = change->bytes.length > 0 && !content.failed &&
                     content.length <= RECORD_FILE_MAX && evict_for(disk, cost, change->is_needed);
    struct disk_file *file = is_wanted ? find_or_add(change, NULL) : find_own(change);
    bool is_written = file && is_wanted && replace_record(change, &content);
    int number = file && is_wanted && !is_written ? errno : 0;
    buffer_free(&content);
    if (is_written) {
        pthread_mutex_lock(&disk->store->lock);
        index_add_chunks(file, 0, 1, cost);
        pthread_mutex_unlock(&disk->store->lock);
        space_count_written(disk, cost);
    } else if (file) {
        evict_file(file);
    }
    return number;
}

static bool is_lack_of_space(int number)
{
    return number == ENOSPC || number == EDQUOT;
}

static void make_change(struct change *change)
{
    struct disk *disk = change->disk;
    evict_disowned(disk);
    int number = change->make(change);
    if (is_lack_of_space(number)) {
        evict_after_refusal(disk, change->bytes.length);
        number = change->make(change);
    }
    if (number == 0)
        return;
    count_skipped(change);
    /* Where no file can be created, the folder is gone. */
    disk_report(disk, "write", &change->id, number == ENOENT ? ESTALE : number);
    if (is_lack_of_space(number))
        evict_give_up(disk);
}

/* Under the lock. A warm-up is found through its records, and what is stored through the record
 * that it has already. */
static bool is_record_needed(const struct store *store, const struct file_id *id)
{
    for (const struct disk *disk = store->disks; disk < store->disks + store->disk_count; disk++)
        if (disk->pinned[PINS_OF_ANY_KIND] > disk->pinned[PINS_IN_SHARE])
            return true;
    return index_find(store, id) != NULL;
}

/* NULL if no disk takes it. */
static struct disk *choose_disk(struct store *store, struct change *change)
{
    pthread_mutex_lock(&store->lock);
    struct disk *disk = index_home(store, &change->id);
    change->is_needed |=
        change->version ? pinned_chunks(store, change) != 0 : is_record_needed(store, &change->id);
    pthread_mutex_unlock(&store->lock);
    /* The scan may yet find that a record replaces one. */
    bool may_be_needed = change->is_needed || (!change->version && store->scans_left > 0);
    if (!disk)
        return space_choose(store, &change->id, change->version ? change->version->size : 0,
                            may_be_needed);
    return change->is_needed || space_state(disk) == DISK_OK ? disk : NULL;
}

static uint64_t weight_of(const struct change *change)
{
    return sizeof *change + change->bytes.length;
}

/* Tells those who wait that a change is over. */
static void settle(struct store *store, struct ref *receipt, uint64_t weight)
{
    ref_release(receipt);
    metric_add(METRIC_DISK_WRITES_PENDING, -1);
    store->backlog -= weight;
}

static void end_change(struct store *store, struct change *change, bool must_settle)
{
    if (!change->version)
        budget_release(store->budget, RAM_METADATA, weight_of(change));
    ref_release(change->bytes.owner);
    if (must_settle)
        settle(store, change->receipt, weight_of(change));
    free(change);
}

/* Ends the change if the disk is NULL or out of service. */
static bool enqueue(struct store *store, struct change *change, struct disk *disk)
{
    bool is_queued = false;
    if (disk) {
        pthread_mutex_lock(&disk->lock);
        change->disk = disk;
        change->is_running = false;
        is_queued = disk_is_in_service(disk);
        if (is_queued)
            list_append(&disk->changes, &change->link);
        pthread_mutex_unlock(&disk->lock);
    }
    if (is_queued) {
        pool_submit(disk->writer, &change->task, PRIORITY_BULK);
    } else {
        count_skipped(change);
        end_change(store, change, true);
    }
    return is_queued;
}

/* A change that is running keeps its bytes, which a call that hangs may still read. */
void writer_drop_changes(struct disk *disk)
{
    pthread_mutex_lock(&disk->lock);
    for (struct list *link; (link = list_pop(&disk->changes));) {
        struct change *change = CONTAINER_OF(link, struct change, link);
        struct ref *bytes = change->is_running ? NULL : change->bytes.owner;
        struct ref *receipt = change->receipt;
        uint64_t weight = weight_of(change);
        if (bytes)
            change->bytes.owner = NULL;
        count_skipped(change);
        pthread_mutex_unlock(&disk->lock);
        ref_release(bytes);
        settle(disk->store, receipt, weight);
        pthread_mutex_lock(&disk->lock);
    }
    pthread_mutex_unlock(&disk->lock);
}

static void run_change(struct task *task)
{
    struct change *change = CONTAINER_OF(task, struct change, task);
    struct disk *disk = change->disk;
    struct store *store = disk->store;
    pthread_mutex_lock(&disk->lock);
    bool is_listed = change->is_running = list_is_linked(&change->link);
    pthread_mutex_unlock(&disk->lock);
    struct disk *home = disk;
    if (is_listed) {
        struct watch watch;
        watch_begin(&watch, disk, NULL);
        scan_find_early(store, &change->id);
        home = choose_disk(store, change);
        if (home == disk)
            make_change(change);
        watch_end(&watch);
    }
    pthread_mutex_lock(&disk->lock);
    is_listed = list_is_linked(&change->link);
    list_remove(&change->link);
    pthread_mutex_unlock(&disk->lock);
    if (is_listed && home != disk)
        enqueue(store, change, home);
    else
        end_change(store, change, is_listed);
}

static bool queue_change(struct store *store, struct change *change)
{
    change->task.run = run_change;
    store->backlog += weight_of(change);
    metric_add(METRIC_DISK_WRITES_PENDING, 1);
    return enqueue(store, change, choose_disk(store, change));
}

bool store_write(struct store *store, const struct version *version, uint64_t offset,
                 struct span bytes, struct ref *receipt)
{
    struct change *change = malloc(sizeof *change);
    if (!change) {
        ref_release(bytes.owner);
        ref_release(receipt);
        return false;
    }
    *change = (struct change){.id = segment_id(version, offset),
                              .make = write_segment,
                              .receipt = receipt,
                              .version = version,
                              .offset = offset,
                              .bytes = bytes};
    return queue_change(store, change);
}

bool store_takes(struct store *store, const struct version *version, uint64_t offset)
{
    struct change change = {
        .id = segment_id(version, offset), .version = version, .offset = offset};
    return choose_disk(store, &change) != NULL;
}

void store_put_record(struct store *store, const struct key *key, struct text record)
{
    struct change *change = malloc(sizeof *change + record.length);
    if (!change)
        return;
    *change = (struct change){
        .id = {*key, RECORD_NUMBER}, .make = write_record, .bytes.length = record.length};
    memcpy(change->record, record.data, record.length);
    budget_charge(store->budget, RAM_METADATA, weight_of(change));
    queue_change(store, change);
}
