#include "cache/disk/index.h"

#include <stdlib.h>

#include "base/checksum.h"
#include "base/metrics.h"

enum {
    HANDLES_MAX = 128,
    BUCKETS_PER_WALK = 1024
};

uint64_t index_hash(const struct file_id *id, uint64_t block)
{
    return scramble(key_hash(&id->key) + (uint64_t)id->number * SEGMENT_BLOCKS + block);
}

struct disk_file *index_find(const struct store *store, const struct file_id *id)
{
    for (struct hash_link *link = hash_table_chain(&store->files, index_hash(id, 0)); link;
         link = link->next) {
        struct disk_file *file = CONTAINER_OF(link, struct disk_file, link);
        if (file->id.number == id->number && key_equals(&file->id.key, &id->key))
            return file;
    }
    return NULL;
}

struct disk_block *index_find_block(const struct store *store, const struct version *version,
                                    uint64_t offset)
{
    struct file_id id = segment_id(version, offset);
    struct disk_file *file = index_find(store, &id);
    size_t block = offset % SEGMENT_SIZE / BLOCK_SIZE;
    return file && block < file->block_count ? &file->blocks[block] : NULL;
}

struct place index_place_of(const struct disk_file *file)
{
    return (struct place){file->disk,
                          file->id,
                          file->serial,
                          {file->capacity, file->block_count, file->chunks_at,
                           file->chunks_at + file->block_count * sizeof(uint64_t), file->data_at}};
}

struct disk_file *index_find_at(const struct place *place)
{
    struct disk_file *file = index_find(place->disk->store, &place->id);
    return file && file->serial == place->serial ? file : NULL;
}

struct pinned_segment *index_find_pins(const struct store *store, const struct file_id *id)
{
    for (struct hash_link *link = hash_table_chain(&store->pinned, index_hash(id, 0)); link;
         link = link->next) {
        struct pinned_segment *pins = CONTAINER_OF(link, struct pinned_segment, link);
        if (pins->id.number == id->number && key_equals(&pins->id.key, &id->key))
            return pins;
    }
    return NULL;
}

struct disk *index_home(const struct store *store, const struct file_id *id)
{
    const struct disk_file *file = index_find(store, id);
    const struct pinned_segment *pins = file ? NULL : index_find_pins(store, id);
    return file ? file->disk : pins ? pins->disk : NULL;
}

bool index_walk(struct store *store, size_t *bucket, void (*visit)(struct disk_file *, void *state),
                void *state)
{
    pthread_mutex_lock(&store->lock);
    for (size_t stop = *bucket + BUCKETS_PER_WALK; *bucket < stop && *bucket <= store->files.mask;
         ++*bucket) {
        for (struct hash_link *link = store->files.buckets[*bucket], *next; link; link = next) {
            next = link->next;
            visit(CONTAINER_OF(link, struct disk_file, link), state);
        }
    }
    bool has_more = *bucket <= store->files.mask;
    pthread_mutex_unlock(&store->lock);
    return has_more;
}

static size_t memory_of(size_t block_count)
{
    return sizeof(struct disk_file) + 2 * sizeof(void *) +
           block_count * (sizeof(struct disk_block) + S3FIFO_GHOST_BYTES);
}

static void account(struct disk *disk, int64_t bytes)
{
    disk->used += (uint64_t)bytes;
    metric_add(METRIC_DISK_BYTES, bytes);
}

struct disk_file *index_add(struct disk *disk, const struct file_id *id,
                            const struct segment_layout *layout)
{
    struct store *store = disk->store;
    size_t block_count = layout ? layout->block_count : 1;
    struct disk_file *file = disk_is_in_service(disk)
                                 ? calloc(1, sizeof *file + block_count * sizeof file->blocks[0])
                                 : NULL;
    if (!file)
        return NULL;
    file->id = *id;
    file->serial = ++store->serials;
    file->disk = disk;
    file->block_count = (uint8_t)block_count;
    for (size_t i = 0; i < block_count; i++)
        file->blocks[i].index = (uint8_t)i;
    if (layout) {
        file->capacity = (uint32_t)layout->capacity;
        file->overhead = segment_overhead(layout);
        file->chunks_at = (uint32_t)layout->chunks_at;
        file->data_at = (uint32_t)layout->data_at;
    }
    hash_table_insert(&store->files, &file->link, index_hash(id, 0));
    file->pins = index_find_pins(store, id);
    if (file->pins)
        index_place_pins(file->pins, disk);
    account(disk, file->overhead);
    store->index_bytes += memory_of(block_count);
    budget_charge(store->budget, RAM_METADATA, memory_of(block_count));
    return file;
}

static struct handle *detach_handle(struct disk_file *file)
{
    struct handle *handle = file->handle;
    if (handle && !file->is_disowned) {
        list_remove(&handle->link);
        file->disk->store->handle_count--;
    }
    file->handle = NULL;
    return handle;
}

struct handle *index_keep_handle(struct disk_file *file, struct handle *handle)
{
    struct store *store = file->disk->store;
    ref_retain(&handle->ref);
    file->handle = handle;
    handle->file = file;
    list_append(&store->handles, &handle->link);
    return ++store->handle_count > HANDLES_MAX
               ? detach_handle(CONTAINER_OF(store->handles.next, struct handle, link)->file)
               : NULL;
}

