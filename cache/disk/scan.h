/* Finds what a disk holds, at the start and when it comes back into service. */
#ifndef CACHE_DISK_SCAN_H
#define CACHE_DISK_SCAN_H

#include "cache/disk/index.h"

/* Under a watch, on the writer's thread or before that has work. Puts the disk in service, scans
 * until the deadline, and leaves the rest to the writer. */
void scan_begin(struct disk *disk, uint64_t deadline_ms);
/* Any thread. The scan counts as over, and goes no further. */
void scan_end(struct disk *disk);

/* Any thread; blocks. While a scan runs, looks for this file on every disk and indexes it. */
void scan_find_early(struct store *store, const struct file_id *id);

#endif
