/* HTTP/1.0 and 1.1. One request is handled at a time; pipelined ones wait in the input, and their
 * replies gather in the output. Each step returns whether the next can be taken now. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/metrics.h"
#include "server/http/http1_framing.h"
#include "server/http/http1_parser.h"

#define WINDOW MIB

enum step {
    STEP_IDLE,
    STEP_READ_HEAD,
    STEP_READ_BODY,
    STEP_SEND_HEAD,
    STEP_SEND_BODY
};

struct http1 {
    enum step step;
    uint64_t since_ms; /* When it became idle, or the request began. */
    struct exchange *exchange;
    size_t scanned;
    struct chunked chunked;
    bool is_old; /* HTTP/1.0. */
    bool keep_alive, body_is_chunked;
    bool sent_probe;
    enum {
        END_BY_LENGTH,
        END_BY_CHUNK,
        END_BY_CLOSE
    } reply_end;
};

static bool open_http1(struct connection *connection)
{
    connection->http1 = calloc(1, sizeof *connection->http1);
    if (connection->http1)
        connection->http1->since_ms = connection->worker->now_ms;
    return connection->http1 != NULL;
}

static void close_http1(struct connection *connection)
{
    if (connection->http1->exchange)
        exchange_destroy(connection->http1->exchange);
    free(connection->http1);
}

static bool go_to(struct http1 *http1, enum step step)
{
    http1->step = step;
    return true;
}

/* The request */

static bool await_request(struct connection *connection, struct text *input)
{
    struct http1 *http1 = connection->http1;
    while (input->length > 0 && (input->data[0] == '\r' || input->data[0] == '\n'))
        input_take(input, 1);
    if (input->length == 0) {
        if (connection->input_ended || connection->worker->draining)
            connection_finish(connection, 0);
        return false;
    }
    *http1 = (struct http1){.since_ms = connection->worker->now_ms};
    return go_to(http1, STEP_READ_HEAD);
}

/* Not before the head is whole or large, so that a client that trickles one holds no arena. */
static struct exchange *begin_exchange(struct connection *connection)
{
    struct http1 *http1 = connection->http1;
    if (!http1->exchange) {
        http1->exchange = exchange_create(connection, "HTTP/1.1");
        metric_add(METRIC_REQUESTS_HTTP1, 1);
    }
    if (!http1->exchange)
        connection_break(connection);
    return http1->exchange;
}

/* Turns http://host/path into /path, with that host in place of the Host header's. */
static bool take_absolute_target(struct exchange *exchange, struct text *host)
{
    struct text rest = exchange->target;
    struct text scheme;
    if (rest.length == 0 || rest.data[0] == '/' || !text_split(&rest, ':', &scheme) ||
        !(text_equals_nocase(scheme, TEXT("http")) || text_equals_nocase(scheme, TEXT("https"))) ||
        !text_skip(&rest, TEXT("//")))
        return true;
    size_t length = 0;
    while (length < rest.length && rest.data[length] != '/' && rest.data[length] != '?')
        length++;
    *host = input_take(&rest, length);
    exchange->target = rest;
    if (rest.length > 0 && rest.data[0] == '/')
        return true;
    char *path = exchange_alloc(exchange, rest.length + 1);
    if (!path)
        return exchange_refuse_for_memory(exchange);
    path[0] = '/';
    memcpy(path + 1, rest.data, rest.length);
    exchange->target = (struct text){path, rest.length + 1};
    return true;
}

static bool check_host(const struct http1 *http1, struct exchange *exchange, struct text in_target)
{
    struct field *field = exchange->fields.first;
    while (field && !text_equals(field->name, TEXT("host")))
        field = field->next;
    if (field ? memchr(field->value.data, ' ', field->value.length) != NULL : !http1->is_old)
        return exchange_refuse(exchange, 400, "The request needs exactly one Host header");
    if (in_target.data && !field)
        return exchange_add_header(exchange, TEXT("host"), in_target);
    if (in_target.data)
        field->value = in_target;
    return true;
}

static bool check_framing(struct http1 *http1, struct exchange *exchange)
{
    struct text coding = fields_find(&exchange->fields, TEXT("transfer-encoding"));
    if (!coding.data) {
        if (exchange->body_expected == LENGTH_UNKNOWN)
            exchange->body_expected = 0;
        return true;
    }
    if (http1->is_old || exchange->body_expected != LENGTH_UNKNOWN)
        return exchange_refuse(exchange, 400,
                               "Transfer-Encoding cannot go with Content-Length or HTTP/1.0");
    http1->body_is_chunked = text_equals_nocase(coding, TEXT("chunked"));
    return http1->body_is_chunked ||
           exchange_refuse(exchange, text_ends_with(coding, TEXT(" chunked")) ? 501 : 400,
                           "The only Transfer-Encoding supported is chunked");
}

