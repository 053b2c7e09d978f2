/* Carries a peer's health check from its request's loop to the cluster's, and the answer back. */
#ifndef SERVER_CLUSTER_VISIT_H
#define SERVER_CLUSTER_VISIT_H

#include "base/buffer.h"
#include "server/cluster/trust.h"
#include "server/http/request.h"

/* Lives inside its owner, and until every visit's task has run. */
struct reception {
    struct loop *loop;
    const struct trust *trust;
    /* On that loop. */
    bool (*answer)(struct reception *reception, struct text body, struct buffer *reply,
                   struct error *err);
};

/* On the request's loop. Answers the request, with a signed reply or a problem. */
void visit_start(struct reception *reception, struct request *request, const struct proof *proof);

#endif
