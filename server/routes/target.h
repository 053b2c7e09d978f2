/* What a request's path names: an object of an origin, or a file of a release. An alias is resolved
 * once, when the target is opened, so all files that a request reads are of one release. For the
 * request's loop. */
#ifndef SERVER_ROUTES_TARGET_H
#define SERVER_ROUTES_TARGET_H

#include "server/routes/route.h"

struct document;

/* Starts zeroed, and ends with target_close(). */
struct target {
    struct origin *origin;    /* Either this, */
    struct document *release; /* or this. */
    bool is_by_alias;
    const struct request
        *request;     /* That was admitted to the origin; NULL for the node's own work. */
    struct text path; /* Decoded, and relative to either. Lives as long as the request. */
};

/* Takes "ORIGIN/PATH" or "releases/NAME/PATH", not decoded, and admits the request to it. Fails as
 * route_target() and release_open() do. */
bool target_open(struct target *target, struct node *node, struct request *request,
                 struct text rest, struct error *err);
/* The same for the decoded name of a release or alias alone, with no path. */
bool target_open_release(struct target *target, struct node *node, struct request *request,
                         struct text name, struct error *err);
void target_close(struct target *target);

/* As resolve_open(), for the target's own path or another of its origin or release. Fails
 * as clearance_check() does for a hub's repository that the request was not cleared for. */
struct resolve *target_resolve(const struct target *target, struct text path,
                               const struct resolve_options *options, struct error *err);
/* For ERROR_CHANGED: whether to look for a newer version. A release has none, and then err becomes
 * what its client should be told. */
bool target_can_change(const struct target *target, struct error *err);
/* Adds the object's Cache-Control, Expires and Vary, or what its origin's settings put in their
 * place. */
void target_reply_caching(const struct target *target, struct request *request,
                          const struct object *object);
/* Adds Nearshard-Release, for a release. */
void target_reply_header(const struct target *target, struct request *request);
/* Adds Nearshard-Object-Hash for a release's or a hub's file, with which a client finds its blocks'
 * owners. */
void target_reply_placement(const struct target *target, struct request *request,
                            const struct version *version);

#endif
