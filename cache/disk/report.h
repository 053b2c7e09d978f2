/* The state of each disk, for operators. Any thread; no I/O. */
#ifndef CACHE_DISK_REPORT_H
#define CACHE_DISK_REPORT_H

#include "base/buffer.h"
#include "base/error.h"

struct store;

enum disk_state {
    DISK_OK,
    DISK_FULL,         /* Its file system has no room for unpinned data. */
    DISK_BUDGET_SPENT, /* It takes no more unpinned data today. */
    DISK_FAILED,       /* This and the next are out of service. */
    DISK_HUNG,
    DISK_STATE_COUNT
};

const char *disk_state_name(enum disk_state state);

/* The counts are those of DISK_COUNTS in base/metrics_table.h. */
struct disk_report {
    const char *path, *class_name; /* These outlive the store. */
    enum disk_state state;
    struct error cause; /* Why it is out of service; else of kind ERROR_NONE. */
    uint64_t size_bytes, used_bytes, pinned_bytes;
    uint64_t written_today_bytes, daily_budget_bytes;
    uint64_t written_bytes, scrubbed_bytes, errors, checksum_failures, outages, segments_received;
};

/* Disks are numbered in the order of the settings. False past the last, or for a NULL store. */
bool store_report_disk(struct store *store, size_t index, struct disk_report *report);
/* Appends each disk's metrics in Prometheus's text format. Accepts NULL. */
void store_render_metrics(struct store *store, struct buffer *out);

#endif
