/* The repositories that a request was found entitled to. Asking a hub takes time, so the guard does
 * it before a route reads; routes then only look here, and are refused what the guard did not
 * clear. For the request's loop. */
#ifndef SERVER_HUB_CLEARANCE_H
#define SERVER_HUB_CLEARANCE_H

#include "base/hub_name.h"
#include "config/settings.h"
#include "server/http/request.h"

struct origin;

/* In the request's memory, with its texts. */
struct clearance {
    struct clearance *next;
    struct origin *origin;
    struct hub_name name; /* Only its type and repository are set. */
    bool is_granted;
};

/* Whether the Hub decides who reads the origin. One with client tokens or authorities has those. */
static inline bool hub_decides_access(const struct origin_settings *origin)
{
    return origin->kind == ORIGIN_HUB && !origin_is_protected(origin);
}

static inline bool is_same_repository(const struct hub_name *a, const struct hub_name *b)
{
    return text_equals(a->type, b->type) && text_equals(a->repository, b->repository);
}

/* Adds the repository of `path` to the request's list, not granted, unless it is there, needs no
 * clearance or the path names none. False if memory runs out. */
bool clearance_want(struct request *request, struct origin *origin, struct text path);
/* Fails with ERROR_FORBIDDEN. A request on the admin listener passes, and so does a path in no
 * repository, which the origin refuses. */
bool clearance_check(const struct request *request, const struct origin *origin, struct text path,
                     struct error *err);

/* The name of the object that a URL's path means in a hub, in the request's memory. A revision may
 * hold an encoded slash, so the path cannot simply be decoded. Fails as route_decode_path() does.
 */
bool hub_decode_path(struct request *request, struct text encoded, struct text *path,
                     struct error *err);

#endif
