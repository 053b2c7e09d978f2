#include "cache/disk/report.h"

#include <inttypes.h>
#include <stddef.h>

#include "base/metrics.h"
#include "cache/disk/space.h"

const char *disk_state_name(enum disk_state state)
{
    static const char *const names[] = {[DISK_OK] = "ok",
                                        [DISK_FULL] = "full",
                                        [DISK_BUDGET_SPENT] = "budget_spent",
                                        [DISK_FAILED] = "failed",
                                        [DISK_HUNG] = "hung"};
    return names[state];
}

bool store_report_disk(struct store *store, size_t index, struct disk_report *report)
{
    if (!store || index >= store->disk_count)
        return false;
    struct disk *disk = &store->disks[index];
    *report = (struct disk_report){.path = disk->path,
                                   .class_name = disk_class_name(disk->setting),
                                   .size_bytes = space_size(disk),
                                   .written_today_bytes = space_written_today(disk),
                                   .daily_budget_bytes = disk->setting->daily_writes,
                                   .written_bytes = disk->written,
                                   .scrubbed_bytes = disk->scrubbed,
                                   .errors = disk->errors,
                                   .checksum_failures = disk->damage,
                                   .outages = disk->outages,
                                   .segments_received = disk->moved_in};
    pthread_mutex_lock(&store->lock);
    report->used_bytes = disk->used;
    report->pinned_bytes = disk->pinned[PINS_OF_ANY_KIND];
    pthread_mutex_unlock(&store->lock);
    pthread_mutex_lock(&disk->lock);
    report->state = space_state(disk);
    if (report->state >= DISK_FAILED)
        report->cause = disk->cause;
    pthread_mutex_unlock(&disk->lock);
    return true;
}

/* The number keeps two paths apart that differ only in bytes that a label cannot have. */
static void begin_sample(struct buffer *out, const char *name, size_t index,
                         const struct disk_report *report)
{
    buffer_printf(out, "%s{disk=\"%zu\",class=\"%s\",path=\"", name, index, report->class_name);
    for (const char *at = report->path; *at; at++)
        buffer_append(out, *at >= ' ' && *at <= '~' && *at != '"' && *at != '\\' ? at : "?", 1);
    buffer_append_text(out, TEXT("\""));
}

static void render_states(struct store *store, struct buffer *out)
{
#define AS_HEAD(field, type, name, labels, help) "nearshard_" name, #type, help
    static const char *const head[] = {DISK_STATE_METRIC(AS_HEAD)};
#undef AS_HEAD
    metrics_render_head(out, head[0], head[1], head[2]);
    struct disk_report report;
    for (size_t i = 0; store_report_disk(store, i, &report); i++) {
        for (enum disk_state state = 0; state < DISK_STATE_COUNT; state++) {
            begin_sample(out, head[0], i, &report);
            buffer_printf(out, ",state=\"%s\"} %d\n", disk_state_name(state),
                          state == report.state);
        }
    }
}

void store_render_metrics(struct store *store, struct buffer *out)
{
#define AS_ROW(field, type, name, labels, help) \
    {#type, "nearshard_" name, help, offsetof(struct disk_report, field)},
    static const struct row {
        const char *type, *name, *help;
        size_t offset;
    } rows[] = {DISK_COUNTS(AS_ROW)};
#undef AS_ROW
    if (!store)
        return;
    render_states(store, out);
    for (const struct row *row = rows; row < rows + COUNT_OF(rows); row++) {
        metrics_render_head(out, row->name, row->type, row->help);
        struct disk_report report;
        for (size_t i = 0; store_report_disk(store, i, &report); i++) {
            uint64_t value;
            memcpy(&value, (const char *)&report + row->offset, sizeof value);
            begin_sample(out, row->name, i, &report);
            buffer_printf(out, "} %" PRIu64 "\n", value);
        }
    }
}
