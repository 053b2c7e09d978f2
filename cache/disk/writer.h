/* Changes to a disk, which its writer thread makes one at a time. The calls that queue them are
 * declared in cache/disk/store.h. */
#ifndef CACHE_DISK_WRITER_H
#define CACHE_DISK_WRITER_H

#include "cache/disk/index.h"

/* The writer's thread. Evicts until the disk can take this many more bytes within its limit, and
 * the index is within its share of RAM. False if it cannot. */
bool writer_make_room(struct disk *disk, uint64_t bytes);

#endif
