/* Whole pieces that stay in RAM after their readers leave. Any thread. A version's lock may be
 * held around these calls, and is never taken inside its lock. */
#ifndef CACHE_RAM_KEPT_H
#define CACHE_RAM_KEPT_H

#include <pthread.h>

#include "cache/ram/budget.h"
#include "cache/s3fifo.h"

struct piece;

struct kept {
    pthread_mutex_t lock;
    struct s3fifo fifo;       /* Holds a reference to each piece. */
    _Atomic uint64_t *reused; /* Told what the main queue holds. May be NULL. */
};

/* Becomes the budget's evictor for that use. */
void kept_init(struct kept *kept, struct budget *budget, enum ram_use use);
/* Releases every piece. */
void kept_free(struct kept *kept);

void kept_add(struct kept *kept, struct piece *piece, uint32_t cost);
/* Makes the piece the next to go, if it is kept. */
void kept_doom(struct kept *kept, struct piece *piece);

#endif
