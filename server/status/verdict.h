/* Which part holds a cluster back, judged by how much of the time work was waiting for each.
 * docs/status.md has the rule. No I/O. For one thread at a time. */
#ifndef SERVER_STATUS_VERDICT_H
#define SERVER_STATUS_VERDICT_H

#include "server/status/activity.h"

/* Starts zeroed. */
struct evidence {
    struct {
        const char *node; /* That waited for it most; borrowed. NULL if none did. */
        struct activity activity;
        double share, sum_of_shares;
        size_t slow_nodes;
    } parts[PART_COUNT];
    const char *busiest_node;
    double busiest_share; /* Of its workers' time. */
    bool has_requests;
};

/* Borrows the id. */
void evidence_add(struct evidence *evidence, const char *node, const struct activity *activity,
                  uint64_t workers);
/* {"slow_part", "node", "summary", "waiting"}. The caller owns it; NULL if memory runs out. */
json_t *verdict_to_json(const struct evidence *evidence, unsigned window_seconds,
                        size_t unheard_nodes);

#endif
