#include "server/cluster/cluster.h"

#include <stdio.h>
#include <stdlib.h>

#include "cache/cache.h"
#include "cache/purges.h"
#include "cache/source.h"
#include "server/cluster/discovery.h"
#include "server/cluster/health.h"
#include "server/cluster/saved.h"
#include "server/cluster/vigil.h"
#include "server/cluster/visit.h"
#include "server/routes/route.h"

#define READY_WAIT_MS (5 * SECOND_MS)

struct cluster {
    /* For the loop. The dialer and the reception never change, so any thread may read them. */
    struct context context;
    struct reception reception;
    struct dns_target dns;
    char tls_name[DNS_NAME_MAX + sizeof ":65535"];
    struct health *health;
    struct vigil vigil;
    struct discovery *discovery; /* NULL for a static list. */
    struct saved *saved;         /* NULL without a disk. */
    struct timer tick, ready_limit;
    struct task start, leave;
    bool is_started;

    atomic_bool is_ready, has_left;
    _Atomic uint64_t serial;
    pthread_mutex_t lock; /* Guards `view`. */
    struct view *view;
};

/* If memory runs out the old view stays, and the next review tries again. */
static void publish(struct cluster *cluster)
{
    struct context *context = &cluster->context;
    struct view *view =
        context->roster.changed ? roster_view(&context->roster, clock_wall_ms()) : NULL;
    if (!view)
        return;
    view->serial = cluster->serial + 1;
    context->ring_digest = ring_digest(view->current.ring);
    pthread_mutex_lock(&cluster->lock);
    struct view *old = cluster->view;
    cluster->view = view;
    cluster->serial = view->serial;
    pthread_mutex_unlock(&cluster->lock);
    view_release(old);
    if (cluster->saved && context->roster.is_complete)
        saved_update(cluster->saved, &context->roster);
}

static void become_ready(struct cluster *cluster)
{
    struct roster *roster = &cluster->context.roster;
    timer_stop(&cluster->ready_limit);
    roster->is_complete = roster->changed = true;
    publish(cluster);
    cluster->is_ready = true;
}

static void on_ready_limit(struct timer *timer)
{
    become_ready(CONTAINER_OF(timer, struct cluster, ready_limit));
}

static void review(struct task *task)
{
    struct cluster *cluster = CONTAINER_OF(task, struct cluster, context.review);
    const struct roster *roster = &cluster->context.roster;
    publish(cluster);
    if (!cluster->is_started || !health_advance(cluster->health))
        return;
    if (!roster->is_complete && cluster->context.has_listing)
        become_ready(cluster);
    if (roster->is_complete)
        vigil_note_round(&cluster->vigil);
    if (roster->self->profile.leaving && !roster->changed)
        cluster->has_left = true;
}

static void poll_discovery(struct cluster *cluster)
{
    if (cluster->discovery && cluster->is_started)
        cluster->discovery->poll(cluster->discovery);
}

static void on_tick(struct timer *timer)
{
    struct cluster *cluster = CONTAINER_OF(timer, struct cluster, tick);
    struct context *context = &cluster->context;
    timer_start(timer, context->settings->health_interval);
    if (context->has_listing)
        roster_expire(&context->roster, clock_ms(), clock_wall_ms());
    poll_discovery(cluster);
    health_tick(cluster->health);
    context_review(context);
}

static void start(struct task *task)
{
    struct cluster *cluster = CONTAINER_OF(task, struct cluster, start);
    cluster->is_started = true;
    timer_start(&cluster->ready_limit, READY_WAIT_MS);
    vigil_start(&cluster->vigil, &cluster->context, cluster->health);
    on_tick(&cluster->tick);
}

static void leave(struct task *task)
{
    struct cluster *cluster = CONTAINER_OF(task, struct cluster, leave);
    struct roster *roster = &cluster->context.roster;
    struct profile profile = roster->self->profile;
    if (profile.leaving)
        return;
    profile.leaving = true;
    roster_update(roster, roster->self, &profile);
    health_tell_all(cluster->health);
    if (cluster->discovery && cluster->discovery->announce)
        cluster->discovery->announce(cluster->discovery);
    review(&cluster->context.review);
}

static bool answer_check(struct reception *reception, struct text body, struct buffer *reply,
                         struct error *err)
{
    struct cluster *cluster = CONTAINER_OF(reception, struct cluster, reception);
    struct context *context = &cluster->context;
    struct card card;
    if (!card_read(context, body, &card, err))
        return false;
    if (health_hear(cluster->health, &card))
        poll_discovery(cluster);
    review(&context->review);
    bool ok = card_write(context, &card, reply, err);
    card_free(&card);
    return ok;
}

static bool check_discovery(const struct settings *settings, const struct profile *self,
                            struct error *err)
{
    struct profile peer;
    for (size_t i = 0; i < settings->peer.count; i++)
        if (!profile_init(&peer, settings->peer.items[i].id, NULL, settings->peer.items[i].url,
                          err))
            return error_wrap(err, "--peer");
    if (settings->etcd.count > 0 && !self->url[0])
        return error_set(err, ERROR_INVALID,
                         "--etcd needs the URL at which other nodes reach this one: add "
                         "--advertise http://HOST:PORT");
    struct dns_target target;
    return !settings->discover || dns_target_parse(settings->discover, &target, err);
}

