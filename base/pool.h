/* Threads for work that blocks or takes long. */
#ifndef BASE_POOL_H
#define BASE_POOL_H

#include "base/task.h"

struct pool;

/* The caller owns the result; on failure returns NULL and fills err. */
struct pool *pool_create(const char *name, size_t threads, struct error *err);
/* Runs all that is queued, and all that this queues in turn, then frees. Accepts NULL. */
void pool_destroy(struct pool *pool);
/* Any thread. Tasks of one priority start in order. The task must not be queued already, and
 * must live until it runs. */
void pool_submit(struct pool *pool, struct task *task, enum priority priority);

#endif
