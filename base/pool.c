#include "base/pool.h"

#include <stdlib.h>

struct pool {
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    struct list queues[PRIORITY_COUNT];
    bool stopping;
    size_t thread_count;
    pthread_t threads[];
};

static struct task *take_task(struct pool *pool)
{
    struct list *link = NULL;
    pthread_mutex_lock(&pool->lock);
    for (;;) {
        for (size_t i = 0; i < PRIORITY_COUNT && !link; i++)
            link = list_pop(&pool->queues[i]);
        if (link || pool->stopping)
            break;
        pthread_cond_wait(&pool->has_work, &pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    return link ? CONTAINER_OF(link, struct task, link) : NULL;
}

static void *work(void *pool)
{
    for (struct task *task; (task = take_task(pool));)
        task->run(task);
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
    for (size_t i = 0; i < PRIORITY_COUNT; i++)
        list_init(&pool->queues[i]);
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
    pthread_cond_destroy(&pool->has_work);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

void pool_submit(struct pool *pool, struct task *task, enum priority priority)
{
    pthread_mutex_lock(&pool->lock);
    list_append(&pool->queues[priority], &task->link);
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_signal(&pool->has_work);
}
