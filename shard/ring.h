/* Which members own a block: weighted rendezvous hashing. The result decides where data lies on
 * disk, so it is a stored format, specified in docs/membership.md.
 * A ring never changes; any number of threads may use it at once. */
#ifndef SHARD_RING_H
#define SHARD_RING_H

#include "base/error.h"
#include "base/text.h"

#define RING_PLACEMENT_VERSION 1
#define RING_MEMBERS_MAX 8192
#define RING_WEIGHT_MAX 1000000
#define RING_REPLICAS_MAX 8
#define RING_OWNERS_MAX 12

struct ring_member {
    const char *id;
    const char *zone; /* "" for none. */
    uint32_t weight;
};

struct ring;

/* Copies the members. Their order gives their indexes, and has no effect on placement. There may
 * be none. The caller owns the result. On failure returns NULL, with ERROR_INVALID for a repeated
 * id or a number beyond the limits above. */
struct ring *ring_create(const struct ring_member *members, size_t count, unsigned replicas,
                         struct error *err);
/* Accepts NULL. */
void ring_free(struct ring *ring);

size_t ring_size(const struct ring *ring);
unsigned ring_replicas(const struct ring *ring);
const struct ring_member *ring_member(const struct ring *ring, size_t index);
/* Of all members. A member's part of it is the part of all blocks that it is first owner of. */
uint64_t ring_weight(const struct ring *ring);
/* Equal for rings of the same members, zones, weights and replicas. */
uint64_t ring_digest(const struct ring *ring);

/* Stands for an object in the calls below. The path is decoded, with no leading slash. */
uint64_t ring_object_hash(struct text origin, struct text path);
/* Stands for one block of it. */
uint64_t ring_block_hash(uint64_t object_hash, uint64_t block);

/* Writes the indexes of the block's first `wanted` members, and returns how many there are: fewer
 * if the ring is smaller, and at most RING_OWNERS_MAX. The first ring_replicas() keep a copy; the
 * others stand in for them, in order. Asking for more only lengthens the list. */
size_t ring_owners(const struct ring *ring, uint64_t block_hash, size_t wanted, uint16_t *owners);

#endif
