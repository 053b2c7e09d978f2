#include "cache/origin/exchange.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/checksum.h"
#include "base/log.h"
#include "base/metrics.h"
#include "cache/origin/dialect.h"
#include "cache/origin/http_request.h"

#define TICK_MS 50
#define BACKOFF_LEAST_MS 100
#define BACKOFF_MOST_MS (5 * SECOND_MS)
#define RETRY_AFTER_MOST_MS MINUTE_MS
/* The body of a redirect or an error is read, to keep the connection, only if it is short. */
#define IGNORED_BODY_MAX (16 * KIB)
#define COMPLAINT_MAX (4 * KIB)

struct exchange {
    struct list link;
    struct errand *errand;
    struct http_origin *http;
    struct transfer transfer;

    size_t endpoint;
    unsigned tried, refused; /* Bits for endpoints: in this round, and for good. */
    unsigned failures, redirects;
    bool first_mirror_differs;
    bool is_queued;
    struct redirect location;
    uint64_t due; /* When a rest ends; or, running, when silence becomes a stall. */

    /* Of the attempt under way. */
    size_t *turn; /* Where its connection is counted; NULL without one. */
    bool has_head, is_paused;
    uint64_t sent_ns;
    enum verdict verdict;
    size_t ignored_bytes;
    struct buffer complaint; /* The start of such a body, for the dialect. */
};

static void wake(struct http_origin *http)
{
    loop_post(http->loop, &http->dispatch);
}

static struct origin_meter *meter_of(const struct exchange *exchange)
{
    return &exchange->http->origin->meter;
}

static void count_queued(struct exchange *exchange, bool is_queued)
{
    metric_add(METRIC_QUEUE_ORIGIN, (int)is_queued - (int)exchange->is_queued);
    exchange->is_queued = is_queued;
}

static void enqueue(struct exchange *exchange)
{
    enum priority priority = exchange->errand->ops->priority(exchange->errand);
    list_append(&exchange->http->turns.queues[priority], &exchange->link);
    count_queued(exchange, true);
}

static void hang_up(struct exchange *exchange)
{
    if (exchange->transfer.owner) {
        if (exchange->has_head)
            timing_observe(TIMING_ORIGIN_DURATION, clock_ns() - exchange->sent_ns);
        transfer_close(&exchange->transfer);
        exchange->transfer.owner = NULL;
    }
    if (exchange->turn) {
        --*exchange->turn;
        exchange->turn = NULL;
        wake(exchange->http);
    }
    exchange->is_paused = false;
    buffer_free(&exchange->complaint);
    list_remove(&exchange->link);
    count_queued(exchange, false);
}

static void end(struct exchange *exchange, const struct error *failure)
{
    struct errand *errand = exchange->errand;
    hang_up(exchange);
    free(exchange->location.url);
    free(exchange);
    errand->trace = NULL;
    errand->ops->end(errand, failure);
}

static void rest(struct exchange *exchange, uint64_t delay_ms)
{
    hang_up(exchange);
    exchange->due = clock_ms() + delay_ms;
    if (delay_ms > 0)
        list_append(&exchange->http->resting, &exchange->link);
    else
        enqueue(exchange);
}

static void give_up(struct exchange *exchange)
{
    struct errand *errand = exchange->errand;
    struct error failure = errand->error;
    const char *name = exchange->http->origin->name.data;
    /* Nobody else can confirm the version, so the mirror that is asked first has the last word. */
    if (exchange->first_mirror_differs)
        failure.kind = ERROR_CHANGED;
    if (failure.kind == ERROR_NOT_FOUND && !errand->has_own_words)
        error_set(&failure, ERROR_NOT_FOUND, "origin %s has no object %.*s", name,
                  TEXT_ARGS(errand->path));
    else if (!errand->has_own_words)
        error_wrap(&failure, "origin %s, object %.*s", name, TEXT_ARGS(errand->path));
    end(exchange, &failure);
}

/* Between a half and the whole of the step, so that those who failed together come back apart. */
static uint64_t backoff_ms(unsigned failures)
{
    uint64_t step =
        min_u64((uint64_t)BACKOFF_LEAST_MS << min_u64(failures - 1, 16), BACKOFF_MOST_MS);
    return step / 2 + scramble(clock_ns()) % (step / 2);
}

