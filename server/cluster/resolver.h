/* Finds all addresses of one name without blocking, through c-ares: libevent's resolver stops at
 * 32 addresses, and does not turn to TCP for a long answer. For one loop's thread. */
#ifndef SERVER_CLUSTER_RESOLVER_H
#define SERVER_CLUSTER_RESOLVER_H

#include "base/loop.h"
#include "server/cluster/identity.h"

#define ADDRESS_URL_SIZE 64

struct address_url {
    char text[ADDRESS_URL_SIZE]; /* Such as "http://10.0.0.7:8470". */
};

struct resolver;

/* Gets at least one URL, sorted and distinct, or else a failure. The URLs are borrowed. */
typedef void resolver_callback(void *state, const struct address_url *urls, size_t count,
                               const struct error *failure);

/* Reads the system's resolver settings. Borrows the target. The caller owns the result; on failure
 * returns NULL and fills err. */
struct resolver *resolver_create(struct loop *loop, const struct dns_target *target,
                                 uint64_t timeout_ms, resolver_callback *callback, void *state,
                                 struct error *err);
/* No callback follows. Accepts NULL. */
void resolver_destroy(struct resolver *resolver);
/* Does nothing while a look-up is running. May call back before it returns. */
void resolver_look_up(struct resolver *resolver);

#endif
