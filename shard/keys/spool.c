#include "shard/keys/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/clock.h"
#include "base/file.h"

struct spool {
    int fd;
    const char *folder;
    bool to_publish;
    char name[PATH_MAX]; /* Empty while it has none. */
    uint64_t flushed;
    size_t used;
    uint8_t buffer[SPOOL_BUFFER];
};

static bool invent_name(const struct spool *spool, char name[static PATH_MAX])
{
    uint64_t unique = scramble(clock_ns() ^ (uintptr_t)spool ^ (uint64_t)getpid() << 40);
    errno = ENAMETOOLONG;
    return snprintf(name, PATH_MAX, "%s/.nearshard-pack-%016" PRIx64, spool->folder, unique) <
           PATH_MAX;
}

static int create_file(struct spool *spool)
{
    mode_t mode = spool->to_publish ? 0666 : 0600;
    /* Only /proc can give such a file a name. */
    if (!spool->to_publish || access("/proc/self/fd", X_OK) == 0) {
        int fd = open(spool->folder, O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
        if (fd >= 0 || (errno != EOPNOTSUPP && errno != EISDIR))
            return fd;
    }
    char name[PATH_MAX];
    int fd =
        invent_name(spool, name) ? open(name, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode) : -1;
    if (fd >= 0 && (spool->to_publish || unlink(name) != 0))
        memcpy(spool->name, name, sizeof name);
    return fd;
}

struct spool *spool_open(const char *folder, bool to_publish, struct error *err)
{
    struct spool *spool = calloc(1, sizeof *spool);
    if (!spool) {
        error_no_memory(err);
        return NULL;
    }
    spool->folder = folder;
    spool->to_publish = to_publish;
    spool->fd = create_file(spool);
    if (spool->fd >= 0)
        return spool;
    error_errno(err, errno, "create a file in %s", folder);
    free(spool);
    return NULL;
}

void spool_close(struct spool *spool)
{
    if (!spool)
        return;
    close(spool->fd);
    if (spool->name[0])
        unlink(spool->name);
    free(spool);
}

bool spool_flush(struct spool *spool, struct error *err)
{
    if (!file_write_at(spool->fd, spool->buffer, spool->used, spool->flushed))
        return error_errno(err, errno, "write %s in %s",
                           spool->to_publish ? "the table" : "a working file", spool->folder);
    /* Starts the disk's work early, so that the final sync is short. */
    if (spool->to_publish && spool->used > 0)
        sync_file_range(spool->fd, (off_t)spool->flushed, (off_t)spool->used,
                        SYNC_FILE_RANGE_WRITE);
    spool->flushed += spool->used;
    spool->used = 0;
    return true;
}

uint8_t *spool_extend(struct spool *spool, size_t length, struct error *err)
{
    if (length > SPOOL_BUFFER - spool->used && !spool_flush(spool, err))
        return NULL;
    spool->used += length;
    return spool->buffer + spool->used - length;
}

bool spool_append(struct spool *spool, const void *data, size_t length, struct error *err)
{
    uint8_t *room = spool_extend(spool, length, err);
    if (room)
        memcpy(room, data, length);
    return room != NULL;
}

uint64_t spool_position(const struct spool *spool)
{
    return spool->flushed + spool->used;
}

bool spool_seek(struct spool *spool, uint64_t position, struct error *err)
{
    if (!spool_flush(spool, err))
        return false;
    spool->flushed = position;
    return true;
}

bool spool_read_at(const struct spool *spool, void *data, size_t length, uint64_t offset,
                   struct error *err)
{
    return file_read_at(spool->fd, data, length, offset) ||
           error_errno(err, errno, "read a working file in %s", spool->folder);
}

static bool give_name(struct spool *spool)
{
    char link[32], name[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", spool->fd);
    if (!invent_name(spool, name) || linkat(AT_FDCWD, link, AT_FDCWD, name, AT_SYMLINK_FOLLOW) != 0)
        return false;
    memcpy(spool->name, name, sizeof name);
    return true;
}

bool spool_publish(struct spool *spool, uint64_t size, const char *path, struct error *err)
{
    if (!spool_flush(spool, err))
        return false;
    if (ftruncate(spool->fd, (off_t)size) != 0 || fsync(spool->fd) != 0 ||
        (!spool->name[0] && !give_name(spool)) || rename(spool->name, path) != 0)
        return error_errno(err, errno, "write %s", path);
    spool->name[0] = '\0';
    int folder = open(spool->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* Some file systems cannot sync a folder, and some folders cannot be read. */
    bool ok = folder < 0 || fsync(folder) == 0 || errno == EINVAL ||
              error_errno(err, errno, "%s is in place, but may not outlast a crash", path);
    if (folder >= 0)
        close(folder);
    return ok;
}

static bool refill(struct spool_reader *reader, size_t length, struct error *err)
{
    if (!reader->buffer && !(reader->buffer = malloc(reader->capacity)))
        return error_no_memory(err);
    size_t kept = reader->filled - reader->at;
    size_t count = min_u64(reader->capacity - kept, reader->end - reader->offset);
    if (kept + count < length)
        return error_errno(err, ENODATA, "read a working file in %s", reader->spool->folder);
    memmove(reader->buffer, reader->buffer + reader->at, kept);
    reader->at = 0;
    reader->filled = kept + count;
    reader->offset += count;
    return spool_read_at(reader->spool, reader->buffer + kept, count, reader->offset - count, err);
}

const uint8_t *spool_take(struct spool_reader *reader, size_t length, struct error *err)
{
    if (length > reader->filled - reader->at && !refill(reader, length, err))
        return NULL;
    reader->at += length;
    return reader->buffer + reader->at - length;
}

void spool_reader_free(struct spool_reader *reader)
{
    free(reader->buffer);
    reader->buffer = NULL;
}
