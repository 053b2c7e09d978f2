/* Files on this machine. An open descriptor pins a file against being replaced, and its times show
 * whether it was written to. */
#include "shard/loader/source.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/clock.h"

#define PARCEL_MAX (16 * MIB)
#define DIRECT_ALIGNMENT (4 * KIB)
#define DIRECT_LEAST (256 * KIB) /* Below this, the kernel's read-ahead does better. */
#define SKIP_MAX (4 * KIB)       /* Copying this much costs about as much as a system call. */
#define BATCH_RUNS 512
#define FOLDER_DEPTH_MAX 32

struct local_source {
    struct loader_source base;
    int folder_fd;
};

struct local_file {
    struct source_file base;
    int fd;
    struct stat opened;
    atomic_bool refuses_direct;
};

static bool open_failed(struct error *err, int number)
{
    error_errno(err, number, "cannot open it");
    if (number == ENOENT || number == ENOTDIR)
        err->kind = ERROR_NOT_FOUND;
    else if (number == EACCES)
        err->kind = ERROR_FORBIDDEN;
    return false;
}

static uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static void local_close(struct source_file *base)
{
    struct local_file *file = CONTAINER_OF(base, struct local_file, base);
    if (file->fd >= 0)
        close(file->fd);
    free(file);
}

static bool open_regular(struct local_file *file, int folder_fd, const char *name,
                         struct error *err)
{
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    file->fd = openat(folder_fd, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file->fd < 0 || fstat(file->fd, &file->opened) != 0 || fcntl(file->fd, F_SETFL, 0) != 0)
        return open_failed(err, errno);
    if (!S_ISREG(file->opened.st_mode))
        return error_set(err, ERROR_INVALID, "it is not a regular file");
    /* Reads are large and exact. Read-ahead would only fetch what direct reads fetch again. */
    posix_fadvise(file->fd, 0, 0, POSIX_FADV_RANDOM);
    return true;
}

static struct source_file *local_open(struct loader_source *base, const char *name,
                                      const struct cancel *cancel, struct error *err)
{
    (void)cancel;
    struct local_file *file = calloc(1, sizeof *file);
    if (!file) {
        error_no_memory(err);
        return NULL;
    }
    if (!open_regular(file, CONTAINER_OF(base, struct local_source, base)->folder_fd, name, err)) {
        local_close(&file->base);
        return NULL;
    }
    const struct stat *status = &file->opened;
    uint64_t version[] = {status->st_ino, (uint64_t)status->st_size, nanoseconds(status->st_mtim),
                          nanoseconds(status->st_ctim)};
    file->base = (struct source_file){.size = (uint64_t)status->st_size,
                                      .identity = XXH3_64bits(version, sizeof version) | 1,
                                      .parcel_max = PARCEL_MAX,
                                      .gap_max = 256 * KIB};
    return &file->base;
}

static bool changed(struct error *err)
{
    return error_set(err, ERROR_CHANGED,
                     "the file changed while it was being loaded; load it again");
}

static bool check_unchanged(const struct local_file *file, struct error *err)
{
    struct stat now;
    if (fstat(file->fd, &now) != 0)
        return error_errno(err, errno, "cannot read it");
    const struct stat *then = &file->opened;
    /* Deleting or replacing a file moves its ctime, but leaves us the bytes that we opened. */
    bool relinked = now.st_nlink != then->st_nlink;
    if (now.st_size != then->st_size || nanoseconds(now.st_mtim) != nanoseconds(then->st_mtim) ||
        (!relinked && nanoseconds(now.st_ctim) != nanoseconds(then->st_ctim)))
        return changed(err);
    return true;
}

/* Asks for one byte without waiting. A miss brings that page in, so the place must differ from
 * load to load. mincore() would not do: it hides the pages of files that we may not write. */
static bool is_cold(const struct local_file *file, const struct parcel *parcel)
{
    uint64_t now = clock_ns();
    uint64_t at = parcel->start + XXH3_64bits(&now, sizeof now) % (parcel->end - parcel->start);
    char byte;
    struct iovec one = {&byte, 1};
    return preadv2(file->fd, &one, 1, (off_t)at, RWF_NOWAIT) < 0 && errno == EAGAIN;
}

