#include "base/loop.h"

#include <errno.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct loop {
    struct event_base *base;
    struct event wakeup;
    int wakeup_fd;
    pthread_t thread;
    bool running;

    pthread_mutex_t lock; /* Guards the rest, and the links of posted tasks. */
    struct list posted;
    bool wakeup_sent;
};

/* Tasks posted from here on wait for the next turn, so that sockets are not starved. */
static void run_posted(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct loop *loop = argument;
    eventfd_t ignored;
    eventfd_read(fd, &ignored);

    struct list batch;
    list_init(&batch);
    pthread_mutex_lock(&loop->lock);
    loop->wakeup_sent = false;
    list_splice(&batch, &loop->posted);
    for (struct list *link; (link = list_pop(&batch));) {
        struct task *task = CONTAINER_OF(link, struct task, link);
        pthread_mutex_unlock(&loop->lock);
        task->run(task);
        pthread_mutex_lock(&loop->lock);
    }
    pthread_mutex_unlock(&loop->lock);
}

static void *run_loop(void *loop)
{
    event_base_dispatch(loop_base(loop));
    return NULL;
}

static bool start(struct loop *loop, const char *name, struct error *err)
{
    loop->wakeup_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (loop->wakeup_fd < 0)
        return error_errno(err, errno, "create event loop %s", name);
    loop->base = event_base_new();
    if (!loop->base)
        return error_set(err, ERROR_SYSTEM, "cannot create event loop %s", name);
    event_assign(&loop->wakeup, loop->base, loop->wakeup_fd, EV_READ | EV_PERSIST, run_posted,
                 loop);
    if (event_add(&loop->wakeup, NULL) != 0)
        return error_no_memory(err);
    loop->running = thread_start(&loop->thread, name, run_loop, loop, err);
    return loop->running;
}

struct loop *loop_create(const char *name, struct error *err)
{
    struct loop *loop = calloc(1, sizeof *loop);
    if (!loop) {
        error_no_memory(err);
        return NULL;
    }
    pthread_mutex_init(&loop->lock, NULL);
    list_init(&loop->posted);
    if (!start(loop, name, err)) {
        loop_destroy(loop);
        return NULL;
    }
    return loop;
}

static void break_loop(void *loop)
{
    event_base_loopbreak(loop_base(loop));
}

void loop_stop(struct loop *loop)
{
    if (!loop->running)
        return;
    loop_call(loop, break_loop, loop);
    pthread_join(loop->thread, NULL);
    loop->running = false;
}

void loop_destroy(struct loop *loop)
{
    if (!loop)
        return;
    loop_stop(loop);
    if (loop->base) {
        event_del(&loop->wakeup);
        event_base_free(loop->base);
    }
    if (loop->wakeup_fd >= 0)
        close(loop->wakeup_fd);
    pthread_mutex_destroy(&loop->lock);
    free(loop);
}

struct event_base *loop_base(struct loop *loop)
{
    return loop->base;
}

void loop_post(struct loop *loop, struct task *task)
{
    pthread_mutex_lock(&loop->lock);
    if (!list_is_linked(&task->link))
        list_append(&loop->posted, &task->link);
    bool must_wake = !loop->wakeup_sent;
    loop->wakeup_sent = true;
    pthread_mutex_unlock(&loop->lock);
    if (must_wake)
        eventfd_write(loop->wakeup_fd, 1);
}

void loop_cancel(struct loop *loop, struct task *task)
{
    pthread_mutex_lock(&loop->lock);
    list_remove(&task->link);
    pthread_mutex_unlock(&loop->lock);
}

struct call {
    struct task task;
    void (*function)(void *);
    void *argument;
    sem_t done;
};

static void run_call(struct task *task)
{
    struct call *call = CONTAINER_OF(task, struct call, task);
    call->function(call->argument);
    sem_post(&call->done);
}

void loop_call(struct loop *loop, void (*function)(void *), void *argument)
{
    struct call call = {.task.run = run_call, .function = function, .argument = argument};
    sem_init(&call.done, 0, 0);
    loop_post(loop, &call.task);
    while (sem_wait(&call.done) != 0) {
    }
    sem_destroy(&call.done);
}

static void fire_timer(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct timer *timer = argument;
    timer->fire(timer);
}

void timer_init(struct timer *timer, struct loop *loop, void (*fire)(struct timer *))
{
    timer->fire = fire;
    evtimer_assign(&timer->event, loop->base, fire_timer, timer);
}

void timer_start(struct timer *timer, uint64_t delay_ms)
{
    struct timeval delay = {(time_t)(delay_ms / 1000), (suseconds_t)(delay_ms % 1000 * 1000)};
    evtimer_add(&timer->event, &delay);
}

void timer_stop(struct timer *timer)
{
    evtimer_del(&timer->event);
}

bool timer_is_running(const struct timer *timer)
{
    return evtimer_pending(&timer->event, NULL);
}
