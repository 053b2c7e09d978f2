/* What this node knows about each name, in bounded memory. Any thread. */
#ifndef CACHE_CATALOG_H
#define CACHE_CATALOG_H

#include <pthread.h>

#include "base/hash_table.h"
#include "cache/object.h"
#include "cache/s3fifo.h"

/* Look-ups of one name share a request only within a lane. Otherwise one that came from a peer
 * could end up waiting for that same peer. */
enum lookup_lane {
    LANE_FORWARDED,
    LANE_DIRECT,
    LANE_COUNT
};

struct catalog_shard {
    pthread_mutex_t lock; /* Guards its entries, and their inquiries' waiters. */
    struct hash_table table;
    struct s3fifo fifo;
};

/* Times are wall-clock milliseconds, but for checked_ns. */
struct catalog_entry {
    struct hash_link link;
    struct s3fifo_node node;
    struct catalog_shard *shard;
    struct origin *origin;
    struct object *object; /* Or NULL. */
    struct inquiry *inquiries[LANE_COUNT];
    uint64_t checked_ns;   /* When the look-up behind this state began. */
    int64_t missing_until; /* A remembered 404, and the message of its failure or NULL. */
    char *missing_reason;
    int64_t failed_at; /* When the origin last failed to answer; 0 after it has. */
    int64_t saved_at;
    uint64_t generation;    /* Its object has at least this. */
    uint64_t purges_digest; /* Of the log that the generation is from. */
    bool disk_checked;      /* Its record, if there was one, has been loaded. */
    bool is_private;        /* The last reply could not be stored, so look-ups are not shared. */
    bool is_held;           /* See catalog_hold(). */
    uint16_t path_length;
    char path[];
};

struct cache;
struct catalog;

/* Becomes the budget's evictor of metadata. NULL if memory runs out. */
struct catalog *catalog_create(struct cache *cache);
/* No look-up may be in flight. Accepts NULL. */
void catalog_destroy(struct catalog *catalog);

/* Finds or adds the entry, locks its shard and applies any new purge. NULL, with nothing locked, if
 * memory runs out. An entry stays valid while it is locked or has an inquiry. */
struct catalog_entry *catalog_lock(struct origin *origin, struct text path);
void catalog_unlock(struct catalog_entry *entry);

/* Under the lock. Makes the object, or NULL, the entry's current one, on disk too. Retains it, and
 * returns the former one for the caller to release after unlocking. */
struct object *catalog_replace(struct catalog_entry *entry, struct object *object);
/* Under the lock. Takes note of what catalog_load() gave, unless the entry is past that. */
void catalog_adopt_record(struct catalog_entry *entry, struct object *recorded);
/* Writes the version's record now that its size is known, if it is still current. */
void catalog_save(struct version *version);
/* The current object, for the caller to release, if it is of this version; else NULL. */
struct object *catalog_peek(struct version *version);
/* Adopts an object that a peer has passed on, unless this node has later word of its name. */
void catalog_offer(struct object *object);
/* Makes the object the one that is served, whatever its age and whatever the origin says, until its
 * version is retired or let go. Unless it `replaces`, it yields to another current version. */
void catalog_hold(struct object *object, bool replaces);
void catalog_let_go(const struct object *object);
/* Under the lock. */
bool catalog_is_held(const struct catalog_entry *entry);
/* Blocks on disk. The object that an earlier process recorded, for the caller to release; or NULL.
 */
struct object *catalog_load(struct origin *origin, struct text path);

#endif
