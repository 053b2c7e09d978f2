#include "cache/disk/scan.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/metrics.h"
#include "cache/disk/eviction.h"
#include "cache/disk/folder.h"
#include "cache/disk/watch.h"

#define FILES_PER_TURN 256
#define RETRY_MS 20

enum finding {
    FOUND_GOOD,
    FOUND_NOTHING,
    FOUND_USELESS,
    FOUND_NOT_YET /* There was no descriptor to look with. */
};

static bool is_lack_of_descriptors(int number)
{
    return number == EMFILE || number == ENFILE;
}

/* Under the lock. A disk that comes back may have more of a release than was fetched meanwhile. */
static bool has_more_pinned(const struct segment_head *head, struct disk_file *known)
{
    int gain = 0;
    for (size_t i = 0; i < min_u64(head->layout.block_count, known->block_count); i++) {
        uint64_t pinned = index_pinned_chunks(&known->blocks[i]);
        gain += __builtin_popcountll(pinned & head->chunks[i]) -
                __builtin_popcountll(pinned & known->blocks[i].chunks);
    }
    return gain > 0;
}

/* `head` is NULL for a record. Of two copies one is useless, and a guess is never the better. A
 * disk that has left service meanwhile keeps its copy, to be judged when it is back. */
static enum finding index_found(struct disk *disk, const struct file_id *id,
                                const struct segment_head *head, bool is_guess,
                                uint32_t record_cost)
{
    struct store *store = disk->store;
    pthread_mutex_lock(&store->lock);
    struct disk_file *known = disk_is_in_service(disk) ? index_find(store, id) : NULL;
    if (known && known->disk != disk &&
        (!disk_is_in_service(known->disk) || (head && !is_guess && has_more_pinned(head, known)))) {
        index_disown(known, true);
        store->losses++;
        known = NULL;
    }
    struct disk_file *file = known ? NULL : index_add(disk, id, head ? &head->layout : NULL);
    enum finding finding = known && known->disk != disk ? FOUND_USELESS : FOUND_GOOD;
    if (file && !head)
        index_add_chunks(file, 0, 1, record_cost);
    for (size_t i = 0; file && head && i < file->block_count; i++)
        index_add_chunks(file, i, head->chunks[i],
                         segment_block_cost(&head->layout, i, head->chunks[i]));
    uint64_t used = disk->used;
    pthread_mutex_unlock(&store->lock);
    folder_note_used(disk, used);
    return finding;
}

static bool has_chunks(const struct segment_head *head)
{
    for (size_t i = 0; i < head->layout.block_count; i++)
        if (head->chunks[i] != 0)
            return true;
    return false;
}

/* Pinned chunks are worth more than their head: their checksums will tell which are there. */
static bool guess_head(struct store *store, const struct file_id *id, struct segment_head *head)
{
    pthread_mutex_lock(&store->lock);
    const struct pinned_segment *pins = index_find_pins(store, id);
    if (pins)
        head->layout = pins->layout;
    for (size_t i = 0; pins && i < head->layout.block_count; i++)
        head->chunks[i] = pins->blocks[i][PINS_OF_ANY_KIND];
    pthread_mutex_unlock(&store->lock);
    return pins != NULL;
}

static size_t count_absent_pins(struct store *store, const struct file_id *id,
                                const struct segment_head *head)
{
    size_t count = 0;
    pthread_mutex_lock(&store->lock);
    const struct pinned_segment *pins = index_find_pins(store, id);
    for (size_t i = 0; pins && i < min_u64(head->layout.block_count, pins->layout.block_count); i++)
        count += (size_t)__builtin_popcountll(pins->blocks[i][PINS_OF_ANY_KIND] & ~head->chunks[i]);
    pthread_mutex_unlock(&store->lock);
    return count;
}

/* A disk that was away may come back with a pinned segment of which only a part could be fetched
 * again. Reads go to the first copy to be indexed, so that should be the fullest. */
static void index_fuller_copy(struct disk *disk, const struct file_id *id,
                              const struct segment_head *head)
{
    struct store *store = disk->store;
    size_t fewest = count_absent_pins(store, id, head);
    struct disk *fullest = NULL;
    struct segment_head best;
    for (struct disk *other = store->disks; fewest > 0 && other < store->disks + store->disk_count;
         other++) {
        struct buffer bytes = {0};
        struct segment_head copy;
        bool is_there = other != disk && folder_read_start(other, id, SEGMENT_HEAD_READ, &bytes) &&
                        segment_decode_head(buffer_text(&bytes), id, &copy);
        buffer_free(&bytes);
        size_t absent = is_there ? count_absent_pins(store, id, &copy) : fewest;
        if (absent < fewest) {
            fewest = absent;
            fullest = other;
            best = copy;
        }
    }
    if (fullest)
        index_found(fullest, id, &best, false, 0);
}

struct record_size {
    struct file_id id;
    uint64_t size; /* 0 if there is none. */
};

