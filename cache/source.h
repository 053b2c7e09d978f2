/* Where the cache gets what it lacks. Origins implement this, and so do a node's peers. */
#ifndef CACHE_SOURCE_H
#define CACHE_SOURCE_H

#include "cache/listing.h"
#include "cache/object.h"
#include "cache/wake.h"

struct cache;
struct piece;

/* A question about a name. The source that holds it ends it with lookup_finish(). */
struct lookup {
    struct list link; /* The holder's. */
    struct origin *origin;
    struct text path;
    struct object *known; /* What the cache has, to revalidate; or NULL. */
    struct text via;      /* Of the request behind it, for an owner to see; may be absent. */
    int64_t age_limit;    /* For caches on the way; as in struct resolve_options. */
    uint64_t generation;  /* For the version that answers it; a peer's must have at least this. */
    enum reach reach;
    bool has_fallback;   /* A stale object will do, so fail fast rather than retry. */
    enum tier tier;      /* Set by a source that did not need the origin. */
    struct trace *trace; /* Of the request that started it; or NULL. */
};

/* Any thread. Takes over `object`, and `first_bytes`, which may be NULL. */
void lookup_finish(struct lookup *lookup, struct object *object, struct piece *first_bytes);
/* Any thread. */
void lookup_fail(struct lookup *lookup, const struct error *failure);

/* Wanted bytes, all within one block. One thread at a time holds a fill, and ends it with
 * fill_finish(), fill_fail() or fill_abandon(). */
struct fill {
    struct list link; /* The holder's. */
    struct version *version;
    uint64_t offset, end;
    uint64_t position; /* The bytes before this are in place. */
    uint8_t *bytes;    /* Where the byte at `offset` goes. */
    enum reach reach;
    _Atomic enum priority priority; /* Rises when a more urgent reader joins. */
    const struct trace *trace;      /* Of the read that started it, whoever joins; or NULL. */
};

/* Copies what the fill still lacks of the version's bytes at `offset`. Readers cannot see them. */
void fill_write(struct fill *fill, uint64_t offset, const uint8_t *data, size_t length);
/* Gives readers the bytes before `position`, which can then never be taken back. */
void fill_publish(struct fill *fill, uint64_t position);
/* When all is published, or all up to the version's end. */
void fill_finish(struct fill *fill);
/* ERROR_CHANGED also retires the version. */
void fill_fail(struct fill *fill, const struct error *failure);
/* Ends the fill and returns true if nobody wants it any more. */
bool fill_abandon(struct fill *fill);
/* Says where the bytes are coming from, for readers to report. */
void fill_set_tier(struct fill *fill, enum tier tier);

/* For bytes that a source has in hand though nobody asked. Returns NULL if the cache has them or
 * has no room. If `piece` is not NULL it receives a reference, for lookup_finish(). */
struct fill *fill_offer(struct version *version, uint64_t offset, uint64_t length,
                        const struct trace *trace, struct piece **piece);

/* Whether a fill that may go to the origin is under way for the byte at this offset. */
bool fill_is_under_way(struct version *version, uint64_t offset);

/* Lives inside its implementation. Its calls come from any thread, and do not block. */
struct source {
    void (*look_up)(struct source *source, struct lookup *lookup);
    /* Takes every fill off the list. They are of one version. */
    void (*fetch)(struct source *source, struct list *fills);
    /* The priority of a fill has risen. May be NULL. */
    void (*hasten)(struct source *source);
    /* A request for this origin has come with this Via. May be NULL. */
    void (*note_via)(struct source *source, struct text via);
    /* Blocks. Offers paths to listing_add(); a prefix that matches nothing is no failure. NULL
     * for a source that cannot list. */
    bool (*list)(struct source *source, struct listing *listing, struct error *err);
    /* Whether it has ended all that it was given. Blocks. Only for a source that a reload may
     * replace. */
    bool (*is_idle)(struct source *source);
    /* Ends its own reads of the cache, which is about to close. Blocks. May be NULL. */
    void (*stop)(struct source *source);
    /* Fails all that it holds with ERROR_CANCELLED, and frees itself. Blocks. */
    void (*close)(struct source *source);
};

/* The failure for what a source holds when it closes. */
extern const struct error source_closing;

/* What a block is to this node. */
enum custody {
    CUSTODY_NONE,    /* Others own it; this node keeps it in RAM at most. */
    CUSTODY_REPLICA, /* This node stores it, and another fetches it from the origin. */
    CUSTODY_FIRST,   /* This node stores it and fetches it. */
};

/* The rest of a cluster. All misses go to it, and it passes on to the origin what it must. */
struct peer_source {
    struct source source;
    enum custody (*custody)(struct peer_source *peers, struct origin *origin, struct text path,
                            uint64_t block);
    /* The part of all blocks that this node stores, from 0 to 1. */
    double (*share)(struct peer_source *peers);
    /* Asks the other owners of a range to get their part of it. */
    void (*spread)(struct peer_source *peers, struct version *version, uint64_t offset,
                   uint64_t length, const struct trace *trace);
    /* Passes nothing more to origins; calls to it stay safe until closing. Blocks. */
    void (*stop)(struct peer_source *peers);
};

/* Before the first read. The cache stops and closes it. */
void cache_join(struct cache *cache, struct peer_source *peers);

/* NULL without a disk tier. */
struct store *cache_store(const struct cache *cache);

#endif
