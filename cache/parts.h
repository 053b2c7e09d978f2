/* What a cache is made of. Only for files under cache/. */
#ifndef CACHE_PARTS_H
#define CACHE_PARTS_H

#include "base/pool.h"
#include "cache/backlog.h"
#include "cache/cache.h"
#include "cache/origin/origin.h"
#include "cache/ram/heap.h"
#include "cache/ram/kept.h"
#include "cache/version_state.h"

/* What is on its way to one origin, directly or through peers. */
struct approach {
    struct backlog fills, lookups;
    struct throttle *throttle;
};

struct cache {
    const struct settings *settings; /* As at the start, so not for those that reload. */
    char via_name[32];

    struct budget budget;
    struct heap_watch heap;
    struct slabs *slabs;
    struct kept kept_blocks, kept_small;
    struct rows *rows;
    _Atomic uint64_t ahead_bytes; /* Fetched ahead and not yet reached by a reader. */
    _Atomic uint64_t crowded_ms;  /* When a piece last found the RAM tier all in use. */

    struct version_registry versions;
    struct catalog *catalog;
    struct purges *purges;
    struct store *store; /* NULL without a disk tier. */
    struct pool *disk_readers;
    struct backlog disk_backlog, room_backlog;

    struct loop *loop; /* For work that no request waits for. */
    struct timer housekeeping;
    struct prefetcher *prefetcher;

    struct peer_source *peers; /* NULL for a node alone. */

    struct origin *origins;      /* By slot, with the retired ones. */
    struct approach *approaches; /* The same. */
    atomic_size_t origin_count;
    struct origin *_Atomic named[ORIGINS_MAX]; /* Those that are served, with gaps. */
    atomic_size_t name_count;
    /* For the thread that opened the cache. */
    struct origin_change *change;
    struct driver *replaced;
    size_t replaced_count;
};

static inline struct approach *approach_to(const struct origin *origin)
{
    return &origin->cache->approaches[origin->slot];
}

static inline struct source *cache_source(const struct origin *origin)
{
    struct peer_source *peers = origin->cache->peers;
    return peers ? &peers->source : origin->source;
}

static inline enum custody cache_custody(struct origin *origin, struct text path, uint64_t block)
{
    struct peer_source *peers = origin->cache->peers;
    return peers ? peers->custody(peers, origin, path, block) : CUSTODY_FIRST;
}

/* What a version that may not be stored needs, this node fetches itself. */
static inline enum custody version_custody(const struct version *version, uint64_t offset)
{
    return version->storable ? cache_custody(version->origin, version->path,
                                             version_placed_block(version, offset))
                             : CUSTODY_FIRST;
}

#endif
