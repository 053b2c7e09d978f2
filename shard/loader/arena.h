/* The memory of one load: a single mapping, in huge pages where the kernel gives them. Tensors are
 * packed into it, and a page goes back to the kernel with the last tensor on it. */
#ifndef SHARD_LOADER_ARENA_H
#define SHARD_LOADER_ARENA_H

#include "base/error.h"

#define ARENA_ALIGNMENT 64

struct arena;

/* Touches nothing. A `sparse` arena may be larger than the machine's memory. The caller holds the
 * result until arena_release(); on failure returns NULL and fills err. */
struct arena *arena_create(uint64_t size, bool sparse, struct error *err);
/* Any thread. The arena goes once its claims have been given back too. Accepts NULL. */
void arena_release(struct arena *arena);

/* Returns the bytes at that offset. Make every claim before giving any back. */
uint8_t *arena_claim(struct arena *arena, uint64_t offset, uint64_t size);
/* Any thread. */
void arena_give_back(struct arena *arena, const uint8_t *data, uint64_t size);

/* Whether first touches are cheap already, so that memory_prefault() would gain nothing. */
bool arena_has_huge_pages(const struct arena *arena);
/* Faults in any writable memory with one call instead of a trap per page. Changes no byte. */
void memory_prefault(uint8_t *data, uint64_t size);

#endif
