/* An event loop on a thread of its own. Its libevent base is not locked: touch events and timers
 * only on that thread, or while the loop is not running. Other threads reach it by posting. */
#ifndef BASE_LOOP_H
#define BASE_LOOP_H

#include <event2/event.h>
#include <event2/event_struct.h>

#include "base/task.h"

struct loop;

/* Returns a running loop that the caller owns; on failure returns NULL and fills err. */
struct loop *loop_create(const char *name, struct error *err);
/* Runs the tasks already posted and joins the thread. Later posts are kept but never run. */
void loop_stop(struct loop *loop);
/* Stops the loop if need be. Delete its events and timers first. Accepts NULL. */
void loop_destroy(struct loop *loop);
struct event_base *loop_base(struct loop *loop);

/* Any thread. The task runs once, later, in the order posted; posting it again before then does
 * nothing. It must live until it has run or is cancelled. */
void loop_post(struct loop *loop, struct task *task);
/* The loop's thread. Takes the task back if it has not run yet. */
void loop_cancel(struct loop *loop, struct task *task);
/* Any other thread, while the loop runs. Calls the function there and waits for it. */
void loop_call(struct loop *loop, void (*function)(void *), void *argument);

/* A one-shot timer, for its loop's thread. Stop it before freeing it. */
struct timer {
    struct event event;
    void (*fire)(struct timer *timer);
};

void timer_init(struct timer *timer, struct loop *loop, void (*fire)(struct timer *));
/* Replaces an earlier start. */
void timer_start(struct timer *timer, uint64_t delay_ms);
void timer_stop(struct timer *timer);
bool timer_is_running(const struct timer *timer);

#endif
