#include "cache/cache.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/metrics.h"
#include "cache/catalog.h"
#include "cache/disk/store.h"
#include "cache/origin/downstream.h"
#include "cache/origins.h"
#include "cache/parts.h"
#include "cache/prefetch.h"
#include "cache/purges.h"
#include "cache/ram/rows.h"
#include "cache/ram/slabs.h"

#define HOUSEKEEPING_MS 100
/* For each disk, while rows are read. With two, one is checked while the other is read. */
#define BULK_READS_BESIDE_ROWS 2

static void keep_house(struct timer *timer)
{
    struct cache *cache = CONTAINER_OF(timer, struct cache, housekeeping);
    budget_settle(&cache->budget);
    heap_trim_if_due(&cache->heap, &cache->budget);
    timer_start(timer, HOUSEKEEPING_MS);
}

static void start_housekeeping(void *state)
{
    struct cache *cache = state;
    timer_init(&cache->housekeeping, cache->loop, keep_house);
    timer_start(&cache->housekeeping, HOUSEKEEPING_MS);
}

static bool open_ram(struct cache *cache, struct error *err)
{
    cache->budget.limit = cache->settings->ram;
    metric_set(METRIC_RAM_LIMIT, (int64_t)cache->budget.limit);
    /* Each reader may leave a slab behind in a disk that hangs. */
    cache->slabs = slabs_create(
        cache->budget.limit + OVERDRAFT_MOST + cache->settings->disk_threads * SLAB_SIZE, err);
    if (!cache->slabs)
        return false;
    cache->rows = rows_create(&cache->budget, cache->slabs);
    cache->catalog = catalog_create(cache);
    return (cache->rows && cache->catalog && hash_table_init(&cache->versions.table)) ||
           error_no_memory(err);
}

static bool open_disks(struct cache *cache, struct error *err)
{
    const struct settings *settings = cache->settings;
    if (settings->disk.count == 0)
        return true;
    if (!(cache->store = store_open(settings, &cache->budget, err)) ||
        !(cache->disk_readers = pool_create("disk-read", settings->disk_threads, err)))
        return false;
    pool_count_waiting(cache->disk_readers, METRIC_QUEUE_DISK_READ);
    pool_favour_urgent(cache->disk_readers, BULK_READS_BESIDE_ROWS * settings->disk.count);
    return true;
}

static bool open_origins(struct cache *cache, struct error *err)
{
    struct key name;
    cache->origins = calloc(ORIGIN_SLOTS, sizeof *cache->origins);
    cache->approaches = calloc(ORIGIN_SLOTS, sizeof *cache->approaches);
    if (!cache->origins || !cache->approaches || !key_random(&name))
        return error_no_memory(err);
    char digits[KEY_HEX_SIZE];
    hex_encode(&name, sizeof name, digits);
    snprintf(cache->via_name, sizeof cache->via_name, VIA_NAME_PREFIX "%.16s", digits);

    if (!origins_prepare(cache, &cache->settings->origin, err))
        return false;
    origins_commit(cache);
    return true;
}

static bool start_background(struct cache *cache, struct error *err)
{
    cache->loop = loop_create("cache", err);
    if (!cache->loop)
        return false;
    loop_call(cache->loop, start_housekeeping, cache);
    cache->prefetcher = prefetcher_create(cache);
    return cache->prefetcher || error_no_memory(err);
}

struct cache *cache_open(const struct settings *settings, struct error *err)
{
    struct cache *cache = calloc(1, sizeof *cache);
    if (!cache) {
        error_no_memory(err);
        return NULL;
    }
    cache->settings = settings;
    pthread_mutex_init(&cache->versions.lock, NULL);
    kept_init(&cache->kept_blocks, &cache->budget, RAM_BLOCKS);
    kept_init(&cache->kept_small, &cache->budget, RAM_SMALL);
    if (open_ram(cache, err) && open_disks(cache, err) &&
        (cache->purges = purges_open(settings, cache->store, err)) &&
        start_background(cache, err) && open_origins(cache, err))
        return cache;
    cache_close(cache);
    return NULL;
}

/* Each part stops before those that it hands work to. */
static void stop_threads(struct cache *cache)
{
    origins_stop(cache);
    if (cache->loop) {
        loop_stop(cache->loop);
        timer_stop(&cache->housekeeping);
    }
    if (cache->peers)
        cache->peers->stop(cache->peers);
    prefetcher_destroy(cache->prefetcher);
    pool_destroy(cache->disk_readers);
    origins_close(cache);
    if (cache->peers)
        cache->peers->source.close(&cache->peers->source);
    purges_close(cache->purges);
    store_close(cache->store);
    loop_destroy(cache->loop);
}

void cache_close(struct cache *cache)
{
    if (!cache)
        return;
    stop_threads(cache);
    catalog_destroy(cache->catalog);
    kept_free(&cache->kept_blocks);
    kept_free(&cache->kept_small);
    rows_destroy(cache->rows);
    slabs_destroy(cache->slabs);
    hash_table_free(&cache->versions.table);
    pthread_mutex_destroy(&cache->versions.lock);
    free(cache->approaches);
    free(cache->origins);
    free(cache);
}

void cache_join(struct cache *cache, struct peer_source *peers)
{
    cache->peers = peers;
}

struct store *cache_store(const struct cache *cache)
{
    return cache->store;
}

struct text cache_via_name(const struct cache *cache)
{
    return text_of(cache->via_name);
}

bool cache_is_in_via(const struct cache *cache, struct text via)
{
    return via.data && memmem(via.data, via.length, cache->via_name, strlen(cache->via_name));
}

struct reply_memory {
    struct ref ref;
    struct budget *budget;
    size_t length;
    uint8_t bytes[];
};

static void free_reply_memory(struct ref *ref)
{
    struct reply_memory *memory = CONTAINER_OF(ref, struct reply_memory, ref);
    budget_release(memory->budget, RAM_REPLIES, memory->length);
    free(memory);
}

uint8_t *cache_alloc_span(struct cache *cache, size_t length, struct span *out, struct error *err)
{
    if (!budget_reserve(&cache->budget, RAM_REPLIES, length, OVERDRAFT_MOST)) {
        error_set(err, ERROR_OVERLOAD,
                  "no room for a reply of %zu bytes; retry, ask for less, or raise --ram", length);
        return NULL;
    }
    struct reply_memory *memory = malloc(sizeof *memory + length);
    if (!memory) {
        budget_release(&cache->budget, RAM_REPLIES, length);
        error_no_memory(err);
        return NULL;
    }
    ref_init(&memory->ref, free_reply_memory);
    memory->budget = &cache->budget;
    memory->length = length;
    *out = (struct span){.data = memory->bytes, .length = length, .owner = &memory->ref};
    return memory->bytes;
}
