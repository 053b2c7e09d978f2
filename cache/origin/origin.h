/* A name, and the place that it stands for. Any thread may use it. A reload may give it other
 * settings and another driver, or retire it, but it stays usable until the cache closes. */
#ifndef CACHE_ORIGIN_ORIGIN_H
#define CACHE_ORIGIN_ORIGIN_H

#include "cache/origin/meter.h"
#include "cache/source.h"
#include "config/settings.h"

/* Of all that a process has ever served. */
#define ORIGIN_SLOTS (2 * ORIGINS_MAX)

struct origin {
    struct cache *cache;
    const struct origin_settings *_Atomic settings; /* Earlier ones stay valid. */
    struct text name;
    struct key identity;
    size_t slot;            /* Its own for good, and below ORIGIN_SLOTS. */
    atomic_bool is_retired; /* Its name is gone or means another place, so no request gets it. */
    struct source *source;  /* Passes each call on to the driver of the moment. */

    /* Private to cache/origin/driver.c. */
    struct source relay;
    struct driver *_Atomic driver;
    atomic_size_t callers;

    struct origin_meter meter; /* Last, away from what every request reads. */
};

/* Follows from where the objects are, not from the name, the mirrors or the headers. */
static inline const struct key *origin_identity(const struct origin *origin)
{
    return &origin->identity;
}

/* Blocks. Fails with ERROR_INVALID for a bad prefix, and for an origin that cannot list. */
bool origin_list(const struct origin *origin, struct listing *listing, struct error *err);

/* Fails with ERROR_INVALID for a path that could leave the origin's root, or is too long. */
bool origin_check_path(struct text path, struct error *err);
/* The same for what no such path could start with. */
bool origin_check_prefix(struct text prefix, struct error *err);

#endif
