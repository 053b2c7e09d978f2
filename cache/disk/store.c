#include "cache/disk/store.h"

#include <errno.h>
#include <stdlib.h>

#include "base/metrics.h"
#include "cache/disk/folder.h"
#include "cache/disk/pin_table.h"
#include "cache/disk/writer.h"
#include "config/settings.h"

/* Most caches are scanned within this, and then start with a complete index. */
#define FOREGROUND_SCAN_MS 200

static bool scan_some(struct disk *disk)
{
    bool has_more = !disk->store->is_closing && folder_scan(disk);
    writer_make_room(disk, 0);
    if (!has_more) {
        disk->store->scans_left--;
        metric_add(METRIC_DISK_SCANS, -1);
    }
    return has_more;
}

static void scan_in_background(struct task *task)
{
    struct disk *disk = CONTAINER_OF(task, struct disk, scan);
    if (scan_some(disk))
        pool_submit(disk->writer, task, PRIORITY_BULK);
}

static void start_scans(struct store *store)
{
    store->scans_left = store->disk_count;
    metric_add(METRIC_DISK_SCANS, (int64_t)store->disk_count);
    uint64_t deadline = clock_ms() + FOREGROUND_SCAN_MS;
    for (size_t i = 0; i < store->disk_count; i++) {
        struct disk *disk = &store->disks[i];
        bool has_more = true;
        while (has_more && clock_ms() < deadline)
            has_more = scan_some(disk);
        disk->scan.run = scan_in_background;
        if (has_more)
            pool_submit(disk->writer, &disk->scan, PRIORITY_BULK);
    }
}

struct store *store_open(const struct disk_list *disks, struct budget *budget, struct error *err)
{
    struct store *store = calloc(1, sizeof *store + disks->count * sizeof store->disks[0]);
    if (!store || !hash_table_init(&store->files) || !hash_table_init(&store->pinned)) {
        if (store)
            hash_table_free(&store->files);
        free(store);
        error_no_memory(err);
        return NULL;
    }
    store->budget = budget;
    pthread_mutex_init(&store->lock, NULL);
    pthread_mutex_init(&store->pins_lock, NULL);
    list_init(&store->handles);
    list_init(&store->pin_sets);
    for (size_t i = 0; i < disks->count; i++) {
        struct disk *disk = &store->disks[store->disk_count++];
        disk->store = store;
        disk->path = disks->items[i].path;
        disk->folder_fd = disk->lock_fd = -1;
        s3fifo_init(&disk->fifo);
        if (!folder_open(disk, disks->items[i].size, err) ||
            !(disk->writer = pool_create("disk-write", 1, err))) {
            store_close(store);
            return NULL;
        }
    }
    if (!pin_files_load(store, err)) {
        store_close(store);
        return NULL;
    }
    start_scans(store);
    return store;
}

static void clear_index(struct store *store)
{
    LIST_EACH (link, &store->pin_sets)
        pin_set_free(store, CONTAINER_OF(link, struct pin_set, link));
    hash_table_free(&store->pinned);
    for (size_t i = 0; i <= store->files.mask; i++)
        while (store->files.buckets[i])
            handle_release(
                index_remove(CONTAINER_OF(store->files.buckets[i], struct disk_file, link)));
    hash_table_free(&store->files);
}

void store_close(struct store *store)
{
    if (!store)
        return;
    /* A writer may pass a change to another disk's, so all must be idle before any stops. */
    while (store->backlog > 0)
        clock_sleep_ms(1);
    store->is_closing = true;
    for (size_t i = 0; i < store->disk_count; i++)
        pool_destroy(store->disks[i].writer);
    clear_index(store);
    for (size_t i = 0; i < store->disk_count; i++) {
        folder_close(&store->disks[i]);
        s3fifo_free(&store->disks[i].fifo);
    }
    pthread_mutex_destroy(&store->lock);
    pthread_mutex_destroy(&store->pins_lock);
    free(store);
}

uint64_t store_capacity(const struct store *store)
{
    uint64_t capacity = 0;
    for (size_t i = 0; i < store->disk_count; i++)
        capacity += store->disks[i].limit;
    return capacity;
}

uint64_t store_backlog(const struct store *store)
{
    return store->backlog;
}

bool store_is_scanning(const struct store *store)
{
    return store->scans_left > 0;
}

enum store_presence store_presence(struct store *store, const struct version *version,
                                   uint64_t offset, uint64_t end)
{
    bool is_scanning = store->scans_left > 0;
    uint64_t wanted = chunk_mask(offset, end);
    pthread_mutex_lock(&store->lock);
    const struct disk_block *block = index_find_block(store, version, offset);
    enum store_presence presence = !block ? (is_scanning ? STORE_MAY_HAVE : STORE_LACKS)
                                   : (block->chunks & wanted) == wanted ? STORE_HAS
                                                                        : STORE_LACKS;
    pthread_mutex_unlock(&store->lock);
    return presence;
}