/* Goes on to the next endpoint; after the last, backs off and starts over. */
static void move_on(struct exchange *exchange)
{
    struct errand *errand = exchange->errand;
    struct http_origin *http = exchange->http;
    unsigned all = (1U << http->endpoints.count) - 1;
    exchange->tried |= 1U << exchange->endpoint;
    if (errand->progressed)
        exchange->failures = 0;
    if ((exchange->tried | exchange->refused) != all) {
        metric_add(METRIC_MIRROR_FAILOVERS, 1);
        rest(exchange, 0);
    } else if (errand->fails_fast ||
               (!errand->progressed && exchange->failures >= http->settings->retries)) {
        give_up(exchange);
    } else {
        metric_add(METRIC_ORIGIN_RETRIES, 1);
        exchange->tried = 0;
        rest(exchange, errand->progressed ? 0 : backoff_ms(++exchange->failures));
    }
}

static void conclude(struct exchange *exchange, enum verdict verdict)
{
    struct errand *errand = exchange->errand;
    struct endpoints *endpoints = &exchange->http->endpoints;
    free(exchange->location.url);
    exchange->location.url = NULL;
    exchange->redirects = 0;
    if (verdict == VERDICT_DONE) {
        end(exchange, NULL);
    } else if (verdict == VERDICT_AGAIN) {
        rest(exchange, errand->delay_ms);
    } else if (verdict == VERDICT_RETRY) {
        log_for(errand->trace, LOG_DEBUG, "origin %s, object %.*s: %s",
                exchange->http->origin->name.data, TEXT_ARGS(errand->path), errand->error.message);
        origin_count_error(meter_of(exchange));
        if (exchange->transfer.owner && !exchange->has_head && errand->error.kind == ERROR_TIMEOUT)
            origin_time_first_byte(meter_of(exchange), clock_ns() - exchange->sent_ns);
        endpoint_failed(&endpoints->items[exchange->endpoint], clock_ms());
        move_on(exchange);
    } else if (endpoint_is_authority(endpoints, exchange->endpoint)) {
        if (errand->error.kind == ERROR_UPSTREAM)
            origin_count_error(meter_of(exchange));
        give_up(exchange);
    } else {
        exchange->first_mirror_differs |=
            exchange->endpoint == 0 && errand->error.kind == ERROR_CHANGED;
        exchange->refused |= 1U << exchange->endpoint;
        move_on(exchange);
    }
}

enum verdict errand_fail(struct errand *errand, enum verdict verdict, enum error_kind kind,
                         const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(errand->error.message, sizeof errand->error.message, format, args);
    va_end(args);
    errand->error.kind = kind;
    return verdict;
}

static bool is_redirect(int status)
{
    return status == 301 || status == 302 || status == 303 || status == 307 || status == 308;
}

static enum verdict judge_failure(struct exchange *exchange, int status)
{
    struct errand *errand = exchange->errand;
    struct endpoint *endpoint = &exchange->http->endpoints.items[exchange->endpoint];
    if (status == 508) {
        log_for(errand->trace, LOG_WARN, "origin %s leads back to this node%s",
                exchange->http->origin->name.data,
                errand_is_at_mirror(errand) ? " through a mirror, which is passed over" : "");
        endpoint_looped(endpoint, clock_ms());
        return errand_fail(errand, VERDICT_REFUSED, ERROR_LOOP,
                           "the request came back in a loop (508); check origins and mirrors");
    }
    if (status == 408 || status == 429 || (status >= 500 && status != 501)) {
        uint64_t wait = min_u64(http_reply_retry_after_ms(&exchange->transfer), 5 * MINUTE_MS);
        if (wait > 0)
            endpoint->hold_until = max_u64(endpoint->hold_until, clock_ms() + wait + 1);
        return errand_fail(errand, VERDICT_RETRY, status == 504 ? ERROR_TIMEOUT : ERROR_UPSTREAM,
                           "it answered %d", status);
    }
    endpoint_succeeded(endpoint);
    enum error_kind kind = status == 404 || status == 410   ? ERROR_NOT_FOUND
                           : status == 401 || status == 403 ? ERROR_FORBIDDEN
                                                            : ERROR_UPSTREAM;
    return errand_fail(errand, VERDICT_REFUSED, kind, "it answered %d", status);
}

static enum verdict judge_head(struct exchange *exchange)
{
    struct errand *errand = exchange->errand;
    struct endpoint *endpoint = &exchange->http->endpoints.items[exchange->endpoint];
    struct http_reply reply;
    http_reply_read(&reply, &exchange->transfer,
                    errand_is_at_mirror(errand) ? endpoint->url : NULL);
    exchange->has_head = true;
    origin_time_first_byte(meter_of(exchange), clock_ns() - exchange->sent_ns);
    if (errand_dialect(errand)->amend)
        errand_dialect(errand)->amend(errand, &reply);
    if (is_redirect(reply.status))
        return VERDICT_FOLLOW;
    if (reply.status != 200 && reply.status != 206 && reply.status != 304 && reply.status != 416)
        return judge_failure(exchange, reply.status);
    endpoint_succeeded(endpoint);
    return errand->ops->head(errand, &reply);
}

