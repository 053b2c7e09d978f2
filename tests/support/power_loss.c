/* A library for LD_PRELOAD that records every change to the files of one folder, and every sync.
 * power_loss.py works out from that what a loss of power could leave.
 *
 * $POWER_JOURNAL names the journal, and $POWER_VOLUME the folder. The journal's first word is a
 * fuse: while it is above 0 each sync lowers it, and the one that makes it 0 kills the process
 * instead. Entries follow, each with its data. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum kind {
    WRITE,
    RESIZE,
    PUNCH,
    SYNC,
    CREATE,
    MAKE_FOLDER,
    REMOVE,
    RENAME
};

struct entry {
    uint64_t kind;
    uint64_t inode;  /* Of the file, or of the folder that has the name. */
    uint64_t first;  /* An offset, a size, a new inode, or the folder that a rename leads to. */
    uint64_t second; /* A hole's length. */
    uint64_t length; /* Of the data: bytes, a name, or two names with a slash between. */
};

#define NEXT(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

/* Held over a call and its entry, so that the journal has the order in which they took effect. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const char *volume;
static int journal = -1;
static off64_t journal_end = sizeof(uint64_t);

__attribute__((constructor)) static void open_journal(void)
{
    const char *path = getenv("POWER_JOURNAL"); /* NOLINT(concurrency-mt-unsafe) */
    volume = getenv("POWER_VOLUME");            /* NOLINT(concurrency-mt-unsafe) */
    if (!path || !volume || (journal = NEXT(open64)(path, O_RDWR | O_CLOEXEC)) < 0)
        abort();
}

static void append(const void *data, size_t length)
{
    if (NEXT(pwrite64)(journal, data, length, journal_end) != (ssize_t)length)
        abort();
    journal_end += (off64_t)length;
}

/* Takes the lock if the file, or the name in that folder, is on the volume. */
static bool begin(int fd, const char *name)
{
    char link[32];
    char path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (name[0] != '/' && readlink(link, path, sizeof path - 1) < 0)
        return false;
    if (strncmp(name[0] == '/' ? name : path, volume, strlen(volume)) != 0)
        return false;
    pthread_mutex_lock(&lock);
    return true;
}

static void record(struct entry entry, const void *data)
{
    int number = errno;
    append(&entry, sizeof entry);
    append(data, entry.length);
    errno = number;
}

static void end(bool is_done, struct entry entry, const void *data)
{
    if (is_done)
        record(entry, data);
    pthread_mutex_unlock(&lock);
}

/* 0 if there is no such file. An empty name is the file itself. */
static uint64_t inode_of(int fd, const char *name)
{
    int number = errno;
    struct stat64 status;
    bool is_there = fstatat64(fd, name, &status, AT_EMPTY_PATH) == 0;
    errno = number;
    return is_there ? status.st_ino : 0;
}

static uint64_t parent_of(int fd, const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", name);
    return inode_of(fd, dirname(path)); /* NOLINT(concurrency-mt-unsafe): glibc's is safe */
}

static const char *last_part(const char *name)
{
    const char *slash = strrchr(name, '/');
    return slash ? slash + 1 : name;
}

static void end_naming(bool is_done, enum kind kind, int fd, const char *name)
{
    const char *part = last_part(name);
    end(is_done, (struct entry){kind, parent_of(fd, name), inode_of(fd, name), 0, strlen(part)},
        part);
}

/* The real call is left out: only the journal decides what survives. */
static int record_sync(int fd)
{
    uint64_t fuse = 0;
    if (pread64(journal, &fuse, sizeof fuse, 0) == sizeof fuse && fuse > 0) {
        if (--fuse == 0)
            raise(SIGKILL);
        NEXT(pwrite64)(journal, &fuse, sizeof fuse, 0);
    }
    end(true, (struct entry){.kind = SYNC, .inode = inode_of(fd, "")}, "");
    return 0;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, clang-analyzer-valist.*) */

static int open_with(int folder, const char *name, int flags, va_list more)
{
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(more, mode_t) : 0;
    if (!(flags & (O_CREAT | O_TRUNC)) || !begin(folder, name))
        return NEXT(openat64)(folder, name, flags, mode);
    uint64_t inode = inode_of(folder, name);
    int fd = NEXT(openat64)(folder, name, flags, mode);
    if (inode == 0)
        end_naming(fd >= 0, CREATE, folder, name);
    else
        end(fd >= 0 && flags & O_TRUNC, (struct entry){.kind = RESIZE, .inode = inode}, "");
    return fd;
}

int open64(const char *name, int flags, ...)
{
    va_list more;
    va_start(more, flags);
    int fd = open_with(AT_FDCWD, name, flags, more);
    va_end(more);
    return fd;
}

int openat64(int folder, const char *name, int flags, ...)
{
    va_list more;
    va_start(more, flags);
    int fd = open_with(folder, name, flags, more);
    va_end(more);
    return fd;
}

ssize_t pwrite64(int fd, const void *data, size_t length, off64_t at)
{
    bool is_ours = begin(fd, "");
    ssize_t count = NEXT(pwrite64)(fd, data, length, at);
    if (is_ours)
        end(count > 0, (struct entry){WRITE, inode_of(fd, ""), at, 0, count}, data);
    return count;
}

int ftruncate64(int fd, off64_t size)
{
    bool is_ours = begin(fd, "");
    int result = NEXT(ftruncate64)(fd, size);
    if (is_ours)
        end(result == 0, (struct entry){RESIZE, inode_of(fd, ""), size, 0, 0}, "");
    return result;
}

int fallocate64(int fd, int mode, off64_t at, off64_t length)
{
    bool is_ours = mode & FALLOC_FL_PUNCH_HOLE && begin(fd, "");
    int result = NEXT(fallocate64)(fd, mode, at, length);
    if (is_ours)
        end(result == 0, (struct entry){PUNCH, inode_of(fd, ""), at, length, 0}, "");
    return result;
}

int fsync(int fd)
{
    return begin(fd, "") ? record_sync(fd) : NEXT(fsync)(fd);
}

int fdatasync(int fd)
{
    return begin(fd, "") ? record_sync(fd) : NEXT(fdatasync)(fd);
}

int mkdirat(int folder, const char *name, mode_t mode)
{
    bool is_ours = begin(folder, name);
    int result = NEXT(mkdirat)(folder, name, mode);
    if (is_ours)
        end_naming(result == 0, MAKE_FOLDER, folder, name);
    return result;
}

int mkdir(const char *name, mode_t mode)
{
    return mkdirat(AT_FDCWD, name, mode);
}

int unlinkat(int folder, const char *name, int flags)
{
    bool is_ours = begin(folder, name);
    int result = NEXT(unlinkat)(folder, name, flags);
    if (is_ours)
        end_naming(result == 0, REMOVE, folder, name);
    return result;
}

int unlink(const char *name)
{
    return unlinkat(AT_FDCWD, name, 0);
}

int renameat(int source, const char *from, int folder, const char *to)
{
    if (!begin(folder, to))
        return NEXT(renameat)(source, from, folder, to);
    int result = NEXT(renameat)(source, from, folder, to);
    char names[2 * NAME_MAX + 2];
    snprintf(names, sizeof names, "%s/%s", last_part(from), last_part(to));
    end(result == 0,
        (struct entry){RENAME, parent_of(source, from), parent_of(folder, to), 0, strlen(names)},
        names);
    return result;
}

int rename(const char *from, const char *to)
{
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name, clang-analyzer-valist.*) */
