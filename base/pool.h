/* Threads for work that blocks or takes long. */
#ifndef BASE_POOL_H
#define BASE_POOL_H

#include "base/metrics.h"
#include "base/task.h"

struct pool;

/* The caller owns the result; on failure returns NULL and fills err. */
struct pool *pool_create(const char *name, size_t threads, struct error *err);
/* Runs all that is queued, and all that this queues in turn, then frees. Accepts NULL. */
void pool_destroy(struct pool *pool);
/* Any thread. Tasks start as base/turns.h decides, and those of one priority in order. The task
 * must not be queued already, and must live until it runs. */
void pool_submit(struct pool *pool, struct task *task, enum priority priority);
/* Any thread. Moves the task to the end of a more urgent queue, if it is still queued. */
void pool_hasten(struct pool *pool, struct task *task, enum priority priority);
/* Any thread. How many tasks are queued and have not started. */
size_t pool_waiting(const struct pool *pool);

/* Before the first task. Adds the tasks that are queued to that gauge. */
void pool_count_waiting(struct pool *pool, enum metric gauge);
/* Before the first task. Keeps a quarter of the threads for urgent tasks. While there are such
 * tasks, and for 100 ms after, at most `beside_urgent` others run at once, so that few of them are
 * ahead in a device's own queue. */
void pool_favour_urgent(struct pool *pool, size_t beside_urgent);

/* For a task: the thread that runs it. */
struct worker *pool_own_worker(void);
/* Any thread, once, while that task is stuck. Starts a thread in its place if it can. The stuck one
 * ends with its task, and pool_destroy() still waits for it. The pool's name must be a literal. */
void pool_replace_worker(struct worker *worker);

#endif
