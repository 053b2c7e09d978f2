/* A look-up in flight, on disk or at a source, and those who wait for it. Any thread. */
#ifndef CACHE_INQUIRY_H
#define CACHE_INQUIRY_H

#include "cache/catalog.h"
#include "cache/resolve.h"
#include "cache/source.h"

enum inquiry_state {
    INQUIRY_RUNNING,
    INQUIRY_LOADED, /* The disk was consulted: look at the catalog again. */
    INQUIRY_FOUND,
    INQUIRY_FAILED,
};

struct inquiry_waiter {
    struct list link;
    struct task task; /* Posted when the inquiry ends. */
    struct loop *loop;
};

struct inquiry {
    struct ref ref;
    struct lookup lookup;
    struct catalog_shard *shard; /* Its lock guards `waiters`. */
    struct list waiters;
    enum lookup_lane lane;
    bool is_for_disk;
    uint64_t started_ns;
    struct task disk_read;

    _Atomic enum inquiry_state state; /* The rest is final once this is. */
    struct object *object;
    struct piece *first_bytes;
    struct error failure;
    char texts[];
};

/* Under the entry's lock. The caller holds the one reference, which inquiry_start() takes over.
 * Unless the entry is private, others can join it. NULL if memory runs out. */
struct inquiry *inquiry_create(struct catalog_entry *entry, enum lookup_lane lane,
                               const struct resolve_options *options, bool has_fallback);
/* After unlocking. It may end before this returns. */
void inquiry_start(struct inquiry *inquiry);

#endif
