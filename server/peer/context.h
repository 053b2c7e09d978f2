/* The inside of struct peers, for the files of server/peer/. Unless marked, for its loop alone. */
#ifndef SERVER_PEER_CONTEXT_H
#define SERVER_PEER_CONTEXT_H

#include "base/transfer.h"
#include "cache/inbox.h"
#include "cache/origin/origin.h"
#include "server/cluster/cluster.h"
#include "server/peer/peers.h"

struct peers {
    /* Any thread. */
    struct peer_source source;
    const struct settings *settings;
    struct cache *cache;
    struct cluster *cluster;
    struct loop *loop;
    struct inbox inbox;
    struct drain *drain;
    pthread_mutex_t outbox_lock;
    struct list outbox; /* Calls from other threads, not yet started. */
    struct task outbox_task;

    struct transfers *transfers;
    struct view *view; /* See peers_view(). */
    struct list calls;
    struct list relays;
    struct timer tick;
    double hedge_credit;
    double usual_ms[2]; /* How long a batch, and a bulk read, take to bring their first bytes. */
};

/* Borrowed until the next call. */
static inline const struct view *peers_view(struct peers *peers)
{
    cluster_refresh_view(peers->cluster, &peers->view);
    return peers->view;
}

#endif
