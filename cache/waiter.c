#include "cache/waiter.h"

#include "base/clock.h"
#include "base/metrics.h"
#include "cache/parts.h"

#define ROOM_RETRY_MS 5
#define ROOM_WAIT_MS (20 * SECOND_MS)

static void call_wake(struct task *task)
{
    struct waiter *waiter = CONTAINER_OF(task, struct waiter, task);
    waiter->wake.call(waiter->wake.state);
}

static void retry_for_room(struct timer *timer)
{
    call_wake(&CONTAINER_OF(timer, struct waiter, room_timer)->task);
}

void waiter_init(struct waiter *waiter, const struct wake *wake)
{
    *waiter = (struct waiter){.task.run = call_wake, .wake = *wake};
}

enum flow waiter_await_room(struct waiter *waiter, struct error *err)
{
    uint64_t now = clock_ms();
    if (waiter->refused_since == 0) {
        waiter->refused_since = now;
        timer_init(&waiter->room_timer, waiter->wake.loop, retry_for_room);
    }
    uint64_t waited = now - waiter->refused_since;
    if (waited > ROOM_WAIT_MS) {
        error_set(err, ERROR_OVERLOAD,
                  "the RAM tier is full of reads in progress; retry, or raise --ram");
        return FLOW_ERROR;
    }
    timer_start(&waiter->room_timer, ROOM_RETRY_MS + waited / 16);
    return FLOW_WAIT;
}

enum flow waiter_queue_for_room(struct waiter *waiter, const struct piece_request *request,
                                struct error *err)
{
    struct cache *cache = request->version->cache;
    if (request->refusal && request->refusal->kind != ERROR_NONE) {
        *err = *request->refusal;
        return FLOW_ERROR;
    }
    if (!waiter->room_tally) {
        if (request->refusal &&
            backlog_is_full(&cache->room_backlog, request->priority, cache->settings)) {
            backlog_refuse("room in the RAM tier", cache->settings, err);
            return FLOW_ERROR;
        }
        waiter->room_tally = &cache->room_backlog.reads[request->priority];
        ++*waiter->room_tally;
        metric_add(METRIC_QUEUE_RAM, 1);
    }
    return waiter_await_room(waiter, err);
}

void waiter_cancel(struct waiter *waiter)
{
    if (waiter->room_tally) {
        --*waiter->room_tally;
        metric_add(METRIC_QUEUE_RAM, -1);
    }
    waiter->room_tally = NULL;
    if (waiter->refused_since != 0)
        timer_stop(&waiter->room_timer);
    waiter->refused_since = 0;
    if (!waiter->piece)
        return;
    pthread_mutex_lock(&waiter->piece->version->lock);
    list_remove(&waiter->link);
    pthread_mutex_unlock(&waiter->piece->version->lock);
    loop_cancel(waiter->wake.loop, &waiter->task);
    waiter->piece = NULL;
}

/* Posting under the lock means that a cancelled waiter is either listed or posted, never between.
 */
void waiters_wake(struct piece *piece)
{
    LIST_EACH (link, &piece->waiters) {
        struct waiter *waiter = CONTAINER_OF(link, struct waiter, link);
        if (piece->state == PIECE_FILLING && piece->ready < waiter->needed)
            continue;
        list_remove(link);
        loop_post(waiter->wake.loop, &waiter->task);
    }
}

static enum flow check(const struct piece *piece, uint32_t needed)
{
    enum piece_state state = piece->state; /* Read first: once it is final, so is `ready`. */
    if (piece->ready >= needed)
        return FLOW_DATA;
    return state == PIECE_FILLING ? FLOW_WAIT : state == PIECE_WHOLE ? FLOW_END : FLOW_ERROR;
}

enum flow waiter_await(struct waiter *waiter, struct piece *piece, uint64_t end, struct error *err)
{
    uint32_t needed = (uint32_t)(end - piece->offset);
    enum flow flow = check(piece, needed);
    if (flow == FLOW_WAIT) {
        waiter_cancel(waiter);
        pthread_mutex_lock(&piece->version->lock);
        flow = check(piece, needed);
        if (flow == FLOW_WAIT) {
            waiter->piece = piece;
            waiter->needed = needed;
            list_append(&piece->waiters, &waiter->link);
        }
        pthread_mutex_unlock(&piece->version->lock);
    }
    if (flow == FLOW_ERROR && piece->failure)
        *err = *piece->failure;
    else if (flow == FLOW_ERROR)
        error_no_memory(err);
    return flow;
}