static bool accept_head(struct http1 *http1, struct exchange *exchange, struct text bytes)
{
    struct http1_head head;
    struct text host = {0};
    char *copy = exchange_keep_head(exchange, bytes);
    if (!copy || !http1_parse_head(exchange, copy, bytes.length, &head))
        return false;
    if (head.major != 1)
        return exchange_refuse(exchange, 505, "Use HTTP/1.0, HTTP/1.1 or HTTP/2");
    http1->keep_alive = head.keep_alive;
    http1->is_old = head.minor == 0;
    if (http1->is_old)
        exchange->version = "HTTP/1.0";
    return take_absolute_target(exchange, &host) && exchange_end_head(exchange) &&
           check_host(http1, exchange, host) && check_framing(http1, exchange);
}

static bool read_head(struct connection *connection, struct text *input)
{
    struct http1 *http1 = connection->http1;
    uint64_t most = connection->worker->site->settings->max_header_size;
    enum flow flow = http1_scan_head(*input, &http1->scanned);
    bool is_partial = flow == FLOW_WAIT && input->length <= most && !connection->input_ended &&
                      http1_could_start_request(*input);
    if (is_partial && input->length <= SMALL_PART)
        return false;
    struct exchange *exchange = begin_exchange(connection);
    if (!exchange)
        return false;
    if (is_partial)
        return !exchange_await_head(exchange, input->length) && go_to(http1, STEP_SEND_HEAD);

    struct text head = input_take(input, flow == FLOW_WAIT ? input->length : http1->scanned);
    if (head.length > most && !memchr(head.data, '\n', most))
        exchange_refuse(exchange, 414, "The URL is over max_header_size, %" PRIu64 " bytes", most);
    else if (flow == FLOW_ERROR)
        exchange_refuse(exchange, 400, "The request has a folded line or a stray carriage return");
    else if (accept_head(http1, exchange, head))
        go_to(http1, STEP_READ_BODY);
    if (exchange->refused)
        return go_to(http1, STEP_SEND_HEAD);

    if (exchange->body_expected != 0 && !http1->is_old && exchange_expects_continue(exchange))
        output_add_text(connection->output, TEXT("HTTP/1.1 100 Continue\r\n\r\n"));
    return true;
}

static enum flow next_body_part(struct http1 *http1, struct text *input, struct text *part)
{
    if (http1->body_is_chunked)
        return http1_next_chunk(&http1->chunked, input, part);
    uint64_t left = http1->exchange->body_expected - http1->exchange->request.body.length;
    *part = input_take(input, left);
    return left == 0 ? FLOW_END : part->length > 0 ? FLOW_DATA : FLOW_WAIT;
}

static bool read_body(struct connection *connection, struct text *input)
{
    struct http1 *http1 = connection->http1;
    struct text part;
    enum flow flow = next_body_part(http1, input, &part);
    if (flow == FLOW_DATA && exchange_add_body(http1->exchange, part))
        return true;
    if (flow == FLOW_WAIT && !connection->input_ended)
        return false;
    if (flow == FLOW_END)
        exchange_dispatch(http1->exchange);
    else
        exchange_refuse(http1->exchange, 400, "The request's body is %s",
                        flow == FLOW_WAIT ? "cut short" : "not properly chunked");
    return go_to(http1, STEP_SEND_HEAD);
}

/* The reply */

static void write_head(struct connection *connection, const struct exchange *exchange)
{
    struct text start = connection->http1->sent_probe ? TEXT("TTP/1.1 ") : TEXT("HTTP/1.1 ");
    char digits[20];
    struct text status = text_from_u64((uint64_t)exchange->status, digits);
    struct text phrase = text_of(status_reason(exchange->status));
    size_t length = start.length + status.length + 1 + phrase.length + 4;
    for (const struct field *field = exchange->reply_fields.first; field; field = field->next)
        length += 2 + field->name.length + 2 + field->value.length;

    char *at = output_extend(connection->output, length);
    if (!at)
        return;
    at = text_put(text_put(text_put(text_put(at, start), status), TEXT(" ")), phrase);
    for (const struct field *field = exchange->reply_fields.first; field; field = field->next)
        at = text_put(text_put(text_put(text_put(at, TEXT("\r\n")), field->name), TEXT(": ")),
                      field->value);
    text_put(at, TEXT("\r\n\r\n"));
}

