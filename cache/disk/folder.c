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
#include "cache/disk/space.h"
#include "cache/disk/watch.h"

/* Holds the format's number, and carries the lock. */
#define MARKER_NAME "nearshard.format"
enum {
    FILES_SAMPLED = 8, /* In each subfolder. */
    FREE_SPACE_DIVISOR = 4
};

/* Leaves the cause in errno. */
static bool fail(struct error *err, const char *what)
{
    int number = errno;
    error_errno(err, number, "%s", what);
    errno = number;
    return false;
}

/* For a fault of the set-up, not of the disk. */
static bool refuse_format(uint64_t format, struct error *err)
{
    error_set(err, ERROR_SYSTEM,
              "it has format %" PRIu64 ", and this nearshard knows up to %d; upgrade, or choose "
              "another --disk",
              format, DISK_FORMAT);
    errno = 0;
    return false;
}

/* False with errno set. */
static bool read_start(const struct disk *disk, const struct file_id *id, size_t limit,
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

/* For a folder whose marker is lost: each file states its format too. 0 if none is later. */
static uint64_t sample_later_format(const struct disk *disk)
{
    uint64_t format = 0;
    for (size_t folder = 0; folder < FOLDER_COUNT && format == 0; folder++) {
        char name[FILE_NAME_SIZE];
        folder_name(folder, name);
        DIR *listing = folder_list(disk, name);
        const struct dirent *entry;
        for (size_t i = 0; listing && i < FILES_SAMPLED && (entry = readdir(listing)); i++) {
            struct file_id id;
            struct buffer start = {0};
            if (file_name_parse(folder, entry->d_name, &id) &&
                read_start(disk, &id, SEGMENT_HEAD_READ, &start))
                format = max_u64(format, record_later_format(buffer_text(&start)));
            buffer_free(&start);
        }
        if (listing)
            closedir(listing);
    }
    return format;
}

static bool lock_marker(struct disk *disk, int flags, struct error *err)
{
    disk->lock_fd = openat(disk->folder_fd, MARKER_NAME, O_RDWR | O_CLOEXEC | flags, 0600);
    if (disk->lock_fd < 0)
        return fail(err, "cannot open it for writing");
    if (flock(disk->lock_fd, LOCK_EX | LOCK_NB) == 0)
        return true;
    if (errno != EWOULDBLOCK)
        return fail(err, "cannot lock it");
    error_set(err, ERROR_SYSTEM,
              "it is in use by another nearshard process, or named twice; give each its own "
              "--disk");
    errno = 0;
    return false;
}

/* The number comes first; a later format may add to it. 0 if there is none. */
static bool read_marker(const struct disk *disk, uint64_t *format, struct error *err)
{
    char content[32] = "";
    if (pread(disk->lock_fd, content, sizeof content - 1, 0) < 0)
        return fail(err, "cannot read " MARKER_NAME);
    if (!text_to_u64((struct text){content, strspn(content, "0123456789")}, format))
        *format = 0;
    return true;
}

/* Changes nothing in a folder of a later format. */
static bool claim_folder(struct disk *disk, struct error *err)
{
    if (!file_make_folders(disk->path) ||
        (disk->folder_fd = open(disk->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return fail(err, "cannot open it for writing");
    uint64_t format = 0;
    bool has_marker = lock_marker(disk, 0, err);
    if (has_marker ? !read_marker(disk, &format, err) : errno != ENOENT)
        return false;
    if (format == DISK_FORMAT)
        return true;
    if (format != 0 || (format = sample_later_format(disk)) != 0)
        return refuse_format(format, err);
    if (!has_marker && !lock_marker(disk, O_CREAT, err))
        return false;
    char content[32];
    int size = snprintf(content, sizeof content, "%d\n", DISK_FORMAT);
    return (ftruncate(disk->lock_fd, 0) == 0 &&
            file_write_at(disk->lock_fd, content, (size_t)size, 0)) ||
           fail(err, "cannot write " MARKER_NAME);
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
            return fail(err, "cannot create its subfolders");
    }
    return true;
}

static void set_limit(struct disk *disk, uint64_t limit)
{
    metric_add(METRIC_DISK_LIMIT, (int64_t)(limit - atomic_exchange(&disk->limit, limit)));
}

void folder_note_used(struct disk *disk, uint64_t used)
{
    if (disk->free_at_start != 0)
        set_limit(disk, (disk->free_at_start + used) / FREE_SPACE_DIVISOR);
}

bool folder_open(struct disk *disk, struct error *err)
{
    struct statvfs space = {0};
    if (!claim_folder(disk, err) || !make_subfolders(disk, err) ||
        (fstatvfs(disk->folder_fd, &space) != 0 && !fail(err, "cannot measure it"))) {
        int number = errno;
        error_wrap(err, "disk folder %s", disk->path);
        errno = number;
        return false;
    }
    uint64_t size = disk->setting->size;
    disk->free_at_start = size == 0 ? max_u64((uint64_t)space.f_bavail * space.f_frsize, 1) : 0;
    set_limit(disk, size ? size : disk->free_at_start / FREE_SPACE_DIVISOR);
    folder_remove_draft(disk);
    space_open(disk);
    return true;
}

void folder_close(struct disk *disk)
{
    set_limit(disk, 0);
    if (disk->scan_listing)
        closedir(disk->scan_listing);
    if (disk->wear_fd >= 0)
        close(disk->wear_fd);
    if (disk->lock_fd >= 0)
        close(disk->lock_fd);
    if (disk->folder_fd >= 0)
        close(disk->folder_fd);
}

struct reading {
    struct file_id id;
    size_t limit;
    struct buffer bytes;
    int number;
};

static void run_reading(struct disk *disk, void *state)
{
    struct reading *reading = state;
    reading->number = read_start(disk, &reading->id, reading->limit, &reading->bytes) ? 0 : errno;
}

static void free_reading(void *state)
{
    buffer_free(&((struct reading *)state)->bytes);
}

bool folder_read_start(struct disk *disk, const struct file_id *id, size_t limit,
                       struct buffer *out)
{
    static const struct call_kind kind = {CALL_BRIEF, sizeof(struct reading), run_reading,
                                          free_reading};
    struct reading reading = {.id = *id, .limit = limit};
    if (!disk_call(disk, &kind, &reading))
        return false;
    *out = reading.bytes;
    errno = reading.number;
    return reading.number == 0;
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

bool folder_sync_name(const struct disk *disk, const struct file_id *id)
{
    char name[FILE_NAME_SIZE];
    file_name(id, name);
    *strrchr(name, '/') = '\0';
    return folder_sync(disk, name);
}

void folder_remove_draft(struct disk *disk)
{
    unlinkat(disk->folder_fd, SEGMENT_DRAFT, 0);
    disk->incoming = 0;
}

bool folder_mend(struct disk *disk)
{
    struct error ignored;
    folder_remove_draft(disk);
    return make_subfolders(disk, &ignored);
}
