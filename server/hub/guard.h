/* Runs before each route that can reach a hub's files, and finds out whether the caller may read
 * the repositories that the request names: anybody if they are public, and else the holder of a
 * token that the Hub accepts for them. docs/hub.md has the rules. For the request's loop. */
#ifndef SERVER_HUB_GUARD_H
#define SERVER_HUB_GUARD_H

#include "server/routes/route.h"

/* How a route's `rest` names what it reads, which also says what its errors look like. */
enum guarded {
    GUARDED_OBJECT,   /* ORIGIN/PATH, releases/NAME/PATH, or a bucket with a prefix to list. */
    GUARDED_DOCUMENT, /* ORIGIN/api/... */
    GUARDED_TABLE,    /* ORIGIN/PATH or releases/NAME/PATH. */
    GUARDED_RELEASE,  /* NAME. */
};

/* Calls the handler, now or later, or else refuses the request. The node has entitlements. */
void hub_guard(struct node *node, struct request *request, struct text rest, enum guarded kind,
               route_handler *handler);

/* The same for a route that finds more names in the request's body, and gives each to
 * clearance_want() first. The guard is in the request's memory; NULL if that runs out. */
struct guard *guard_open(struct node *node, struct request *request, enum guarded kind,
                         struct wake wake);
/* FLOW_END once all are granted, FLOW_WAIT until woken, or FLOW_ERROR once it has replied. */
enum flow guard_poll(struct guard *guard);
/* At any time. Accepts NULL. */
void guard_close(struct guard *guard);

#endif