void store_touch(struct store *store, const struct version *version, uint64_t offset)
{
    pthread_mutex_lock(&store->lock);
    struct disk_block *block = index_find_block(store, version, offset);
    struct disk_file *record =
        index_find(store, &(struct file_id){version->name_key, RECORD_NUMBER});
    if (block && !version_is_obsolete(version))
        s3fifo_touch(&block->node);
    if (record)
        s3fifo_touch(&record->blocks[0].node);
    pthread_mutex_unlock(&store->lock);
}

void store_doom(struct store *store, const struct version *version)
{
    for (uint64_t offset = 0; offset < version->size; offset += SEGMENT_SIZE) {
        struct file_id id = segment_id(version, offset);
        pthread_mutex_lock(&store->lock);
        struct disk_file *file = index_find(store, &id);
        for (size_t i = 0; file && i < file->block_count; i++)
            if (list_is_linked(&file->blocks[i].node.link))
                s3fifo_doom(&file->disk->fifo, &file->blocks[i].node);
        pthread_mutex_unlock(&store->lock);
        if (!file && version->size == SIZE_UNKNOWN)
            return;
    }
}

bool store_has_all(struct store *store, const struct version *version)
{
    for (uint64_t offset = 0; offset < version->size; offset += BLOCK_SIZE) {
        struct file_id id = segment_id(version, offset);
        folder_find_early(store, &id);
        if (store_presence(store, version, offset, min_u64(offset + BLOCK_SIZE, version->size)) !=
            STORE_HAS)
            return false;
    }
    return true;
}

static const struct disk *disk_with_record(struct store *store, const struct file_id *id)
{
    pthread_mutex_lock(&store->lock);
    const struct disk_file *file = index_find(store, id);
    const struct disk *disk = file && file->blocks[0].chunks ? file->disk : NULL;
    pthread_mutex_unlock(&store->lock);
    return disk;
}

bool store_may_have_record(struct store *store, const struct key *key)
{
    return store->scans_left > 0 || disk_with_record(store, &(struct file_id){*key, RECORD_NUMBER});
}

bool store_get_record(struct store *store, const struct key *key, struct buffer *out)
{
    struct file_id id = {*key, RECORD_NUMBER};
    folder_find_early(store, &id);
    const struct disk *disk = disk_with_record(store, &id);
    struct buffer bytes = {0};
    struct text record;
    bool is_read = disk && folder_read_start(disk, &id, RECORD_FILE_MAX, &bytes);
    bool ok = is_read && record_decode(buffer_text(&bytes), &id, &record);
    if (ok)
        buffer_append_text(out, record);
    else if (disk && (is_read || errno != ENOENT))
        disk_report_damage(disk, &id, is_read ? 0 : errno);
    buffer_free(&bytes);
    return ok && !out->failed;
}

struct listed_file {
    struct file_id id;
    const struct disk *disk;
};

/* A few buckets at a time, to keep the lock short. A table that doubles in between only moves
 * files to later buckets, so none is missed. */
static bool list_segments(struct store *store, size_t *bucket, struct buffer *out)
{
    pthread_mutex_lock(&store->lock);
    for (size_t stop = *bucket + 1024; *bucket < stop && *bucket <= store->files.mask; ++*bucket) {
        for (struct hash_link *link = store->files.buckets[*bucket]; link; link = link->next) {
            const struct disk_file *file = CONTAINER_OF(link, struct disk_file, link);
            if (file->id.number != RECORD_NUMBER)
                buffer_append(out, &(struct listed_file){file->id, file->disk},
                              sizeof(struct listed_file));
        }
    }
    bool has_more = *bucket <= store->files.mask;
    pthread_mutex_unlock(&store->lock);
    return has_more;
}

static bool visit_segment(const struct listed_file *file, store_visitor *visit, void *state)
{
    struct buffer bytes = {0};
    struct segment_head head;
    bool go_on = !folder_read_start(file->disk, &file->id, SEGMENT_HEAD_READ, &bytes) ||
                 !segment_decode_head(buffer_text(&bytes), &file->id, &head) ||
                 visit(state, head.version, file->id.number * SEGMENT_SIZE, head.chunks,
                       head.layout.block_count);
    buffer_free(&bytes);
    return go_on;
}

void store_visit(struct store *store, store_visitor *visit, void *state)
{
    bool go_on = true;
    for (size_t bucket = 0; go_on;) {
        struct buffer files = {0};
        bool has_more = list_segments(store, &bucket, &files);
        for (size_t at = 0; go_on && at < files.length; at += sizeof(struct listed_file)) {
            struct listed_file file;
            memcpy(&file, files.data + at, sizeof file);
            go_on = visit_segment(&file, visit, state);
        }
        buffer_free(&files);
        go_on = go_on && has_more;
    }
}
