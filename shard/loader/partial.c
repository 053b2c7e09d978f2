#include "shard/loader/partial.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"

#define RECORD_VERSION 1

/* Little-endian. A checksum per chunk follows, 0 while it is missing. Nothing is synced before
 * the file is whole: the checksums show what a crash lost. */
struct record_head {
    char magic[8];
    uint32_t version, chunk_size;
    uint64_t file_size, identity;
};

struct partial {
    const struct source_file *file;
    int folder_fd;
    int record_fd; /* Its lock keeps other processes away. */
    char record_name[48], data_name[48];
    bool published;
    uint64_t chunks, missing;
    uint64_t checksums[];
};

static uint64_t checksum_of(const uint8_t *bytes, uint64_t length, uint64_t chunk)
{
    return htole64(XXH3_64bits_withSeed(bytes, length, chunk) | 1);
}

static uint64_t chunk_length(const struct partial *partial, uint64_t chunk)
{
    return min_u64(PARTIAL_CHUNK, partial->file->size - chunk * PARTIAL_CHUNK);
}

static bool cannot_write(const struct partial *partial, struct error *err)
{
    return error_errno(err, errno, "cannot write %s", partial->file->name);
}

static int open_hidden(const struct partial *partial, const char *name, int flags)
{
    return openat(partial->folder_fd, name, O_RDWR | O_CLOEXEC | O_NOFOLLOW | flags, 0666);
}

