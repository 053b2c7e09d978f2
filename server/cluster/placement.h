/* A ring that remembers the owners of the blocks it was asked about. Shared by all threads, and
 * counted. */
#ifndef SERVER_CLUSTER_PLACEMENT_H
#define SERVER_CLUSTER_PLACEMENT_H

#include "shard/ring.h"

struct placement;

/* As ring_create(). */
struct placement *placement_create(const struct ring_member *members, size_t count,
                                   unsigned replicas, struct error *err);
struct placement *placement_retain(struct placement *placement);
/* Accepts NULL. */
void placement_release(struct placement *placement);

const struct ring *placement_ring(const struct placement *placement);
bool placement_equals(const struct placement *a, const struct placement *b);
/* As ring_owners(), for the replicas and their stand-ins. Takes no lock. */
size_t placement_owners(struct placement *placement, uint64_t block_hash,
                        uint16_t owners[static RING_OWNERS_MAX]);

#endif
