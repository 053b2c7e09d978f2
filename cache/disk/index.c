#include "cache/disk/index.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/log.h"
#include "base/metrics.h"

enum {
    HANDLES_MAX = 128,
    DIRECT_UNTRIED = -2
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

struct disk *index_usual_disk(struct store *store, const struct file_id *id)
{
    double point =
        (double)scramble(key_hash(&id->key) + id->number) / 0x1p64 * (double)store_capacity(store);
    struct disk *disk = store->disks;
    for (; disk < store->disks + store->disk_count - 1; disk++) {
        point -= (double)disk->limit;
        if (point < 0)
            break;
    }
    return disk;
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
    struct disk_file *file = calloc(1, sizeof *file + block_count * sizeof file->blocks[0]);
    if (!file)
        return NULL;
    file->id = *id;
    file->serial = ++store->serials;
    file->disk = disk;
    file->block_count = (uint8_t)block_count;
    for (size_t i = 0; i < block_count; i++)
        file->blocks[i].index = (uint8_t)i;
    if (layout) {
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
    if (handle) {
        list_remove(&handle->link);
        file->disk->store->handle_count--;
    }
    file->handle = NULL;
    return handle;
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
    pins->disk = disk;
    for (size_t tally = 0; tally < PIN_TALLY_COUNT; tally++) {
        uint64_t cost = 0;
        for (size_t i = 0; i < pins->layout.block_count; i++)
            cost += segment_block_cost(&pins->layout, i, pins->blocks[i][tally]);
        pins->costs[tally] = cost > 0 ? cost + segment_overhead(&pins->layout) : 0;
    }
    count_pins(pins, 1);
}

struct handle *index_remove(struct disk_file *file)
{
    struct store *store = file->disk->store;
    for (size_t i = 0; i < file->block_count; i++) {
        if (list_is_linked(&file->blocks[i].node.link))
            s3fifo_remove(&file->disk->fifo, &file->blocks[i].node);
        shrink_block(&file->blocks[i], 0);
    }
    struct handle *handle = detach_handle(file);
    hash_table_remove(&store->files, &file->link);
    account(file->disk, -(int64_t)file->overhead);
    store->index_bytes -= memory_of(file->block_count);
    budget_release(store->budget, RAM_METADATA, memory_of(file->block_count));
    free(file);
    return handle;
}

void index_add_chunks(struct disk_file *file, size_t block, uint64_t chunks, uint32_t cost)
{
    struct s3fifo_node *node = &file->blocks[block].node;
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

static void close_handle(struct ref *ref)
{
    struct handle *handle = CONTAINER_OF(ref, struct handle, ref);
    close(handle->fd);
    if (handle->direct_fd >= 0)
        close(handle->direct_fd);
    free(handle);
}

void handle_release(struct handle *handle)
{
    if (handle)
        ref_release(&handle->ref);
}

/* Keeps the handle for the next user, unless the file was replaced while it was being opened. */
static void share_handle(struct store *store, struct handle *handle, const struct file_id *id,
                         uint32_t serial)
{
    struct handle *oldest = NULL;
    pthread_mutex_lock(&store->lock);
    struct disk_file *file = index_find(store, id);
    if (file && file->serial == serial && !file->handle) {
        ref_retain(&handle->ref);
        file->handle = handle;
        handle->file = file;
        list_append(&store->handles, &handle->link);
        if (++store->handle_count > HANDLES_MAX)
            oldest = detach_handle(CONTAINER_OF(store->handles.next, struct handle, link)->file);
    }
    pthread_mutex_unlock(&store->lock);
    handle_release(oldest);
}

static struct handle *open_file(const struct disk *disk, const struct file_id *id, bool may_create)
{
    char name[FILE_NAME_SIZE];
    file_name(id, name);
    struct handle *handle = calloc(1, sizeof *handle);
    if (!handle)
        return NULL;
    handle->fd = openat(disk->folder_fd, name,
                        O_RDWR | O_CLOEXEC | O_NOFOLLOW | (may_create ? O_CREAT : 0), 0600);
    if (handle->fd < 0) {
        free(handle);
        return NULL;
    }
    ref_init(&handle->ref, close_handle);
    handle->direct_fd = DIRECT_UNTRIED;
    return handle;
}

struct handle *handle_open(struct store *store, const struct file_id *id, bool may_create)
{
    pthread_mutex_lock(&store->lock);
    const struct disk_file *file = index_find(store, id);
    const struct disk *disk = file ? file->disk : NULL;
    uint32_t serial = file ? file->serial : 0;
    struct handle *handle = file ? file->handle : NULL;
    if (handle) {
        ref_retain(&handle->ref);
        list_remove(&handle->link);
        list_append(&store->handles, &handle->link);
    }
    pthread_mutex_unlock(&store->lock);
    errno = ENOENT;
    if (!handle && disk && (handle = open_file(disk, id, may_create)))
        share_handle(store, handle, id, serial);
    return handle;
}

/* Some file systems refuse direct I/O when opening, and some only when it is tried. */
static int open_direct(int fd)
{
    static _Alignas(PAGE_BYTES) _Thread_local uint8_t page[PAGE_BYTES];
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    int direct = open(path, O_RDWR | O_CLOEXEC | O_DIRECT);
    if (direct >= 0 && pread(direct, page, sizeof page, PAGE_BYTES) < 0) {
        close(direct);
        return -1;
    }
    return direct;
}

int handle_data_fd(struct handle *handle, const void *bytes, size_t length)
{
    bool is_whole_block = length == BLOCK_SIZE && (uintptr_t)bytes % PAGE_BYTES == 0;
    return is_whole_block ? handle_direct_fd(handle) : handle->fd;
}

int handle_direct_fd(struct handle *handle)
{
    int untried = DIRECT_UNTRIED;
    if (handle->direct_fd == untried) {
        int direct = open_direct(handle->fd);
        if (!atomic_compare_exchange_strong(&handle->direct_fd, &untried, direct) && direct >= 0)
            close(direct);
    }
    return handle->direct_fd >= 0 ? handle->direct_fd : handle->fd;
}

void disk_report(const struct disk *disk, const char *action, const struct file_id *id, int number)
{
    char name[FILE_NAME_SIZE];
    file_name(id, name);
    struct error err;
    error_errno(&err, number, "cannot %s %s/%s", action, disk->path, name);
    log_warn("%s", err.message);
    metric_add(METRIC_DISK_ERRORS, 1);
}

void disk_report_damage(const struct disk *disk, const struct file_id *id, int number)
{
    if (number != 0 && number != ENODATA) {
        disk_report(disk, "read", id, number);
        return;
    }
    char name[FILE_NAME_SIZE];
    file_name(id, name);
    log_warn("%s/%s failed a checksum; those bytes will be fetched again", disk->path, name);
    metric_add(METRIC_CHECKSUM_FAILURES_DISK, 1);
}
