/* Places blocks with the real ring, and prints the fullest node's count of them.
 * Usage: placement NODES BLOCKS_PER_NODE */
#include <stdio.h>
#include <stdlib.h>

#include "shard/ring.h"

/* Shards of about 5 GB, as large models have them. */
#define BLOCKS_PER_OBJECT 1200
#define ID_SIZE 32

static bool simulate(const struct ring *ring, uint64_t blocks, uint64_t *fullest, struct error *err)
{
    uint64_t *counts = calloc(ring_size(ring), sizeof *counts);
    if (!counts)
        return error_no_memory(err);
    for (uint64_t first = 0; first < blocks; first += BLOCKS_PER_OBJECT) {
        char path[64];
        snprintf(path, sizeof path, "llm/model-%05llu.safetensors",
                 (unsigned long long)(first / BLOCKS_PER_OBJECT));
        uint64_t object = ring_object_hash(TEXT("models"), text_of(path));
        for (uint64_t block = 0; block < min_u64(blocks - first, BLOCKS_PER_OBJECT); block++) {
            uint16_t owner;
            ring_owners(ring, ring_block_hash(object, block), 1, &owner);
            *fullest = max_u64(*fullest, ++counts[owner]);
        }
    }
    free(counts);
    return true;
}

int main(int argc, char **argv)
{
    uint64_t nodes, per_node;
    if (argc != 3 || !text_to_u64(text_of(argv[1]), &nodes) || nodes < 1 ||
        nodes > RING_MEMBERS_MAX || !text_to_u64(text_of(argv[2]), &per_node) || per_node < 1) {
        fputs("usage: placement NODES BLOCKS_PER_NODE\n", stderr);
        return 2;
    }
    static char ids[RING_MEMBERS_MAX][ID_SIZE];
    static struct ring_member members[RING_MEMBERS_MAX];
    for (unsigned i = 0; i < nodes; i++) {
        snprintf(ids[i], ID_SIZE, "nearshard-%u", i);
        members[i] = (struct ring_member){ids[i], "", 100};
    }
    struct error err;
    uint64_t fullest = 0;
    struct ring *ring = ring_create(members, nodes, 1, &err);
    bool ok = ring && simulate(ring, nodes * per_node, &fullest, &err);
    ring_free(ring);
    if (ok)
        printf("%llu\n", (unsigned long long)fullest);
    else
        fprintf(stderr, "placement: %s\n", err.message);
    return !ok;
}
