#include "cache/purges.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/json_tree.h"
#include "base/log.h"
#include "cache/disk/pins.h"
#include "cache/disk/store.h"
#include "cache/origin/hub.h"
#include "cache/parts.h"
#include "config/small_file.h"

#define PURGES_FORMAT 1
#define FILE_SIZE_MAX (2 * PURGE_LOG_BYTES_MAX)
#define NAME_SIZE_MAX (OBJECT_PATH_MAX + KIB)

struct purges {
    const struct disk_list *disks;
    struct store *store;
    _Atomic uint64_t digest;
    _Atomic int64_t current_until;

    pthread_mutex_t change_lock; /* Held while the log is rebuilt or copied, which takes long. */
    pthread_mutex_t lock;        /* Held for a quick look. Replacing the log takes both. */
    struct purge_log *log;

    struct pool *writer; /* NULL without a disk. */
    struct task write;
    atomic_bool is_write_queued;
    pthread_mutex_t save_lock;
    uint64_t saved_digest, saved_epoch;
    bool is_any_copy_behind;
};

static void path_of(const struct purges *purges, size_t disk, char path[static PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/purges.json", purges->disks->items[disk].path);
}

static bool write_copies(struct purges *purges, struct text content, struct error *err)
{
    bool is_saved = false;
    purges->saved_epoch = store_epoch(purges->store);
    purges->is_any_copy_behind = false;
    for (size_t i = 0; i < purges->disks->count; i++) {
        char path[PATH_MAX];
        path_of(purges, i, path);
        bool is_written = store_replace_file(purges->store, i, path, content) ||
                          error_errno(err, errno, "write %s", path);
        if (!is_written)
            log_warn("the list of purges is not saved: %s", err->message);
        is_saved |= is_written;
        purges->is_any_copy_behind |= !is_written;
    }
    return is_saved;
}

static bool save(struct purges *purges, bool is_for_returned_disks, struct error *err)
{
    pthread_mutex_lock(&purges->save_lock);
    uint64_t digest = purges->digest;
    bool is_saved =
        is_for_returned_disks
            ? !purges->is_any_copy_behind || store_epoch(purges->store) == purges->saved_epoch
            : purges->disks->count == 0 || digest == purges->saved_digest;
    if (!is_saved) {
        json_t *root =
            json_pack("{si so}", "format", PURGES_FORMAT, "purges", purges_to_json(purges));
        char *content = json_tree_dump(root, JSON_COMPACT);
        json_decref(root);
        is_saved = content ? write_copies(purges, text_of(content), err) : error_no_memory(err);
        free(content);
        purges->saved_digest = is_saved ? digest : purges->saved_digest;
    }
    pthread_mutex_unlock(&purges->save_lock);
    return is_saved;
}

bool purges_save(struct purges *purges, struct error *err)
{
    return save(purges, false, err);
}

void purges_catch_up_disks(struct purges *purges)
{
    struct error logged;
    save(purges, true, &logged);
}

static void save_in_background(struct task *task)
{
    struct purges *purges = CONTAINER_OF(task, struct purges, write);
    struct error logged;
    purges->is_write_queued = false;
    purges_save(purges, &logged);
}

bool purges_merge(struct purges *purges, json_t *others, struct error *err)
{
    pthread_mutex_lock(&purges->change_lock);
    struct purge_log *former = purges->log;
    struct purge_log *merged = purge_log_merge(former, others, err);
    if (merged) {
        pthread_mutex_lock(&purges->lock);
        purges->log = merged;
        purges->digest = purge_log_digest(merged);
        pthread_mutex_unlock(&purges->lock);
        purge_log_free(former);
    }
    pthread_mutex_unlock(&purges->change_lock);
    if (merged && purges->writer && !atomic_exchange(&purges->is_write_queued, true))
        pool_submit(purges->writer, &purges->write, PRIORITY_BACKGROUND);
    return merged != NULL;
}

/* Fails with ERROR_NOT_FOUND if there is none, with ERROR_SYSTEM if a later release wrote it, and
 * with ERROR_OVERLOAD, which says nothing about the file. */
static bool load_copy(struct purges *purges, const char *path, struct error *err)
{
    if (access(path, F_OK) != 0 && errno == ENOENT)
        return error_set(err, ERROR_NOT_FOUND, "it does not exist");
    struct buffer file = {0};
    json_t *root = small_file_read(path, FILE_SIZE_MAX, &file, err)
                       ? json_tree_parse(buffer_text(&file), 0, ERROR_DAMAGED, err)
                       : NULL;
    buffer_free(&file);
    if (!root && err->kind == ERROR_OVERLOAD)
        return false;
    json_int_t format = json_integer_value(json_object_get(root, "format"));
    bool ok = false;
    if (format == PURGES_FORMAT)
        ok = purges_merge(purges, json_object_get(root, "purges"), err);
    else if (format > PURGES_FORMAT)
        error_set(err, ERROR_SYSTEM,
                  "%s has format %lld, and this nearshard knows up to %d; upgrade, or choose "
                  "another --disk",
                  path, format, PURGES_FORMAT);
    else
        error_set(err, ERROR_DAMAGED, "it is unreadable or damaged");
    json_decref(root);
    return ok;
}

/* A member gets a lost log back from its peers. A node alone can only assume the worst. */
static bool load(struct purges *purges, bool has_peers, struct error *err)
{
    bool has_copy = false, has_damage = false;
    for (size_t i = 0; i < purges->disks->count; i++) {
        char path[PATH_MAX];
        path_of(purges, i, path);
        if (!store_disk_works(purges->store, i))
            continue;
        if (load_copy(purges, path, err)) {
            has_copy = true;
        } else if (err->kind == ERROR_SYSTEM || err->kind == ERROR_OVERLOAD) {
            return false;
        } else if (err->kind != ERROR_NOT_FOUND) {
            log_warn("the list of purges in %s is not used: %s", path, err->message);
            has_damage = true;
        }
    }
    if (has_copy || !has_damage || has_peers)
        return true;
    log_warn("the list of purges is lost, so everything counts as purged");
    json_t *everything = purge_to_json(TEXT(""), true, (uint64_t)clock_wall_ms());
    bool ok = everything ? purges_merge(purges, everything, err) : error_no_memory(err);
    json_decref(everything);
    return ok;
}

struct purges *purges_open(const struct settings *settings, struct store *store, struct error *err)
{
    struct purges *purges = calloc(1, sizeof *purges);
    if (!purges) {
        error_no_memory(err);
        return NULL;
    }
    bool has_peers = settings_name_a_cluster(settings);
    purges->store = store;
    purges->disks = &settings->disk;
    purges->current_until = has_peers ? 0 : INT64_MAX;
    purges->write.run = save_in_background;
    pthread_mutex_init(&purges->change_lock, NULL);
    pthread_mutex_init(&purges->lock, NULL);
    pthread_mutex_init(&purges->save_lock, NULL);
    if (settings->disk.count == 0)
        return purges;
    if (!load(purges, has_peers, err) || !(purges->writer = pool_create("purges", 1, err))) {
        purges_close(purges);
        return NULL;
    }
    struct error logged;
    purges_save(purges, &logged); /* Replaces copies that are missing or damaged. */
    return purges;
}

void purges_close(struct purges *purges)
{
    if (!purges)
        return;
    pool_destroy(purges->writer);
    purge_log_free(purges->log);
    pthread_mutex_destroy(&purges->change_lock);
    pthread_mutex_destroy(&purges->lock);
    pthread_mutex_destroy(&purges->save_lock);
    free(purges);
}

struct purges *cache_purges(const struct cache *cache)
{
    return cache->purges;
}

json_t *purges_to_json(struct purges *purges)
{
    pthread_mutex_lock(&purges->change_lock);
    json_t *json = purge_log_to_json(purges->log);
    pthread_mutex_unlock(&purges->change_lock);
    return json;
}

static uint64_t generation_of(struct purges *purges, const struct origin *origin, struct text path)
{
    char name[NAME_SIZE_MAX];
    int length = snprintf(name, sizeof name, "%.*s/%.*s", TEXT_ARGS(origin->name), TEXT_ARGS(path));
    pthread_mutex_lock(&purges->lock);
    uint64_t generation = purge_log_generation(
        purges->log, (struct text){name, min_u64((uint64_t)length, sizeof name - 1)});
    pthread_mutex_unlock(&purges->lock);
    return generation;
}

/* A hub's documents go with the files that they describe. */
uint64_t purges_generation(struct purges *purges, const struct origin *origin, struct text path)
{
    uint64_t generation = generation_of(purges, origin, path);
    struct hub_name name;
    struct error ignored;
    if (!origin_is_hub(origin) || !hub_name_parse(path, &name, &ignored) || name.kind == HUB_FILE)
        return generation;
    char folder[HUB_FOLDER_SIZE];
    return max_u64(generation, generation_of(purges, origin, hub_name_folder(&name, folder)));
}

uint64_t purges_latest(struct purges *purges)
{
    pthread_mutex_lock(&purges->lock);
    uint64_t latest = purge_log_latest(purges->log);
    pthread_mutex_unlock(&purges->lock);
    return latest;
}

uint64_t purges_digest(const struct purges *purges)
{
    return purges->digest;
}

bool purges_are_current(const struct purges *purges, int64_t now)
{
    return now < purges->current_until;
}

void purges_vouch(struct purges *purges, int64_t until)
{
    purges->current_until = until;
}
