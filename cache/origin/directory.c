#include "cache/origin/directory.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/metrics.h"
#include "cache/origin/content_type.h"
#include "cache/parts.h"

enum {
    THREADS_MAX = 16,
    SETTLE_TRIES = 3
};
/* A file can change again without its times changing until their clock has moved on. That clock
 * ticks with the kernel's, or, where times have no fraction, in seconds. */
#define FINE_SETTLE_MS 20
#define COARSE_SETTLE_MS 2000

struct directory {
    struct source source;
    struct origin *origin;
    struct pool *pool;
    atomic_bool is_closing;
};

struct job {
    struct task task;
    struct directory *directory;
    struct lookup *lookup;
    struct fill *fill;
};

/* Opens a path that has no symlinks left, and fails if one has appeared since it was resolved. */
static int open_beneath(const char *root, char *path)
{
    int fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    while (fd >= 0 && path) {
        const char *name = strsep(&path, "/");
        int flags = path ? O_PATH | O_DIRECTORY : O_RDONLY | O_NONBLOCK | O_NOCTTY;
        int child = openat(fd, name, flags | O_NOFOLLOW | O_CLOEXEC);
        int number = errno;
        close(fd);
        errno = number;
        fd = child;
    }
    return fd;
}

static bool explain(const struct origin *origin, struct text path, int number, struct error *err)
{
    const char *name = origin->name.data;
    if (number == ENOENT || number == ENOTDIR || number == ENAMETOOLONG || number == ELOOP ||
        number == ENXIO)
        return error_set(err, ERROR_NOT_FOUND, "origin %s has no object %s", name, path.data);
    error_errno(err, number, "origin %s cannot read %s", name, path.data);
    err->kind = number == EACCES || number == EPERM ? ERROR_FORBIDDEN : ERROR_UPSTREAM;
    return false;
}

/* Not every hidden file: models have .gitattributes, .metadata and .zarray. */
bool directory_withholds(struct text path)
{
    static const char *const secrets[] = {".env",      ".envrc", ".git-credentials",
                                          ".htpasswd", ".netrc", ".s3cfg"};
    struct text name = TEXT("");
    while (text_split(&path, '/', &name) && path.data)
        if (text_skip(&name, TEXT(".")) || text_equals(name, TEXT("lost+found")))
            return true;
    for (size_t i = 0; i < COUNT_OF(secrets); i++)
        if (text_equals_nocase(name, text_of(secrets[i])))
            return true;
    return name.length >= 5 && strncasecmp(name.data, ".env.", 5) == 0;
}

/* The root is resolved each time, since deployments switch it by a symlink. */
int directory_open_path(const struct origin *origin, struct text path, struct stat *status,
                        struct error *err)
{
    char root[PATH_MAX];
    char named[PATH_MAX + OBJECT_PATH_MAX + 2];
    char resolved[PATH_MAX];
    if (directory_withholds(path)) {
        error_set(err, ERROR_NOT_FOUND,
                  "origin %s has no object %s: a directory's hidden folders, and files such as "
                  ".env, are not served",
                  origin->name.data, path.data);
        return -1;
    }
    if (!realpath(origin->settings->url, root)) {
        error_errno(err, errno, "origin %s cannot open its directory", origin->name.data);
        err->kind = ERROR_UPSTREAM;
        return -1;
    }
    snprintf(named, sizeof named, "%s/%s", root, path.data);
    if (!realpath(named, resolved)) {
        explain(origin, path, errno, err);
        return -1;
    }
    /* What lies outside gets the same answer as what does not exist, which gives nothing away. */
    size_t root_length = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (strcmp(resolved, root) == 0)
        snprintf(resolved + root_length, sizeof resolved - root_length, "/.");
    errno = ENOENT;
    int fd = strncmp(resolved, root, root_length) == 0 && resolved[root_length] == '/'
                 ? open_beneath(root, resolved + root_length + 1)
                 : -1;
    if (fd >= 0 && fstat(fd, status) == 0)
        return fd;
    explain(origin, path, errno, err);
    if (fd >= 0)
        close(fd);
    return -1;
}

