#include "server/http/worker.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#include "base/metrics.h"
#include "server/http/connection.h"
#include "server/http/exchange.h"
#include "server/http/meter.h"

#define SLOWEST_SWEEP_MS 250
#define DRAIN_SWEEP_MS 20
/* More would leave the processor's cache before it is written. */
#define DELAYED_BYTES_MAX (512 * KIB)
/* A longer write is worth a system call by itself. */
#define DELAYED_WRITE_MAX (64 * KIB)

static void run_scheduled(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct worker *worker = argument;
    for (struct list *link; (link = list_pop(&worker->scheduled));)
        connection_serve(CONTAINER_OF(link, struct connection, scheduled), false);
    worker->delayed_writes = worker->delayed_bytes = 0;
}

bool worker_has_others_ready(const struct worker *worker)
{
    return event_base_get_num_events(loop_base(worker->loop), EVENT_BASE_COUNT_ACTIVE) > 0;
}

bool worker_delay_write(struct worker *worker, size_t bytes)
{
    if (bytes == 0 || bytes > DELAYED_WRITE_MAX || worker->delayed_writes == DELAYED_WRITES_MAX ||
        worker->delayed_bytes + bytes > DELAYED_BYTES_MAX)
        return false;
    worker->delayed_writes++;
    worker->delayed_bytes += bytes;
    return true;
}

static void run_bulk(evutil_socket_t fd, short what, void *argument)
{
    struct worker *worker = argument;
    run_scheduled(fd, what, worker); /* Short replies go first. */
    struct list *link = list_pop(&worker->bulk);
    worker->is_bulk_turn = true;
    if (link)
        connection_serve(CONTAINER_OF(link, struct connection, bulk), false);
    worker->is_bulk_turn = false;
    /* A timer that is due runs after the next poll, and after the events that this brings. */
    if (!list_is_empty(&worker->bulk))
        evtimer_add(&worker->run_bulk, &(struct timeval){0});
}

void worker_queue_bulk(struct worker *worker, struct list *link)
{
    if (list_is_linked(link))
        return;
    if (list_is_empty(&worker->bulk) && !worker->is_bulk_turn)
        event_active(&worker->run_bulk, EV_TIMEOUT, 0);
    list_append(&worker->bulk, link);
}

static void cut_off_all(struct worker *worker)
{
    LIST_EACH (link, &worker->connections)
        connection_cut_off(CONTAINER_OF(link, struct connection, link));
}

static void start_sweep(struct worker *worker)
{
    const struct settings *settings = worker->site->settings;
    uint64_t shortest =
        min_u64(settings->idle_timeout, min_u64(settings->read_timeout, settings->write_timeout));
    uint64_t slowest = worker->draining ? DRAIN_SWEEP_MS : SLOWEST_SWEEP_MS;
    timer_start(&worker->sweep, min_u64(divide_up(shortest, 4), slowest));
}

static void drop_spare_outputs(struct worker *worker, size_t kept)
{
    while (worker->spare_output_count > kept)
        output_destroy(worker_take_output(worker));
}

static void sweep(struct timer *timer)
{
    struct worker *worker = CONTAINER_OF(timer, struct worker, sweep);
    worker_read_clock(worker);
    if (worker->draining && !list_is_empty(&worker->connections) &&
        worker_has_passed(worker, worker->drain_began_ms,
                          worker->site->settings->shutdown_timeout)) {
        log_warn("shutdown_timeout has passed: cutting off %zu connections", (size_t)worker->load);
        cut_off_all(worker);
    }
    LIST_EACH (link, &worker->connections)
        connection_check(CONTAINER_OF(link, struct connection, link));
    drop_spare_outputs(worker, OUTPUTS_PER_TURN);
    meter_worker(worker);
    start_sweep(worker);
}

static void begin(void *argument)
{
    struct worker *worker = argument;
    event_assign(&worker->run_scheduled, loop_base(worker->loop), -1, 0, run_scheduled, worker);
    evtimer_assign(&worker->run_bulk, loop_base(worker->loop), run_bulk, worker);
    timer_init(&worker->sweep, worker->loop, sweep);
    metric_add(METRIC_WORKERS, 1);
    start_sweep(worker);
}

struct worker *worker_create(struct site *site, size_t number, struct error *err)
{
    struct worker *worker = calloc(1, sizeof *worker);
    if (!worker) {
        error_no_memory(err);
        return NULL;
    }
    if (getrandom(&worker->request_serial, sizeof worker->request_serial, 0) < 0) {
        error_errno(err, errno, "get random bytes for request ids");
        free(worker);
        return NULL;
    }
    worker->site = site;
    list_init(&worker->connections);
    list_init(&worker->scheduled);
    list_init(&worker->bulk);
    list_init(&worker->spare_exchanges);

    char name[32];
    snprintf(name, sizeof name, "worker-%zu", number);
    worker->loop = loop_create(name, err);
    if (!worker->loop) {
        free(worker);
        return NULL;
    }
    loop_call(worker->loop, begin, worker);
    return worker;
}

static void begin_drain(void *argument)
{
    struct worker *worker = argument;
    worker->draining = true;
    worker->drain_began_ms = clock_ms();
    start_sweep(worker);
    /* Reading first keeps a request that has just arrived from being taken for idleness. */
    LIST_EACH (link, &worker->connections)
        connection_serve(CONTAINER_OF(link, struct connection, link), true);
}

void worker_drain(struct worker *worker)
{
    loop_call(worker->loop, begin_drain, worker);
}

static void end(void *argument)
{
    struct worker *worker = argument;
    cut_off_all(worker);
    timer_stop(&worker->sweep);
    metric_add(METRIC_WORKERS, -1);
    event_del(&worker->run_scheduled);
    event_del(&worker->run_bulk);
}

void worker_stop(struct worker *worker)
{
    loop_call(worker->loop, end, worker);
    loop_stop(worker->loop);
}

void worker_destroy(struct worker *worker)
{
    loop_destroy(worker->loop);
    for (struct list *link; (link = list_pop(&worker->spare_exchanges));)
        free(CONTAINER_OF(link, struct exchange, link));
    drop_spare_outputs(worker, 0);
    splicer_close(&worker->splicer);
    buffer_free(&worker->log_line);
    free(worker);
}

struct output *worker_take_output(struct worker *worker)
{
    if (worker->spare_output_count == 0)
        return output_create();
    return worker->spare_outputs[--worker->spare_output_count];
}

void worker_return_output(struct worker *worker, struct output **output)
{
    if (!*output || (*output)->unsent > 0)
        return;
    if (worker->spare_output_count < COUNT_OF(worker->spare_outputs) && !(*output)->failed)
        worker->spare_outputs[worker->spare_output_count++] = *output;
    else
        output_destroy(*output);
    *output = NULL;
}

struct text worker_date(struct worker *worker)
{
    int64_t second = clock_wall_ms() / 1000;
    if (second != worker->date_second) {
        worker->date_second = second;
        http_date_format(second, worker->date);
    }
    return (struct text){worker->date, HTTP_DATE_SIZE - 1};
}