static bool direct_wins(const struct local_file *file, const struct parcel *parcel)
{
    enum direct_io choice = file->base.source->options->direct_io;
    if (!parcel->scratch || choice == DIRECT_IO_NEVER || atomic_load(&file->refuses_direct))
        return false;
    /* Other ranks on this host want the rest of a strided slice's pages. */
    return choice == DIRECT_IO_ALWAYS ||
           (parcel->end - parcel->start >= DIRECT_LEAST && parcel->wants->slice.run_count == 1 &&
            is_cold(file, parcel));
}

/* Goes through the scratch buffer, since a tensor's offset in its file is not aligned. Stops at
 * the first trouble, and leaves the rest and the diagnosis to an ordinary read. */
static void read_direct(struct local_file *file, struct parcel *parcel)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file->fd);
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_DIRECT);
    while (fd >= 0 && parcel->start < parcel->end) {
        uint64_t from = round_down(parcel->start, DIRECT_ALIGNMENT);
        uint64_t length = round_up(parcel->end - from, DIRECT_ALIGNMENT);
        ssize_t got =
            pread(fd, parcel->scratch, min_u64(length, parcel->scratch_size), (off_t)from);
        if (got < 0 || from + (uint64_t)got <= parcel->start)
            break;
        parcel_put(parcel, parcel->scratch + (parcel->start - from),
                   min_u64(from + (uint64_t)got, parcel->end) - parcel->start);
    }
    if (parcel->start < parcel->end)
        atomic_store(&file->refuses_direct, true);
    if (fd >= 0)
        close(fd);
}

/* Lists where the next stretch of the file goes, up to a gap that is worth a new system call.
 * Moves the parcel to its first wanted byte. */
static int gather_runs(struct parcel *parcel, struct iovec runs[static BATCH_RUNS], void *skipped)
{
    size_t hint = 0;
    uint64_t offset = parcel->start;
    uint8_t *into;
    uint64_t length = parcel_next_run(parcel, &hint, &offset, &into);
    uint64_t first = length ? offset : parcel->end;
    int count = 0;
    while (length) {
        runs[count++] = (struct iovec){into, length};
        uint64_t end = offset += length;
        length = parcel_next_run(parcel, &hint, &offset, &into);
        if (offset - end > SKIP_MAX || count + 2 > BATCH_RUNS)
            break;
        if (length && offset > end)
            runs[count++] = (struct iovec){skipped, offset - end};
    }
    parcel_advance(parcel, first, 0);
    return count;
}

/* The kernel copies straight into place. */
static bool read_buffered(const struct local_file *file, struct parcel *parcel, struct error *err)
{
    if (parcel->wants->slice.run_count > 1 && is_cold(file, parcel))
        posix_fadvise(file->fd, (off_t)parcel->start, (off_t)(parcel->end - parcel->start),
                      POSIX_FADV_WILLNEED);
    struct iovec runs[BATCH_RUNS];
    char skipped[SKIP_MAX];
    for (int count; (count = gather_runs(parcel, runs, skipped)) > 0;) {
        ssize_t got = preadv(file->fd, runs, count, (off_t)parcel->start);
        if (got > 0)
            parcel_advance(parcel, parcel->start + (uint64_t)got, (uint64_t)got);
        else if (got == 0)
            return changed(err);
        else if (errno != EINTR)
            return error_errno(err, errno, "cannot read it");
    }
    return true;
}

static bool local_read(struct source_file *base, struct parcel *parcel, struct error *err)
{
    struct local_file *file = CONTAINER_OF(base, struct local_file, base);
    if (!cancel_check(parcel->cancel, err))
        return false;
    if (direct_wins(file, parcel))
        read_direct(file, parcel);
    return (parcel->start == parcel->end || read_buffered(file, parcel, err)) &&
           check_unchanged(file, err);
}