static void measure_record(struct disk *disk, void *state)
{
    struct record_size *record = state;
    char name[FILE_NAME_SIZE];
    file_name(&record->id, name);
    struct stat status;
    if (fstatat(disk->folder_fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISREG(status.st_mode))
        record->size = min_u64(max_u64((uint64_t)status.st_size, 1), RECORD_FILE_MAX);
}

static enum finding examine_record(struct disk *disk, const struct file_id *id)
{
    static const struct call_kind kind = {CALL_BRIEF, sizeof(struct record_size), measure_record,
                                          NULL};
    struct record_size record = {.id = *id};
    return disk_call(disk, &kind, &record) && record.size > 0
               ? index_found(disk, id, NULL, false, (uint32_t)round_up(record.size, PAGE_BYTES))
               : FOUND_NOTHING;
}

static enum finding examine(struct disk *disk, const struct file_id *id)
{
    if (id->number == RECORD_NUMBER)
        return examine_record(disk, id);
    struct buffer bytes = {0};
    struct segment_head head;
    bool is_there = folder_read_start(disk, id, SEGMENT_HEAD_READ, &bytes);
    int number = errno;
    if (!is_there && number == EIO)
        disk_report(disk, "read", id, number);
    bool has_head =
        is_there && segment_decode_head(buffer_text(&bytes), id, &head) && has_chunks(&head);
    buffer_free(&bytes);
    if (!is_there)
        return is_lack_of_descriptors(number) ? FOUND_NOT_YET : FOUND_NOTHING;
    if (!has_head && !guess_head(disk->store, id, &head))
        return FOUND_USELESS;
    /* A guess counts for nothing against a copy that has its head. */
    index_fuller_copy(disk, id, has_head ? &head : &(struct segment_head){.layout = head.layout});
    return index_found(disk, id, &head, !has_head, 0);
}

static struct disk *indexed_disk(struct store *store, const struct file_id *id)
{
    pthread_mutex_lock(&store->lock);
    const struct disk_file *file = index_find(store, id);
    struct disk *disk = file ? file->disk : NULL;
    pthread_mutex_unlock(&store->lock);
    return disk;
}

void scan_find_early(struct store *store, const struct file_id *id)
{
    for (size_t i = 0; store->scans_left > 0 && i < store->disk_count && !indexed_disk(store, id);
         i++)
        examine(&store->disks[i], id);
}

static DIR *open_listing(struct disk *disk)
{
    char name[FILE_NAME_SIZE];
    folder_name(disk->scan_folder, name);
    DIR *listing = folder_list(disk, name);
    if (!listing && !is_lack_of_descriptors(errno))
        disk_count_error(disk, errno);
    return listing;
}

static void close_listing(struct disk *disk)
{
    if (disk->scan_listing)
        closedir(disk->scan_listing);
    disk->scan_listing = NULL;
}

/* False if the subfolder must be begun again: what a scan skips is neither served nor evicted. */
static bool scan_next_file(struct disk *disk)
{
    if (!disk->scan_listing && !(disk->scan_listing = open_listing(disk)) &&
        is_lack_of_descriptors(errno))
        return false;
    const struct dirent *entry = disk->scan_listing ? readdir(disk->scan_listing) : NULL;
    if (!entry) {
        close_listing(disk);
        disk->scan_folder++;
        return true;
    }
    struct file_id id;
    if (!file_name_parse(disk->scan_folder, entry->d_name, &id) ||
        indexed_disk(disk->store, &id) == disk)
        return true;
    enum finding finding = examine(disk, &id);
    if (finding == FOUND_USELESS)
        unlinkat(dirfd(disk->scan_listing), entry->d_name, 0);
    return finding != FOUND_NOT_YET;
}

/* Indexes the next few files. False once it has seen all. */
static bool scan_files(struct disk *disk)
{
    for (size_t turn = 0; turn < FILES_PER_TURN && disk->scan_folder < FOLDER_COUNT; turn++) {
        watch_note_progress();
        if (!disk->is_scanning)
            return false;
        if (!scan_next_file(disk)) {
            close_listing(disk);
            clock_sleep_ms(RETRY_MS);
            break;
        }
    }
    return disk->scan_folder < FOLDER_COUNT;
}

void scan_end(struct disk *disk)
{
    if (atomic_exchange(&disk->is_scanning, false)) {
        disk->store->scans_left--;
        metric_add(METRIC_DISK_SCANS, -1);
    }
}

static bool scan_some(struct disk *disk)
{
    bool has_more = !disk->store->is_closing && scan_files(disk);
    evict_for(disk, 0, false);
    if (!has_more)
        scan_end(disk);
    return has_more;
}

static void scan_in_background(struct task *task)
{
    struct disk *disk = CONTAINER_OF(task, struct disk, scan);
    struct watch watch;
    watch_begin(&watch, disk, NULL);
    disk->is_scan_queued = scan_some(disk);
    watch_end(&watch);
    if (disk->is_scan_queued)
        pool_submit(disk->writer, task, PRIORITY_BULK);
}

void scan_begin(struct disk *disk, uint64_t deadline_ms)
{
    close_listing(disk);
    disk->scan_folder = 0;
    disk->ceiling = UINT64_MAX;
    disk->is_full = false;
    disk->store->scans_left++;
    metric_add(METRIC_DISK_SCANS, 1);
    disk->is_scanning = true;
    disk->condition = DISK_OK;
    bool has_more = true;
    while (has_more && clock_ms() < deadline_ms)
        has_more = scan_some(disk);
    if (has_more && !disk->is_scan_queued) {
        disk->is_scan_queued = true;
        disk->scan.run = scan_in_background;
        pool_submit(disk->writer, &disk->scan, PRIORITY_BULK);
    }
}
