/* How long a reply may be reused, by RFC 9111 and RFC 5861. No I/O and no clock. */
#ifndef CACHE_FRESHNESS_H
#define CACHE_FRESHNESS_H

#include "base/text.h"

/* In milliseconds; points in time are wall-clock. */
struct freshness {
    int64_t born;             /* When its age was zero. */
    int64_t lifetime;         /* The age at which it turns stale. */
    int64_t while_revalidate; /* How much longer it is served during a revalidation. */
    int64_t if_error;         /* How much longer it is served while the origin fails. */
    bool storable;            /* False for no-store, private and Vary: *. */
};

struct freshness_input {
    struct text cache_control, expires, date, age, vary; /* Absent where not sent. */
    int64_t requested, received;
    int64_t default_lifetime, default_if_error;
    bool stores_private; /* The node is the one user that a private reply was meant for. */
};

struct freshness freshness_compute(const struct freshness_input *input);

static inline int64_t freshness_age(const struct freshness *freshness, int64_t now)
{
    return now > freshness->born ? now - freshness->born : 0;
}

/* The age below which a request with this Cache-Control accepts a stored reply: 0 for no-cache,
 * INT64_MAX if it does not say. */
int64_t freshness_request_limit(struct text cache_control);

#endif