static void choose_framing(struct connection *connection, struct exchange *exchange)
{
    struct http1 *http1 = connection->http1;
    if (exchange->left == LENGTH_UNKNOWN)
        http1->reply_end = http1->is_old ? END_BY_CLOSE : END_BY_CHUNK;
    if (exchange->refused || connection->worker->draining || http1->reply_end == END_BY_CLOSE)
        http1->keep_alive = false;

    if (http1->reply_end == END_BY_CLOSE)
        connection_reset_on_close(connection, true);
    if (http1->reply_end == END_BY_CHUNK)
        reply_header(&exchange->request, TEXT("transfer-encoding"), TEXT("chunked"));
    if (!http1->keep_alive || http1->is_old)
        reply_header(&exchange->request, TEXT("connection"),
                     http1->keep_alive ? TEXT("keep-alive") : TEXT("close"));
}

/* A client that has left looks like one that has only finished sending, until it is sent a byte.
 * Every reply starts with the same one. */
static void probe_client(struct connection *connection)
{
    if (!connection->input_ended || connection->wrote_since_end || connection->http1->sent_probe)
        return;
    connection->http1->sent_probe = true;
    output_add_text(connection->output, TEXT("H"));
}

static bool abort_reply(struct connection *connection)
{
    if (connection->http1->reply_end == END_BY_CLOSE)
        connection_break(connection);
    else
        connection_finish(connection, LINGER_MS);
    return false;
}

static bool send_head(struct connection *connection)
{
    struct exchange *exchange = connection->http1->exchange;
    if (exchange->status == 0) {
        probe_client(connection);
        return false;
    }
    choose_framing(connection, exchange);
    if (!exchange_seal_head(exchange))
        return abort_reply(connection);
    write_head(connection, exchange);
    return go_to(connection->http1, STEP_SEND_BODY);
}

static bool end_reply(struct connection *connection)
{
    struct http1 *http1 = connection->http1;
    if (http1->reply_end == END_BY_CHUNK)
        output_add_text(connection->output, TEXT("0\r\n\r\n"));
    http1->exchange->complete = true;
    connection_note_reply(connection, http1->exchange);
    exchange_destroy(http1->exchange);
    http1->exchange = NULL;
    http1->since_ms = connection->worker->now_ms;
    if (!http1->keep_alive)
        connection_finish(connection, LINGER_MS);
    return go_to(http1, STEP_IDLE);
}

static void add_chunk(struct output *output, struct span span)
{
    char line[24];
    snprintf(line, sizeof line, "%zx\r\n", span.length);
    output_add_text(output, text_of(line));
    output_add_span(output, span);
    output_add_text(output, TEXT("\r\n"));
}

static bool send_body(struct connection *connection)
{
    struct http1 *http1 = connection->http1;
    struct span span;
    if (!connection_may_pull(connection, http1->exchange))
        return false;
    enum flow flow = exchange_pull(http1->exchange, connection->turn_size, &span);
    if (flow == FLOW_WAIT)
        return false;
    if (flow == FLOW_ERROR)
        return abort_reply(connection);
    if (flow == FLOW_DATA && http1->reply_end == END_BY_CHUNK)
        add_chunk(connection->output, span);
    else if (flow == FLOW_DATA)
        output_add_span(connection->output, span);
    return http1->exchange->left > 0 || end_reply(connection);
}

static bool take_step(struct connection *connection, struct text *input)
{
    switch (connection->http1->step) {
    case STEP_IDLE:
        return await_request(connection, input);
    case STEP_READ_HEAD:
        return read_head(connection, input);
    case STEP_READ_BODY:
        return read_body(connection, input);
    case STEP_SEND_HEAD:
        return send_head(connection);
    default:
        return send_body(connection);
    }
}

static void advance_http1(struct connection *connection, struct text *input)
{
    while (connection->phase == PHASE_OPEN && connection_has_room(connection) &&
           take_step(connection, input)) {
        connection->has_work = false; /* The next step sees whatever this one announced. */
    }
}

static void check_http1(struct connection *connection)
{
    struct http1 *http1 = connection->http1;
    struct worker *worker = connection->worker;
    const struct settings *settings = worker->site->settings;
    uint64_t since_ms = max_u64(http1->since_ms, connection->wrote_ms);
    if (http1->exchange && connection->blocked_ms != 0)
        exchange_park_if_due(http1->exchange, worker->now_ms - connection->blocked_ms);
    if (connection_is_writing(connection))
        return;
    if (http1->step == STEP_IDLE && worker_has_passed(worker, since_ms, settings->idle_timeout))
        connection_finish(connection, 0);
    if ((http1->step == STEP_READ_HEAD || http1->step == STEP_READ_BODY) &&
        worker_has_passed(worker, since_ms, settings->read_timeout) && begin_exchange(connection)) {
        exchange_refuse_slow(http1->exchange);
        go_to(http1, STEP_SEND_HEAD);
    }
}

const struct protocol http1_protocol = {open_http1,  advance_http1, check_http1,
                                        close_http1, WINDOW,        NULL};