static struct trust *open_trust(const struct settings *settings, const char *id, struct error *err)
{
    struct trust *trust = trust_open(settings->cluster_secret_file, id, err);
    if (!trust || !settings->second_secret_file ||
        trust_accept_second(trust, settings->second_secret_file, err))
        return trust;
    error_wrap(err, "--second-secret-file");
    trust_close(trust);
    return NULL;
}

bool cluster_check_settings(const struct settings *settings, struct error *err)
{
    struct profile self;
    if (!identity_from_settings(settings, &self, err) || !check_discovery(settings, &self, err))
        return false;
    struct trust *trust = open_trust(settings, self.id, err);
    bool ok = trust != NULL;
    trust_close(trust);
    return ok;
}

/* The list is the operator's word: whoever is not on it is gone, with no grace period. */
static void list_peers(struct context *context)
{
    struct roster *roster = &context->roster;
    roster_begin_listing(roster);
    const struct peer_list *peers = &context->settings->peer;
    for (size_t i = 0; i < peers->count; i++) {
        struct profile profile;
        struct error ignored; /* The settings were checked. */
        if (profile_init(&profile, peers->items[i].id, NULL, peers->items[i].url, &ignored))
            roster_list(roster, &profile);
    }
    for (size_t i = 0; i < roster->count; i++) {
        struct record *record = roster->records[i];
        if (record == roster->self || record->marked || record->standing == STANDING_GONE)
            continue;
        if (roster->is_complete)
            log_info("member %s is gone: it is no longer listed", record->profile.id);
        record->standing = STANDING_GONE;
        roster->changed = true;
    }
    context->has_listing = true;
}

static bool open_discovery(struct cluster *cluster, struct error *err)
{
    struct context *context = &cluster->context;
    const struct settings *settings = context->settings;
    if (settings->peer.count > 0) {
        list_peers(context);
        return true;
    }
    if (settings->etcd.count > 0)
        cluster->discovery = etcd_discovery_create(context, err);
    else if (dns_target_parse(settings->discover, &cluster->dns, err))
        cluster->discovery = dns_discovery_create(context, &cluster->dns, err);
    if (cluster->dns.tls) {
        struct text name = text_of(cluster->dns.name);
        name.length -= text_ends_with(name, TEXT("."));
        snprintf(cluster->tls_name, sizeof cluster->tls_name, "%.*s:%u", TEXT_ARGS(name),
                 cluster->dns.port);
        context->dialer.tls_name = cluster->tls_name;
    }
    return cluster->discovery != NULL;
}

static bool open_roster(struct cluster *cluster, const struct profile *self, struct error *err)
{
    const struct settings *settings = cluster->context.settings;
    struct roster *roster = &cluster->context.roster;
    if (!roster_init(roster, self, (unsigned)settings->replicas, settings->grace_period, err))
        return false;
    if (settings->disk.count > 0 &&
        !(cluster->saved = saved_open(settings->disk.items[0].path,
                                      cache_store(cluster->context.cache), roster, err)))
        return false;
    if (!open_discovery(cluster, err))
        return false;
    publish(cluster);
    cluster->health = health_create(&cluster->context);
    return (cluster->view && cluster->health) || error_no_memory(err);
}

/* The loop runs from here on, but has nothing to do before cluster_start(). */
static bool open_loop(struct cluster *cluster, struct error *err)
{
    struct context *context = &cluster->context;
    context->loop = loop_create("cluster", err);
    if (!context->loop)
        return false;
    timer_init(&cluster->tick, context->loop, on_tick);
    timer_init(&cluster->ready_limit, context->loop, on_ready_limit);
    cluster->reception = (struct reception){context->loop, context->dialer.trust, answer_check};
    context->transfers = transfers_create(context->loop, 2 * (size_t)HEALTH_CHECKS_AT_ONCE, err);
    return context->transfers != NULL;
}

static bool open_parts(struct cluster *cluster, const struct cache *cache, struct error *err)
{
    struct context *context = &cluster->context;
    const struct settings *settings = context->settings;
    struct profile self;
    if (!identity_from_settings(settings, &self, err) || !check_discovery(settings, &self, err))
        return false;
    context->cache = cache;
    context->purges = cache_purges(cache);
    context->dialer.ca_file = settings->peer_ca_file;
    context->dialer.trust = open_trust(settings, self.id, err);
    return context->dialer.trust && open_loop(cluster, err) && open_roster(cluster, &self, err);
}

struct cluster *cluster_open(const struct settings *settings, const struct cache *cache,
                             struct error *err)
{
    struct cluster *cluster = calloc(1, sizeof *cluster);
    if (!cluster) {
        error_no_memory(err);
        return NULL;
    }
    pthread_mutex_init(&cluster->lock, NULL);
    cluster->context.settings = settings;
    cluster->context.review.run = review;
    cluster->start.run = start;
    cluster->leave.run = leave;
    if (!open_parts(cluster, cache, err)) {
        cluster_close(cluster);
        return NULL;
    }
    return cluster;
}

