/* A library for LD_PRELOAD that makes disk calls fail or hang; disk_faults.py drives it.
 *
 * $DISK_FAULTS names a file that is read at every call, so rules change at run time. A rule is a
 * line "ID CALLS EFFECT AFTER TIMES PATH". It covers the listed calls on paths that start with
 * PATH, lets AFTER of them pass, and then has its effect TIMES times, or always if that is -1. Each
 * effect adds a line "ID CALL PATH" to $DISK_FAULTS.hits. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* Any other effect is an errno. */
enum {
    PASS = 0,
    HANG = -1,
    GARBLE = -2,
    SHORT = -3 /* A read or a write does half of what it was asked. */
};

enum {
    RULE_IDS = 65536,
    RULES_SIZE = 4096,
    HANG_POLL_US = 5000
};

#define NEXT(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static atomic_long matches[RULE_IDS];

/* The library's own files go by system calls, which do not come back here. */
static void read_rules(const char *file, char rules[static RULES_SIZE])
{
    long fd = syscall(SYS_openat, AT_FDCWD, file, O_RDONLY | O_CLOEXEC);
    long length = fd >= 0 ? syscall(SYS_read, fd, rules, RULES_SIZE - 1) : 0;
    rules[length > 0 ? length : 0] = '\0';
    if (fd >= 0)
        syscall(SYS_close, fd);
}

