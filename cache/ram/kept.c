#include "cache/ram/kept.h"

#include "base/checksum.h"
#include "base/metrics.h"
#include "cache/piece.h"

/* Dropping a piece that is being read or written would free nothing. */
static bool is_in_use(struct s3fifo_node *node)
{
    return CONTAINER_OF(node, struct piece, node)->ref.count > 1;
}

static void unlock(struct kept *kept)
{
    if (kept->reused)
        *kept->reused = kept->fifo.costs[S3FIFO_MAIN];
    pthread_mutex_unlock(&kept->lock);
}

static bool drop_one(struct kept *kept, bool (*is_busy)(struct s3fifo_node *))
{
    pthread_mutex_lock(&kept->lock);
    struct s3fifo_node *node = s3fifo_evict(&kept->fifo, is_busy);
    unlock(kept);
    if (node)
        piece_release(CONTAINER_OF(node, struct piece, node));
    return node != NULL;
}

static bool evict(void *kept)
{
    bool evicted = drop_one(kept, is_in_use);
    metric_add(METRIC_EVICTIONS_RAM, evicted);
    return evicted;
}

void kept_init(struct kept *kept, struct budget *budget, enum ram_use use)
{
    pthread_mutex_init(&kept->lock, NULL);
    s3fifo_init(&kept->fifo);
    /* However little rows leave them, blocks that would fit their share are known when they return.
     */
    kept->fifo.ghosts_least = use == RAM_BLOCKS ? budget->limit / 4 / BLOCK_SIZE : 0;
    kept->reused = use == RAM_BLOCKS ? &budget->reused_blocks : NULL;
    budget->evictors[use] = (struct evictor){evict, kept};
}

void kept_free(struct kept *kept)
{
    while (drop_one(kept, NULL)) {
    }
    s3fifo_free(&kept->fifo);
    pthread_mutex_destroy(&kept->lock);
}

void kept_add(struct kept *kept, struct piece *piece, uint32_t cost)
{
    uint64_t hash = scramble(key_hash(version_key(piece->version)) + piece->offset);
    ref_retain(&piece->ref);
    pthread_mutex_lock(&kept->lock);
    s3fifo_insert(&kept->fifo, &piece->node, hash, cost);
    unlock(kept);
}

void kept_doom(struct kept *kept, struct piece *piece)
{
    pthread_mutex_lock(&kept->lock);
    if (list_is_linked(&piece->node.link))
        s3fifo_doom(&kept->fifo, &piece->node);
    unlock(kept);
}
