/* S3-FIFO eviction. Newcomers wait in a small queue and leave unless they are used again, so one
 * pass over a large object flushes nothing. The caller locks, except for s3fifo_touch(). */
#ifndef CACHE_S3FIFO_H
#define CACHE_S3FIFO_H

#include <stdatomic.h>

#include "base/list.h"

/* Memory per entry beside its node, for remembering recent departures. */
#define S3FIFO_GHOST_BYTES 24

enum s3fifo_queue {
    S3FIFO_DOOMED,
    S3FIFO_SMALL,
    S3FIFO_MAIN,
    S3FIFO_QUEUE_COUNT
};

/* Lives inside its entry, and starts zeroed. */
struct s3fifo_node {
    struct list link;
    uint32_t tag; /* A hash of the entry's key. */
    uint32_t cost;
    _Atomic uint8_t uses;
    uint8_t queue;
};

struct s3fifo {
    struct list queues[S3FIFO_QUEUE_COUNT];
    uint64_t costs[S3FIFO_QUEUE_COUNT];
    size_t count;
    struct ghost *ghosts;
    size_t ghost_slots;
    size_t ghosts_least; /* Departures that it remembers even when it holds fewer entries. */
    uint32_t departures;
};

void s3fifo_init(struct s3fifo *fifo);
/* Leaves the entries alone. */
void s3fifo_free(struct s3fifo *fifo);

void s3fifo_insert(struct s3fifo *fifo, struct s3fifo_node *node, uint64_t hash, uint32_t cost);
/* Moves it to the main queue, as if it had been used there. */
void s3fifo_promote(struct s3fifo *fifo, struct s3fifo_node *node);
void s3fifo_remove(struct s3fifo *fifo, struct s3fifo_node *node);
void s3fifo_set_cost(struct s3fifo *fifo, struct s3fifo_node *node, uint32_t cost);
/* Makes it leave before all others, unless it is used first. */
void s3fifo_doom(struct s3fifo *fifo, struct s3fifo_node *node);
/* Call after copying a listed node to a new address. */
void s3fifo_moved(struct s3fifo_node *node);
/* Removes and returns the next to leave, passing over those for which is_busy (which may be NULL)
 * holds. NULL if a bounded search finds none. */
struct s3fifo_node *s3fifo_evict(struct s3fifo *fifo, bool (*is_busy)(struct s3fifo_node *));

/* Counts a use. Returns false once further uses make no difference. */
static inline bool s3fifo_touch(struct s3fifo_node *node)
{
    uint8_t uses = atomic_load_explicit(&node->uses, memory_order_relaxed);
    if (uses >= 3)
        return false;
    atomic_store_explicit(&node->uses, uses + 1, memory_order_relaxed);
    return true;
}

#endif
