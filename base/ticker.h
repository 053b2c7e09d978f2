/* A thread that mostly sleeps, and wakes at once when it is to end. */
#ifndef BASE_TICKER_H
#define BASE_TICKER_H

#include <semaphore.h>

#include "base/task.h"

/* Starts zeroed. */
struct ticker {
    pthread_t thread;
    sem_t stop;
    bool is_running;
};

bool ticker_start(struct ticker *ticker, const char *name, void *(*run)(void *), void *argument,
                  struct error *err);
/* For its own thread. False, from then on, once that is to end. */
bool ticker_sleep(struct ticker *ticker, uint64_t ns);
/* Waits for the thread. Accepts one that never started. */
void ticker_stop(struct ticker *ticker);

#endif
