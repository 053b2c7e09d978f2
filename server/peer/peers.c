#include "server/peer/peers.h"

#include <stdlib.h>

#include "server/peer/asking.h"
#include "server/peer/drain.h"
#include "server/peer/itinerary.h"

enum {
    IDLE_CONNECTIONS_MAX = 1024
};

static struct peers *peers_of(struct peer_source *source)
{
    return CONTAINER_OF(source, struct peers, source);
}

static struct peers *peers_of_source(struct source *source)
{
    return peers_of(CONTAINER_OF(source, struct peer_source, source));
}

static void deliver(struct inbox *inbox, struct list *lookups, struct list *fills)
{
    struct peers *peers = CONTAINER_OF(inbox, struct peers, inbox);
    for (struct list *link; (link = list_pop(lookups));)
        ask_for_object(peers, CONTAINER_OF(link, struct lookup, link));
    ask_for_bytes(peers, fills);
}

static void look_up(struct source *source, struct lookup *lookup)
{
    inbox_put_lookup(&peers_of_source(source)->inbox, lookup);
}

static void fetch(struct source *source, struct list *fills)
{
    inbox_put_fills(&peers_of_source(source)->inbox, fills);
}

static enum custody custody(struct peer_source *source, struct origin *origin, struct text path,
                            uint64_t block)
{
    struct peers *peers = peers_of(source);
    struct place place = place_of(origin, path, block);
    struct view *view = cluster_view(peers->cluster);
    enum custody result = place_custody(view, &place);
    view_release(view);
    return result;
}

static double share(struct peer_source *source)
{
    struct view *view = cluster_view(peers_of(source)->cluster);
    const struct ring *ring = view->current.ring;
    double part =
        (double)view->self->weight * ring_replicas(ring) / (double)max_u64(ring_weight(ring), 1);
    view_release(view);
    return part < 1 ? part : 1;
}

static void spread(struct peer_source *source, struct version *version, uint64_t offset,
                   uint64_t length, const struct trace *trace)
{
    ask_owners_to_pull(peers_of(source), version, offset, length, trace);
}

static void stop(struct peer_source *source)
{
    loop_stop(peers_of(source)->loop);
}

static void close_peers(struct source *source)
{
    struct peers *peers = peers_of_source(source);
    loop_stop(peers->loop);
    peer_calls_close(peers);
    relays_close(peers);
    inbox_close(&peers->inbox);
    drain_destroy(peers->drain);
    transfers_destroy(peers->transfers);
    view_release(peers->view);
    loop_destroy(peers->loop);
    free(peers);
}

struct peers *peers_open(const struct settings *settings, struct cache *cache,
                         struct cluster *cluster, struct error *err)
{
    struct peers *peers = calloc(1, sizeof *peers);
    if (!peers) {
        error_no_memory(err);
        return NULL;
    }
    peers->loop = loop_create("peers", err);
    if (!peers->loop) {
        free(peers);
        return NULL;
    }
    peers->source = (struct peer_source){
        {.look_up = look_up, .fetch = fetch, .close = close_peers}, custody, share, spread, stop};
    peers->settings = settings;
    peers->cache = cache;
    peers->cluster = cluster;
    inbox_init(&peers->inbox, peers->loop, deliver);
    list_init(&peers->relays);
    peer_calls_init(peers);
    peers->transfers = transfers_create(peers->loop, IDLE_CONNECTIONS_MAX, err);
    if (peers->transfers)
        transfers_sample(peers->transfers, REMOTE_PEER);
    peers->drain = peers->transfers ? drain_create(peers, err) : NULL;
    if (!peers->drain) {
        close_peers(&peers->source.source);
        return NULL;
    }
    cache_join(cache, &peers->source);
    return peers;
}

void peers_stop_draining(struct peers *peers)
{
    if (peers)
        drain_stop(peers->drain);
}
