/* The rings that were in use before the current one. For one thread. Start from {0}. */
#ifndef SERVER_CLUSTER_HISTORY_H
#define SERVER_CLUSTER_HISTORY_H

#include "server/cluster/placement.h"
#include "server/cluster/view.h"

/* A ring that was in use for this long is taken to have placed all that matters. */
#define HISTORY_SETTLED_MS HOUR_MS

struct past_ring {
    struct placement *placement;
    int64_t until_wall_ms;
    uint64_t lasted_ms; /* How long it was the current ring. */
};

struct history {
    struct past_ring rings[VIEW_PREVIOUS_MAX]; /* Newest first. */
    size_t count;
};

/* Retains the placement and puts it first; an empty ring is not kept. To make room, the ring that
 * was in use for the shortest time goes, so a burst of changes cannot push out the one that holds
 * the data. */
void history_add(struct history *history, struct past_ring ring);
/* Drops the ring that equals this one, if any. */
void history_remove(struct history *history, const struct placement *placement);
/* Returns whether any ring was dropped. */
bool history_expire(struct history *history, int64_t wall_ms);
struct history history_copy(const struct history *history);
void history_clear(struct history *history);

#endif