static int open_object(const struct origin *origin, struct text path, struct stat *status,
                       struct error *err)
{
    int fd = directory_open_path(origin, path, status, err);
    if (fd < 0 || S_ISREG(status->st_mode))
        return fd;
    close(fd);
    explain(origin, path, ENOENT, err);
    return -1;
}

/* No inode or device, which differ between the hosts of a shared file system. */
static struct text validator_of(const struct stat *status, char out[static VALIDATOR_MAX])
{
    snprintf(out, VALIDATOR_MAX, "d%lld.%ld-%lld.%ld", (long long)status->st_mtim.tv_sec,
             status->st_mtim.tv_nsec, (long long)status->st_ctim.tv_sec, status->st_ctim.tv_nsec);
    return text_of(out);
}

/* The file is checked after reading, so that bytes of a change in between are never published. */
static bool read_checked(int fd, struct fill *fill, struct error *err)
{
    const struct version *version = fill->version;
    size_t length = fill->end - fill->position;
    bool is_read =
        file_read_at(fd, fill->bytes + (fill->position - fill->offset), length, fill->position);
    int number = errno;
    struct stat status;
    char validator[VALIDATOR_MAX];
    if (fstat(fd, &status) != 0)
        return explain(version->origin, version->path, errno, err);
    if ((uint64_t)status.st_size != version->size ||
        !text_equals(validator_of(&status, validator), version->validator))
        return error_set(err, ERROR_CHANGED, "%s/%s changed while it was being read",
                         version->origin->name.data, version->path.data);
    origin_count_bytes(&version->origin->meter, is_read ? length : 0);
    return is_read || explain(version->origin, version->path, number, err);
}

/* Opening the file stands for a server's first byte. */
static int open_timed(struct origin *origin, struct text path, struct stat *status,
                      struct error *err)
{
    uint64_t began_ns = clock_ns();
    int fd = open_object(origin, path, status, err);
    origin_time_first_byte(&origin->meter, clock_ns() - began_ns);
    return fd;
}

static void count_if_failing(struct origin *origin, const struct error *err)
{
    if (err->kind == ERROR_UPSTREAM)
        origin_count_error(&origin->meter);
}

static void fetch_file(struct fill *fill)
{
    struct error err;
    struct stat status;
    int fd = open_timed(fill->version->origin, fill->version->path, &status, &err);
    if (fd >= 0 && read_checked(fd, fill, &err)) {
        fill_publish(fill, fill->end);
        fill_finish(fill);
    } else {
        err.kind = err.kind == ERROR_NOT_FOUND ? ERROR_CHANGED : err.kind;
        count_if_failing(fill->version->origin, &err);
        fill_fail(fill, &err);
    }
    if (fd >= 0)
        close(fd);
}

static uint64_t time_to_settle(const struct stat *status)
{
    int64_t age =
        clock_wall_ms() - (status->st_ctim.tv_sec * 1000 + status->st_ctim.tv_nsec / 1000000);
    int64_t needed = status->st_ctim.tv_nsec == 0 ? COARSE_SETTLE_MS : FINE_SETTLE_MS;
    return age > -needed && age < needed ? (uint64_t)(needed - age) : 0;
}

/* Clients distrust a date in the future, and the time of the last change is as stable. */
static int64_t modified_at(const struct stat *status)
{
    return status->st_mtim.tv_sec < status->st_ctim.tv_sec ? status->st_mtim.tv_sec
                                                           : status->st_ctim.tv_sec;
}

struct object *directory_describe(struct origin *origin, struct text path, uint64_t generation,
                                  const struct stat *status, struct error *err)
{
    const struct settings *settings = origin->cache->settings;
    char validator[VALIDATOR_MAX];
    struct version_spec spec = {.origin = origin,
                                .path = path,
                                .validator = validator_of(status, validator),
                                .size = (uint64_t)status->st_size,
                                .access = ACCESS_RANGES,
                                .generation = generation};
    struct version *version = version_open(&spec, true, err);
    if (!version)
        return NULL;
    char date[HTTP_DATE_SIZE];
    struct text headers[OBJECT_HEADER_COUNT] = {[OBJECT_LAST_MODIFIED] =
                                                    http_date_format(modified_at(status), date),
                                                [OBJECT_CONTENT_TYPE] = content_type_of_path(path)};
    struct freshness freshness = {.born = clock_wall_ms(),
                                  .lifetime = (int64_t)settings->ttl,
                                  .if_error = (int64_t)settings->stale_if_error,
                                  .storable = true};
    struct object *object = object_create(version, &freshness, headers);
    version_release(version);
    if (!object)
        error_no_memory(err);
    return object;
}

