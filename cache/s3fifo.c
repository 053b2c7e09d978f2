#include "cache/s3fifo.h"

#include <stdlib.h>

enum {
    GHOST_WAYS = 4,
    GHOST_SLOTS_LEAST = 64,
    BUSY_SKIPS_MAX = 1024
};

/* An entry that left the small queue. It is forgotten by age, so it needs no queue of its own. */
struct ghost {
    uint32_t tag, departure;
};

void s3fifo_init(struct s3fifo *fifo)
{
    *fifo = (struct s3fifo){0};
    for (size_t i = 0; i < S3FIFO_QUEUE_COUNT; i++)
        list_init(&fifo->queues[i]);
}

void s3fifo_free(struct s3fifo *fifo)
{
    free(fifo->ghosts);
    fifo->ghosts = NULL;
}

static struct ghost *ghost_bucket(const struct s3fifo *fifo, uint32_t tag)
{
    return fifo->ghosts + (tag & (fifo->ghost_slots / GHOST_WAYS - 1)) * GHOST_WAYS;
}

static uint32_t ghost_age(const struct s3fifo *fifo, const struct ghost *ghost)
{
    return ghost->tag ? fifo->departures - ghost->departure : UINT32_MAX;
}

static size_t ghost_lifetime(const struct s3fifo *fifo)
{
    return max_u64(fifo->count, fifo->ghosts_least);
}

static void place_ghost(struct s3fifo *fifo, struct ghost ghost)
{
    struct ghost *bucket = ghost_bucket(fifo, ghost.tag);
    struct ghost *oldest = bucket;
    for (size_t i = 1; i < GHOST_WAYS; i++)
        if (ghost_age(fifo, &bucket[i]) > ghost_age(fifo, oldest))
            oldest = &bucket[i];
    *oldest = ghost;
}

/* Without memory for a better size, the old table stays: that costs hits, nothing else. */
static void fit_ghosts(struct s3fifo *fifo)
{
    size_t wanted = max_u64(ghost_lifetime(fifo) * 3 / 2, GHOST_SLOTS_LEAST);
    if (fifo->ghost_slots >= wanted && fifo->ghost_slots < 4 * wanted)
        return;
    size_t slots = GHOST_SLOTS_LEAST;
    while (slots < wanted)
        slots *= 2;
    struct ghost *fresh = calloc(slots, sizeof *fresh);
    if (!fresh)
        return;
    struct ghost *old = fifo->ghosts;
    size_t old_slots = fifo->ghost_slots;
    fifo->ghosts = fresh;
    fifo->ghost_slots = slots;
    for (size_t i = 0; i < old_slots; i++)
        if (ghost_age(fifo, &old[i]) <= ghost_lifetime(fifo))
            place_ghost(fifo, old[i]);
    free(old);
}

static void remember(struct s3fifo *fifo, uint32_t tag)
{
    fit_ghosts(fifo);
    if (fifo->ghosts)
        place_ghost(fifo, (struct ghost){tag, ++fifo->departures});
}

static bool take_ghost(struct s3fifo *fifo, uint32_t tag)
{
    if (!fifo->ghosts)
        return false;
    struct ghost *bucket = ghost_bucket(fifo, tag);
    for (size_t i = 0; i < GHOST_WAYS; i++) {
        if (bucket[i].tag == tag && ghost_age(fifo, &bucket[i]) <= ghost_lifetime(fifo)) {
            bucket[i].tag = 0;
            return true;
        }
    }
    return false;
}

static void enqueue(struct s3fifo *fifo, struct s3fifo_node *node, enum s3fifo_queue queue)
{
    node->queue = (uint8_t)queue;
    list_append(&fifo->queues[queue], &node->link);
    fifo->costs[queue] += node->cost;
    fifo->count++;
}

void s3fifo_remove(struct s3fifo *fifo, struct s3fifo_node *node)
{
    list_remove(&node->link);
    fifo->costs[node->queue] -= node->cost;
    fifo->count--;
}

static void requeue(struct s3fifo *fifo, struct s3fifo_node *node, enum s3fifo_queue queue,
                    uint8_t uses)
{
    s3fifo_remove(fifo, node);
    atomic_store_explicit(&node->uses, uses, memory_order_relaxed);
    enqueue(fifo, node, queue);
}

void s3fifo_insert(struct s3fifo *fifo, struct s3fifo_node *node, uint64_t hash, uint32_t cost)
{
    node->tag = (uint32_t)(hash >> 32) | 1U << 31;
    node->cost = cost;
    atomic_store_explicit(&node->uses, 0, memory_order_relaxed);
    enqueue(fifo, node, take_ghost(fifo, node->tag) ? S3FIFO_MAIN : S3FIFO_SMALL);
}

void s3fifo_promote(struct s3fifo *fifo, struct s3fifo_node *node)
{
    requeue(fifo, node, S3FIFO_MAIN, 1);
}

void s3fifo_set_cost(struct s3fifo *fifo, struct s3fifo_node *node, uint32_t cost)
{
    fifo->costs[node->queue] += (uint64_t)cost - node->cost;
    node->cost = cost;
}

void s3fifo_doom(struct s3fifo *fifo, struct s3fifo_node *node)
{
    requeue(fifo, node, S3FIFO_DOOMED, 0);
}

void s3fifo_moved(struct s3fifo_node *node)
{
    node->link.prev->next = &node->link;
    node->link.next->prev = &node->link;
}

/* skips[queue] is how many more busy entries may be passed over there. */
static enum s3fifo_queue next_queue(const struct s3fifo *fifo, const size_t *skips)
{
    bool usable[S3FIFO_QUEUE_COUNT];
    for (size_t i = 0; i < S3FIFO_QUEUE_COUNT; i++)
        usable[i] = skips[i] > 0 && !list_is_empty(&fifo->queues[i]);
    if (usable[S3FIFO_DOOMED])
        return S3FIFO_DOOMED;
    bool small_is_full = fifo->costs[S3FIFO_SMALL] * 9 >= fifo->costs[S3FIFO_MAIN];
    if (usable[S3FIFO_SMALL] && (small_is_full || !usable[S3FIFO_MAIN]))
        return S3FIFO_SMALL;
    return usable[S3FIFO_MAIN] ? S3FIFO_MAIN : S3FIFO_QUEUE_COUNT;
}

struct s3fifo_node *s3fifo_evict(struct s3fifo *fifo, bool (*is_busy)(struct s3fifo_node *))
{
    /* An entry in the main queue may need four laps to run out of uses. */
    size_t lap = min_u64(fifo->count, BUSY_SKIPS_MAX);
    size_t skips[S3FIFO_QUEUE_COUNT] = {lap, lap, 4 * lap};
    for (enum s3fifo_queue queue; (queue = next_queue(fifo, skips)) != S3FIFO_QUEUE_COUNT;) {
        struct s3fifo_node *node = CONTAINER_OF(fifo->queues[queue].next, struct s3fifo_node, link);
        uint8_t uses = atomic_load_explicit(&node->uses, memory_order_relaxed);
        if (uses > 0) {
            requeue(fifo, node, queue == S3FIFO_DOOMED ? S3FIFO_SMALL : S3FIFO_MAIN,
                    queue == S3FIFO_MAIN ? uses - 1 : 0);
        } else if (is_busy && is_busy(node)) {
            requeue(fifo, node, queue, 0);
            skips[queue]--;
        } else {
            s3fifo_remove(fifo, node);
            if (queue == S3FIFO_SMALL)
                remember(fifo, node->tag);
            return node;
        }
    }
    return NULL;
}
