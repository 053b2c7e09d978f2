#include "server/cluster/placement.h"

#include <stdlib.h>

#include "server/cluster/view.h"

/* Enough for tables of 128 GiB, in 1 MiB. Pages that are never written cost nothing. */
#define MEMO_SLOTS 32768
#define MEMO_WORDS (RING_OWNERS_MAX * sizeof(uint16_t) / sizeof(uint64_t))

/* Threads overwrite slots with no lock. `seal` is the block's hash XORed with a digest of the
 * words, so a slot that is empty, torn or another block's does not match. */
struct memo {
    _Atomic uint64_t seal, words[MEMO_WORDS];
};

struct placement {
    struct ref ref;
    struct ring *ring;
    size_t owner_count;
    struct memo *memos;
};

static void destroy(struct ref *ref)
{
    struct placement *placement = CONTAINER_OF(ref, struct placement, ref);
    ring_free(placement->ring);
    free(placement->memos);
    free(placement);
}

struct placement *placement_create(const struct ring_member *members, size_t count,
                                   unsigned replicas, struct error *err)
{
    struct placement *placement = calloc(1, sizeof *placement);
    if (!placement || !(placement->memos = calloc(MEMO_SLOTS, sizeof(struct memo)))) {
        free(placement);
        error_no_memory(err);
        return NULL;
    }
    ref_init(&placement->ref, destroy);
    placement->owner_count = min_u64(count, replicas + VIEW_STAND_INS);
    placement->ring = ring_create(members, count, replicas, err);
    if (!placement->ring) {
        placement_release(placement);
        return NULL;
    }
    return placement;
}

struct placement *placement_retain(struct placement *placement)
{
    ref_retain(&placement->ref);
    return placement;
}

void placement_release(struct placement *placement)
{
    if (placement)
        ref_release(&placement->ref);
}

const struct ring *placement_ring(const struct placement *placement)
{
    return placement->ring;
}

bool placement_equals(const struct placement *a, const struct placement *b)
{
    return ring_digest(a->ring) == ring_digest(b->ring);
}

static uint64_t seal_of(uint64_t block_hash, const uint64_t words[static MEMO_WORDS])
{
    uint64_t digest = 1;
    for (size_t i = 0; i < MEMO_WORDS; i++)
        digest = (digest ^ (digest >> 29) ^ words[i]) * 0x9e3779b97f4a7c15;
    return block_hash ^ digest;
}

size_t placement_owners(struct placement *placement, uint64_t block_hash,
                        uint16_t owners[static RING_OWNERS_MAX])
{
    struct memo *memo = &placement->memos[block_hash % MEMO_SLOTS];
    uint64_t words[MEMO_WORDS];
    for (size_t i = 0; i < MEMO_WORDS; i++)
        words[i] = atomic_load_explicit(&memo->words[i], memory_order_relaxed);
    if (atomic_load_explicit(&memo->seal, memory_order_relaxed) == seal_of(block_hash, words)) {
        memcpy(owners, words, sizeof words);
        return placement->owner_count;
    }

    memset(owners, 0, sizeof words);
    ring_owners(placement->ring, block_hash, placement->owner_count, owners);
    memcpy(words, owners, sizeof words);
    for (size_t i = 0; i < MEMO_WORDS; i++)
        atomic_store_explicit(&memo->words[i], words[i], memory_order_relaxed);
    atomic_store_explicit(&memo->seal, seal_of(block_hash, words), memory_order_relaxed);
    return placement->owner_count;
}
