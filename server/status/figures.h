/* The traffic of a status report, from what members said of themselves. No I/O. Any thread. The
 * caller owns what is returned, which is NULL if memory runs out. */
#ifndef SERVER_STATUS_FIGURES_H
#define SERVER_STATUS_FIGURES_H

#include "server/admin/operation.h"
#include "server/status/activity.h"

#define NODES_SHOWN 100

/* How the last two minutes are divided for charts. */
struct history_scale {
    unsigned step, points;
};

/* Coarser for a larger cluster, so that all members together send a bounded number of points. */
struct history_scale history_scale_for(size_t members);

/* {"members", "answering", "verdict", "cluster", "tiers", "routes", "nodes", "hottest", "history"}
 * `members` is the list of ring_report(), in the order of the outcomes; it is not changed. */
json_t *figures_to_json(const json_t *members, const struct outcomes *outcomes,
                        unsigned window_seconds, struct history_scale scale);

#endif
