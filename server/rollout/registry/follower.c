/* Once per health interval, a node compares its copy with etcd's; or, where there is no etcd or it
 * does not answer, with the next peer's. That is how it learns of writes that it has missed.
 * It passes on to its own disks what they have missed in turn. */
#include <time.h>

#include "base/task.h"
#include "cache/purges.h"
#include "config/settings.h"
#include "server/cluster/cluster.h"
#include "server/rollout/registry/arbiter.h"
#include "server/rollout/registry/folders.h"

#define START_POLL_MS 10
#define PEERS_ASKED_AT_START 2 /* In case the first has been away too. */
/* How long a node that has lost its copy waits for its peers to find it, while etcd is down. */
#define LONELY_INTERVALS 3
#define LONELY_MAX_MS (5 * SECOND_MS)

struct follower {
    struct registry *registry;
    size_t next_peer;
    bool is_etcd_failing;
};

void follower_urge(struct registry *registry, const char *id)
{
    pthread_mutex_lock(&registry->lock);
    text_copy(text_of(id), registry->urged_by, sizeof registry->urged_by);
    pthread_cond_signal(&registry->urged);
    pthread_mutex_unlock(&registry->lock);
}

/* Returns early to stop, or after pulling from a member that has a new write. */
static void rest(struct registry *registry, uint64_t ms)
{
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    uint64_t nanoseconds = (uint64_t)until.tv_nsec + ms * 1000000;
    until.tv_sec += (time_t)(nanoseconds / 1000000000);
    until.tv_nsec = (long)(nanoseconds % 1000000000);

    char id[sizeof registry->urged_by];
    pthread_mutex_lock(&registry->lock);
    if (!registry->urged_by[0] && !registry->node->stopping)
        pthread_cond_clockwait(&registry->urged, &registry->lock, CLOCK_MONOTONIC, &until);
    memcpy(id, registry->urged_by, sizeof id);
    registry->urged_by[0] = '\0';
    pthread_mutex_unlock(&registry->lock);
    if (id[0])
        spread_pull_from(registry, id);
}

/* Whether etcd has answered. It does not wait for a write, which may be waiting for peers that
 * wait for this thread, and which synchronises anyway. */
static bool follow_etcd(struct follower *follower)
{
    struct registry *registry = follower->registry;
    if (!registry->arbiter || pthread_mutex_trylock(&registry->writing) != 0)
        return false;
    struct error err;
    bool ok = arbiter_synchronise(registry->arbiter, &err);
    pthread_mutex_unlock(&registry->writing);
    if (!ok && (err.kind == ERROR_CHANGED || err.kind == ERROR_CANCELLED))
        return false;
    if (!ok && !follower->is_etcd_failing)
        log_warn("%s; releases and aliases are served as they are, and cannot be changed",
                 err.message);
    if (ok && follower->is_etcd_failing)
        log_info("releases and aliases can be changed again");
    follower->is_etcd_failing = !ok;
    return ok;
}

static void follow_next_peer(struct follower *follower)
{
    struct view *view = cluster_view(follower->registry->node->cluster);
    for (size_t seen = 0; seen < view->count; seen++) {
        const struct member *member = view->entries[follower->next_peer++ % view->count].member;
        if (!member->is_self && member_is_up(member)) {
            spread_pull_from(follower->registry, member->id);
            break;
        }
    }
    view_release(view);
}

static void catch_up(struct follower *follower)
{
    struct registry *registry = follower->registry;
    while (!cluster_is_ready(registry->node->cluster) && !registry->node->stopping)
        rest(registry, START_POLL_MS);
    for (int i = 0; i < PEERS_ASKED_AT_START; i++)
        follow_next_peer(follower);
    follow_etcd(follower);
    uint64_t deadline_ms =
        clock_ms() +
        min_u64(LONELY_INTERVALS * registry->node->settings->health_interval, LONELY_MAX_MS);
    while (registry->arbiter && !registry->is_whole && clock_ms() < deadline_ms &&
           !registry->node->stopping) {
        rest(registry, START_POLL_MS);
        follow_next_peer(follower);
    }
}

/* A disk that was out of service may be the only one left at the next start. */
static void catch_up_disks(struct registry *registry)
{
    if (!registry->folders)
        return;
    purges_catch_up_disks(cache_purges(registry->node->cache));
    pthread_mutex_lock(&registry->adopting);
    registry_folders_catch_up(registry->folders, registry->documents);
    pthread_mutex_unlock(&registry->adopting);
}

static void *follow(void *argument)
{
    struct registry *registry = argument;
    struct follower follower = {.registry = registry, .next_peer = clock_ns() / 1000};
    bool has_cluster = registry->node->cluster != NULL;
    if (has_cluster)
        catch_up(&follower);
    registry->is_ready = true;
    while (!registry->node->stopping) {
        rest(registry, registry->node->settings->health_interval);
        catch_up_disks(registry);
        if (!has_cluster)
            continue;
        if (!follow_etcd(&follower))
            follow_next_peer(&follower);
        registry_tidy(registry);
    }
    return NULL;
}

bool registry_start(struct registry *registry, struct error *err)
{
    if (!registry->node->cluster && registry->node->settings->disk.count < 2)
        return true;
    registry->has_follower = thread_start(&registry->follower, "registry", follow, registry, err);
    return registry->has_follower;
}

void follower_join(struct registry *registry)
{
    follower_urge(registry, "");
    if (registry->has_follower)
        pthread_join(registry->follower, NULL);
}
