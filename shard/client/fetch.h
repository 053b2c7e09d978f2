/* Sends a row request to one node after another until one answers it or its time is up. Blocks.
 * Any thread. */
#ifndef SHARD_CLIENT_FETCH_H
#define SHARD_CLIENT_FETCH_H

#include "shard/client/nodes.h"
#include "shard/client/reply.h"

/* The first group is borrowed, and the rest starts zeroed. */
struct client_fetch {
    struct http_client *http;
    struct client_nodes *nodes;
    uint64_t timeout_ms, failover_ms, retries;
    bool discovers;
    const struct cancel *cancel;
    const struct client_message *message;
    const struct client_lookup *const *lookups;
    size_t count;
    struct client_rows *rows; /* Receives one for each look-up. */

    struct buffer body; /* The rows lie in it. The caller frees it, after a failure too. */
    struct http_reply reply;
    bool is_overloaded; /* After a failure: the last word was a 503 or a 429. */
};

bool client_fetch_run(struct client_fetch *fetch, struct error *err);

#endif
