/* How pins are kept in memory and on disk, for the files of cache/disk/ alone. All of this needs
 * the store's pins_lock, which may be held over I/O, and takes the store's own lock briefly. */
#ifndef CACHE_DISK_PIN_TABLE_H
#define CACHE_DISK_PIN_TABLE_H

#include "cache/disk/index.h"
#include "cache/disk/pins.h"

/* What one set pins of one segment. */
struct claim {
    struct list set_link, segment_link;
    struct file_id id;
    struct segment_layout layout;
    struct disk *disk;              /* Where to put the segment if it has no place yet, or NULL. */
    struct pinned_segment *segment; /* Once it is in force. */
    bool is_durable;
    uint64_t chunks[]; /* For each block. */
};

struct pin_set {
    struct list link;
    struct key id;
    struct list claims;
    bool is_leftover; /* It is as an earlier process saved it. */
    bool has_files;
    uint64_t digest; /* Of what was last loaded, or saved to every disk. */
};

/* With no chunks. Append it to a list by its set_link. NULL if memory runs out. */
struct claim *claim_create(const struct file_id *id, const struct segment_layout *layout,
                           bool is_durable);
/* Puts every claim on the list in force. False if memory runs out. */
bool claims_stake(struct store *store, struct list *claims);
/* Ends and frees every claim on the list. */
void claims_drop(struct store *store, struct list *claims);

/* Needs the store's own lock. What more the disk can pin, if its file system has so much free. */
void pin_room_on(const struct disk *disk, uint64_t percent, uint64_t free_bytes,
                 int64_t room[static PIN_TALLY_COUNT]);

struct pin_set *pin_set_find(struct store *store, const struct key *id);
/* Finds it, or adds an empty one. NULL if memory runs out. */
struct pin_set *pin_set_open(struct store *store, const struct key *id);
/* Leaves its files. */
void pin_set_free(struct store *store, struct pin_set *set);

/* Every disk has a copy of each durable set, so that the loss of one unpins nothing. These block.
 */

/* Before the scan. Fails rather than let it evict what may be pinned. */
bool pin_files_load(struct store *store, struct error *err);
/* Fails if no disk took it. */
bool pin_files_save(struct store *store, struct pin_set *set, struct error *err);
void pin_files_remove(struct store *store, struct pin_set *set);

#endif