static void note_hit(const char *file, long id, const char *call, const char *path)
{
    char text[2 * PATH_MAX];
    snprintf(text, sizeof text, "%s.hits", file);
    long fd = syscall(SYS_openat, AT_FDCWD, text, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (fd < 0)
        return;
    syscall(SYS_write, fd, text, snprintf(text, sizeof text, "%ld %s %s\n", id, call, path));
    syscall(SYS_close, fd);
}

static void full_path(int fd, const char *name, char path[static PATH_MAX])
{
    char link[32] = "/proc/self/cwd";
    if (fd != AT_FDCWD)
        snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    long length = name[0] == '/' ? 0 : syscall(SYS_readlinkat, AT_FDCWD, link, path, PATH_MAX - 1);
    length = length > 0 ? length : 0;
    snprintf(path + length, (size_t)(PATH_MAX - length), "%s%s", length && *name ? "/" : "", name);
}

/* Of the first rule that applies. A call that hangs by the rule *id goes on while that is there. */
static int find_effect(const char *file, char *rules, const char *call, const char *path, long *id)
{
    for (char *line; (line = strsep(&rules, "\n")) && *line;) {
        long rule = strtol(line, &line, 10);
        line++;
        const char *calls = strsep(&line, " ");
        int effect = (int)strtol(line, &line, 10);
        long after = strtol(line, &line, 10);
        long times = strtol(line, &line, 10);
        if (rule == *id)
            return effect;
        const char *prefix = line + 1;
        if (!strstr(calls, call) || strncmp(path, prefix, strlen(prefix)) != 0)
            continue;
        long seen = matches[rule % RULE_IDS]++;
        if (seen >= after && (times < 0 || seen < after + times)) {
            note_hit(file, rule, call, path);
            *id = rule;
            return effect;
        }
    }
    return PASS;
}

static int await_effect(const char *call, int fd, const char *name)
{
    const char *file = getenv("DISK_FAULTS"); /* NOLINT(concurrency-mt-unsafe) */
    int number = errno;
    int effect = PASS;
    char rules[RULES_SIZE];
    char path[PATH_MAX];
    for (long id = -1; file; usleep(HANG_POLL_US)) {
        read_rules(file, rules);
        if (rules[0])
            full_path(fd, name, path);
        effect = find_effect(file, rules, call, path, &id);
        if (effect != HANG)
            break;
    }
    errno = effect > 0 ? effect : number;
    return effect;
}

static bool fails(const char *call, int fd, const char *name)
{
    return await_effect(call, fd, name) > 0;
}

static size_t allowed(int effect, size_t length)
{
    return effect == SHORT ? (length + 1) / 2 : length;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, clang-analyzer-valist.*) */

static int open_with(int folder, const char *name, int flags, va_list more)
{
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(more, mode_t) : 0;
    return fails("open", folder, name) ? -1 : NEXT(openat64)(folder, name, flags, mode);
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

ssize_t pread64(int fd, void *data, size_t length, off64_t offset)
{
    int effect = await_effect("read", fd, "");
    ssize_t count = effect > 0 ? -1 : NEXT(pread64)(fd, data, allowed(effect, length), offset);
    if (effect == GARBLE && count > 0)
        memset(data, 0x5a, (size_t)count);
    return count;
}

ssize_t pwrite64(int fd, const void *data, size_t length, off64_t offset)
{
    int effect = await_effect("write", fd, "");
    return effect > 0 ? -1 : NEXT(pwrite64)(fd, data, allowed(effect, length), offset);
}

char *realpath(const char *name, char *out)
{
    return fails("stat", AT_FDCWD, name) ? NULL : NEXT(realpath)(name, out);
}

/* What _FORTIFY_SOURCE calls in its place. */
char *__realpath_chk(const char *name, char *out, size_t room);
char *__realpath_chk(const char *name, char *out, size_t room)
{
    return fails("stat", AT_FDCWD, name) ? NULL : NEXT(__realpath_chk)(name, out, room);
}

FILE *fopen64(const char *name, const char *mode)
{
    return fails("open", AT_FDCWD, name) ? NULL : NEXT(fopen64)(name, mode);
}

DIR *opendir(const char *name)
{
    return fails("list", AT_FDCWD, name) ? NULL : NEXT(opendir)(name);
}

struct dirent64 *readdir64(DIR *listing)
{
    return fails("list", dirfd(listing), "") ? NULL : NEXT(readdir64)(listing);
}

/* No sync reaches the device: on a busy one it could outlast a test's short disk_timeout. */
int fsync(int fd)
{
    return fails("sync", fd, "") ? -1 : 0;
}

int fdatasync(int fd)
{
    return fsync(fd);
}

#define WRAP(type, function, parameters, arguments, call, fd, name)   \
    type function parameters                                          \
    {                                                                 \
        return fails(call, fd, name) ? -1 : NEXT(function) arguments; \
    }

/* clang-format off */
WRAP(ssize_t, preadv64v2, (int fd, const struct iovec *parts, int count, off64_t at, int flags), (fd, parts, count, at, flags), "read", fd, "")
WRAP(int, flock, (int fd, int how), (fd, how), "open", fd, "")
WRAP(int, ftruncate64, (int fd, off64_t length), (fd, length), "write", fd, "")
WRAP(int, fallocate64, (int fd, int mode, off64_t at, off64_t length), (fd, mode, at, length), "punch", fd, "")
WRAP(int, rename, (const char *from, const char *to), (from, to), "rename", AT_FDCWD, to)
WRAP(int, renameat, (int source, const char *from, int fd, const char *to), (source, from, fd, to), "rename", fd, to)
WRAP(int, unlink, (const char *name), (name), "remove", AT_FDCWD, name)
WRAP(int, unlinkat, (int fd, const char *name, int flags), (fd, name, flags), "remove", fd, name)
WRAP(int, mkdir, (const char *name, mode_t mode), (name, mode), "mkdir", AT_FDCWD, name)
WRAP(int, mkdirat, (int fd, const char *name, mode_t mode), (fd, name, mode), "mkdir", fd, name)
WRAP(int, fstat64, (int fd, struct stat64 *out), (fd, out), "stat", fd, "")
WRAP(int, fstatat64, (int fd, const char *name, struct stat64 *out, int flags), (fd, name, out, flags), "stat", fd, name)
WRAP(int, fstatvfs64, (int fd, struct statvfs64 *out), (fd, out), "stat", fd, "")
/* clang-format on */

/* NOLINTEND(readability-inconsistent-declaration-parameter-name, clang-analyzer-valist.*) */