static void expect_progress(struct exchange *exchange)
{
    exchange->due = clock_ms() + exchange->http->settings->stall_timeout;
}

static enum transfer_verdict on_body(struct transfer *transfer, const uint8_t *data, size_t length)
{
    struct exchange *exchange = CONTAINER_OF(transfer, struct exchange, transfer);
    expect_progress(exchange);
    if (!exchange->has_head)
        exchange->verdict = judge_head(exchange);
    if (exchange->verdict != VERDICT_GO_ON) {
        if (errand_dialect(exchange->errand)->judge)
            buffer_append(&exchange->complaint, data,
                          min_u64(length, COMPLAINT_MAX - exchange->complaint.length));
        exchange->ignored_bytes += length;
        return exchange->ignored_bytes <= IGNORED_BODY_MAX ? TRANSFER_CONTINUE : TRANSFER_STOP;
    }
    enum verdict verdict = exchange->errand->ops->body(exchange->errand, data, length);
    exchange->is_paused = verdict == VERDICT_PAUSE;
    if (exchange->is_paused)
        return TRANSFER_PAUSE;
    origin_count_bytes(meter_of(exchange), length);
    exchange->verdict = verdict;
    return verdict == VERDICT_GO_ON ? TRANSFER_CONTINUE : TRANSFER_STOP;
}

static void follow_redirect(struct exchange *exchange)
{
    struct errand *errand = exchange->errand;
    uint64_t most = exchange->http->settings->max_redirects;
    struct redirect location = {0};
    if (exchange->redirects++ < most)
        http_request_redirect(&exchange->transfer, &location, &errand->error);
    else
        error_set(&errand->error, ERROR_UPSTREAM, "more than %" PRIu64 " redirects", most);
    if (!location.url) {
        conclude(exchange, VERDICT_REFUSED);
        return;
    }
    free(exchange->location.url);
    exchange->location = location;
    rest(exchange, 0);
}

/* Acts on the verdict on a reply, once no more of it is wanted. */
static void settle(struct exchange *exchange)
{
    const struct dialect *dialect = errand_dialect(exchange->errand);
    enum verdict verdict = exchange->verdict;
    if (dialect->judge && verdict != VERDICT_DONE && verdict != VERDICT_AGAIN)
        verdict = dialect->judge(exchange->errand, verdict, buffer_text(&exchange->complaint));
    if (verdict == VERDICT_FOLLOW)
        follow_redirect(exchange);
    else
        conclude(exchange, verdict);
}

static bool can_pass(CURLcode result)
{
    return result != CURLE_PEER_FAILED_VERIFICATION && result != CURLE_SSL_CACERT_BADFILE &&
           result != CURLE_URL_MALFORMAT;
}

static enum verdict judge_break(struct exchange *exchange, const struct error *failure)
{
    const struct transfer *transfer = &exchange->transfer;
    if (!confinement_check(&transfer->confinement, transfer->result, "--origin-inward-redirects",
                           &exchange->errand->error))
        return VERDICT_REFUSED;
    exchange->errand->error = *failure;
    if (can_pass(exchange->transfer.result))
        return VERDICT_RETRY;
    endpoint_failed(&exchange->http->endpoints.items[exchange->endpoint], clock_ms());
    return VERDICT_REFUSED;
}

static void on_done(struct transfer *transfer, const struct error *failure)
{
    struct exchange *exchange = CONTAINER_OF(transfer, struct exchange, transfer);
    /* A part of a compressed body fails to decode, though its head tells what to do instead. */
    if (!exchange->has_head && (!failure || transfer->result == CURLE_BAD_CONTENT_ENCODING))
        exchange->verdict = judge_head(exchange);
    if (exchange->verdict != VERDICT_GO_ON)
        settle(exchange);
    else if (failure)
        conclude(exchange, judge_break(exchange, failure));
    else
        conclude(exchange, exchange->errand->ops->complete(exchange->errand));
}

