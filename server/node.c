#include "server/node.h"

#include <stdlib.h>

#include "base/pool.h"
#include "cache/cache.h"
#include "cache/origins.h"
#include "server/access/access.h"
#include "server/access/cors.h"
#include "server/admin/runner.h"
#include "server/cluster/cluster.h"
#include "server/hot/hot_rows.h"
#include "server/hub/entitlements.h"
#include "server/peer/peers.h"
#include "server/reload.h"
#include "server/rollout/keeper.h"
#include "server/rollout/registry.h"
#include "server/rollout/warm/jobs.h"
#include "server/routes/router.h"
#include "server/status/recorder.h"

#define LISTER_THREADS 8

bool node_check_settings(const struct settings *settings, struct error *err)
{
    return jobs_check_settings(settings, err) &&
           (settings->tls_listen.count == 0 || server_check_tls(settings, err)) &&
           (!settings_name_a_cluster(settings) || cluster_check_settings(settings, err));
}

static bool open_cluster(struct node *node, struct error *err)
{
    node->cluster = cluster_open(node->settings, node->cache, err);
    if (node->cluster)
        node->peers = peers_open(node->settings, node->cache, node->cluster, err);
    return node->peers != NULL;
}

bool node_equip_origin(struct node *node, const struct origin *origin,
                       struct entitlements **entitlements, struct error *err)
{
    enum origin_kind kind = origin->settings->kind;
    struct pool **lister = &node->listers[origin->slot];
    if (kind != ORIGIN_HTTP && !*lister && !(*lister = pool_create("list", LISTER_THREADS, err)))
        return false;
    if (kind == ORIGIN_HUB && !*entitlements)
        *entitlements = entitlements_open(node->settings, err);
    return kind != ORIGIN_HUB || *entitlements;
}

static bool equip_origins(struct node *node, struct error *err)
{
    node->listers = calloc(ORIGIN_SLOTS, sizeof(struct pool *));
    if (!node->listers)
        return error_no_memory(err);
    const struct origin *origin;
    for (size_t slot = 0; (origin = origins_at(node->cache, slot)); slot++)
        if (!node_equip_origin(node, origin, &node->entitlements, err))
            return false;
    return true;
}

static void close_listers(struct node *node)
{
    for (size_t i = 0; node->listers && i < ORIGIN_SLOTS; i++)
        pool_destroy(node->listers[i]);
    free(node->listers);
}

/* The listeners accept last, so that every request finds all the parts. */
static bool open_parts(struct node *node, struct error *err)
{
    const struct settings *settings = node->settings;
    node->access = access_open(settings, err);
    if (!node->access)
        return false;
    node->cache = cache_open(settings, err);
    if (!node->cache)
        return false;
    node->compute = pool_create("compute", max_u64(settings->workers, 2), err);
    if (!node->compute || !equip_origins(node, err))
        return false;
    pool_count_waiting(node->compute, METRIC_QUEUE_COMPUTE);
    node->scraper = pool_create("metrics", 1, err);
    if (!node->scraper)
        return false;
    if (settings_name_a_cluster(settings) && !open_cluster(node, err))
        return false;
    node->runner = runner_open(node, err);
    if (!node->runner)
        return false;
    node->keeper = keeper_open(node, err);
    if (!node->keeper)
        return false;
    node->registry = registry_open(node, err);
    if (!node->registry)
        return false;
    node->jobs = jobs_open(node, err);
    if (!node->jobs)
        return false;
    node->hot_rows = hot_rows_open(node, err);
    if (!node->hot_rows)
        return false;
    node->recorder = recorder_open(err);
    if (!node->recorder)
        return false;
    node->server = server_create(settings, router_dispatch, node, err);
    if (!node->server || !server_start(node->server, err))
        return false;
    if (node->cluster)
        cluster_start(node->cluster);
    return registry_start(node->registry, err) && jobs_start(node->jobs, err) &&
           hot_rows_start(node->hot_rows, err);
}

struct node *node_open(const struct settings *settings, struct error *err)
{
    struct node *node = calloc(1, sizeof *node);
    if (!node) {
        error_no_memory(err);
        return NULL;
    }
    node->settings = settings;
    node->uses_cors = cors_is_used(settings);
    if (!open_parts(node, err)) {
        node_close(node);
        return NULL;
    }
    return node;
}

bool node_is_ready(const struct node *node)
{
    return !node->stopping && (!node->cluster || cluster_is_ready(node->cluster)) &&
           registry_is_ready(node->registry);
}

void node_drain(struct node *node)
{
    node->stopping = true;
    server_drain(node->server);
}

/* Each part goes after those that use it. The server's loops are freed last, because the other
 * parts may post to them until they close. */
void node_close(struct node *node)
{
    if (!node)
        return;
    node->stopping = true;
    if (node->server)
        server_stop(node->server);
    pool_destroy(node->scraper);
    runner_stop(node->runner);
    jobs_close(node->jobs);
    hot_rows_close(node->hot_rows);
    pool_destroy(node->compute);
    close_listers(node);
    peers_stop_draining(node->peers);
    registry_close(node->registry);
    keeper_close(node->keeper);
    cluster_stop(node->cluster);
    cache_close(node->cache);
    cluster_close(node->cluster);
    runner_close(node->runner);
    recorder_close(node->recorder);
    server_destroy(node->server);
    entitlements_close(node->entitlements);
    access_close(node->access);
    editions_free(node->editions);
    free(node);
}
