#include "server/http/pause.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"

struct pause {
    pthread_mutex_t lock;
    pthread_cond_t all_here, over;
    size_t awaited;
    size_t users; /* The last frees it, which may be a loop that comes too late. */
    bool is_over;
    struct halt {
        struct task task;
        struct pause *pause;
    } halts[];
};

static void unlock_and_leave(struct pause *pause)
{
    bool is_last = --pause->users == 0;
    pthread_mutex_unlock(&pause->lock);
    if (!is_last)
        return;
    pthread_cond_destroy(&pause->all_here);
    pthread_cond_destroy(&pause->over);
    pthread_mutex_destroy(&pause->lock);
    free(pause);
}

static void halt(struct task *task)
{
    struct pause *pause = CONTAINER_OF(task, struct halt, task)->pause;
    pthread_mutex_lock(&pause->lock);
    if (--pause->awaited == 0)
        pthread_cond_signal(&pause->all_here);
    while (!pause->is_over)
        pthread_cond_wait(&pause->over, &pause->lock);
    unlock_and_leave(pause);
}

bool pause_loops(struct loop *const *loops, size_t count, uint64_t limit_ms,
                 void (*meanwhile)(void *), void *state, struct error *err)
{
    struct pause *pause = calloc(1, sizeof *pause + count * sizeof(struct halt));
    if (!pause)
        return error_no_memory(err);
    pthread_mutex_init(&pause->lock, NULL);
    pthread_cond_init(&pause->all_here, NULL);
    pthread_cond_init(&pause->over, NULL);
    pause->awaited = count;
    pause->users = count + 1;
    for (size_t i = 0; i < count; i++) {
        pause->halts[i] = (struct halt){{.run = halt}, pause};
        loop_post(loops[i], &pause->halts[i].task);
    }

    uint64_t due_ms = clock_ms() + limit_ms;
    struct timespec due = {(time_t)(due_ms / 1000), (long)(due_ms % 1000) * 1000000};
    pthread_mutex_lock(&pause->lock);
    while (pause->awaited > 0 &&
           pthread_cond_clockwait(&pause->all_here, &pause->lock, CLOCK_MONOTONIC, &due) == 0) {
    }
    size_t late = pause->awaited;
    if (late == 0)
        meanwhile(state);
    pause->is_over = true;
    pthread_cond_broadcast(&pause->over);
    unlock_and_leave(pause);
    return late == 0 || error_set(err, ERROR_TIMEOUT,
                                  "%zu of %zu workers stayed busy for %" PRIu64 " ms; try again",
                                  late, count, limit_ms);
}
