#include "cache/disk/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/file.h"
#include "base/metrics.h"

/* Holds the format's number, and carries the lock. */
#define MARKER_NAME "nearshard.format"
enum {
    FILES_PER_TURN = 256,
    FREE_SPACE_DIVISOR = 4
};

static bool lock_folder(struct disk *disk, struct error *err)
{
    if (!file_make_folders(disk->path) ||
        (disk->folder_fd = open(disk->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 ||
        (disk->lock_fd = openat(disk->folder_fd, MARKER_NAME, O_RDWR | O_CREAT | O_CLOEXEC, 0600)) <
            0)
        return error_errno(err, errno, "cannot open it for writing");
    if (flock(disk->lock_fd, LOCK_EX | LOCK_NB) == 0)
        return true;
    return errno == EWOULDBLOCK
               ? error_set(err, ERROR_SYSTEM,
                           "it is in use by another nearshard process, or named twice; give each "
                           "its own --disk")
               : error_errno(err, errno, "cannot lock it");
}

static bool check_format(struct disk *disk, struct error *err)
{
    char content[32];
    ssize_t length = pread(disk->lock_fd, content, sizeof content, 0);
    if (length < 0)
        return error_errno(err, errno, "cannot read " MARKER_NAME);
    uint64_t format = 0;
    if (text_to_u64(text_trim((struct text){content, (size_t)length}), &format) &&
        format > DISK_FORMAT)
        return error_set(err, ERROR_SYSTEM,
                         "it has format %" PRIu64 ", and this nearshard knows up to %d; upgrade, "
                         "or choose another --disk",
                         format, DISK_FORMAT);
    /* Each file states its own format too, so a lost marker is simply written again. */
    int size = snprintf(content, sizeof content, "%d\n", DISK_FORMAT);
    return format == DISK_FORMAT ||
           (ftruncate(disk->lock_fd, 0) == 0 &&
            file_write_at(disk->lock_fd, content, (size_t)size, 0)) ||
           error_errno(err, errno, "cannot write " MARKER_NAME);
}

static bool make_subfolders(struct disk *disk, struct error *err)
{
    for (size_t i = 0; i < FOLDER_COUNT; i++) {
        char name[FILE_NAME_SIZE];
        folder_name(i, name);
        char *slash = strchr(name, '/');
        *slash = '\0';
        mkdirat(disk->folder_fd, name, 0700); /* A real failure shows at the next step. */
        *slash = '/';
        if (mkdirat(disk->folder_fd, name, 0700) != 0 && errno != EEXIST)
            return error_errno(err, errno, "cannot create %s", name);
    }
    return true;
}

static void set_limit(struct disk *disk, uint64_t limit)
{
    metric_add(METRIC_DISK_LIMIT, (int64_t)(limit - atomic_exchange(&disk->limit, limit)));
}

bool folder_open(struct disk *disk, uint64_t size, struct error *err)
{
    struct statvfs space = {0};
    if (!lock_folder(disk, err) || !check_format(disk, err) || !make_subfolders(disk, err) ||
        (fstatvfs(disk->folder_fd, &space) != 0 && !error_errno(err, errno, "cannot measure it")))
        return error_wrap(err, "disk folder %s", disk->path);
    disk->free_at_start = size == 0 ? max_u64((uint64_t)space.f_bavail * space.f_frsize, 1) : 0;
    set_limit(disk, size ? size : disk->free_at_start / FREE_SPACE_DIVISOR);
    return true;
}

void folder_close(struct disk *disk)
{
    set_limit(disk, 0);
    if (disk->scan_listing)
        closedir(disk->scan_listing);
    if (disk->lock_fd >= 0)
        close(disk->lock_fd);
    if (disk->folder_fd >= 0)
        close(disk->folder_fd);
}

bool folder_read_start(const struct disk *disk, const struct file_id *id, size_t limit,
                       struct buffer *out)
{
    char name[FILE_NAME_SIZE];
    file_name(id, name);
    int fd = openat(disk->folder_fd, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0)
        return false;
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    char *bytes = buffer_extend(out, limit);
    ssize_t length = bytes ? pread(fd, bytes, limit, 0) : -1;
    int number = errno;
    close(fd);
    if (bytes)
        out->length -= limit - (length > 0 ? (size_t)length : 0);
    errno = number;
    return length >= 0;
}

enum finding {
    FOUND_GOOD,
    FOUND_NOTHING,
    FOUND_USELESS
};

/* `head` is NULL for a record. A second copy on another disk is useless. */
static enum finding index_found(struct disk *disk, const struct file_id *id,
                                const struct segment_head *head, uint32_t record_cost)
{
    struct store *store = disk->store;
    pthread_mutex_lock(&store->lock);
    struct disk_file *known = index_find(store, id);
    struct disk_file *file = known ? NULL : index_add(disk, id, head ? &head->layout : NULL);
    enum finding finding = known && known->disk != disk ? FOUND_USELESS : FOUND_GOOD;
    if (file && !head)
        index_add_chunks(file, 0, 1, record_cost);
    for (size_t i = 0; file && head && i < file->block_count; i++)
        index_add_chunks(file, i, head->chunks[i],
                         segment_block_cost(&head->layout, i, head->chunks[i]));
    uint64_t used = disk->used;
    pthread_mutex_unlock(&store->lock);
    if (disk->free_at_start != 0)
        set_limit(disk, (disk->free_at_start + used) / FREE_SPACE_DIVISOR);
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
 * again. The first copy to be indexed is the one that stays, so that must be the fullest. */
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
        index_found(fullest, id, &best, 0);
}

static enum finding examine(struct disk *disk, const struct file_id *id)
{
    if (id->number == RECORD_NUMBER) {
        char name[FILE_NAME_SIZE];
        file_name(id, name);
        struct stat status;
        if (fstatat(disk->folder_fd, name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
            !S_ISREG(status.st_mode))
            return FOUND_NOTHING;
        uint64_t size = min_u64(max_u64((uint64_t)status.st_size, 1), RECORD_FILE_MAX);
        return index_found(disk, id, NULL, (uint32_t)round_up(size, PAGE_BYTES));
    }
    struct buffer bytes = {0};
    struct segment_head head;
    bool is_there = folder_read_start(disk, id, SEGMENT_HEAD_READ, &bytes);
    bool has_head =
        is_there && segment_decode_head(buffer_text(&bytes), id, &head) && has_chunks(&head);
    buffer_free(&bytes);
    if (!is_there)
        return FOUND_NOTHING;
    if (!has_head && !guess_head(disk->store, id, &head))
        return FOUND_USELESS;
    /* A guess counts for nothing against a copy that has its head. */
    index_fuller_copy(disk, id, has_head ? &head : &(struct segment_head){.layout = head.layout});
    return index_found(disk, id, &head, 0);
}

static struct disk *indexed_disk(struct store *store, const struct file_id *id)
{
    pthread_mutex_lock(&store->lock);
    const struct disk_file *file = index_find(store, id);
    struct disk *disk = file ? file->disk : NULL;
    pthread_mutex_unlock(&store->lock);
    return disk;
}

void folder_find_early(struct store *store, const struct file_id *id)
{
    for (size_t i = 0; store->scans_left > 0 && i < store->disk_count && !indexed_disk(store, id);
         i++)
        examine(&store->disks[i], id);
}

DIR *folder_list(const struct disk *disk, const char *name)
{
    int fd = openat(disk->folder_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = fd >= 0 ? fdopendir(fd) : NULL;
    if (!listing && fd >= 0)
        close(fd);
    return listing;
}

bool folder_sync(const struct disk *disk, const char *name)
{
    int fd = openat(disk->folder_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool ok = fsync(fd) == 0;
    int number = errno;
    close(fd);
    errno = number;
    return ok;
}

static DIR *open_listing(struct disk *disk)
{
    char name[FILE_NAME_SIZE];
    folder_name(disk->scan_folder, name);
    DIR *listing = folder_list(disk, name);
    if (!listing)
        metric_add(METRIC_DISK_ERRORS, 1);
    return listing;
}

bool folder_scan(struct disk *disk)
{
    for (size_t turn = 0; turn < FILES_PER_TURN && disk->scan_folder < FOLDER_COUNT; turn++) {
        if (!disk->scan_listing)
            disk->scan_listing = open_listing(disk);
        const struct dirent *entry = disk->scan_listing ? readdir(disk->scan_listing) : NULL;
        struct file_id id;
        if (!entry) {
            if (disk->scan_listing)
                closedir(disk->scan_listing);
            disk->scan_listing = NULL;
            disk->scan_folder++;
        } else if (file_name_parse(disk->scan_folder, entry->d_name, &id) &&
                   indexed_disk(disk->store, &id) != disk && examine(disk, &id) == FOUND_USELESS) {
            unlinkat(dirfd(disk->scan_listing), entry->d_name, 0);
        }
    }
    return disk->scan_folder < FOLDER_COUNT;
}
