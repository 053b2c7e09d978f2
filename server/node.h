/* The parts of a running node that routes work with. They outlive every request, but for
 * `access`. Only node_is_ready() may be called from a thread other than the one that opened the
 * node. */
#ifndef SERVER_NODE_H
#define SERVER_NODE_H

#include <stdatomic.h>

#include "base/error.h"

struct origin;

struct node {
    const struct settings *_Atomic settings; /* Those before a reload stay valid. */
    struct access *access;             /* For workers, which must not keep it: a reload frees it. */
    struct entitlements *entitlements; /* Of callers to private repositories. NULL without a hub. */
    struct cache *cache;
    struct pool *compute; /* For work too long for a loop, such as parsing a header. */
    struct pool *scraper; /* Writes /metrics. */
    struct pool *
        *listers; /* By slot of origin, so that a stalled one delays only its own listings. */
    struct cluster *cluster;   /* Who the members are. NULL for a node alone. */
    struct peers *peers;       /* Reads from them. NULL for a node alone. */
    struct runner *runner;     /* Runs admin operations. */
    struct keeper *keeper;     /* Holds this node's share of releases and warm-ups. */
    struct registry *registry; /* Releases, aliases and jobs. */
    struct jobs *jobs;         /* Warms, and keeps warm. */
    struct hot_rows *hot_rows; /* Keeps the row cache warm over restarts and switches. */
    struct recorder *recorder; /* The metrics of the last minutes. */
    struct server *server;     /* For the opening thread alone. */
    struct edition *editions;  /* The settings that reloads have brought. */
    size_t change_count;
    bool uses_cors;
    atomic_bool stopping;
};

/* What settings_load() cannot judge, such as a certificate. Binds and changes nothing. */
bool node_check_settings(const struct settings *settings, struct error *err);
/* Returns a node that is serving. Borrows the settings. On failure returns NULL and fills err. */
struct node *node_open(const struct settings *settings, struct error *err);
/* Before an origin is served. Opens the pool that lists it, and for a hub *entitlements, unless
 * they are there. */
bool node_equip_origin(struct node *node, const struct origin *origin,
                       struct entitlements **entitlements, struct error *err);
bool node_is_ready(const struct node *node);
/* Takes no more connections, and lets replies finish; see server_is_drained(). */
void node_drain(struct node *node);
/* Cuts off whatever is left, and frees everything. Accepts NULL. */
void node_close(struct node *node);

#endif
