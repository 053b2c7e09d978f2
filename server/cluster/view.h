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

struct view *view_retain(struct view *view);
/* Accepts NULL. */
void view_release(struct view *view);

#endif
