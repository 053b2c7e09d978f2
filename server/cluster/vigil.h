/* Vouches for the log of purges while this node keeps up with its peers. After a start, or after
 * standing still for long enough to have been passed over, it first checks every member, whose card
 * brings what it missed. For the cluster's loop. */
#ifndef SERVER_CLUSTER_VIGIL_H
#define SERVER_CLUSTER_VIGIL_H

#include "server/cluster/health.h"

/* Lives inside its owner. */
struct vigil {
    struct context *context;
    struct health *health;
    struct timer timer;
    uint64_t catch_up_deadline; /* 0 unless it is catching up. */
};

void vigil_start(struct vigil *vigil, struct context *context, struct health *health);
/* Call it when no check is owed. */
void vigil_note_round(struct vigil *vigil);
/* Accepts a zeroed one. */
void vigil_stop(struct vigil *vigil);

#endif
