#include "shard/client/nodes.h"

#include <stdlib.h>

#include "base/checksum.h"
#include "base/clock.h"
#include "shard/loader/cluster.h"
#include "shard/loader/fork_gate.h"

#define AVOID_MS (30 * SECOND_MS)
#define DISCOVER_MS MINUTE_MS

static void destroy_list(struct ref *ref)
{
    struct node_list *list = CONTAINER_OF(ref, struct node_list, ref);
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i].server);
    free(list);
}

static struct node_list *create_list(void)
{
    struct node_list *list = calloc(1, sizeof *list);
    if (list)
        ref_init(&list->ref, destroy_list);
    return list;
}

static struct client_node *find(struct node_list *list, struct text server)
{
    for (size_t i = 0; i < list->count; i++)
        if (text_equals_nocase(text_of(list->items[i].server), server))
            return &list->items[i];
    return NULL;
}

/* Finds it, or adds it. NULL if memory runs out. */
static struct client_node *add(struct node_list *list, struct text server)
{
    struct client_node *node = find(list, server);
    if (node)
        return node;
    node = &list->items[list->count];
    node->server = strndup(server.data, server.length);
    list->count += node->server != NULL;
    return node->server ? node : NULL;
}

bool client_nodes_init(struct client_nodes *nodes)
{
    *nodes = (struct client_nodes){.list = create_list()};
    pthread_mutex_init(&nodes->lock, NULL);
    return nodes->list != NULL;
}

void client_nodes_free(struct client_nodes *nodes)
{
    if (nodes->list)
        ref_release(&nodes->list->ref);
    pthread_mutex_destroy(&nodes->lock);
}

bool client_nodes_give(struct client_nodes *nodes, struct text server, bool is_first,
                       struct error *err)
{
    struct node_list *list = nodes->list;
    if (list->count == NODES_GIVEN_MAX && !find(list, server))
        return error_set(err, ERROR_INVALID, "a client takes at most %d nodes", NODES_GIVEN_MAX);
    struct client_node *node = add(list, server);
    if (!node)
        return error_no_memory(err);
    list->given = list->count;
    char *added = node->server;
    for (; is_first && node > list->items; node--)
        node->server = node[-1].server;
    node->server = added;
    return true;
}

/* With a `replacement`, which it takes over, the caller gets the former list. */
static struct node_list *exchange(struct client_nodes *nodes, struct node_list *replacement)
{
    fork_gate_enter();
    pthread_mutex_lock(&nodes->lock);
    struct node_list *list = nodes->list;
    if (replacement)
        nodes->list = replacement;
    else
        ref_retain(&list->ref);
    pthread_mutex_unlock(&nodes->lock);
    fork_gate_leave();
    return list;
}

struct node_list *client_nodes_list(struct client_nodes *nodes)
{
    return exchange(nodes, NULL);
}

/* What is known of a node's health goes with it. */
static bool carry(struct node_list *list, struct node_list *former, const char *server)
{
    struct client_node *node = add(list, text_of(server));
    const struct client_node *known = find(former, text_of(server));
    if (node && known)
        node->avoid_until = known->avoid_until;
    return node != NULL;
}

/* Clients begin at different members, so that those of a node that fails spread over the rest. */
static bool fill_list(struct node_list *list, struct node_list *former, const char *server,
                      const struct client_cluster *cluster)
{
    bool ok = true;
    for (; ok && list->given < former->given; list->given++)
        ok = carry(list, former, former->items[list->given].server);
    ok = ok && carry(list, former, server);
    size_t size = client_cluster_size(cluster), start = scramble(clock_ns()) % size;
    for (size_t i = 0; ok && i < size && list->count < list->given + NODES_FOUND_MAX; i++) {
        size_t member = (start + i) % size;
        if (client_cluster_url(cluster, member) && !client_cluster_avoids(cluster, member))
            ok = carry(list, former, client_cluster_url(cluster, member));
    }
    return ok;
}

void client_nodes_discover(struct client_nodes *nodes, struct http_client *http, const char *server,
                           uint64_t stall_ms, const struct cancel *cancel)
{
    uint64_t due = nodes->discover_at, now = clock_ms();
    if (now < due || !atomic_compare_exchange_strong(&nodes->discover_at, &due, now + DISCOVER_MS))
        return;
    struct client_cluster *cluster = client_cluster_discover(http, server, stall_ms, cancel);
    struct node_list *list = cluster ? create_list() : NULL;
    if (list) {
        struct node_list *former = client_nodes_list(nodes);
        ref_release(fill_list(list, former, server, cluster) ? &exchange(nodes, list)->ref
                                                             : &list->ref);
        ref_release(&former->ref);
    }
    client_cluster_destroy(cluster);
}

bool client_node_is_avoided(struct client_node *node, uint64_t now)
{
    uint64_t until = node->avoid_until;
    return until != 0 && (now < until || !atomic_compare_exchange_strong(&node->avoid_until, &until,
                                                                         now + AVOID_MS));
}

/* Threads share the line of memory, so it is written only for a change. */
void client_node_trust(struct client_node *node)
{
    if (node->avoid_until != 0)
        node->avoid_until = 0;
}

void client_node_avoid(struct client_node *node, uint64_t rest_ms)
{
    node->avoid_until = clock_ms() + (rest_ms ? rest_ms : AVOID_MS);
}