/* Returns false if the endpoint has asked for a pause, which the exchange then waits out. */
static bool choose_endpoint(struct exchange *exchange)
{
    struct endpoints *endpoints = &exchange->http->endpoints;
    uint64_t now = clock_ms();
    if (!exchange->location.url)
        exchange->endpoint = endpoints_choose(endpoints, exchange->tried | exchange->refused, now);
    uint64_t until = endpoints->items[exchange->endpoint].hold_until;
    if (now >= until)
        return true;
    /* The authority comes last, so here there is nowhere else to go. */
    bool is_authority = endpoint_is_authority(endpoints, exchange->endpoint);
    if (is_authority && until - now <= RETRY_AFTER_MOST_MS && !exchange->errand->fails_fast) {
        rest(exchange, until - now);
        return false;
    }
    error_set(&exchange->errand->error, ERROR_UPSTREAM,
              "it asked for a pause of %" PRIu64 " s more", divide_up(until - now, SECOND_MS));
    conclude(exchange, VERDICT_REFUSED);
    return false;
}

static bool is_admitted(struct exchange *exchange)
{
    const struct dialect *dialect = errand_dialect(exchange->errand);
    exchange->errand->progressed = false;
    enum verdict verdict = dialect->admit ? dialect->admit(exchange->errand) : VERDICT_GO_ON;
    if (verdict != VERDICT_GO_ON)
        conclude(exchange, verdict);
    return verdict == VERDICT_GO_ON;
}

static void attempt(struct exchange *exchange)
{
    struct errand *errand = exchange->errand;
    struct http_origin *http = exchange->http;
    if (!choose_endpoint(exchange) || !is_admitted(exchange))
        return;
    exchange->transfer =
        (struct transfer){.on_body = on_body, .on_done = on_done, .owner = http->transfers};
    exchange->has_head = false;
    exchange->verdict = VERDICT_GO_ON;
    exchange->ignored_bytes = 0;
    errand->delay_ms = 0;
    expect_progress(exchange);
    list_append(&http->running, &exchange->link);
    exchange->sent_ns = clock_ns();
    origin_count_requests(meter_of(exchange), 1);

    bool is_open = http_request_open(
        &exchange->transfer, errand, &http->endpoints.items[exchange->endpoint],
        exchange->location.url ? &exchange->location : &errand->start, &errand->error);
    if (is_open)
        errand->ops->prepare(errand, &exchange->transfer);
    if (!is_open || !transfer_start(&exchange->transfer, &errand->error))
        give_up(exchange);
}

/* Some connections are kept for rows and look-ups, and most for what clients wait for. */
static struct turn_limits connection_limits(const struct http_origin *http)
{
    size_t all = http->settings->connections;
    return (struct turn_limits){all, turns_beside_reserve(all, 8), divide_up(all, 4)};
}

static bool end_if_pointless(struct exchange *exchange)
{
    struct errand *errand = exchange->errand;
    if (!errand->ops->is_pointless || !errand->ops->is_pointless(errand))
        return false;
    end(exchange, NULL);
    return true;
}

static void promote(struct http_origin *http)
{
    for (enum priority priority = PRIORITY_BULK; priority < PRIORITY_COUNT; priority++) {
        LIST_EACH (link, &http->turns.queues[priority]) {
            struct exchange *exchange = CONTAINER_OF(link, struct exchange, link);
            if (exchange->errand->ops->priority(exchange->errand) < priority) {
                list_remove(link);
                enqueue(exchange);
            }
        }
    }
}

static void dispatch(struct task *task)
{
    struct http_origin *http = CONTAINER_OF(task, struct http_origin, dispatch);
    promote(http);
    enum priority priority;
    for (struct list *link;
         (link = turns_take(&http->turns, connection_limits(http), &priority));) {
        struct exchange *exchange = CONTAINER_OF(link, struct exchange, link);
        exchange->turn = &http->turns.running[priority];
        count_queued(exchange, false);
        if (!end_if_pointless(exchange))
            attempt(exchange);
    }
    if (!timer_is_running(&http->tick) &&
        (!list_is_empty(&http->running) || !list_is_empty(&http->resting)))
        timer_start(&http->tick, TICK_MS);
}

static void check_running(struct exchange *exchange, uint64_t now)
{
    if (end_if_pointless(exchange) || (!exchange->is_paused && now < exchange->due))
        return;
    if (exchange->is_paused) {
        errand_resume(exchange->errand);
        return;
    }
    if (exchange->verdict != VERDICT_GO_ON)
        settle(exchange);
    else
        conclude(exchange, errand_fail(exchange->errand, VERDICT_RETRY, ERROR_TIMEOUT,
                                       "it was silent for %" PRIu64 " ms",
                                       exchange->http->settings->stall_timeout));
}

