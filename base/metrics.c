#include "base/metrics.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>

#define OWN_SHARDS 255

/* A thread has one to itself, and leaves it with its counts to a later thread. Only the pages that
 * were counted in take memory. */
struct shard {
    alignas(128) _Atomic uint64_t values[METRIC_COUNT];
    struct {
        _Atomic uint64_t sum_ns, buckets[HISTOGRAM_BUCKETS];
    } timings[TIMING_COUNT];
};

static struct shard shards[1 + OWN_SHARDS];
static struct shard *const shared = &shards[0]; /* For threads that found none free. */
static atomic_bool is_taken[1 + OWN_SHARDS];
static atomic_size_t last_used;

static _Thread_local struct shard *own;
static pthread_key_t exit_key;
static bool has_exit_key;

static void leave_shard(void *shard)
{
    own = shared;
    is_taken[(struct shard *)shard - shards] = false;
}

static void create_exit_key(void)
{
    has_exit_key = pthread_key_create(&exit_key, leave_shard) == 0;
}

__attribute__((noinline)) static struct shard *take_shard(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_exit_key);
    for (size_t i = 1; has_exit_key && i <= OWN_SHARDS; i++) {
        if (atomic_exchange(&is_taken[i], true))
            continue;
        size_t last = last_used;
        while (last < i && !atomic_compare_exchange_weak(&last_used, &last, i)) {
        }
        pthread_setspecific(exit_key, &shards[i]);
        return &shards[i];
    }
    return shared;
}

static struct shard *own_shard(void)
{
    if (!own)
        own = take_shard();
    return own;
}

static uint64_t load(const _Atomic uint64_t *count)
{
    return atomic_load_explicit(count, memory_order_relaxed);
}

/* A sole writer needs no locked instruction. */
static void add(const struct shard *shard, _Atomic uint64_t *count, uint64_t delta)
{
    if (shard == shared)
        atomic_fetch_add_explicit(count, delta, memory_order_relaxed);
    else
        atomic_store_explicit(count, load(count) + delta, memory_order_relaxed);
}

void metric_add(enum metric metric, int64_t delta)
{
    struct shard *shard = own_shard();
    add(shard, &shard->values[metric], (uint64_t)delta);
}

int64_t metric_value(enum metric metric)
{
    uint64_t sum = 0;
    for (size_t i = 0, last = last_used; i <= last; i++)
        sum += load(&shards[i].values[metric]);
    return (int64_t)sum;
}

void metric_set(enum metric metric, int64_t value)
{
    metric_add(metric, value - metric_value(metric));
}

void timing_observe(enum timing timing, uint64_t ns)
{
    struct shard *shard = own_shard();
    add(shard, &shard->timings[timing].sum_ns, ns);
    add(shard, &shard->timings[timing].buckets[histogram_bucket_of(ns)], 1);
}

struct histogram timing_read(enum timing timing)
{
    struct histogram sum = {0};
    for (size_t i = 0, last = last_used; i <= last; i++) {
        sum.sum_ns += load(&shards[i].timings[timing].sum_ns);
        for (size_t bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++)
            sum.buckets[bucket] += load(&shards[i].timings[timing].buckets[bucket]);
    }
    return sum;
}
