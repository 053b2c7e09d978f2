/* The members and their rings at one moment. It never changes, though its members' health does.
 * Shared by all threads, and counted. */
#ifndef SERVER_CLUSTER_VIEW_H
#define SERVER_CLUSTER_VIEW_H

#include "base/clock.h"
#include "server/cluster/member.h"
#include "shard/ring.h"

#define VIEW_PREVIOUS_MAX 4
#define VIEW_PREVIOUS_MS DAY_MS /* How long a ring is kept after it was replaced. */
#define VIEW_STAND_INS 2        /* Owners that are listed after the replicas. */

struct placement; /* A ring that remembers its answers. */

struct view_ring {
    const struct ring *ring; /* May be empty, when all members are leaving. */
    struct member **members; /* By the ring's indexes. */
    struct placement *placement;
};

enum standing {
    STANDING_LISTED,   /* In the current ring. */
    STANDING_VANISHED, /* No longer listed, but in the ring until its grace period ends. */
    STANDING_LEAVING,  /* Out of the ring by its own word. */
    STANDING_GONE,     /* Known only from a previous ring. */
};

struct view_entry {
    struct member *member;
    enum standing standing;
};

struct view {
    struct ref ref;
    uint64_t serial; /* Rises with every new view. */
    struct member *self;
    bool leaving; /* This node is not in the current ring. */
    struct view_ring current;
    /* Where data may still lie, newest first. For a day after a node starts, one of them is its
     * first ring without itself. Members that have left stay here, with their health checked. */
    struct view_ring previous[VIEW_PREVIOUS_MAX];
    size_t previous_count;
    size_t count;
    struct view_entry entries[]; /* Every member of any ring, and this node; sorted by id. */
};

struct owners {
    size_t count;    /* The replicas, then up to VIEW_STAND_INS more. */
    size_t replicas; /* How many of them keep a copy. */
    /* In order, up or not. Borrowed from the view. */
    struct member *members[RING_REPLICAS_MAX + VIEW_STAND_INS];
};

/* For view->current or one of view->previous, with a hash from ring_object_hash(). Takes no lock,
 * and for a block that was asked about lately costs the same whatever the number of members. */
void view_owners(const struct view_ring *ring, uint64_t object_hash, uint64_t block,
                 struct owners *out);

/* For whoever builds views: room for `count` entries, which the view then owns, or NULL. */
struct view *view_create(size_t count);
/* Retains the placement and looks up its members, who must all be among the entries. False if
 * memory runs out. */
bool view_set_ring(struct view *view, struct view_ring *ring, struct placement *placement);

struct view *view_retain(struct view *view);
/* Accepts NULL. */
void view_release(struct view *view);

#endif
