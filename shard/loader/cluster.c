#include "shard/loader/cluster.h"

#include <stdlib.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "shard/ring_map.h"

#define RING_REPLY_MAX (16 * MIB)
#define AVOID_MS (30 * SECOND_MS)
/* A client outside the cluster's network reaches only the entry, and must soon stop trying. */
#define OUTSIDER_FAILURES 3
#define OUTSIDER_AVOID_MS (10 * MINUTE_MS)

struct client_cluster {
    const char *entry;
    struct ring_map *map;
    atomic_bool has_reached_others;
    atomic_size_t failed_others;
    size_t entry_index;                  /* In the ring; CLUSTER_ENTRY if it is not in it. */
    _Atomic uint64_t avoided_until_ms[]; /* By the ring's indexes. */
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
                                    .cancel = cancel,
                                    .put = put_ring}};
    struct error ignored;
    struct ring_map *map = !url.failed && http_client_get(client, &ring.get, &ignored)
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
        map ? calloc(1, sizeof *cluster + count * sizeof cluster->avoided_until_ms[0]) : NULL;
    if (!cluster) {
        ring_map_free(map);
        return NULL;
    }
    cluster->entry = server;
    cluster->map = map;
    cluster->entry_index = CLUSTER_ENTRY;
    for (size_t i = 0; i < count; i++) {
        const struct ring_contact *contact = &map->contacts[i];
        if (!contact->url)
            cluster->entry_index = i;
        else if (url_is_secure(server) && !url_is_secure(contact->url))
            cluster->avoided_until_ms[i] = UINT64_MAX; /* The user asked for TLS. */
        else if (!contact->up)
            cluster->avoided_until_ms[i] = clock_ms() + AVOID_MS;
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

uint64_t client_cluster_block_size(const struct client_cluster *cluster)
{
    bool alone = ring_size(cluster->map->ring) == 1 && cluster->entry_index == 0;
    return alone ? 0 : cluster->map->block_size;
}

static bool is_avoided(const struct client_cluster *cluster, size_t index)
{
    return index != CLUSTER_ENTRY && cluster->avoided_until_ms[index] > clock_ms();
}

size_t client_cluster_choose(const struct client_cluster *cluster, uint64_t object_hash,
                             uint64_t offset)
{
    if (!cluster->has_reached_others && cluster->failed_others >= OUTSIDER_FAILURES &&
        !is_avoided(cluster, cluster->entry_index))
        return CLUSTER_ENTRY;
    uint16_t owners[RING_OWNERS_MAX];
    uint64_t block = ring_block_hash(object_hash, offset / cluster->map->block_size);
    size_t count = ring_owners(cluster->map->ring, block, RING_OWNERS_MAX, owners);
    for (size_t i = 0; i < count; i++)
        if (!is_avoided(cluster, owners[i]))
            return owners[i] == cluster->entry_index ? CLUSTER_ENTRY : owners[i];
    return CLUSTER_ENTRY;
}

const char *client_cluster_url(const struct client_cluster *cluster, size_t node)
{
    return node == CLUSTER_ENTRY ? cluster->entry : cluster->map->contacts[node].url;
}

void client_cluster_succeeded(struct client_cluster *cluster, size_t node)
{
    if (node != CLUSTER_ENTRY)
        cluster->has_reached_others = true;
}

void client_cluster_failed(struct client_cluster *cluster, size_t node)
{
    uint64_t ms = AVOID_MS;
    if (node == CLUSTER_ENTRY) {
        node = cluster->entry_index;
    } else if (!cluster->has_reached_others) {
        cluster->failed_others += !is_avoided(cluster, node);
        ms = OUTSIDER_AVOID_MS;
    }
    if (node != CLUSTER_ENTRY)
        cluster->avoided_until_ms[node] = clock_ms() + ms;
}
