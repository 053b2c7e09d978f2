/* A disk's folder as a whole: claiming it, and reaching the files in it. Blocks. */
#ifndef CACHE_DISK_FOLDER_H
#define CACHE_DISK_FOLDER_H

#include "cache/disk/index.h"

/* Where a record and a moving segment are written before they get their names. */
#define RECORD_DRAFT "objects/nearshard.draft"
#define SEGMENT_DRAFT "segments/nearshard.draft"

/* Creates the folder if need be, locks it against other processes, and checks its format. On
 * failure errno is that of the call that failed, or 0. */
bool folder_open(struct disk *disk, struct error *err);
/* Accepts one that failed to open. */
void folder_close(struct disk *disk);

/* A disk without a size gets a quarter of the space that is free or already the cache's. */
void folder_note_used(struct disk *disk, uint64_t used);
/* For its writer. Mending brings back subfolders that were deleted, and removes the draft. */
bool folder_mend(struct disk *disk);
void folder_remove_draft(struct disk *disk);

/* Any thread. Reads the start of a file, up to `limit` bytes, into an empty buffer. False with
 * errno set. */
bool folder_read_start(struct disk *disk, const struct file_id *id, size_t limit,
                       struct buffer *out);

/* Under a watch, or at the start. These fail with errno set. Two are for a subfolder. */
DIR *folder_list(const struct disk *disk, const char *name);
bool folder_sync(const struct disk *disk, const char *name);
bool folder_sync_name(const struct disk *disk, const struct file_id *id);

#endif
