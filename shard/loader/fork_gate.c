#include "shard/loader/fork_gate.h"

#include <pthread.h>

/* Busy readers must not keep a fork waiting for ever. */
static pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

static void close_gate(void)
{
    pthread_rwlock_wrlock(&gate);
}

/* The threads that were waiting at the gate do not exist in the child. */
static void renew_gate(void)
{
    gate = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

static void watch_forks(void)
{
    pthread_atfork(close_gate, fork_gate_leave, renew_gate);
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
