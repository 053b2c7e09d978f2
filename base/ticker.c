#include "base/ticker.h"

#include <time.h>

#include "base/clock.h"

#define SECOND_NS 1000000000

bool ticker_start(struct ticker *ticker, const char *name, void *(*run)(void *), void *argument,
                  struct error *err)
{
    sem_init(&ticker->stop, 0, 0);
    ticker->is_running = thread_start(&ticker->thread, name, run, argument, err);
    return ticker->is_running;
}

bool ticker_sleep(struct ticker *ticker, uint64_t ns)
{
    uint64_t until = clock_ns() + ns;
    struct timespec deadline = {(time_t)(until / SECOND_NS), (long)(until % SECOND_NS)};
    if (sem_clockwait(&ticker->stop, CLOCK_MONOTONIC, &deadline) != 0)
        return true;
    sem_post(&ticker->stop);
    return false;
}

void ticker_stop(struct ticker *ticker)
{
    if (!ticker->is_running)
        return;
    sem_post(&ticker->stop);
    pthread_join(ticker->thread, NULL);
    sem_destroy(&ticker->stop);
    ticker->is_running = false;
}
