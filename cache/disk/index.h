/* What is on the disks, for the files of cache/disk/ alone.
 *
 * The store's lock guards the index, the queues and the counts, and is never held over I/O. Any
 * thread may add a file that it finds during the scan, or forget chunks that are damaged. Only a
 * disk's writer creates, changes and removes its files, so it alone may keep a pointer to one
 * while unlocked. */
#ifndef CACHE_DISK_INDEX_H
#define CACHE_DISK_INDEX_H

#include <dirent.h>

#include "base/pool.h"
#include "cache/disk/format.h"
#include "cache/disk/store.h"
#include "cache/s3fifo.h"

/* What pins count against: the disk as a whole, and the share of it that durable ones may take. */
enum pin_tally {
    PINS_OF_ANY_KIND,
    PINS_IN_SHARE,
    PIN_TALLY_COUNT
};

struct disk {
    struct store *store;
    const char *path;
    int folder_fd, lock_fd;
    struct pool *writer;
    _Atomic uint64_t limit;
    uint64_t used;
    uint64_t pinned[PIN_TALLY_COUNT]; /* Stored or not. */
    struct s3fifo fifo;               /* Of blocks. */

    uint64_t free_at_start; /* Not 0 if the limit is a share of the free space. */
    struct task scan;
    size_t scan_folder;
    DIR *scan_listing;
};

/* A record counts as a file with one block. */
struct disk_block {
    struct s3fifo_node node; /* Queued while the block takes space that is not pinned. */
    uint64_t chunks;         /* A bit for each chunk that is believed good. */
    uint8_t index;
    bool is_verified;
};

/* An open segment, shared by those who read or write it. */
struct handle {
    struct ref ref;
    int fd;
    _Atomic int direct_fd; /* Opened at first need; see handle_data_fd(). */
    struct list link;      /* While its file refers to it. */
    struct disk_file *file;
    atomic_bool is_name_synced;
};

/* What all sets of pins together hold of a segment, which need not exist yet. */
struct pinned_segment {
    struct hash_link link;
    struct file_id id;
    struct segment_layout layout;
    struct list claims;
    struct disk *disk; /* Where it is or will be. NULL at the start, until that is known. */
    uint64_t costs[PIN_TALLY_COUNT];
    uint64_t blocks[][PIN_TALLY_COUNT]; /* A bit for each chunk. */
};

struct disk_file {
    struct hash_link link;
    struct file_id id;
    uint32_t serial; /* Tells it from an earlier file of the same name. */
    struct disk *disk;
    struct handle *handle;
    struct pinned_segment *pins; /* Or NULL. */
    uint32_t overhead, chunks_at, data_at;
    uint8_t block_count, used_blocks;
    struct disk_block blocks[];
};

struct store {
    struct budget *budget;
    _Atomic uint64_t backlog;
    atomic_size_t scans_left;
    atomic_bool is_closing;
    _Atomic uint64_t losses;

    pthread_mutex_t pins_lock; /* Taken before `lock`; see cache/disk/pin_table.h. */
    struct list pin_sets;

    pthread_mutex_t lock;
    struct hash_table files, pinned;
    uint64_t index_bytes;
    uint32_t serials;
    struct list handles; /* Least recently used first. */
    size_t handle_count;

    size_t disk_count;
    struct disk disks[];
};

static inline struct disk_file *file_of_block(struct disk_block *block)
{
    return CONTAINER_OF(block - block->index, struct disk_file, blocks);
}

uint64_t index_hash(const struct file_id *id, uint64_t block);
/* The disk that a new file's name picks, in proportion to the disks' sizes. */
struct disk *index_usual_disk(struct store *store, const struct file_id *id);

/* These need the lock. */
struct disk_file *index_find(const struct store *store, const struct file_id *id);
struct disk_block *index_find_block(const struct store *store, const struct version *version,
                                    uint64_t offset);
struct pinned_segment *index_find_pins(const struct store *store, const struct file_id *id);
/* Where the file is, or where room is kept for it; or NULL. */
struct disk *index_home(const struct store *store, const struct file_id *id);
/* `layout` is NULL for a record. NULL if memory runs out. */
struct disk_file *index_add(struct disk *disk, const struct file_id *id,
                            const struct segment_layout *layout);
/* Returns its handle, or NULL, for handle_release() after unlocking. */
struct handle *index_remove(struct disk_file *file);
/* Marks chunks as present, and accounts for them. A block's cost never falls until it is evicted.
 */
void index_add_chunks(struct disk_file *file, size_t block, uint64_t chunks, uint32_t cost);
/* For chunks that are damaged. Their space stays counted. */
void index_forget_chunks(struct disk_block *block, uint64_t chunks);
/* The same for all of a file that is gone. Returns its handle as index_remove() does. */
struct handle *index_forget_file(struct disk_file *file);
/* Takes the next block to be evicted out of the accounts, but for its pinned chunks. NULL if there
 * is none. */
struct disk_block *index_evict(struct disk *disk);

uint64_t index_pinned_chunks(struct disk_block *block);
/* Call whenever they have changed. `pins` may be NULL. */
void index_set_pins(struct disk_file *file, struct pinned_segment *pins);
/* Counts the pins against this disk from now on, or with NULL against none. */
void index_place_pins(struct pinned_segment *pins, struct disk *disk);

/* Blocks. Opens the segment, if the index has it; only its writer may ask to create it. Returns
 * NULL with errno set. */
struct handle *handle_open(struct store *store, const struct file_id *id, bool may_create);
/* Accepts NULL. */
void handle_release(struct handle *handle);
/* The descriptor to move these bytes through. Whole blocks bypass the page cache, which would
 * cost a copy and hold them twice. */
int handle_data_fd(struct handle *handle, const void *bytes, size_t length);
/* For whole pages, past the page cache; or the ordinary one where that cannot be done. */
int handle_direct_fd(struct handle *handle);

/* Logs and counts a failed call. */
void disk_report(const struct disk *disk, const char *action, const struct file_id *id, int number);
/* The same for a read; `number` is 0 for a wrong checksum. */
void disk_report_damage(const struct disk *disk, const struct file_id *id, int number);

#endif
