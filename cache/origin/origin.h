/* A named source of objects. Never changes once open, so any thread may use it. */
#ifndef CACHE_ORIGIN_ORIGIN_H
#define CACHE_ORIGIN_ORIGIN_H

#include "cache/source.h"
#include "config/settings.h"

struct origin {
    struct cache *cache;
    const struct origin_settings *settings;
    struct text name;
    struct key identity;
    struct source *source;
};

/* Follows from where the objects are, not from the name, the mirrors or the headers. */
static inline const struct key *origin_identity(const struct origin *origin)
{
    return &origin->identity;
}

/* Fills in a zeroed origin and starts its threads. Borrows settings. */
bool origin_open(struct origin *origin, struct cache *cache, const struct origin_settings *settings,
                 struct error *err);
/* Accepts one that failed to open. */
void origin_close(struct origin *origin);

/* Blocks. Fails with ERROR_INVALID for a bad prefix, and for an origin that cannot list. */
bool origin_list(const struct origin *origin, struct listing *listing, struct error *err);

/* Fails with ERROR_INVALID for a path that could leave the origin's root, or is too long. */
bool origin_check_path(struct text path, struct error *err);
/* The same for what no such path could start with. */
bool origin_check_prefix(struct text prefix, struct error *err);

#endif
