/* Makes this node's disks hold its share of each plan: it pins, fetches, syncs, verifies, repairs
 * and hands over, on threads of its own. For the whole cluster, see server/rollout/coverage.h.
 * Any thread may call this. */
#ifndef SERVER_ROLLOUT_KEEPER_H
#define SERVER_ROLLOUT_KEEPER_H

#include "server/rollout/document.h"
#include "server/rollout/plan.h"

struct keeper;
struct node;

/* Borrows the node, whose cache and cluster must be open. On failure returns NULL and fills err. */
struct keeper *keeper_open(struct node *node, struct error *err);
/* Before the cache closes. Pins stay on disk. Blocks. Accepts NULL. */
void keeper_close(struct keeper *keeper);

/* Makes these documents' plans the ones that this node should hold, and does not wait. Retains the
 * plans; those with one id count once. The first call also drops the pins that an earlier process
 * left for any other plan, so do not make it before the plans are known. False, changing nothing,
 * if memory runs out.
 *
 * A plan that is not pinned is safe from eviction too while it is listed, but not over a restart,
 * and it may fill the disk: withdraw it when its job has ended. */
bool keeper_set_plans(struct keeper *keeper, const struct documents *documents);

/* Whether this node has verified its whole share of the plan. Does not block. */
bool keeper_holds(struct keeper *keeper, const struct key *id);

struct keeper_share {
    uint64_t bytes, verified_bytes;
};

/* This node's share of the plan a moment ago, or zeros if it lacks the plan. Does not block. */
struct keeper_share keeper_read_share(struct keeper *keeper, const struct key *id);

/* Pinned bytes that this node no longer owns, and keeps until their new owners have them. A drain
 * is not done before this is 0. Blocks. */
uint64_t keeper_bytes_to_hand_over(struct keeper *keeper);

#endif
