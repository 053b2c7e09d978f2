/* The threads and connections that reach an origin, as one state of its settings has them. One that
 * was replaced finishes what it holds. For the thread that opened the cache. */
#ifndef CACHE_ORIGIN_DRIVER_H
#define CACHE_ORIGIN_DRIVER_H

#include "cache/origin/origin.h"

struct driver {
    struct origin *origin;
    const struct origin_settings *settings;
    struct source *source;
    uint64_t files;      /* Changes with the files that it reads only once. */
    bool is_unreachable; /* No call that could still be given to it is under way. */
    struct driver *next; /* The owner's. */
};

/* Blocks. Borrows the settings. The caller owns the result; on failure returns NULL. */
struct driver *driver_open(struct origin *origin, const struct origin_settings *settings,
                           struct error *err);
/* Whether opening one for these settings, of the same place, would change nothing. Blocks. */
bool driver_fits(const struct driver *driver, const struct origin_settings *settings);
/* Its origin's calls go to it from now on. Returns the one that had them, or NULL. */
struct driver *driver_install(struct driver *driver);
/* For one that was replaced: whether it holds no work and can get none. Blocks. */
bool driver_is_spent(struct driver *driver);
/* As in struct source. Both accept NULL. */
void driver_stop(struct driver *driver);
void driver_close(struct driver *driver);

#endif
