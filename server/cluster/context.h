/* What the parts on the cluster's loop share. They borrow it, and use it only on that loop. */
#ifndef SERVER_CLUSTER_CONTEXT_H
#define SERVER_CLUSTER_CONTEXT_H

#include "config/settings.h"
#include "server/cluster/dialer.h"
#include "server/cluster/roster.h"

struct context {
    const struct settings *settings;
    const struct cache *cache;
    struct purges *purges;
    struct loop *loop;
    struct transfers *transfers;
    struct dialer dialer;
    struct roster roster;
    uint64_t ring_digest; /* Of the newest view. */
    bool has_listing;     /* Discovery has been through its first round, well or badly. */
    struct task review;   /* Makes a view if need be, and starts the checks that are owed. */
};

/* Call this after touching the roster. */
static inline void context_review(struct context *context)
{
    loop_post(context->loop, &context->review);
}

#endif
