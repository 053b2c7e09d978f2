#include "shard/loader/cluster.h"

#include <stdlib.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "shard/ring_map.h"

#define RING_REPLY_MAX (16 * MIB)
#define NEVER UINT64_MAX
#define AVOID_MS (30 * SECOND_MS)
/* A client outside the cluster's network reaches only the entry, and must soon stop trying. */
#define OUTSIDER_FAILURES 3
#define OUTSIDER_AVOID_MS (10 * MINUTE_MS)

struct client_cluster {
    const char *entry;
    struct ring_map *map;
    atomic_bool has_reached_others;
    atomic_size_t failed_others;
    size_t entry_index; /* In the ring; its size if the entry is not in it. */
    /* By the ring's indexes, and one more. 0 if its last try did not fail, or NEVER. */
    _Atomic uint64_t failed_at_ms[];
};

struct ring_get {
    struct http_get get;
    struct buffer body;
};

static bool put_ring(struct http_get *get, const uint8_t *bytes, size_t length, struct error *err)
{
    struct buffer *body = &CONTAINER_OF(get, struct ring_get, get)->body;
    buffer_append(body, bytes, length);
    return (!body->failed && body->length <= RING_REPLY_MAX) || error_no_memory(err);
}

static struct ring_map *fetch_map(struct http_client *client, const char *server, uint64_t stall_ms,
                                  const struct cancel *cancel)
{
    struct buffer url = {0};
    buffer_printf(&url, "%s/v1/ring", server);
    struct ring_get ring = {.get = {.url = url.data,
                                    .trusted = true,
                                    .stall_ms = stall_ms,
                                    .deadline = clock_ms() + stall_ms,
                                    .cancel = cancel,
                                    .put = put_ring}};
    struct error ignored;
    /* The nodes will be sent the user's credentials, so no other server may name them. */
    struct ring_map *map =
        !url.failed && http_client_get(client, &ring.get, &ignored) && ring.get.trusted
            ? ring_map_parse(buffer_text(&ring.body), &ignored)
            : NULL;
    free(ring.get.redirected);
    buffer_free(&ring.body);
    buffer_free(&url);
    return map;
}

struct client_cluster *client_cluster_discover(struct http_client *client, const char *server,
                                               uint64_t stall_ms, const struct cancel *cancel)
{
    struct ring_map *map = fetch_map(client, server, stall_ms, cancel);
    size_t count = map ? ring_size(map->ring) : 0;
    struct client_cluster *cluster =
        map ? calloc(1, sizeof *cluster + (count + 1) * sizeof cluster->failed_at_ms[0]) : NULL;
    if (!cluster) {
        ring_map_free(map);
        return NULL;
    }
    cluster->entry = server;
    cluster->map = map;
    cluster->entry_index = count;
    for (size_t i = 0; i < count; i++) {
        const struct ring_contact *contact = &map->contacts[i];
        if (!contact->url)
            cluster->entry_index = i;
        else if (url_is_secure(server) && !url_is_secure(contact->url))
            cluster->failed_at_ms[i] = NEVER; /* The user asked for TLS. */
        else if (!contact->up)
            cluster->failed_at_ms[i] = clock_ms();
    }
    return cluster;
}

void client_cluster_destroy(struct client_cluster *cluster)
{
    if (!cluster)
        return;
    ring_map_free(cluster->map);
    free(cluster);
}

size_t client_cluster_size(const struct client_cluster *cluster)
{
    return ring_size(cluster->map->ring);
}

uint64_t client_cluster_block_size(const struct client_cluster *cluster)
{
    bool alone = ring_size(cluster->map->ring) == 1 && cluster->entry_index == 0;
    return alone ? 0 : cluster->map->block_size;
}

static size_t index_of(const struct client_cluster *cluster, size_t node)
{
    return node == CLUSTER_ENTRY ? cluster->entry_index : node;
}

bool client_cluster_avoids(const struct client_cluster *cluster, size_t node)
{
    uint64_t failed_at = cluster->failed_at_ms[index_of(cluster, node)];
    bool reachable = node == CLUSTER_ENTRY || cluster->has_reached_others;
    return failed_at == NEVER ||
           (failed_at && clock_ms() < failed_at + (reachable ? AVOID_MS : OUTSIDER_AVOID_MS));
}

size_t client_cluster_choose(const struct client_cluster *cluster, uint64_t object_hash,
                             uint64_t offset)
{
    if (!cluster->has_reached_others && cluster->failed_others >= OUTSIDER_FAILURES &&
        !client_cluster_avoids(cluster, CLUSTER_ENTRY))
        return CLUSTER_ENTRY;
    uint16_t owners[RING_OWNERS_MAX];
    uint64_t block = ring_block_hash(object_hash, offset / cluster->map->block_size);
    size_t count = ring_owners(cluster->map->ring, block, RING_OWNERS_MAX, owners);
    size_t longest_ago = CLUSTER_ENTRY;
    for (size_t i = 0; i < count; i++) {
        size_t node = owners[i] == cluster->entry_index ? CLUSTER_ENTRY : owners[i];
        if (!client_cluster_avoids(cluster, node))
            return node;
        if (cluster->failed_at_ms[owners[i]] <
            cluster->failed_at_ms[index_of(cluster, longest_ago)])
            longest_ago = node;
    }
    return client_cluster_avoids(cluster, CLUSTER_ENTRY) ? longest_ago : CLUSTER_ENTRY;
}

const char *client_cluster_url(const struct client_cluster *cluster, size_t node)
{
    return node == CLUSTER_ENTRY ? cluster->entry : cluster->map->contacts[node].url;
}

void client_cluster_succeeded(struct client_cluster *cluster, size_t node)
{
    cluster->failed_at_ms[index_of(cluster, node)] = 0;
    if (node != CLUSTER_ENTRY)
        cluster->has_reached_others = true;
}

void client_cluster_failed(struct client_cluster *cluster, size_t node)
{
    bool is_news =
        atomic_exchange(&cluster->failed_at_ms[index_of(cluster, node)], clock_ms()) == 0;
    cluster->failed_others += is_news && node != CLUSTER_ENTRY;
}
