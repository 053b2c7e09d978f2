/* Changes to a disk, which its writer thread makes one at a time. The calls that queue them are
 * declared in cache/disk/store.h. */
#ifndef CACHE_DISK_WRITER_H
#define CACHE_DISK_WRITER_H

#include "cache/disk/index.h"

/* Any thread. For a disk that has left service: its changes count as over. */
void writer_drop_changes(struct disk *disk);

#endif
