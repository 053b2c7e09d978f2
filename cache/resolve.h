/* From a name to its current version: memory, then disk, then an owner or the origin. Requests
 * for one name share one look-up. A resolve is used on one loop. */
#ifndef CACHE_RESOLVE_H
#define CACHE_RESOLVE_H

#include "base/span.h"
#include "cache/object.h"
#include "cache/wake.h"

enum resolution {
    RESOLVED_FRESH,       /* Stored and fresh; nobody was asked. */
    RESOLVED_STALE,       /* Stored and stale, during a revalidation or a failure of the origin. */
    RESOLVED_REVALIDATED, /* Stored, and just confirmed. */
    RESOLVED_FETCHED,     /* New to this node. */
};

/* An age limit that only the origin's own word meets: nothing stale, and nothing held. */
#define AGE_LIMIT_CONFIRMED (-1)

struct resolve_options {
    struct wake wake;
    enum reach reach;
    int64_t age_limit;         /* From freshness_request_limit(); INT64_MAX for none. */
    struct text via;           /* The request's Via header, passed on so that loops show. Copied. */
    const struct trace *trace; /* For a look-up that it starts. Borrowed until closing. */
};

struct resolve;

/* Copies the decoded path. Fails with ERROR_INVALID if it is empty, too long, has a NUL or a
 * backslash next to dots, or has a ".", ".." or empty part. On failure returns NULL. */
struct resolve *resolve_open(struct origin *origin, struct text path,
                             const struct resolve_options *options, struct error *err);
/* One that has ended already, with this object, whatever the origin has now. Retains the object. On
 * failure returns NULL. */
struct resolve *resolve_frozen(struct object *object, struct error *err);
/* FLOW_END, FLOW_WAIT until woken, or FLOW_ERROR: ERROR_NOT_FOUND, ERROR_FORBIDDEN,
 * ERROR_UPSTREAM, ERROR_TIMEOUT or ERROR_OVERLOAD. May be repeated. */
enum flow resolve_poll(struct resolve *resolve, struct error *err);
/* After FLOW_END. Borrowed until closing. */
const struct object *resolve_object(const struct resolve *resolve);
enum resolution resolve_resolution(const struct resolve *resolve);
/* The farthest tier that the look-up needed. */
enum tier resolve_tier(const struct resolve *resolve);
/* Call it once a read has been polled, and so holds what it needs. A stream's first bytes are a
 * whole block, and replies that each kept one would leave no room for their second. */
void resolve_release_block(struct resolve *resolve);
/* Keep it open while reading: it holds the first bytes, which came with the look-up. At any
 * time; accepts NULL. */
void resolve_close(struct resolve *resolve);

#endif