static void tick(struct timer *timer)
{
    struct http_origin *http = CONTAINER_OF(timer, struct http_origin, tick);
    uint64_t now = clock_ms();
    LIST_EACH (link, &http->resting) {
        struct exchange *exchange = CONTAINER_OF(link, struct exchange, link);
        if (!end_if_pointless(exchange) && now >= exchange->due)
            rest(exchange, 0);
    }
    LIST_EACH (link, &http->running)
        check_running(CONTAINER_OF(link, struct exchange, link), now);
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++)
        LIST_EACH (link, &http->turns.queues[priority])
            end_if_pointless(CONTAINER_OF(link, struct exchange, link));
    dispatch(&http->dispatch);
}

/* A request that a nearshard node has not answered may be waiting for this one, in a loop that its
 * Via did not show. With the new name, it does. */
static void ask_again(struct task *task)
{
    struct http_origin *http = CONTAINER_OF(task, struct http_origin, ask_again);
    LIST_EACH (link, &http->running) {
        struct exchange *exchange = CONTAINER_OF(link, struct exchange, link);
        if (!exchange->has_head && errand_is_at_mirror(exchange->errand))
            conclude(exchange, VERDICT_AGAIN);
    }
}

void exchanges_init(struct http_origin *http)
{
    turns_init(&http->turns);
    list_init(&http->running);
    list_init(&http->resting);
    http->dispatch.run = dispatch;
    http->ask_again.run = ask_again;
    timer_init(&http->tick, http->loop, tick);
}

void exchanges_close(struct http_origin *http)
{
    for (size_t i = 0; i < PRIORITY_COUNT; i++)
        list_splice(&http->running, &http->turns.queues[i]);
    list_splice(&http->running, &http->resting);
    for (struct list *link; (link = list_pop(&http->running));)
        end(CONTAINER_OF(link, struct exchange, link), &source_closing);
    timer_stop(&http->tick);
}

bool exchanges_are_crowded(const struct http_origin *http)
{
    return !list_is_empty(&http->turns.queues[PRIORITY_URGENT]) ||
           !list_is_empty(&http->turns.queues[PRIORITY_BULK]);
}

bool exchanges_are_over(const struct http_origin *http)
{
    bool are_over = list_is_empty(&http->running) && list_is_empty(&http->resting);
    for (size_t i = 0; i < PRIORITY_COUNT; i++)
        are_over &= list_is_empty(&http->turns.queues[i]);
    return are_over;
}

void exchanges_wake(struct http_origin *http, const struct version *version)
{
    LIST_EACH (link, &http->resting) {
        struct exchange *exchange = CONTAINER_OF(link, struct exchange, link);
        if (exchange->errand->version == version)
            rest(exchange, 0);
    }
    wake(http);
}

void errand_start(struct errand *errand)
{
    struct exchange *exchange = errand->exchange =
        calloc(1, sizeof *exchange + trace_size(errand->trace));
    if (!exchange) {
        struct error err;
        error_no_memory(&err);
        errand->ops->end(errand, &err);
        return;
    }
    exchange->errand = errand;
    exchange->http = errand->http;
    errand->trace = trace_copy(errand->trace, exchange + 1);
    enqueue(exchange);
    wake(errand->http);
}

void errand_hand_over(struct errand *errand, struct errand *successor)
{
    successor->trace = errand->trace;
    successor->exchange = errand->exchange;
    successor->exchange->errand = successor;
}

void errand_resume(struct errand *errand)
{
    struct exchange *exchange = errand->exchange;
    if (!exchange->is_paused)
        return;
    exchange->is_paused = false;
    expect_progress(exchange);
    transfer_resume(&exchange->transfer);
    /* libcurl does not report a transfer that was stopped from within the resuming call. */
    if (exchange->verdict != VERDICT_GO_ON)
        conclude(exchange, exchange->verdict);
}

const struct transfer *errand_transfer(const struct errand *errand)
{
    return &errand->exchange->transfer;
}

const struct dialect *errand_dialect(const struct errand *errand)
{
    static const struct dialect plain;
    return errand->http->dialect && !errand_is_at_mirror(errand) ? errand->http->dialect : &plain;
}

bool errand_is_redirected(const struct errand *errand)
{
    return errand->exchange->location.url != NULL;
}

bool errand_is_at_mirror(const struct errand *errand)
{
    return !endpoint_is_authority(&errand->http->endpoints, errand->exchange->endpoint);
}

bool errand_is_at_later_mirror(const struct errand *errand)
{
    return errand_is_at_mirror(errand) && errand->exchange->endpoint > 0;
}
