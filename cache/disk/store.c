#include "cache/disk/store.h"

#include <errno.h>
#include <stdlib.h>

#include "cache/disk/eviction.h"
#include "cache/disk/folder.h"
#include "cache/disk/health.h"
#include "cache/disk/pin_table.h"
#include "cache/disk/scan.h"
#include "cache/disk/space.h"
#include "cache/disk/upkeep.h"
#include "cache/disk/watch.h"

/* Most caches are scanned within this, and then start with a complete index. */
#define FOREGROUND_SCAN_MS 200
/* For each disk: the threads that make calls for others. */
#define CALLERS 6

static void init_disk(struct disk *disk, struct store *store, const struct disk_setting *setting)
{
    disk->store = store;
    disk->setting = setting;
    disk->path = setting->path;
    disk->folder_fd = disk->lock_fd = disk->wear_fd = -1;
    pthread_mutex_init(&disk->lock, NULL);
    pthread_cond_init(&disk->news, NULL);
    list_init(&disk->watches);
    list_init(&disk->changes);
    s3fifo_init(&disk->fifo);
}

/* A mistake in the set-up stops the start, and a disk that is broken or has no room does not. */
static bool open_disk(struct disk *disk, struct error *err)
{
    if (!(disk->writer = pool_create("disk-write", 1, err)) ||
        !(disk->callers = pool_create("disk-call", CALLERS, err)))
        return false;
    pool_favour_urgent(disk->callers, CALLERS);
    if (folder_open(disk, err))
        return true;
    if (!health_is_device_error(errno) && errno != ENOSPC && errno != EDQUOT)
        return false;
    health_write_off(disk, err);
    return true;
}

/* With no disk at all, a node would seem never to have had a release. */
static bool open_disks(struct store *store, struct error *err)
{
    for (size_t i = 0; i < store->disk_count; i++)
        if (!open_disk(&store->disks[i], err))
            return false;
    if (!pin_files_load(store, err))
        return false;
    for (size_t i = 0; i < store->disk_count; i++)
        if (disk_is_in_service(&store->disks[i]))
            return true;
    *err = store->disks[0].cause;
    return error_wrap(err, "no disk works");
}

static void start_scans(struct store *store)
{
    uint64_t deadline = clock_ms() + FOREGROUND_SCAN_MS;
    for (struct disk *disk = store->disks; disk < store->disks + store->disk_count; disk++) {
        if (!disk_is_in_service(disk))
            continue;
        struct watch watch;
        watch_begin(&watch, disk, NULL);
        scan_begin(disk, deadline);
        watch_end(&watch);
    }
}

struct store *store_open(const struct settings *settings, struct budget *budget, struct error *err)
{
    const struct disk_list *disks = &settings->disk;
    struct store *store = calloc(1, sizeof *store + disks->count * sizeof store->disks[0]);
    if (!store || !hash_table_init(&store->files) || !hash_table_init(&store->pinned)) {
        if (store)
            hash_table_free(&store->files);
        free(store);
        error_no_memory(err);
        return NULL;
    }
    store->settings = settings;
    store->budget = budget;
    pthread_mutex_init(&store->lock, NULL);
    pthread_mutex_init(&store->pins_lock, NULL);
    list_init(&store->handles);
    list_init(&store->pin_sets);
    for (; store->disk_count < disks->count; store->disk_count++)
        init_disk(&store->disks[store->disk_count], store, &disks->items[store->disk_count]);
    if (open_disks(store, err)) {
        start_scans(store);
        if (health_start(store, err) && upkeep_start(store, err))
            return store;
    }
    store_close(store);
    return NULL;
}

static void clear_index(struct store *store)
{
    LIST_EACH (link, &store->pin_sets)
        pin_set_free(store, CONTAINER_OF(link, struct pin_set, link));
    hash_table_free(&store->pinned);
    for (size_t i = 0; i < store->disk_count; i++)
        evict_disowned(&store->disks[i]);
    for (size_t i = 0; i <= store->files.mask; i++)
        while (store->files.buckets[i])
            handle_release(
                index_remove(CONTAINER_OF(store->files.buckets[i], struct disk_file, link)));
    hash_table_free(&store->files);
}

