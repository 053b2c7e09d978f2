#include "cache/disk/report.h"

#include <stddef.h>

#include "base/metrics_table.h"
#include "base/metrics_text.h"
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
static void render_sample(struct buffer *out, const struct metric_spec *spec, size_t index,
                          const struct disk_report *report, const char *state, uint64_t value)
{
    struct buffer labels = {0};
    buffer_printf(&labels, "disk=\"%zu\",class=\"%s\"", index, report->class_name);
    metrics_add_label(&labels, "path", text_of(report->path));
    if (state)
        metrics_add_label(&labels, "state", text_of(state));
    metrics_render_sample(out, spec, buffer_text(&labels), value);
    out->failed |= labels.failed;
    buffer_free(&labels);
}

static void render_states(struct store *store, struct buffer *out)
{
    static const struct metric_spec spec[] = {DISK_STATE_METRIC(METRIC_SPEC)};
    metrics_render_head(out, spec);
    struct disk_report report;
    for (size_t i = 0; store_report_disk(store, i, &report); i++)
        for (enum disk_state state = 0; state < DISK_STATE_COUNT; state++)
            render_sample(out, spec, i, &report, disk_state_name(state), state == report.state);
}

void store_render_metrics(struct store *store, struct buffer *out)
{
#define AS_OFFSET(field, ...) offsetof(struct disk_report, field),
    static const size_t offsets[] = {DISK_COUNTS(AS_OFFSET)};
#undef AS_OFFSET
    static const struct metric_spec specs[] = {DISK_COUNTS(METRIC_SPEC)};
    if (!store)
        return;
    render_states(store, out);
    for (size_t row = 0; row < COUNT_OF(specs); row++) {
        metrics_render_head(out, &specs[row]);
        struct disk_report report;
        for (size_t i = 0; store_report_disk(store, i, &report); i++) {
            uint64_t value;
            memcpy(&value, (const char *)&report + offsets[row], sizeof value);
            render_sample(out, &specs[row], i, &report, NULL, value);
        }
    }
}
