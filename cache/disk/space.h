/* What a disk may take: its size, what its file system has left, and its daily write budget.
 * For the files of cache/disk/ alone. */
#ifndef CACHE_DISK_SPACE_H
#define CACHE_DISK_SPACE_H

#include "cache/disk/index.h"

/* Any thread; no I/O. */
uint64_t space_written_today(const struct disk *disk);
/* DISK_OK if it takes unpinned data. */
enum disk_state space_state(const struct disk *disk);
/* The most that it may hold now. */
uint64_t space_size(const struct disk *disk);
/* The disk for a new file of this size, picked by name in proportion to the disks' sizes. NULL if
 * none would take it. */
struct disk *space_choose(struct store *store, const struct file_id *id, uint64_t size,
                          bool is_pinned);

/* The rest is for the disk's writer, and blocks. */

/* Recalls what was written today. */
void space_open(struct disk *disk);
void space_count_written(struct disk *disk, uint64_t bytes);
/* Sets the ceiling by the file system's free space. */
void space_measure(struct disk *disk);
/* Whether the disk stores a few bytes and gives them back. If not, errno is set. */
bool space_probe(struct disk *disk);

/* Any thread. The file system's free bytes, or UINT64_MAX if it does not tell. */
uint64_t space_free(struct disk *disk);

#endif