/* NOLINTBEGIN(misc-no-recursion): the depth is bounded. */
static bool list_folder(int root, const char *prefix, int depth, struct name_list *out,
                        struct error *err);

/* A negative depth leaves subfolders out. */
static bool list_entry(int root, const char *prefix, const char *name, int depth,
                       struct name_list *out, struct error *err)
{
    char path[PATH_MAX];
    if (depth > FOLDER_DEPTH_MAX ||
        snprintf(path, sizeof path, "%s%s%s", prefix, *prefix ? "/" : "", name) >= PATH_MAX)
        return error_set(err, ERROR_LIMIT, "folders are nested too deeply at %s", prefix);
    struct stat status;
    /* A broken link is listed, so that opening it says what is wrong. */
    if (fstatat(root, path, &status, 0) != 0 || S_ISREG(status.st_mode))
        return name_list_add(out, path, err);
    return !S_ISDIR(status.st_mode) || depth < 0 || list_folder(root, path, depth + 1, out, err);
}

static bool list_folder(int root, const char *prefix, int depth, struct name_list *out,
                        struct error *err)
{
    struct dirent **entries;
    int count = scandirat(root, *prefix ? prefix : ".", &entries, NULL, NULL);
    if (count < 0)
        return error_errno(err, errno, "cannot list %s", *prefix ? prefix : "the folder");
    bool ok = true;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        ok = ok && (name[0] == '.' || list_entry(root, prefix, name, depth, out, err));
        free(entries[i]);
    }
    free(entries);
    return ok;
}
/* NOLINTEND(misc-no-recursion) */

static bool local_list(struct loader_source *base, bool deep, const struct cancel *cancel,
                       struct name_list *out, struct error *err)
{
    (void)cancel;
    int root = CONTAINER_OF(base, struct local_source, base)->folder_fd;
    return list_folder(root, "", deep ? 0 : -1, out, err) || error_wrap(err, "%s", base->folder);
}

static void local_destroy(struct loader_source *base)
{
    struct local_source *source = CONTAINER_OF(base, struct local_source, base);
    if (source->folder_fd >= 0)
        close(source->folder_fd);
    free(source);
}

static const struct loader_source_ops local_ops = {
    .open = local_open,
    .close = local_close,
    .read = local_read,
    .list = local_list,
    .destroy = local_destroy,
};

static bool locate(struct local_source *source, const char *path, struct error *err)
{
    struct stat status;
    if (stat(path, &status) != 0) {
        if (errno == ENOENT && path[strcspn(path, ":/")] == ':')
            return error_set(err, ERROR_NOT_FOUND,
                             "there is no such file; a URL starts with http://");
        return open_failed(err, errno);
    }
    struct loader_source *base = &source->base;
    const char *slash = strrchr(path, '/');
    const char *leaf = slash ? slash + 1 : path;
    if (!S_ISDIR(status.st_mode)) {
        base->folder = strndup(path, (size_t)(leaf - path));
        if (!(base->leaf = strdup(leaf)))
            return error_no_memory(err);
    } else if (asprintf(&base->folder, "%s%s", path, *leaf ? "/" : "") < 0) {
        base->folder = NULL;
    }
    if (!base->folder)
        return error_no_memory(err);
    source->folder_fd = open(*base->folder ? base->folder : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    return source->folder_fd >= 0 || open_failed(err, errno);
}

struct loader_source *local_source_create(const char *path, struct loader_options *options,
                                          struct error *err)
{
    struct local_source *source = calloc(1, sizeof *source);
    if (!source) {
        error_no_memory(err);
        return NULL;
    }
    source->folder_fd = -1;
    source->base.ops = &local_ops;
    source->base.options = options;
    /* More than the cores, so that the disk's queue stays full while some of them copy. */
    source->base.workers = source_pick_workers(options->threads, options->connections, 2, 8, 32);
    if (!locate(source, path, err)) {
        error_wrap(err, "%s", path);
        source_destroy(&source->base);
        return NULL;
    }
    return &source->base;
}
