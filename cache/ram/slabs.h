/* Block-sized runs of huge-page memory, from one mapping. Any thread. The caller budgets them. */
#ifndef CACHE_RAM_SLABS_H
#define CACHE_RAM_SLABS_H

#include "cache/version.h"

#define SLAB_SIZE BLOCK_SIZE

struct slabs;

/* Reserves addresses, not memory. On failure returns NULL and fills err. */
struct slabs *slabs_create(uint64_t capacity, struct error *err);
/* Accepts NULL. */
void slabs_destroy(struct slabs *slabs);

/* Not zeroed. NULL if all are taken. */
uint8_t *slab_take(struct slabs *slabs);
/* `was_spliced`: a socket may still refer to its pages, so they are replaced, not written again. */
void slab_return(struct slabs *slabs, uint8_t *slab, bool was_spliced);

#endif
