/* Lets a thread that may block use the cache, whose reads work only on a loop. */
#ifndef SERVER_ROLLOUT_WARM_ERRAND_H
#define SERVER_ROLLOUT_WARM_ERRAND_H

#include <semaphore.h>
#include <stdatomic.h>

#include "base/span.h"
#include "cache/wake.h"

struct workplace {
    struct node *node;
    struct loop *loop;
    const atomic_bool *stop;   /* Once set, waits end with ERROR_CANCELLED. */
    const struct trace *trace; /* For the reads of its errands; or NULL. */
};

/* Lives inside its owner, who sets the two functions. They run on the loop while the owner's thread
 * waits, so they need no lock. */
struct errand {
    enum flow (*poll)(struct errand *errand, struct error *err);
    void (*close)(struct errand *errand);

    struct wake wake; /* For what `poll` opens. */
    const struct workplace *place;
    sem_t news;
    enum flow flow;
    struct error *err;
};

void errand_begin(struct errand *errand, const struct workplace *place);
/* Polls until the answer is not FLOW_WAIT. */
enum flow errand_await(struct errand *errand, struct error *err);
void errand_end(struct errand *errand);
/* All three, for an errand with one answer. */
bool errand_run(struct errand *errand, const struct workplace *place, struct error *err);

#endif
