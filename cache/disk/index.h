/* What is on the disks, for the files of cache/disk/ alone.
 *
 * The store's lock guards the index, the queues and the counts, and is never held over I/O. Any
 * thread may add a file that it finds during the scan, or forget chunks that are damaged. Only a
 * disk's writer creates, changes and removes its files, so it alone may keep a pointer to one
 * while unlocked. Others can disown a file, which its writer then frees. */
#ifndef CACHE_DISK_INDEX_H
#define CACHE_DISK_INDEX_H

#include <dirent.h>

#include "base/pool.h"
#include "base/ticker.h"
#include "cache/disk/format.h"
#include "cache/disk/report.h"
#include "cache/disk/store.h"
#include "cache/s3fifo.h"
#include "config/settings.h"

/* What pins count against: the disk as a whole, and the share of it that durable ones may take. */
enum pin_tally {
    PINS_OF_ANY_KIND,
    PINS_IN_SHARE,
    PIN_TALLY_COUNT
};

struct disk {
    struct store *store;
    const struct disk_setting *setting;
    const char *path;
    int folder_fd, lock_fd, wear_fd;
    struct pool *writer, *callers;

    /* Under the store's lock. */
    uint64_t used;
    uint64_t pinned[PIN_TALLY_COUNT]; /* Stored or not. */
    struct s3fifo fifo;               /* Of blocks. */
    struct hash_link *disowned;

    /* Changed by its writer. */
    _Atomic uint64_t limit;
    _Atomic uint64_t ceiling; /* What the file system has room for. */
    atomic_bool is_full;
    _Atomic uint64_t wear_day, wear_bytes;
    uint64_t incoming;      /* Of a segment that is being moved here. */
    uint64_t free_at_start; /* Not 0 if the limit is a share of the free space. */
    struct task scan, chores;
    atomic_bool is_scanning, has_chores, is_suspect;
    bool is_scan_queued;
    size_t scan_folder;
    DIR *scan_listing;

    pthread_mutex_t lock; /* Guards this group. Never held with the store's, nor over I/O. */
    pthread_cond_t news;
    struct list watches, changes;
    _Atomic enum disk_state condition; /* DISK_OK while it is in service. */
    _Atomic uint64_t outages;
    struct error cause;

    atomic_int recent_failures, last_failure;
    _Atomic uint64_t retry_at;
    uint64_t set_aside_at, pause_ms; /* The watchdog's. */
    _Atomic uint64_t written, errors, damage, scrubbed, moved_in;
};

static inline bool disk_is_in_service(const struct disk *disk)
{
    return disk->condition == DISK_OK;
}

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
    _Atomic int direct_fd; /* Opened at first need; negative until then. */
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
    uint32_t capacity, overhead, chunks_at, data_at;
    float heat; /* Reads from the disk; older ones count for less. */
    uint8_t block_count, used_blocks;
    bool is_disowned, is_surplus;
    struct disk_block blocks[];
};

/* Where a file was at one moment, for use without the lock. */
struct place {
    struct disk *disk;
    struct file_id id;
    uint32_t serial;
    struct segment_layout layout;
};

struct store {
    const struct settings *settings;
    struct budget *budget;
    _Atomic uint64_t backlog;
    atomic_size_t scans_left;
    atomic_bool is_closing;
    _Atomic uint64_t losses, epoch;
    struct ticker watchdog, upkeep;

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
/* Takes the lock, and visits the files of the next few buckets. False after the last. A table that
 * doubles in between only moves files to later buckets, so none is missed. */
bool index_walk(struct store *store, size_t *bucket, void (*visit)(struct disk_file *, void *state),
                void *state);

/* These need the lock. */
struct disk_file *index_find(const struct store *store, const struct file_id *id);
struct disk_block *index_find_block(const struct store *store, const struct version *version,
                                    uint64_t offset);
struct place index_place_of(const struct disk_file *file);
/* NULL if it is there no longer. */
struct disk_file *index_find_at(const struct place *place);
struct pinned_segment *index_find_pins(const struct store *store, const struct file_id *id);
/* Where the file is, or where room is kept for it; or NULL. */
struct disk *index_home(const struct store *store, const struct file_id *id);
/* `layout` is NULL for a record. NULL if memory runs out, or the disk is out of service. */
struct disk_file *index_add(struct disk *disk, const struct file_id *id,
                            const struct segment_layout *layout);
/* Returns its handle, or NULL, for handle_release() after unlocking. */
struct handle *index_remove(struct disk_file *file);
/* Takes it out of the index, and leaves the rest to evict_disowned(), which removes a surplus one
 * from the disk. */
void index_disown(struct disk_file *file, bool is_surplus);
/* Keeps the handle for the file's next user. Returns one that makes way, as index_remove() does. */
struct handle *index_keep_handle(struct disk_file *file, struct handle *handle);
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

/* The space that it takes. */
uint64_t index_file_bytes(const struct disk_file *file);
uint64_t index_pinned_chunks(struct disk_block *block);
/* Call whenever they have changed. `pins` may be NULL. */
void index_set_pins(struct disk_file *file, struct pinned_segment *pins);
/* Counts the pins against this disk from now on, or with NULL against none. */
void index_place_pins(struct pinned_segment *pins, struct disk *disk);

/* Accepts NULL. */
static inline void handle_release(struct handle *handle)
{
    if (handle)
        ref_release(&handle->ref);
}

/* Takes the lock. As store_touch(); a read from the disk also warms the segment. */
void store_count_use(struct store *store, const struct version *version, uint64_t offset,
                     bool is_disk_read);

/* These take no lock; see cache/disk/health.c. Counts a failed call, which may tell against the
 * disk. */
void disk_count_error(struct disk *disk, int number);
/* Logs it too. */
void disk_report(struct disk *disk, const char *action, const struct file_id *id, int number);
/* The same for a read; `number` is 0 for a wrong checksum. */
void disk_report_damage(struct disk *disk, const struct file_id *id, int number);

#endif
