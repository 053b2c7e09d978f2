#include "server/rollout/warm/errand.h"

#include <time.h>

#define STOP_CHECK_NS 100000000
#define SECOND_NS 1000000000

static void note_news(void *state)
{
    sem_post(&((struct errand *)state)->news);
}

void errand_begin(struct errand *errand, const struct workplace *place)
{
    errand->place = place;
    errand->wake = (struct wake){place->loop, note_news, errand};
    sem_init(&errand->news, 0, 0);
}

static void poll_on_loop(void *state)
{
    struct errand *errand = state;
    while (sem_trywait(&errand->news) == 0) {
    }
    errand->flow = errand->poll(errand, errand->err);
}

static void await_news(struct errand *errand)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += STOP_CHECK_NS;
    until.tv_sec += until.tv_nsec / SECOND_NS;
    until.tv_nsec %= SECOND_NS;
    sem_timedwait(&errand->news, &until);
}

enum flow errand_await(struct errand *errand, struct error *err)
{
    errand->err = err;
    while (!*errand->place->stop) {
        loop_call(errand->place->loop, poll_on_loop, errand);
        if (errand->flow != FLOW_WAIT)
            return errand->flow;
        await_news(errand);
    }
    error_set(err, ERROR_CANCELLED, "the work was stopped");
    return FLOW_ERROR;
}

static void close_on_loop(void *state)
{
    struct errand *errand = state;
    errand->close(errand);
}

void errand_end(struct errand *errand)
{
    loop_call(errand->place->loop, close_on_loop, errand);
    sem_destroy(&errand->news);
}

bool errand_run(struct errand *errand, const struct workplace *place, struct error *err)
{
    errand_begin(errand, place);
    enum flow flow = errand_await(errand, err);
    errand_end(errand);
    return flow != FLOW_ERROR;
}
