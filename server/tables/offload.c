#include "server/tables/offload.h"

#include "base/pool.h"
#include "cache/backlog.h"
#include "cache/cache.h"
#include "config/settings.h"

static void on_last_release(struct ref *ref)
{
    struct offload *offload = CONTAINER_OF(ref, struct offload, ref);
    ref_release(offload->result.owner);
    pthread_mutex_destroy(&offload->lock);
    offload->destroy(offload);
}

static bool keep(struct offload *offload, const struct buffer *bytes, struct error *err)
{
    if (bytes->failed)
        return error_no_memory(err);
    if (bytes->length == 0)
        return true;
    uint8_t *into = cache_alloc_span(offload->cache, bytes->length, &offload->result, err);
    if (into)
        memcpy(into, bytes->data, bytes->length);
    return into != NULL;
}

static void produce(struct offload *offload)
{
    struct buffer bytes = {0};
    struct error err;
    if (!offload->produce(offload, &bytes, &err) || !keep(offload, &bytes, &err))
        offload->failure = err;
    buffer_free(&bytes);
}

static void run_work(struct task *task)
{
    struct offload *offload = CONTAINER_OF(task, struct offload, work);
    pthread_mutex_lock(&offload->lock);
    bool wanted = !offload->closed;
    pthread_mutex_unlock(&offload->lock);
    /* The room is never touched. It stands in the budget for the memory that the work takes. */
    struct span room = {0};
    if (wanted && (offload->size == 0 ||
                   cache_alloc_span(offload->cache, offload->size, &room, &offload->failure))) {
        produce(offload);
        ref_release(room.owner);
    }
    pthread_mutex_lock(&offload->lock);
    offload->done = true;
    if (!offload->closed)
        loop_post(offload->wake.loop, &offload->wakeup);
    pthread_mutex_unlock(&offload->lock);
    ref_release(&offload->ref);
}

static void on_wakeup(struct task *task)
{
    struct wake *wake = &CONTAINER_OF(task, struct offload, wakeup)->wake;
    wake->call(wake->state);
}

static void prepare(struct offload *offload, struct node *node, struct wake wake)
{
    ref_init(&offload->ref, on_last_release);
    pthread_mutex_init(&offload->lock, NULL);
    offload->cache = node->cache;
    offload->wake = wake;
    offload->work.run = run_work;
    offload->wakeup.run = on_wakeup;
}

void offload_submit(struct offload *offload, struct node *node, struct wake wake,
                    enum priority priority)
{
    prepare(offload, node, wake);
    struct pool *pool = offload->pool ? offload->pool : node->compute;
    if (priority != PRIORITY_BACKGROUND && pool_waiting(pool) >= node->settings->max_queued_reads) {
        backlog_refuse("a thread to compute on", node->settings, &offload->failure);
        offload->done = true;
        return;
    }
    ref_retain(&offload->ref);
    pool_submit(pool, &offload->work, priority);
}

void offload_start(struct offload *offload, struct node *node, struct wake wake, uint64_t size,
                   enum priority priority)
{
    offload->size = size;
    if (size > OFFLOAD_THRESHOLD) {
        offload_submit(offload, node, wake, priority);
        return;
    }
    prepare(offload, node, wake);
    produce(offload);
    offload->done = true;
}

enum flow offload_poll(struct offload *offload, struct span *out, struct error *err)
{
    pthread_mutex_lock(&offload->lock);
    bool done = offload->done;
    pthread_mutex_unlock(&offload->lock);
    if (!done)
        return FLOW_WAIT;
    if (offload->failure.kind != ERROR_NONE) {
        *err = offload->failure;
        return FLOW_ERROR;
    }
    *out = offload->result;
    offload->result = (struct span){0};
    return FLOW_END;
}

void offload_close(struct offload *offload)
{
    if (!offload)
        return;
    pthread_mutex_lock(&offload->lock);
    offload->closed = true;
    pthread_mutex_unlock(&offload->lock);
    loop_cancel(offload->wake.loop, &offload->wakeup);
    ref_release(&offload->ref);
}
