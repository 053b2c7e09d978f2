/* Frees a disk's space. For its writer's thread. */
#ifndef CACHE_DISK_EVICTION_H
#define CACHE_DISK_EVICTION_H

#include "cache/disk/index.h"

/* Kept back from a disk's size for the folders themselves. */
#define FOLDER_ALLOWANCE ((FOLDER_COUNT + 8) * PAGE_BYTES)

/* Evicts until the disk can take this many more bytes, and the index is within its share of RAM.
 * False if it cannot. Pinned bytes may take the space that is left free for others. */
bool evict_for(struct disk *disk, uint64_t bytes, bool is_pinned);
/* Gives way to other users of the file system, or takes back what they have freed. */
void evict_for_others(struct disk *disk);
/* After a write of this many bytes found no space, as under a quota. */
void evict_after_refusal(struct disk *disk, uint64_t bytes);
/* It takes no unpinned data until evict_for_others() finds room. */
void evict_give_up(struct disk *disk);

void evict_file(struct disk_file *file);
/* Frees what the index no longer counts of a block, and with its last one the file. */
void evict_block(struct disk_file *file, size_t block);
/* Frees the files that were disowned. The writer must hold no pointer to any. */
void evict_disowned(struct disk *disk);

#endif
