/* The nodes that a row client may ask, in the order that it prefers them: those that it was given,
 * then some that it found in their ring. Any thread, and across fork(), once all are given. */
#ifndef SHARD_CLIENT_NODES_H
#define SHARD_CLIENT_NODES_H

#include <pthread.h>

#include "base/ref.h"
#include "shard/loader/http_client.h"

#define NODES_GIVEN_MAX 32
#define NODES_FOUND_MAX 8
#define NODES_MAX (NODES_GIVEN_MAX + NODES_FOUND_MAX)

struct client_node {
    char *server;                 /* Scheme and authority. */
    _Atomic uint64_t avoid_until; /* 0 while it works. */
};

/* Its members never change. Counted. */
struct node_list {
    struct ref ref;
    size_t count, given;
    struct client_node items[NODES_MAX];
};

struct client_nodes {
    pthread_mutex_t lock; /* Guards the pointer. Taken inside the fork gate. */
    struct node_list *list;
    _Atomic uint64_t discover_at;
};

/* False if memory runs out. In any case, end with client_nodes_free(). */
bool client_nodes_init(struct client_nodes *nodes);
void client_nodes_free(struct client_nodes *nodes);
/* Before they are shared. Copies the text. */
bool client_nodes_give(struct client_nodes *nodes, struct text server, bool is_first,
                       struct error *err);

/* The caller releases its ref. */
struct node_list *client_nodes_list(struct client_nodes *nodes);
/* Asks a server that has just answered for its ring, about once a minute and on one thread. */
void client_nodes_discover(struct client_nodes *nodes, struct http_client *http, const char *server,
                           uint64_t stall_ms, const struct cancel *cancel);

/* Whether to prefer others. When its time is up, one caller is let through to try it. */
bool client_node_is_avoided(struct client_node *node, uint64_t now);
void client_node_trust(struct client_node *node);
/* After a failure. A `rest_ms` of 0 stands for the usual time. */
void client_node_avoid(struct client_node *node, uint64_t rest_ms);

#endif
