/* One health check: sends this node's card, and verifies the one that comes back.
 * For the cluster's loop. */
#ifndef SERVER_CLUSTER_PROBE_H
#define SERVER_CLUSTER_PROBE_H

#include "server/cluster/card.h"

/* Lives inside its owner, who zeroes it and sets on_done. */
struct probe {
    /* Called once per start, never from within probe_start(), with a card or else a failure:
     * ERROR_FORBIDDEN if either side refused the other's proof. The probe is then idle again once
     * the call returns. */
    void (*on_done)(struct probe *probe, const struct card *card, const struct error *failure);

    struct member *member; /* Who is being asked. NULL while idle. */
    struct context *context;
    struct transfer transfer;
    struct proof proof;
    struct buffer reply;
};

/* Retains the member. Ends within the peer timeout. After a failure the probe is idle. */
bool probe_start(struct probe *probe, struct context *context, struct member *member,
                 struct error *err);
/* No callback follows. Accepts an idle probe. */
void probe_stop(struct probe *probe);

#endif
