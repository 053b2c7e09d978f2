#include "cache/disk/watch.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/metrics.h"

static _Thread_local struct watch *own_watch;

void watch_begin(struct watch *watch, struct disk *disk, struct rescue *rescue)
{
    *watch = (struct watch){.disk = disk, .rescue = rescue};
    own_watch = watch;
    pthread_mutex_lock(&disk->lock);
    list_append(&disk->watches, &watch->link);
    pthread_mutex_unlock(&disk->lock);
}

bool watch_end(struct watch *watch)
{
    struct disk *disk = watch->disk;
    pthread_mutex_lock(&disk->lock);
    while (watch->is_being_rescued)
        pthread_cond_wait(&disk->news, &disk->lock);
    list_remove(&watch->link);
    pthread_mutex_unlock(&disk->lock);
    own_watch = NULL;
    if (watch->is_stuck)
        metric_add(METRIC_DISK_CALLS_STUCK, -1);
    return !(watch->is_stuck && watch->rescue);
}

static void restart_own_watch(bool is_paused)
{
    if (!own_watch)
        return;
    pthread_mutex_lock(&own_watch->disk->lock);
    own_watch->age_ms = 0;
    own_watch->is_paused = is_paused;
    pthread_mutex_unlock(&own_watch->disk->lock);
}

void watch_note_progress(void)
{
    restart_own_watch(false);
}

bool watches_age(struct disk *disk, uint64_t ms, uint64_t limit_ms)
{
    bool is_overdue = false;
    pthread_mutex_lock(&disk->lock);
    LIST_EACH (link, &disk->watches) {
        struct watch *watch = CONTAINER_OF(link, struct watch, link);
        watch->age_ms += watch->is_paused ? 0 : ms;
        is_overdue |= watch->age_ms > limit_ms && !watch->is_stuck;
    }
    pthread_mutex_unlock(&disk->lock);
    return is_overdue;
}

void watches_give_up(struct disk *disk)
{
    pthread_mutex_lock(&disk->lock);
    for (struct list *link = disk->watches.next; link != &disk->watches; link = link->next) {
        struct watch *watch = CONTAINER_OF(link, struct watch, link);
        if (watch->is_stuck)
            continue;
        watch->is_stuck = true;
        metric_add(METRIC_DISK_CALLS_STUCK, 1);
        if (!watch->rescue)
            continue;
        watch->is_being_rescued = true;
        pthread_mutex_unlock(&disk->lock);
        watch->rescue->run(watch->rescue);
        pthread_mutex_lock(&disk->lock);
        watch->is_being_rescued = false;
        pthread_cond_broadcast(&disk->news);
    }
    pthread_mutex_unlock(&disk->lock);
}

/* Freed by its caller if that sees it end, and otherwise by the disk's thread. */
struct call {
    struct task task;
    struct disk *disk;
    const struct call_kind *kind;
    bool is_done, is_abandoned;
    max_align_t state[];
};

static bool dispose(const struct call_kind *kind, void *state, int number)
{
    if (kind->dispose)
        kind->dispose(state);
    errno = number;
    return false;
}

static void run_call(struct task *task)
{
    struct call *call = CONTAINER_OF(task, struct call, task);
    struct disk *disk = call->disk;
    struct watch watch;
    watch_begin(&watch, disk, NULL);
    pthread_mutex_lock(&disk->lock);
    bool is_abandoned = call->is_abandoned;
    pthread_mutex_unlock(&disk->lock);
    if (!is_abandoned)
        call->kind->run(disk, call->state);
    pthread_mutex_lock(&disk->lock);
    is_abandoned = call->is_abandoned;
    call->is_done = true;
    pthread_mutex_unlock(&disk->lock);
    pthread_cond_broadcast(&disk->news);
    if (is_abandoned) {
        dispose(call->kind, call->state, 0);
        free(call);
    }
    watch_end(&watch);
}

static bool await_call(struct call *call, uint64_t outages)
{
    struct disk *disk = call->disk;
    restart_own_watch(true);
    pthread_mutex_lock(&disk->lock);
    while (!call->is_done && disk->outages == outages)
        pthread_cond_wait(&disk->news, &disk->lock);
    bool is_done = call->is_done;
    call->is_abandoned = !is_done;
    pthread_mutex_unlock(&disk->lock);
    restart_own_watch(false);
    return is_done;
}

bool disk_call(struct disk *disk, const struct call_kind *kind, void *state)
{
    uint64_t outages = disk->outages;
    if (!disk_is_in_service(disk))
        return dispose(kind, state, ENODEV);
    if (own_watch && own_watch->disk == disk && kind->lane != CALL_ON_WRITER) {
        kind->run(disk, state);
        return true;
    }
    struct call *call = malloc(sizeof *call + kind->state_size);
    if (!call)
        return dispose(kind, state, ENOMEM);
    *call = (struct call){.task.run = run_call, .disk = disk, .kind = kind};
    memcpy(call->state, state, kind->state_size);
    pool_submit(kind->lane == CALL_ON_WRITER ? disk->writer : disk->callers, &call->task,
                kind->lane == CALL_BRIEF ? PRIORITY_URGENT : PRIORITY_BULK);
    if (!await_call(call, outages)) {
        errno = ENODEV;
        return false;
    }
    memcpy(state, call->state, kind->state_size);
    free(call);
    return true;
}

struct file_change {
    struct buffer path_and_bytes;
    bool is_removal;
    int number;
};

static void change_file(struct disk *disk, void *state)
{
    struct file_change *change = state;
    const char *path = change->path_and_bytes.data;
    size_t start = strlen(path) + 1;
    bool ok = change->is_removal
                  ? unlink(path) == 0
                  : file_replace(path, path + start, change->path_and_bytes.length - start);
    change->number = ok ? 0 : errno;
    if (!ok && !(change->is_removal && errno == ENOENT))
        disk_count_error(disk, change->number);
}

static void free_file_change(void *state)
{
    buffer_free(&((struct file_change *)state)->path_and_bytes);
}

static bool call_file_change(struct disk *disk, const char *path, const struct text *bytes)
{
    static const struct call_kind kind = {CALL_LONG, sizeof(struct file_change), change_file,
                                          free_file_change};
    struct file_change change = {.is_removal = !bytes, .number = ENOMEM};
    buffer_append(&change.path_and_bytes, path, strlen(path) + 1);
    if (bytes)
        buffer_append_text(&change.path_and_bytes, *bytes);
    if (!change.path_and_bytes.failed && !disk_call(disk, &kind, &change))
        return false;
    free_file_change(&change);
    errno = change.number;
    return change.number == 0;
}

bool disk_replace_file(struct disk *disk, const char *path, struct text bytes)
{
    return call_file_change(disk, path, &bytes);
}

bool disk_remove_file(struct disk *disk, const char *path)
{
    return call_file_change(disk, path, NULL);
}
