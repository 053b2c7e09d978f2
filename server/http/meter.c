#include "server/http/meter.h"

#include <time.h>

#include "base/metrics.h"

/* A longer body may take time that shows, even within one turn. */
#define SHORT_BODY (16 * KIB)
/* From one sweep to the next: of open connections, and of those that close. */
#define SAMPLES_PER_SWEEP 64
#define CLOSING_SAMPLES_PER_SWEEP 16
/* With many connections each is sampled less often, so that all get their turn. */
#define SAMPLE_MS_PER_CONNECTION 8

/* How far the request's row is from the first of TIMINGS_OF_REQUESTS. */
static unsigned row_of(const struct request *request)
{
    static const enum timing rows[] = {
        [ROUTE_OTHER] = TIMING_DURATION_OTHER,    [ROUTE_ADMIN] = TIMING_DURATION_ADMIN,
        [ROUTE_PEER] = TIMING_DURATION_PEER,      [ROUTE_OBJECT] = TIMING_DURATION_OBJECT_NONE,
        [ROUTE_ROWS] = TIMING_DURATION_ROWS_NONE, [ROUTE_TENSORS] = TIMING_DURATION_TENSORS_NONE};
    return rows[request->route] - TIMING_DURATION_OTHER +
           (request->route >= ROUTE_OBJECT && request->has_tier ? 1 + request->tier : 0);
}

static void time_first_byte(struct exchange *exchange)
{
    exchange->replied_ns = clock_ns();
    timing_observe(TIMING_FIRST_BYTE_OTHER + row_of(&exchange->request),
                   exchange->replied_ns - exchange->began_ns);
}

void meter_reply_begins(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    request->has_tier &= request->route >= ROUTE_OBJECT && exchange->status < 400;
    if (request->has_tier)
        metric_add(METRIC_READS_RAM + request->tier, 1);
    if (request->route == ROUTE_PEER && exchange->status == 200)
        exchange->connection->is_from_peer = true;
    time_first_byte(exchange);
}

/* A client that gave up counts with the time that it waited, or the slowest would never show. */
void meter_exchange_ends(struct exchange *exchange)
{
    if (exchange->replied_ns == 0 && exchange->request.route == ROUTE_OTHER)
        return;
    if (exchange->replied_ns == 0)
        time_first_byte(exchange);
    if (exchange->request.route >= ROUTE_OBJECT && (exchange->status >= 500 || exchange->aborted))
        metric_add(METRIC_READ_FAILURES, 1);
    bool is_at_once = exchange->replied_ns >= exchange->connection->worker->now_ns &&
                      exchange->delivered <= SHORT_BODY;
    timing_observe(TIMING_DURATION_OTHER + row_of(&exchange->request),
                   (is_at_once ? exchange->replied_ns : clock_ns()) - exchange->began_ns);
}

/* An idle connection's figures are old, and would outvote those of the busy. */
static bool has_news(const struct connection *connection)
{
    return connection->listener != LISTENER_ADMIN && connection->sent != connection->sent_at_sample;
}

static void sample(struct connection *connection)
{
    connection->sent_at_sample = connection->sent;
    tcp_sample_take(&connection->sample, connection->fd,
                    connection->is_from_peer ? REMOTE_PEER : REMOTE_CLIENT,
                    connection->worker->now_ms);
}

void meter_connection_ends(struct connection *connection)
{
    struct worker *worker = connection->worker;
    if (has_news(connection) && worker->closing_samples < CLOSING_SAMPLES_PER_SWEEP) {
        worker->closing_samples++;
        sample(connection);
    }
}

static void count_processor_time(struct worker *worker)
{
    struct timespec used = {0};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    int64_t ns = used.tv_sec * 1000000000 + used.tv_nsec;
    metric_add(METRIC_WORKER_CPU_NS, ns - worker->cpu_ns);
    worker->cpu_ns = ns;
}

void meter_worker(struct worker *worker)
{
    uint64_t interval_ms = max_u64(TCP_SAMPLE_MS, worker->load * SAMPLE_MS_PER_CONNECTION);
    size_t samples = 0;
    int64_t held_back = 0;
    LIST_EACH (link, &worker->connections) {
        struct connection *connection = CONTAINER_OF(link, struct connection, link);
        held_back += connection_waits_for_client(connection);
        if (samples < SAMPLES_PER_SWEEP && has_news(connection) &&
            worker_has_passed(worker, connection->sample.taken_ms, interval_ms)) {
            samples++;
            sample(connection);
        }
    }
    metric_add(METRIC_CLIENT_WAIT_NS,
               worker->held_back * (int64_t)(worker->now_ns - worker->metered_ns));
    metric_add(METRIC_WAITING_CLIENT, held_back - worker->held_back);
    worker->held_back = held_back;
    worker->metered_ns = worker->now_ns;
    worker->closing_samples = 0;
    count_processor_time(worker);
}
