/* A disk's folder as a whole: claiming it, and finding what an earlier process left. Blocks. */
#ifndef CACHE_DISK_FOLDER_H
#define CACHE_DISK_FOLDER_H

#include "cache/disk/index.h"

/* Creates the folder if need be, locks it against other processes, and checks its format. A size
 * of 0 means a quarter of the space that is free or already the cache's. */
bool folder_open(struct disk *disk, uint64_t size, struct error *err);
/* Accepts one that failed to open. */
void folder_close(struct disk *disk);

/* Indexes the next few files. False once it has seen all. For the disk's writer. */
bool folder_scan(struct disk *disk);

/* Any thread. While a scan runs, looks for this file on every disk and indexes it. */
void folder_find_early(struct store *store, const struct file_id *id);

/* Any thread. Reads the start of a file, up to `limit` bytes. False with errno set. */
bool folder_read_start(const struct disk *disk, const struct file_id *id, size_t limit,
                       struct buffer *out);

/* Any thread. For a subfolder. Both fail with errno set. */
DIR *folder_list(const struct disk *disk, const char *name);
bool folder_sync(const struct disk *disk, const char *name);

#endif