uint64_t index_file_bytes(const struct disk_file *file)
{
    uint64_t bytes = file->overhead;
    for (size_t i = 0; i < file->block_count; i++)
        bytes += file->blocks[i].node.cost;
    return bytes;
}

/* For a block that is not queued. */
static void shrink_block(struct disk_block *block, uint64_t kept)
{
    struct disk_file *file = file_of_block(block);
    uint32_t cost = kept ? segment_block_cost(&file->pins->layout, block->index, kept) : 0;
    account(file->disk, (int64_t)cost - block->node.cost);
    file->used_blocks -= block->node.cost > 0 && cost == 0;
    block->node.cost = cost;
    block->chunks = kept;
    block->is_verified &= kept != 0;
}

uint64_t index_pinned_chunks(struct disk_block *block)
{
    const struct pinned_segment *pins = file_of_block(block)->pins;
    return pins && block->index < pins->layout.block_count
               ? pins->blocks[block->index][PINS_OF_ANY_KIND]
               : 0;
}

/* Returns true if the block has just joined the queues. */
static bool requeue(struct disk_block *block)
{
    struct disk_file *file = file_of_block(block);
    struct s3fifo_node *node = &block->node;
    uint64_t pinned = index_pinned_chunks(block);
    bool is_evictable = node->cost > 0 && (pinned == 0 || (block->chunks & ~pinned) != 0);
    if (is_evictable == list_is_linked(&node->link))
        return false;
    if (is_evictable)
        s3fifo_insert(&file->disk->fifo, node, index_hash(&file->id, block->index), node->cost);
    else
        s3fifo_remove(&file->disk->fifo, node);
    return is_evictable;
}

/* What was just warmed counts as used, or the next few misses would push it out. */
void index_set_pins(struct disk_file *file, struct pinned_segment *pins)
{
    file->pins = pins;
    for (size_t i = 0; i < file->block_count; i++)
        if (requeue(&file->blocks[i]))
            s3fifo_touch(&file->blocks[i].node);
}

static void count_pins(const struct pinned_segment *pins, int64_t sign)
{
    if (!pins->disk)
        return;
    for (size_t tally = 0; tally < PIN_TALLY_COUNT; tally++)
        pins->disk->pinned[tally] += (uint64_t)sign * pins->costs[tally];
    metric_add(METRIC_DISK_PINNED_BYTES, sign * (int64_t)pins->costs[PINS_OF_ANY_KIND]);
}

void index_place_pins(struct pinned_segment *pins, struct disk *disk)
{
    count_pins(pins, -1);
    pins->disk = disk && disk_is_in_service(disk) ? disk : NULL;
    for (size_t tally = 0; tally < PIN_TALLY_COUNT; tally++) {
        uint64_t cost = 0;
        for (size_t i = 0; i < pins->layout.block_count; i++)
            cost += segment_block_cost(&pins->layout, i, pins->blocks[i][tally]);
        pins->costs[tally] = cost > 0 ? cost + segment_overhead(&pins->layout) : 0;
    }
    count_pins(pins, 1);
}

static void unlist(struct disk_file *file)
{
    struct store *store = file->disk->store;
    for (size_t i = 0; i < file->block_count; i++) {
        if (list_is_linked(&file->blocks[i].node.link))
            s3fifo_remove(&file->disk->fifo, &file->blocks[i].node);
        shrink_block(&file->blocks[i], 0);
    }
    hash_table_remove(&store->files, &file->link);
    account(file->disk, -(int64_t)file->overhead);
    store->index_bytes -= memory_of(file->block_count);
}

struct handle *index_remove(struct disk_file *file)
{
    if (!file->is_disowned)
        unlist(file);
    struct handle *handle = detach_handle(file);
    budget_release(file->disk->store->budget, RAM_METADATA, memory_of(file->block_count));
    free(file);
    return handle;
}

void index_disown(struct disk_file *file, bool is_surplus)
{
    unlist(file);
    file->handle = detach_handle(file);
    file->pins = NULL;
    file->is_disowned = true;
    file->is_surplus = is_surplus;
    file->link.next = file->disk->disowned;
    file->disk->disowned = &file->link;
}

void index_add_chunks(struct disk_file *file, size_t block, uint64_t chunks, uint32_t cost)
{
    struct s3fifo_node *node = &file->blocks[block].node;
    if (file->is_disowned)
        return;
    file->blocks[block].chunks |= chunks;
    if (cost > node->cost) {
        account(file->disk, cost - node->cost);
        file->used_blocks += node->cost == 0;
        if (list_is_linked(&node->link))
            s3fifo_set_cost(&file->disk->fifo, node, cost);
        else
            node->cost = cost;
    }
    requeue(&file->blocks[block]);
}

void index_forget_chunks(struct disk_block *block, uint64_t chunks)
{
    block->chunks &= ~chunks;
    if (block->is_verified)
        file_of_block(block)->disk->store->losses++;
    block->is_verified = false;
}

struct handle *index_forget_file(struct disk_file *file)
{
    for (size_t i = 0; i < file->block_count; i++)
        index_forget_chunks(&file->blocks[i], UINT64_MAX);
    return detach_handle(file);
}

struct disk_block *index_evict(struct disk *disk)
{
    struct s3fifo_node *node = s3fifo_evict(&disk->fifo, NULL);
    if (!node)
        return NULL;
    struct disk_block *block = CONTAINER_OF(node, struct disk_block, node);
    shrink_block(block, block->chunks & index_pinned_chunks(block));
    return block;
}