void cluster_start(struct cluster *cluster)
{
    loop_post(cluster->context.loop, &cluster->start);
}

bool cluster_read_secrets(const struct cluster *cluster, const struct settings *settings,
                          struct trust **changed, struct error *err)
{
    const struct trust *running = cluster_trust(cluster);
    *changed = open_trust(settings, trust_node_id(running), err);
    if (!*changed)
        return false;
    if (trust_has_same_secrets(*changed, running)) {
        trust_close(*changed);
        *changed = NULL;
    }
    return true;
}

struct reloading {
    struct cluster *cluster;
    const struct settings *settings;
};

/* Checking everyone at once shows who has our new origins, and who takes our new secret. */
static void take_settings(void *state)
{
    const struct reloading *reloading = state;
    struct context *context = &reloading->cluster->context;
    context->settings = reloading->settings;
    struct profile self;
    struct error ignored; /* The settings were checked. */
    if (context->settings->peer.count > 0) {
        list_peers(context);
        if (identity_from_settings(context->settings, &self, &ignored))
            roster_set_url(&context->roster, context->roster.self, self.url);
    }
    health_tell_all(reloading->cluster->health);
    review(&context->review);
}

void cluster_reload(struct cluster *cluster, const struct settings *settings, struct trust *changed)
{
    if (changed)
        trust_take_secrets(cluster->context.dialer.trust, changed);
    loop_call(cluster->context.loop, take_settings, &(struct reloading){cluster, settings});
}

void cluster_stop(struct cluster *cluster)
{
    if (!cluster)
        return;
    loop_stop(cluster->context.loop);
    saved_close(cluster->saved); /* It writes through the cache's disk. */
    cluster->saved = NULL;
}

void cluster_close(struct cluster *cluster)
{
    if (!cluster)
        return;
    struct context *context = &cluster->context;
    if (context->loop) {
        loop_stop(context->loop);
        timer_stop(&cluster->tick);
        timer_stop(&cluster->ready_limit);
        vigil_stop(&cluster->vigil);
    }
    if (cluster->discovery)
        cluster->discovery->destroy(cluster->discovery);
    health_destroy(cluster->health);
    transfers_destroy(context->transfers);
    loop_destroy(context->loop);
    saved_close(cluster->saved);
    view_release(cluster->view);
    roster_free(&context->roster);
    trust_close(context->dialer.trust);
    pthread_mutex_destroy(&cluster->lock);
    free(cluster);
}

bool cluster_is_ready(const struct cluster *cluster)
{
    return cluster->is_ready;
}

struct view *cluster_view(struct cluster *cluster)
{
    pthread_mutex_lock(&cluster->lock);
    struct view *view = view_retain(cluster->view);
    pthread_mutex_unlock(&cluster->lock);
    return view;
}

void cluster_refresh_view(struct cluster *cluster, struct view **view)
{
    if (*view && (*view)->serial == atomic_load_explicit(&cluster->serial, memory_order_acquire))
        return;
    view_release(*view);
    *view = cluster_view(cluster);
}

void cluster_leave(struct cluster *cluster)
{
    loop_post(cluster->context.loop, &cluster->leave);
}

bool cluster_has_left(const struct cluster *cluster)
{
    return cluster->has_left;
}

bool cluster_open_transfer(const struct cluster *cluster, const struct member *member,
                           struct transfer *transfer, struct transfers *owner, const char *target,
                           struct text body, struct proof *proof, struct error *err)
{
    return dial_member(&cluster->context.dialer, member, target, body, transfer, owner, proof, err);
}

static bool verify(const struct trust *trust, const struct request *request, const char *receiver,
                   struct proof *proof, struct error *err)
{
    static const char *const methods[] = {"GET", "HEAD", "POST", ""};
    const struct signed_request claim = {methods[request->method], request->path, request->query,
                                         request->body, receiver};
    return trust_verify_request(trust, &claim, clock_wall_ms(),
                                request_header(request, TEXT(PROOF_HEADER)), proof, err);
}

bool cluster_verify_request(const struct cluster *cluster, const struct request *request,
                            struct proof *proof, struct error *err)
{
    const struct trust *trust = cluster_trust(cluster);
    return verify(trust, request, trust_node_id(trust), proof, err);
}

const struct trust *cluster_trust(const struct cluster *cluster)
{
    return cluster->context.dialer.trust;
}

/* A check is answered whomever it was meant for, since the asker learns who is here that way. */
void cluster_answer_check(struct cluster *cluster, struct request *request)
{
    struct proof proof;
    struct error err;
    if (request->body.length > CARD_SIZE_MAX)
        reply_problem_status(request, 413, "a health check has at most 1 MiB");
    else if (!verify(cluster_trust(cluster), request, NULL, &proof, &err))
        reply_problem(request, &err);
    else
        visit_start(&cluster->reception, request, &proof);
}
