/* Where a changing list of members comes from. Discovery keeps the roster's listing up to date,
 * and sets the context's has_listing after its first round. For the cluster's loop. */
#ifndef SERVER_CLUSTER_DISCOVERY_H
#define SERVER_CLUSTER_DISCOVERY_H

#include "server/cluster/context.h"
#include "server/cluster/identity.h"

struct discovery {
    /* Called at the start, every interval, and when a stranger calls: look again, if need be. */
    void (*poll)(struct discovery *discovery);
    /* This node's profile has changed. May be NULL. */
    void (*announce)(struct discovery *discovery);
    void (*destroy)(struct discovery *discovery);
};

/* Neither begins before it is polled. The caller owns the result; on failure they return NULL and
 * fill err. The target is borrowed. */
struct discovery *dns_discovery_create(struct context *context, const struct dns_target *target,
                                       struct error *err);
struct discovery *etcd_discovery_create(struct context *context, struct error *err);

/* After each attempt; `failure` is NULL if it went well. Logs only changes. */
void discovery_report(struct context *context, const struct error *failure);

#endif
