/* The places where an origin's objects can be had: its mirrors in order, then its own URL, which
 * is the authority. No I/O and no clock; for one thread. */
#ifndef CACHE_ORIGIN_ENDPOINTS_H
#define CACHE_ORIGIN_ENDPOINTS_H

#include "config/settings.h"

enum {
    ENDPOINTS_MAX = 9
};

struct endpoint {
    const char *url;
    uint64_t avoid_until; /* Others are preferred until then. */
    uint64_t hold_until;  /* It asked for no requests before then. */
    unsigned failures;
};

struct endpoints {
    struct endpoint items[ENDPOINTS_MAX];
    size_t count;
    uint64_t trial_ms;
};

/* Borrows the URLs. */
void endpoints_init(struct endpoints *endpoints, const struct origin_settings *settings);

static inline bool endpoint_is_authority(const struct endpoints *endpoints, size_t index)
{
    return index == endpoints->count - 1;
}

/* The first that is not a bit in `skipped`, preferring those that work; `count` if there is none.
 * One that has failed gets a single request now and then, and is back once that succeeds. */
size_t endpoints_choose(struct endpoints *endpoints, unsigned skipped, uint64_t now);

void endpoint_succeeded(struct endpoint *endpoint);
void endpoint_failed(struct endpoint *endpoint, uint64_t now);
/* It leads back to this node. */
void endpoint_looped(struct endpoint *endpoint, uint64_t now);

#endif
