/* Decides whom to check and when, and what a card means for its member. For the cluster's loop. */
#ifndef SERVER_CLUSTER_HEALTH_H
#define SERVER_CLUSTER_HEALTH_H

#include "server/cluster/card.h"

#define HEALTH_CHECKS_AT_ONCE 64
/* Each interval checks up to this many members that are up, and as many that are down, in turn. */
#define HEALTH_CHECKS_PER_INTERVAL 16

struct health;

/* The caller owns the result. NULL if memory runs out. */
struct health *health_create(struct context *context);
/* Accepts NULL. */
void health_destroy(struct health *health);

/* Once per interval: starts routine checks. */
void health_tick(struct health *health);
/* Starts the checks that are owed, as far as there is room, and updates the metrics. Returns
 * whether none is owed any more. */
bool health_advance(struct health *health);
/* Owes every member a check that begins from now on. */
void health_tell_all(struct health *health);

/* Takes in the card of a node that is checking us. Returns whether that node is new or has
 * restarted, in which case discovery may know more by now. */
bool health_hear(struct health *health, const struct card *card);
/* Two running nodes have this member's id. Reported until that time. */
void health_report_duplicate(struct record *record, uint64_t until_ms);

#endif
