/* Makes bytes for a request on a compute thread. The request may end before the work does, so the
 * work owns all that it reads. Used on one loop. */
#ifndef SERVER_TABLES_OFFLOAD_H
#define SERVER_TABLES_OFFLOAD_H

#include "base/buffer.h"
#include "base/span.h"
#include "cache/wake.h"
#include "server/node.h"

/* Lives inside the work's own allocation. The owner zeroes it and sets the two functions, which
 * may run on any thread. */
struct offload {
    bool (*produce)(struct offload *offload, struct buffer *out, struct error *err);
    void (*destroy)(struct offload *offload);
    struct pool *pool; /* For work that waits, and so must not take a compute thread; or NULL. */

    struct ref ref;
    struct cache *cache;
    struct wake wake;
    uint64_t size;
    struct task work, wakeup;
    pthread_mutex_t lock; /* Guards the two flags. */
    bool done, closed;
    struct span result;
    struct error failure;
};

/* Work on at most this many bytes is done at once, which costs less than changing threads. */
#define OFFLOAD_THRESHOLD (16 * KIB)

/* `size` is about how many bytes the work has to parse or write. That much of the RAM tier is set
 * aside while it runs, or else it fails with ERROR_OVERLOAD. */
void offload_start(struct offload *offload, struct node *node, struct wake wake, uint64_t size,
                   enum priority priority);
/* For work that has all the memory it needs, and is always worth a change of threads. */
void offload_submit(struct offload *offload, struct node *node, struct wake wake,
                    enum priority priority);
/* FLOW_WAIT until woken, FLOW_ERROR, or FLOW_END, once, with aligned bytes that count against the
 * RAM tier. The caller releases out->owner. */
enum flow offload_poll(struct offload *offload, struct span *out, struct error *err);
/* At any time after starting. Accepts NULL. */
void offload_close(struct offload *offload);

#endif
