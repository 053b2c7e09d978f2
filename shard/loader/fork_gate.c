#include "shard/loader/fork_gate.h"

#include <pthread.h>
#include <stdbool.h>
#include <time.h>

/* Busy readers must not keep a fork waiting for ever. */
static pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static _Thread_local bool has_closed;

/* A thread that stays longer is waiting, as for credentials or a disk, and holds no lock meanwhile.
 * It may even be this one, forking from a signal handler. */
static void close_gate(void)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += FORK_WAIT_SECONDS;
    has_closed = pthread_rwlock_timedwrlock(&gate, &until) == 0;
}

static void open_gate(void)
{
    if (has_closed)
        pthread_rwlock_unlock(&gate);
}

/* The threads that were waiting at the gate do not exist in the child. */
static void renew_gate(void)
{
    gate = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

static void watch_forks(void)
{
    pthread_atfork(close_gate, open_gate, renew_gate);
}

void fork_gate_enter(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pthread_rwlock_rdlock(&gate);
}

void fork_gate_leave(void)
{
    pthread_rwlock_unlock(&gate);
}