/* The watchdog goes last, since any of the others may meet a disk that hangs. */
static void stop_threads(struct store *store)
{
    ticker_stop(&store->upkeep);
    /* A writer may pass a change to another disk's, so all must be idle before any stops. */
    while (store->backlog > 0)
        clock_sleep_ms(1);
    store->is_closing = true;
    for (struct disk *disk = store->disks; disk < store->disks + store->disk_count; disk++) {
        pthread_mutex_lock(&disk->lock); /* Chores may be being posted. */
        pthread_mutex_unlock(&disk->lock);
        pool_destroy(disk->writer);
    }
    for (size_t i = 0; i < store->disk_count; i++)
        pool_destroy(store->disks[i].callers);
    ticker_stop(&store->watchdog);
}

void store_close(struct store *store)
{
    if (!store)
        return;
    stop_threads(store);
    clear_index(store);
    for (struct disk *disk = store->disks; disk < store->disks + store->disk_count; disk++) {
        folder_close(disk);
        s3fifo_free(&disk->fifo);
        pthread_cond_destroy(&disk->news);
        pthread_mutex_destroy(&disk->lock);
    }
    pthread_mutex_destroy(&store->lock);
    pthread_mutex_destroy(&store->pins_lock);
    free(store);
}

uint64_t store_capacity(const struct store *store)
{
    uint64_t capacity = 0;
    for (size_t i = 0; i < store->disk_count; i++)
        capacity += disk_is_in_service(&store->disks[i]) ? space_size(&store->disks[i]) : 0;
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

void store_count_use(struct store *store, const struct version *version, uint64_t offset,
                     bool is_disk_read)
{
    pthread_mutex_lock(&store->lock);
    struct disk_block *block = index_find_block(store, version, offset);
    struct disk_file *record =
        index_find(store, &(struct file_id){version->name_key, RECORD_NUMBER});
    if (block && !version_is_obsolete(version))
        s3fifo_touch(&block->node);
    if (block && is_disk_read)
        file_of_block(block)->heat++;
    if (record)
        s3fifo_touch(&record->blocks[0].node);
    pthread_mutex_unlock(&store->lock);
}

void store_touch(struct store *store, const struct version *version, uint64_t offset)
{
    store_count_use(store, version, offset, false);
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
        scan_find_early(store, &id);
        if (store_presence(store, version, offset, min_u64(offset + BLOCK_SIZE, version->size)) !=
            STORE_HAS)
            return false;
    }
    return true;
}

static struct disk *disk_with_record(struct store *store, const struct file_id *id)
{
    pthread_mutex_lock(&store->lock);
    const struct disk_file *file = index_find(store, id);
    struct disk *disk = file && file->blocks[0].chunks ? file->disk : NULL;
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
    scan_find_early(store, &id);
    struct disk *disk = disk_with_record(store, &id);
    struct buffer bytes = {0};
    struct text record;
    bool is_read = disk && folder_read_start(disk, &id, RECORD_FILE_MAX, &bytes);
    bool ok = is_read && record_decode(buffer_text(&bytes), &id, &record);
    if (ok)
        buffer_append_text(out, record);
    else if (disk && (is_read || (errno != ENOENT && errno != ENODEV)))
        disk_report_damage(disk, &id, is_read ? 0 : errno);
    buffer_free(&bytes);
    return ok && !out->failed;
}

static void list_segment(struct disk_file *file, void *places)
{
    struct place place = index_place_of(file);
    if (file->id.number != RECORD_NUMBER)
        buffer_append(places, &place, sizeof place);
}

static bool visit_segment(const struct place *file, store_visitor *visit, void *state)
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
        bool has_more = index_walk(store, &bucket, list_segment, &files);
        for (size_t at = 0; go_on && at < files.length; at += sizeof(struct place)) {
            struct place file;
            memcpy(&file, files.data + at, sizeof file);
            go_on = visit_segment(&file, visit, state);
        }
        buffer_free(&files);
        go_on = go_on && has_more;
    }
}

bool store_replace_file(struct store *store, size_t disk, const char *path, struct text bytes)
{
    return disk_replace_file(&store->disks[disk], path, bytes);
}

bool store_remove_file(struct store *store, size_t disk, const char *path)
{
    return disk_remove_file(&store->disks[disk], path);
}

bool store_disk_works(const struct store *store, size_t disk)
{
    return disk_is_in_service(&store->disks[disk]);
}
