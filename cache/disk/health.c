#include "cache/disk/health.h"

#include <errno.h>

#include "base/log.h"
#include "base/metrics.h"
#include "cache/disk/eviction.h"
#include "cache/disk/folder.h"
#include "cache/disk/scan.h"
#include "cache/disk/space.h"
#include "cache/disk/watch.h"
#include "cache/disk/writer.h"
#include "config/units.h"

#define TICK_MS 100
#define CHORES_MS 500
/* A bad sector costs one error, since its chunk is then forgotten. */
#define FAILURES_PER_MINUTE 8

bool health_is_device_error(int number)
{
    return number == EIO || number == EROFS || number == ENXIO || number == ENODEV ||
           number == EUCLEAN || number == EBADMSG || number == ETIMEDOUT || number == ESTALE ||
           number == EREMOTEIO || number == ENOTCONN;
}

/* A lack of space, descriptors or memory is no fault of the disk, nor is one file's absence. */
void disk_count_error(struct disk *disk, int number)
{
    disk->errors++;
    metric_add(METRIC_DISK_ERRORS, 1);
    if (health_is_device_error(number) || number == EACCES) {
        disk->last_failure = number;
        disk->recent_failures++;
        disk->is_suspect = true;
    }
}

void disk_report(struct disk *disk, const char *action, const struct file_id *id, int number)
{
    char name[FILE_NAME_SIZE];
    file_name(id, name);
    struct error err;
    error_errno(&err, number, "cannot %s %s/%s", action, disk->path, name);
    log_warn("%s", err.message);
    disk_count_error(disk, number);
}

void disk_report_damage(struct disk *disk, const struct file_id *id, int number)
{
    if (number != 0 && number != ENODATA) {
        disk_report(disk, "read", id, number);
        return;
    }
    char name[FILE_NAME_SIZE];
    file_name(id, name);
    log_warn("%s/%s failed a checksum; those bytes will be fetched again", disk->path, name);
    disk->damage++;
    metric_add(METRIC_CHECKSUM_FAILURES_DISK, 1);
}

static void leave_service(struct disk *disk, enum disk_state state, const struct error *cause)
{
    pthread_mutex_lock(&disk->lock);
    disk->condition = state;
    disk->cause = *cause;
    disk->retry_at = UINT64_MAX;
    disk->outages++;
    pthread_cond_broadcast(&disk->news);
    pthread_mutex_unlock(&disk->lock);
}

void health_write_off(struct disk *disk, const struct error *cause)
{
    leave_service(disk, DISK_FAILED, cause);
    log_error("%s; the node runs without this disk until it is restarted", cause->message);
}

static void disown_file(struct disk_file *file, void *disk)
{
    if (file->disk == disk)
        index_disown(file, false);
}

static void forget_contents(struct disk *disk)
{
    struct store *store = disk->store;
    for (size_t bucket = 0; index_walk(store, &bucket, disown_file, disk);) {
    }
    pthread_mutex_lock(&store->lock);
    for (size_t i = 0; i <= store->pinned.mask; i++) {
        for (struct hash_link *link = store->pinned.buckets[i]; link; link = link->next) {
            struct pinned_segment *pins = CONTAINER_OF(link, struct pinned_segment, link);
            if (pins->disk == disk)
                index_place_pins(pins, NULL);
        }
    }
    pthread_mutex_unlock(&store->lock);
}

/* A disk that fails again within a day waits twice as long. */
static void set_aside(struct disk *disk, enum disk_state state, const struct error *cause)
{
    struct store *store = disk->store;
    uint64_t now = clock_ms();
    bool is_relapse = disk->outages > 0 && now < disk->set_aside_at + disk->pause_ms + DAY_MS;
    disk->pause_ms = is_relapse ? min_u64(2 * disk->pause_ms, DAY_MS) : store->settings->disk_retry;
    disk->set_aside_at = now;
    leave_service(disk, state, cause);
    char pause[UNIT_TEXT_SIZE];
    log_error("disk %s is out of service: %s. The node carries on without it, and tries it again "
              "in %s",
              disk->path, cause->message, unit_format(UNIT_DURATION, disk->pause_ms, pause));
    scan_end(disk);
    writer_drop_changes(disk);
    forget_contents(disk);
    store->losses++;
    store->epoch++;
    disk->retry_at = now + disk->pause_ms;
}

/* The writer's thread. No call from before may be left, since it could undo a later one. */
static void try_again(struct disk *disk)
{
    pthread_mutex_lock(&disk->lock);
    bool is_alone = disk->watches.next == disk->watches.prev;
    pthread_mutex_unlock(&disk->lock);
    if (!is_alone || clock_ms() < disk->retry_at)
        return;
    if (!space_probe(disk) || !folder_mend(disk)) {
        disk->retry_at = clock_ms() + disk->store->settings->disk_retry;
        return;
    }
    evict_disowned(disk);
    log_info("disk %s works again, and is back in service", disk->path);
    disk->recent_failures = 0;
    scan_begin(disk, 0);
    disk->store->epoch++;
}

/* Tells a dead disk from a bad sector, without waiting for more reads to fail. */
static void probe_after_failure(struct disk *disk)
{
    if (atomic_exchange(&disk->is_suspect, false) && !space_probe(disk) &&
        health_is_device_error(errno))
        disk->recent_failures += FAILURES_PER_MINUTE;
}

static void do_chores(struct task *task)
{
    struct disk *disk = CONTAINER_OF(task, struct disk, chores);
    struct watch watch;
    watch_begin(&watch, disk, NULL);
    evict_disowned(disk);
    if (disk_is_in_service(disk)) {
        probe_after_failure(disk);
        evict_for_others(disk);
    } else {
        try_again(disk);
    }
    watch_end(&watch);
    disk->has_chores = false;
}

static void post_chores(struct disk *disk)
{
    pthread_mutex_lock(&disk->lock);
    if (!disk->store->is_closing && !atomic_exchange(&disk->has_chores, true)) {
        disk->chores.run = do_chores;
        pool_submit(disk->writer, &disk->chores, PRIORITY_URGENT);
    }
    pthread_mutex_unlock(&disk->lock);
}

static void examine(struct disk *disk)
{
    uint64_t timeout = disk->store->settings->disk_timeout;
    bool is_overdue = watches_age(disk, TICK_MS, timeout);
    struct error cause;
    if (disk_is_in_service(disk) && is_overdue) {
        char limit[UNIT_TEXT_SIZE];
        error_set(&cause, ERROR_TIMEOUT, "a call took over %s",
                  unit_format(UNIT_DURATION, timeout, limit));
        set_aside(disk, DISK_HUNG, &cause);
    } else if (disk_is_in_service(disk) && disk->recent_failures >= FAILURES_PER_MINUTE) {
        error_errno(&cause, disk->last_failure, "its calls keep failing");
        set_aside(disk, DISK_FAILED, &cause);
    }
    if (is_overdue)
        watches_give_up(disk);
}

static void *keep_watch(void *state)
{
    struct store *store = state;
    for (uint64_t ms = TICK_MS; ticker_sleep(&store->watchdog, TICK_MS * (uint64_t)1000000);
         ms += TICK_MS) {
        for (struct disk *disk = store->disks; disk < store->disks + store->disk_count; disk++) {
            examine(disk);
            if (ms % MINUTE_MS == 0)
                disk->recent_failures = 0;
            if (ms % CHORES_MS == 0)
                post_chores(disk);
        }
    }
    return NULL;
}

bool health_start(struct store *store, struct error *err)
{
    return ticker_start(&store->watchdog, "disk-watch", keep_watch, store, err);
}
