/* Saves the hot set, and loads it again after a start. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "cache/disk/store.h"
#include "cache/source.h"
#include "cache/version_state.h"
#include "config/settings.h"
#include "server/hot/parts.h"
#include "server/hot/successor.h"

#define FILE_NAME "hot-rows"
#define RESTORE_MS (10 * MINUTE_MS)
#define TICK_MS 50

static bool read_file(int fd, struct buffer *out, struct error *err)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return error_errno(err, errno, "stat");
    if ((uint64_t)status.st_size > HOT_SET_ENCODED_MAX)
        return error_set(err, ERROR_DAMAGED, "it is too large");
    char *bytes = buffer_extend(out, (size_t)status.st_size);
    if (!bytes)
        return error_no_memory(err);
    return file_read_at(fd, bytes, out->length, 0) || error_errno(err, errno, "read");
}

/* Without a file, the set stays empty. */
static bool read_set(struct hot_rows *hot, struct hot_set *set, struct error *err)
{
    int fd = open(hot->path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT || error_errno(err, errno, "open");
    hot->has_file = true;
    struct buffer bytes = {0};
    bool ok = read_file(fd, &bytes, err) &&
              hot_set_decode(set, hot->place.node->cache, buffer_text(&bytes), err);
    close(fd);
    buffer_free(&bytes);
    return ok;
}

/* The row cache knows a row by its offset and size, so any table that has the row there will do. */
static bool load_run(struct loading *loading, const struct hot_run *run, struct error *err)
{
    uint64_t size = run->row_size;
    struct loading_rows rows = {.version = run->version};
    bool ok = true;
    for (size_t at = 0; ok && at < run->count && !loading_is_over(loading);) {
        uint64_t first = run->offsets[at] % size;
        rows.table = (struct row_table){first, size, (version_size(run->version) - first) / size};
        for (rows.count = 0;
             rows.count < LOADING_BATCH && at < run->count && run->offsets[at] % size == first;
             at++)
            rows.ids[rows.count++] = run->offsets[at] / size;
        ok = loading_add(loading, &rows, err);
    }
    return ok;
}

static bool find_current(void *current, const struct loading *loading, const struct version *former,
                         struct text tensor, struct loading_file *file, struct error *err)
{
    (void)former;
    (void)tensor;
    return loading_open_frozen(file, loading, current, err);
}

/* Rows stay only as long as their version, which a plan or the catalog must therefore hold. */
static bool restore_run(struct loading *loading, const struct hot_run *run, struct error *err)
{
    struct loading_file file = {0};
    bool ok = run->version->frozen > 0 ? loading_open_frozen(&file, loading, run->version, err)
                                       : loading_open_current(&file, loading, run->version, err);
    if (ok) {
        struct version *current = header_version(file.header);
        ok = current == run->version ? load_run(loading, run, err)
                                     : successors_load(loading, run, find_current, current, err);
    }
    loading_close_file(&file);
    return ok || error_wrap(err, "%s", version_path(run->version).data);
}

static void load_set(struct hot_rows *hot, const struct hot_set *set)
{
    uint64_t began = clock_ms();
    struct loading loading = {.place = &hot->place,
                              .deadline = began + RESTORE_MS,
                              .room = hot_set_room(hot->place.node->cache),
                              .metric = METRIC_HOT_ROWS_RESTORED};
    struct error err;
    for (size_t i = 0; i < set->run_count && !loading_is_over(&loading); i++)
        if (!restore_run(&loading, &set->runs[i], &err))
            loading_note(&loading, &err);
    if (*hot->place.stop) {
        hot->may_save = false; /* The file is better than the part of it that was loaded. */
        return;
    }
    bool has_failed = loading.failure.kind != ERROR_NONE;
    metric_add(METRIC_HOT_ROWS_FAILURES, has_failed);
    log_info("loaded %" PRIu64 " of %zu saved hot rows in %" PRIu64 " ms%s%s", loading.rows,
             set->row_count, clock_ms() - began, has_failed ? "; " : "", loading.failure.message);
}

static void restore(struct hot_rows *hot)
{
    struct hot_set set = {0};
    struct error err;
    bool ok = read_set(hot, &set, &err);
    hot->may_save = ok || err.kind != ERROR_INVALID;
    if (!ok) {
        metric_add(METRIC_HOT_ROWS_FAILURES, 1);
        log_warn("%s is %s: %s", hot->path, hot->may_save ? "ignored" : "left alone", err.message);
    } else if (set.row_count > 0) {
        load_set(hot, &set);
    }
    hot_set_free(&set);
}

static bool write_set(struct hot_rows *hot, const struct hot_set *set, struct error *err)
{
    struct buffer bytes = {0};
    hot_set_encode(set, &bytes);
    bool ok = bytes.failed ? error_no_memory(err)
                           : store_replace_file(cache_store(hot->place.node->cache), 0, hot->path,
                                                buffer_text(&bytes)) ||
                                 error_errno(err, errno, "write %s", hot->path);
    buffer_free(&bytes);
    hot->has_file |= ok;
    return ok;
}

static void save(struct hot_rows *hot)
{
    if (!hot->may_save)
        return;
    struct node *node = hot->place.node;
    struct hot_set set = {0};
    struct error err;
    if (hot_set_take(&set, node->cache, node->settings->hot_rows, NULL, NULL, &err) &&
        ((set.row_count == 0 && !hot->has_file) || write_set(hot, &set, &err))) {
        metric_set(METRIC_HOT_ROWS_SAVED, (int64_t)set.row_count);
    } else {
        metric_add(METRIC_HOT_ROWS_FAILURES, 1);
        log_warn("cannot save the hot rows: %s", err.message);
    }
    hot_set_free(&set);
}

static bool saves(const struct settings *settings)
{
    return settings->hot_rows > 0 && settings->disk.count > 0;
}

static void *run(void *state)
{
    struct hot_rows *hot = state;
    struct node *node = hot->place.node;
    while (!node->stopping && !node_is_ready(node))
        clock_sleep_ms(TICK_MS);
    if (!node->stopping && saves(node->settings))
        restore(hot);
    metric_set(METRIC_HOT_ROWS_RESTORING, 0);
    for (uint64_t saved_at = clock_ms(); !node->stopping; clock_sleep_ms(TICK_MS)) {
        handovers_follow(hot);
        if (clock_ms() - saved_at >= node->settings->hot_rows_interval) {
            save(hot);
            saved_at = clock_ms();
        }
    }
    return NULL;
}

struct hot_rows *hot_rows_open(struct node *node, struct error *err)
{
    struct hot_rows *hot = calloc(1, sizeof *hot);
    struct loop *loop = hot ? loop_create("hot-rows", err) : NULL;
    if (!loop) {
        if (!hot)
            error_no_memory(err);
        free(hot);
        return NULL;
    }
    hot->place = (struct workplace){node, loop, &node->stopping, NULL};
    pthread_mutex_init(&hot->lock, NULL);
    list_init(&hot->handovers);
    metric_set(METRIC_HOT_ROWS_RESTORING, saves(node->settings));
    return hot;
}

bool hot_rows_start(struct hot_rows *hot, struct error *err)
{
    const struct settings *settings = hot->place.node->settings;
    if (saves(settings))
        snprintf(hot->path, sizeof hot->path, "%s/" FILE_NAME, settings->disk.items[0].path);
    hot->has_thread = thread_start(&hot->thread, "hot-rows-file", run, hot, err);
    return hot->has_thread;
}

void hot_rows_close(struct hot_rows *hot)
{
    if (!hot)
        return;
    if (hot->has_thread)
        pthread_join(hot->thread, NULL);
    save(hot);
    handovers_follow(hot);
    pthread_mutex_destroy(&hot->lock);
    loop_destroy(hot->place.loop);
    free(hot);
}