/* A file that never settles is being written, and its reads will fail their check. */
static void look_up_file(struct lookup *lookup)
{
    struct error err;
    struct stat status = {0};
    for (int tries = 1;; tries++) {
        int fd = open_timed(lookup->origin, lookup->path, &status, &err);
        if (fd < 0) {
            count_if_failing(lookup->origin, &err);
            lookup_fail(lookup, &err);
            return;
        }
        close(fd);
        uint64_t wait = time_to_settle(&status);
        if (wait == 0 || tries == SETTLE_TRIES)
            break;
        clock_sleep_ms(wait);
    }
    struct object *object =
        directory_describe(lookup->origin, lookup->path, lookup->generation, &status, &err);
    if (object)
        lookup_finish(lookup, object, NULL);
    else
        lookup_fail(lookup, &err);
}

static void fail_job(const struct job *job, const struct error *failure)
{
    if (job->lookup)
        lookup_fail(job->lookup, failure);
    else
        fill_fail(job->fill, failure);
}

static void run_job(struct task *task)
{
    struct job *job = CONTAINER_OF(task, struct job, task);
    if (job->directory->is_closing) {
        fail_job(job, &source_closing);
    } else if (job->lookup || !fill_abandon(job->fill)) {
        uint64_t began_ns = clock_ns();
        origin_count_requests(&job->directory->origin->meter, 1);
        if (job->lookup)
            look_up_file(job->lookup);
        else
            fetch_file(job->fill);
        timing_observe(TIMING_ORIGIN_DURATION, clock_ns() - began_ns);
    }
    free(job);
}

static void submit(struct source *source, struct lookup *lookup, struct fill *fill)
{
    struct job wanted = {
        {.run = run_job}, CONTAINER_OF(source, struct directory, source), lookup, fill};
    struct job *job = malloc(sizeof *job);
    if (!job) {
        struct error err;
        error_no_memory(&err);
        fail_job(&wanted, &err);
        return;
    }
    *job = wanted;
    pool_submit(job->directory->pool, &job->task, fill ? fill->priority : PRIORITY_URGENT);
}

static void look_up(struct source *source, struct lookup *lookup)
{
    submit(source, lookup, NULL);
}

static void fetch(struct source *source, struct list *fills)
{
    for (struct list *link; (link = list_pop(fills));)
        submit(source, NULL, CONTAINER_OF(link, struct fill, link));
}

static bool list(struct source *source, struct listing *listing, struct error *err)
{
    struct origin *origin = CONTAINER_OF(source, struct directory, source)->origin;
    origin_count_requests(&origin->meter, 1);
    return directory_list(origin, listing, err);
}

static void close_directory(struct source *source)
{
    struct directory *directory = CONTAINER_OF(source, struct directory, source);
    directory->is_closing = true;
    pool_destroy(directory->pool);
    free(directory);
}

struct source *directory_source_open(struct origin *origin, struct error *err)
{
    struct directory *directory = calloc(1, sizeof *directory);
    if (!directory) {
        error_no_memory(err);
        return NULL;
    }
    directory->source =
        (struct source){.look_up = look_up, .fetch = fetch, .list = list, .close = close_directory};
    directory->origin = origin;
    directory->pool =
        pool_create("origin-read", min_u64(origin->settings->connections, THREADS_MAX), err);
    if (directory->pool)
        pool_count_waiting(directory->pool, METRIC_QUEUE_ORIGIN);
    if (directory->pool) {
        pool_favour_urgent(directory->pool, THREADS_MAX);
        return &directory->source;
    }
    free(directory);
    return NULL;
}
