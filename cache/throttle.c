#include "cache/throttle.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/metrics.h"
#include "base/turns.h"
#include "cache/inbox.h"
#include "cache/version_state.h"

#define NS_PER_MS 1000000
/* How soon it notices that a fill has become more urgent, or is no longer wanted. */
#define REVIEW_MS 50
/* Unused time that may be made up for, so that a late timer costs no bandwidth. */
#define CREDIT_NS ((uint64_t)REVIEW_MS * NS_PER_MS)

struct throttle {
    struct source *source;
    _Atomic uint64_t wanted_rate;
    struct inbox inbox;

    /* The loop's. */
    struct turns held;
    struct timer timer;
    uint64_t rate, paid_until_ns, reviewed_ms;
};

static void pass_on(struct throttle *throttle, struct fill *fill)
{
    struct list alone;
    list_init_with(&alone, &fill->link);
    metric_add(METRIC_FILLS_THROTTLED, -1);
    throttle->source->fetch(throttle->source, &alone);
}

static void hold(struct throttle *throttle, struct list *fills)
{
    for (struct list *link; (link = list_pop(fills));) {
        struct fill *fill = CONTAINER_OF(link, struct fill, link);
        enum priority priority = fill->priority;
        if (fill_abandon(fill))
            metric_add(METRIC_FILLS_THROTTLED, -1);
        else if (priority == PRIORITY_URGENT)
            pass_on(throttle, fill);
        else
            list_append(&throttle->held.queues[priority], link);
    }
}

static void take_all(struct throttle *throttle, struct list *fills)
{
    list_init(fills);
    for (size_t i = 0; i < PRIORITY_COUNT; i++)
        list_splice(fills, &throttle->held.queues[i]);
}

/* False if nothing is held. */
static bool release_one(struct throttle *throttle, uint64_t now_ns)
{
    enum priority priority;
    struct list *link = turns_take(&throttle->held, (struct turn_limits){1, 1, 1}, &priority);
    if (!link)
        return false;
    throttle->held.running[priority]--;
    struct fill *fill = CONTAINER_OF(link, struct fill, link);
    if (throttle->rate > 0)
        throttle->paid_until_ns =
            max_u64(throttle->paid_until_ns, now_ns - CREDIT_NS) +
            (fill->end - fill->position) * SECOND_MS * NS_PER_MS / throttle->rate;
    pass_on(throttle, fill);
    return true;
}

static void release_due(struct timer *timer)
{
    struct throttle *throttle = CONTAINER_OF(timer, struct throttle, timer);
    if (clock_ms() - throttle->reviewed_ms >= REVIEW_MS) {
        struct list fills;
        take_all(throttle, &fills);
        hold(throttle, &fills);
        throttle->reviewed_ms = clock_ms();
    }
    uint64_t now_ns = clock_ns(), wanted_rate = throttle->wanted_rate;
    if (throttle->rate != wanted_rate)
        throttle->paid_until_ns = 0;
    throttle->rate = wanted_rate;
    while (throttle->paid_until_ns <= now_ns)
        if (!release_one(throttle, now_ns))
            return;
    timer_start(timer, min_u64(divide_up(throttle->paid_until_ns - now_ns, NS_PER_MS), REVIEW_MS));
}

static void deliver(struct inbox *inbox, struct list *lookups, struct list *fills)
{
    (void)lookups;
    struct throttle *throttle = CONTAINER_OF(inbox, struct throttle, inbox);
    hold(throttle, fills);
    release_due(&throttle->timer);
}

/* A stream that is left waiting is closed, and would be read again from its start. */
void throttle_fetch(struct throttle *throttle, struct list *fills)
{
    struct list capped;
    list_init(&capped);
    LIST_EACH (link, fills) {
        const struct fill *fill = CONTAINER_OF(link, struct fill, link);
        if (throttle->wanted_rate > 0 && fill->priority != PRIORITY_URGENT &&
            fill->version->access == ACCESS_RANGES) {
            list_remove(link);
            list_append(&capped, link);
            metric_add(METRIC_FILLS_THROTTLED, 1);
        }
    }
    if (!list_is_empty(fills))
        throttle->source->fetch(throttle->source, fills);
    if (!list_is_empty(&capped))
        inbox_put_fills(&throttle->inbox, &capped);
}

struct throttle *throttle_create(struct source *source, struct loop *loop)
{
    struct throttle *throttle = malloc(sizeof *throttle);
    if (!throttle)
        return NULL;
    *throttle = (struct throttle){.source = source};
    inbox_init(&throttle->inbox, loop, deliver);
    turns_init(&throttle->held);
    timer_init(&throttle->timer, loop, release_due);
    return throttle;
}

void throttle_set_rate(struct throttle *throttle, uint64_t rate)
{
    throttle->wanted_rate = rate;
}

void throttle_destroy(struct throttle *throttle)
{
    if (!throttle)
        return;
    struct list fills;
    take_all(throttle, &fills);
    inbox_put_fills(&throttle->inbox, &fills);
    loop_cancel(throttle->inbox.loop, &throttle->inbox.task);
    timer_stop(&throttle->timer);
    inbox_close(&throttle->inbox);
    free(throttle);
}