static bool lock_record(struct partial *partial, struct error *err)
{
    int fd = open_hidden(partial, partial->record_name, O_CREAT);
    if (fd < 0)
        return cannot_write(partial, err);
    partial->record_fd = fd;
    struct stat status;
    /* Some network file systems have no locks. The last holder may have deleted the record. */
    if ((flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ||
        (fstat(fd, &status) == 0 && status.st_nlink == 0))
        return error_set(err, ERROR_OVERLOAD,
                         "another process is loading %s into this folder; wait for it to end",
                         partial->file->name);
    return true;
}

/* Clears the checksum of each chunk that the named file does not hold. */
static bool verify_chunks(struct partial *partial, const char *name, const struct cancel *cancel,
                          struct error *err)
{
    uint8_t *bytes = malloc(PARTIAL_CHUNK);
    if (!bytes)
        return error_no_memory(err);
    int fd = openat(partial->folder_fd, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    uint64_t chunk = 0;
    for (; chunk < partial->chunks && cancel_check(cancel, err); chunk++) {
        uint64_t length = chunk_length(partial, chunk);
        if (fd >= 0 && partial->checksums[chunk] &&
            file_read_at(fd, bytes, length, chunk * PARTIAL_CHUNK) &&
            checksum_of(bytes, length, chunk) == partial->checksums[chunk])
            partial->missing--;
        else
            partial->checksums[chunk] = 0;
    }
    if (fd >= 0)
        close(fd);
    free(bytes);
    return chunk == partial->chunks;
}

static bool has_full_size(const struct partial *partial, const char *name)
{
    struct stat status;
    return fstatat(partial->folder_fd, name, &status, 0) == 0 &&
           (uint64_t)status.st_size == partial->file->size;
}

/* An earlier run either left the hidden file, or got as far as giving it its name. */
static bool resume(struct partial *partial, const struct record_head *head,
                   const struct cancel *cancel, struct error *err)
{
    struct record_head found;
    uint64_t table_size = partial->chunks * sizeof partial->checksums[0];
    if (partial->file->identity && file_read_at(partial->record_fd, &found, sizeof found, 0) &&
        memcmp(&found, head, sizeof found) == 0 &&
        file_read_at(partial->record_fd, partial->checksums, table_size, sizeof found)) {
        if (faccessat(partial->folder_fd, partial->data_name, F_OK, 0) == 0)
            return verify_chunks(partial, partial->data_name, cancel, err);
        if (!verify_chunks(partial, partial->file->name, cancel, err))
            return false;
        partial->published = partial->missing == 0 && has_full_size(partial, partial->file->name);
        if (partial->published)
            return true;
    }
    memset(partial->checksums, 0, table_size);
    partial->missing = partial->chunks;
    /* The old checksums go first, so that they never stand under the new version's head. */
    return (ftruncate(partial->record_fd, 0) == 0 &&
            ftruncate(partial->record_fd, (off_t)(sizeof *head + table_size)) == 0 &&
            file_write_at(partial->record_fd, head, sizeof *head, 0)) ||
           cannot_write(partial, err);
}

/* A disk that is too small shows now, not after an hour. */
static bool reserve_space(const struct partial *partial, struct error *err)
{
    int fd = open_hidden(partial, partial->data_name, O_CREAT);
    off_t size = (off_t)partial->file->size;
    bool ok =
        fd >= 0 && (fallocate(fd, 0, 0, size) == 0 || errno != ENOSPC) && ftruncate(fd, size) == 0;
    if (!ok)
        cannot_write(partial, err);
    if (fd >= 0)
        close(fd);
    return ok;
}

static void discard_if_empty(struct partial *partial)
{
    if (partial->published || partial->missing < partial->chunks)
        return;
    unlinkat(partial->folder_fd, partial->data_name, 0);
    unlinkat(partial->folder_fd, partial->record_name, 0);
}

static void release(struct partial *partial)
{
    if (partial->record_fd >= 0)
        close(partial->record_fd);
    free(partial);
}

struct partial *partial_open(int folder_fd, const struct source_file *file,
                             const struct cancel *cancel, struct error *err)
{
    uint64_t chunks = divide_up(file->size, PARTIAL_CHUNK);
    struct partial *partial = calloc(1, sizeof *partial + chunks * sizeof partial->checksums[0]);
    if (!partial) {
        error_no_memory(err);
        return NULL;
    }
    *partial = (struct partial){
        .file = file, .folder_fd = folder_fd, .record_fd = -1, .chunks = chunks, .missing = chunks};
    /* The name itself might leave no room for a suffix. */
    uint64_t stem = XXH3_64bits(file->name, strlen(file->name));
    snprintf(partial->data_name, sizeof partial->data_name, ".nearshard-%016" PRIx64 ".part", stem);
    snprintf(partial->record_name, sizeof partial->record_name, ".nearshard-%016" PRIx64 ".resume",
             stem);
    struct record_head head = {"NSRESUME", htole32(RECORD_VERSION), htole32(PARTIAL_CHUNK),
                               htole64(file->size), htole64(file->identity)};
    if (!lock_record(partial, err) || !resume(partial, &head, cancel, err)) {
        release(partial);
        return NULL;
    }
    if (!partial->published && !reserve_space(partial, err)) {
        partial_close(partial, false);
        return NULL;
    }
    return partial;
}

void partial_close(struct partial *partial, bool forget)
{
    if (!partial)
        return;
    if (forget)
        unlinkat(partial->folder_fd, partial->record_name, 0);
    else
        discard_if_empty(partial);
    release(partial);
}

bool partial_has(const struct partial *partial, uint64_t chunk)
{
    return partial->checksums[chunk] != 0;
}

bool partial_write(struct partial *partial, uint64_t chunk, const uint8_t *bytes, struct error *err)
{
    uint64_t length = chunk_length(partial, chunk);
    uint64_t checksum = checksum_of(bytes, length, chunk);
    int fd = open_hidden(partial, partial->data_name, 0);
    bool ok = fd >= 0 && file_write_at(fd, bytes, length, chunk * PARTIAL_CHUNK) &&
              file_write_at(partial->record_fd, &checksum, sizeof checksum,
                            sizeof(struct record_head) + chunk * sizeof checksum);
    if (ok) /* The disk starts now, so that the final sync is short. */
        sync_file_range(fd, (off_t)(chunk * PARTIAL_CHUNK), (off_t)length, SYNC_FILE_RANGE_WRITE);
    if ((fd >= 0 && close(fd) != 0) || !ok)
        return cannot_write(partial, err);
    partial->checksums[chunk] = checksum;
    partial->missing--;
    return true;
}

static bool sync_at(int folder_fd, const char *name)
{
    int fd = openat(folder_fd, name, O_RDONLY | O_CLOEXEC);
    bool ok = fd >= 0 && fsync(fd) == 0;
    if (fd >= 0)
        close(fd);
    return ok;
}

bool partial_publish_if_whole(struct partial *partial, struct error *err)
{
    if (partial->published || partial->missing > 0)
        return true;
    const char *name = partial->file->name;
    char parent[PATH_MAX] = ".";
    for (const char *slash = name; (slash = strchr(slash, '/')); slash++)
        if (text_copy((struct text){name, (size_t)(slash - name)}, parent, sizeof parent))
            mkdirat(partial->folder_fd, parent, 0777); /* A failure shows in the renaming. */
    if (!sync_at(partial->folder_fd, partial->data_name) ||
        renameat(partial->folder_fd, partial->data_name, partial->folder_fd, name) != 0)
        return cannot_write(partial, err);
    sync_at(partial->folder_fd, parent); /* Not every file system can sync a folder. */
    partial->published = true;
    return true;
}
