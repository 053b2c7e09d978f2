#include "base/pool.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/turns.h"

#define URGENCY_LASTS_MS 100

struct pool {
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    struct turns turns;
    atomic_size_t waiting;
    enum metric gauge; /* Or METRIC_COUNT. */
    struct turn_limits limits;
    size_t beside_urgent;
    uint64_t urgent_until_ms;
    bool stopping;
    const char *name;
    struct buffer replaced; /* Of pthread_t. */
    size_t thread_count;
    pthread_t threads[];
};

struct worker {
    struct pool *pool;
    pthread_t thread;
    enum priority priority; /* Of its task. */
    bool is_replaced;
};

static _Thread_local struct worker own_worker;

static struct turn_limits limits_now(const struct pool *pool)
{
    struct turn_limits limits = pool->limits;
    if (pool->turns.running[PRIORITY_URGENT] > 0 || clock_ms() < pool->urgent_until_ms)
        limits.not_urgent = min_u64(limits.not_urgent, pool->beside_urgent);
    return limits;
}

static void count_waiting(struct pool *pool, int delta)
{
    pool->waiting += (size_t)delta;
    if (pool->gauge != METRIC_COUNT)
        metric_add(pool->gauge, delta);
}

/* What the limits hold back is left to a thread that is running, so the others may stop. */
static void *work(void *argument)
{
    struct pool *pool = argument;
    own_worker = (struct worker){.pool = pool, .thread = pthread_self()};
    pthread_mutex_lock(&pool->lock);
    for (;;) {
        enum priority priority;
        struct list *link = turns_take(&pool->turns, limits_now(pool), &priority);
        if (!link && pool->stopping)
            break;
        if (!link) {
            pthread_cond_wait(&pool->has_work, &pool->lock);
            continue;
        }
        count_waiting(pool, -1);
        own_worker.priority = priority;
        /* The limit may have risen since those behind it were queued. */
        bool has_more =
            priority != PRIORITY_URGENT && !list_is_empty(&pool->turns.queues[priority]);
        pthread_mutex_unlock(&pool->lock);
        if (has_more)
            pthread_cond_signal(&pool->has_work);
        struct task *task = CONTAINER_OF(link, struct task, link);
        task->run(task);
        pthread_mutex_lock(&pool->lock);
        if (own_worker.is_replaced)
            break;
        pool->turns.running[priority]--;
        if (priority == PRIORITY_URGENT)
            pool->urgent_until_ms = clock_ms() + URGENCY_LASTS_MS;
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

struct pool *pool_create(const char *name, size_t threads, struct error *err)
{
    struct pool *pool = calloc(1, sizeof *pool + threads * sizeof pool->threads[0]);
    if (!pool) {
        error_no_memory(err);
        return NULL;
    }
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->has_work, NULL);
    pool->name = name;
    pool->gauge = METRIC_COUNT;
    turns_init(&pool->turns);
    pool->limits = (struct turn_limits){threads, threads, threads};
    pool->beside_urgent = threads;
    for (; pool->thread_count < threads; pool->thread_count++) {
        if (!thread_start(&pool->threads[pool->thread_count], name, work, pool, err)) {
            pool_destroy(pool);
            return NULL;
        }
    }
    return pool;
}

void pool_destroy(struct pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    for (size_t at = 0; at < pool->replaced.length; at += sizeof(pthread_t)) {
        pthread_t thread;
        memcpy(&thread, pool->replaced.data + at, sizeof thread);
        pthread_join(thread, NULL);
    }
    buffer_free(&pool->replaced);
    pthread_cond_destroy(&pool->has_work);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

void pool_submit(struct pool *pool, struct task *task, enum priority priority)
{
    pthread_mutex_lock(&pool->lock);
    count_waiting(pool, 1);
    list_append(&pool->turns.queues[priority], &task->link);
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_signal(&pool->has_work);
}

void pool_hasten(struct pool *pool, struct task *task, enum priority priority)
{
    pthread_mutex_lock(&pool->lock);
    bool is_queued = list_is_linked(&task->link);
    if (is_queued) {
        list_remove(&task->link);
        list_append(&pool->turns.queues[priority], &task->link);
    }
    pthread_mutex_unlock(&pool->lock);
    if (is_queued)
        pthread_cond_signal(&pool->has_work);
}

size_t pool_waiting(const struct pool *pool)
{
    return pool->waiting;
}

void pool_count_waiting(struct pool *pool, enum metric gauge)
{
    pool->gauge = gauge;
}

void pool_favour_urgent(struct pool *pool, size_t beside_urgent)
{
    pthread_mutex_lock(&pool->lock);
    pool->limits.not_urgent = turns_beside_reserve(pool->limits.all, 4);
    pool->beside_urgent = beside_urgent;
    pthread_mutex_unlock(&pool->lock);
}

struct worker *pool_own_worker(void)
{
    return &own_worker;
}

void pool_replace_worker(struct worker *worker)
{
    struct pool *pool = worker->pool;
    pthread_mutex_lock(&pool->lock);
    size_t slot = 0;
    while (!pthread_equal(pool->threads[slot], worker->thread))
        slot++;
    char *kept = pool->stopping ? NULL : buffer_extend(&pool->replaced, sizeof(pthread_t));
    pthread_t fresh;
    if (kept && thread_start(&fresh, pool->name, work, pool, &(struct error){0})) {
        memcpy(kept, &worker->thread, sizeof(pthread_t));
        pool->threads[slot] = fresh;
        pool->turns.running[worker->priority]--;
        worker->is_replaced = true;
    } else if (kept) {
        pool->replaced.length -= sizeof(pthread_t);
    }
    pthread_mutex_unlock(&pool->lock);
}
