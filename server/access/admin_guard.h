/* Keeps other machines, and pages in the operator's browser, away from the admin listener. No I/O;
 * any thread. */
#ifndef SERVER_ACCESS_ADMIN_GUARD_H
#define SERVER_ACCESS_ADMIN_GUARD_H

#include "base/error.h"
#include "base/text.h"

struct admin_caller {
    bool is_local;                        /* It connected from a loopback address. */
    struct text host, origin, fetch_site; /* Headers, absent if not sent. */
};

/* Both fail with ERROR_FORBIDDEN. */

/* Refuses what a browser sends for a page of another site. */
bool admin_guard_site(const struct admin_caller *caller, struct error *err);
/* For a listener without a token. Refuses other machines, and any Host but loopback: a site that
 * points its own name at this machine counts as the same site for a browser. */
bool admin_guard_local(const struct admin_caller *caller, struct error *err);

#endif
