/* A unit of work for a loop or a pool. It lives inside its owner, so queueing cannot fail. */
#ifndef BASE_TASK_H
#define BASE_TASK_H

#include <pthread.h>

#include "base/error.h"
#include "base/list.h"

struct task {
    struct list link; /* The queue's. Starts zeroed. */
    void (*run)(struct task *task);
};

/* Most urgent first. */
enum priority {
    PRIORITY_URGENT,     /* Rows, small objects and look-ups. */
    PRIORITY_BULK,       /* The part of a download that a client is waiting for. */
    PRIORITY_AHEAD,      /* What it will want next. */
    PRIORITY_BACKGROUND, /* Nobody is waiting. */
    PRIORITY_COUNT,
};

/* Starts a named thread with every signal blocked. The caller joins it. */
bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                  struct error *err);

#endif
