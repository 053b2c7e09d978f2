/* Routes only record their reply here. The protocol sends it when its connection is next served,
 * which is why no call from a route can free a request or enter nghttp2. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/metrics.h"
#include "cache/reader.h"
#include "server/http/exchange.h"
#include "server/http/meter.h"

const char *status_reason(int status)
{
    static const struct {
        int status;
        const char *reason;
    } known[] = {
        {200, "OK"},
        {201, "Created"},
        {202, "Accepted"},
        {204, "No Content"},
        {206, "Partial Content"},
        {304, "Not Modified"},
        {400, "Bad Request"},
        {401, "Unauthorized"},
        {403, "Forbidden"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {408, "Request Timeout"},
        {409, "Conflict"},
        {410, "Gone"},
        {412, "Precondition Failed"},
        {413, "Content Too Large"},
        {414, "URI Too Long"},
        {415, "Unsupported Media Type"},
        {416, "Range Not Satisfiable"},
        {417, "Expectation Failed"},
        {422, "Unprocessable Content"},
        {429, "Too Many Requests"},
        {431, "Request Header Fields Too Large"},
        {500, "Internal Server Error"},
        {501, "Not Implemented"},
        {502, "Bad Gateway"},
        {503, "Service Unavailable"},
        {504, "Gateway Timeout"},
        {505, "HTTP Version Not Supported"},
        {508, "Loop Detected"},
    };
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (known[i].status == status)
            return known[i].reason;
    return "";
}

static bool is_control(char c)
{
    return (unsigned char)c < ' ' || c == 0x7f;
}

/* Eight bytes at a time, as values almost never hold one. */
static bool has_control(struct text text)
{
    const uint64_t ones = 0x0101010101010101;
    uint64_t found = 0;
    size_t i = 0;
    for (; i + 8 <= text.length; i += 8) {
        uint64_t word;
        memcpy(&word, text.data + i, 8);
        uint64_t zero_at_delete = word ^ ones * 0x7f;
        found |= ((word - ones * ' ') & ~word) | ((zero_at_delete - ones) & ~zero_at_delete);
    }
    found &= ones * 0x80;
    for (; i < text.length; i++)
        found |= is_control(text.data[i]);
    return found != 0;
}

static void add_static_header(struct exchange *exchange, struct text name, struct text value)
{
    if (exchange->reply_fields.count == MOST_REPLY_FIELDS ||
        !fields_add(exchange, &exchange->reply_fields, name, value))
        exchange->damaged = true;
}

void reply_header(struct request *request, struct text name, struct text value)
{
    struct exchange *exchange = exchange_of(request);
    char *copy = exchange_alloc(exchange, value.length);
    if (!copy) {
        exchange->damaged = true;
        return;
    }
    if (value.length > 0)
        memcpy(copy, value.data, value.length);
    if (has_control(value))
        for (size_t i = 0; i < value.length; i++)
            if (is_control(copy[i]))
                copy[i] = ' ';
    add_static_header(exchange, name, text_trim((struct text){copy, value.length}));
}

void reply_clear_headers(struct request *request)
{
    struct exchange *exchange = exchange_of(request);
    exchange->reply_fields = exchange->kept_fields;
    if (exchange->kept_fields.last)
        exchange->kept_fields.last->next = NULL;
    exchange->damaged = false;
    exchange->source = NULL;
}

void reply_keep_headers(struct request *request)
{
    exchange_of(request)->kept_fields = exchange_of(request)->reply_fields;
}

void reply_note_source(struct request *request, struct text origin, struct text path,
                       struct text etag)
{
    struct exchange *exchange = exchange_of(request);
    if (!exchange->connection->worker->site->access_log)
        return;
    size_t length = origin.length + 1 + path.length;
    struct reply_source *source = exchange_alloc(exchange, sizeof *source + length + etag.length);
    exchange->source = source;
    if (!source)
        return;
    char *at = (char *)(source + 1);
    *source = (struct reply_source){.object = {at, length}};
    at = mempcpy(mempcpy(mempcpy(at, origin.data, origin.length), "/", 1), path.data, path.length);
    if (etag.data)
        source->etag = (struct text){memcpy(at, etag.data, etag.length), etag.length};
}

bool reply_is_private(const struct request *request)
{
    return exchange_of((struct request *)request)->is_private;
}

void reply_make_private(struct request *request)
{
    exchange_of(request)->is_private = true;
}

static void announce(struct exchange *exchange)
{
    if (!list_is_linked(&exchange->news))
        list_append(&exchange->connection->news, &exchange->news);
    connection_schedule(exchange->connection);
}

static void begin_reply(struct exchange *exchange, int status, uint64_t length)
{
    bool has_no_body = status == 204 || status == 304;
    exchange->status = status;
    exchange->length = has_no_body ? LENGTH_UNKNOWN : length;
    exchange->left = has_no_body || exchange->request.method == METHOD_HEAD ? 0 : length;
    metric_add(status < 300   ? METRIC_REPLIES_2XX
               : status < 400 ? METRIC_REPLIES_3XX
               : status < 500 ? METRIC_REPLIES_4XX
                              : METRIC_REPLIES_5XX,
               1);
    announce(exchange);
}

void reply_span(struct request *request, int status, struct span body)
{
    exchange_of(request)->held = body;
    begin_reply(exchange_of(request), status, body.length);
}

/* The output outlives the request, so only a body that it will copy may lie in the arena. */
static bool copy_body(struct exchange *exchange, struct text body, struct span *out)
{
    if (body.length >= OUTPUT_COPY_BELOW)
        return span_copy(body.data, body.length, out);
    uint8_t *copy = exchange_alloc(exchange, body.length);
    if (copy && body.length > 0)
        out->data = memcpy(copy, body.data, body.length);
    return copy != NULL;
}

void reply_send(struct request *request, int status, struct text body)
{
    struct span span = {.length = body.length};
    if (!copy_body(exchange_of(request), body, &span))
        exchange_of(request)->damaged = true;
    reply_span(request, status, span);
}

void reply_stream(struct request *request, int status, uint64_t length, struct producer *producer)
{
    exchange_of(request)->producer = producer;
    begin_reply(exchange_of(request), status, length);
}

void reply_resume(struct request *request)
{
    struct exchange *exchange = exchange_of(request);
    if (!exchange->waiting)
        return;
    exchange->waiting = false;
    announce(exchange);
}

bool exchange_refuse(struct exchange *exchange, int status, const char *format, ...)
{
    if (exchange->status != 0)
        return false;
    char detail[256];
    va_list args;
    va_start(args, format);
    vsnprintf(detail, sizeof detail, format, args);
    va_end(args);
    char body[512];
    snprintf(body, sizeof body,
             "{\"type\":\"about:blank\",\"title\":\"%s\",\"status\":%d,\"detail\":\"%s\"}\n",
             status_reason(status), status, detail);

    exchange->refused = true;
    metric_add(METRIC_PROTOCOL_ERRORS, status == 400 || status == 501 || status == 505);
    add_static_header(exchange, TEXT("content-type"), TEXT("application/problem+json"));
    add_static_header(exchange, TEXT("cache-control"), TEXT("no-store"));
    if (status == 503)
        add_static_header(exchange, TEXT("retry-after"), TEXT("1"));
    reply_send(&exchange->request, status, text_of(body));
    return false;
}

bool exchange_refuse_slow(struct exchange *exchange)
{
    metric_add(METRIC_CONNECTION_TIMEOUTS, 1);
    return exchange_refuse(exchange, 408,
                           "The request did not arrive within read_timeout, %" PRIu64 " ms",
                           exchange->connection->worker->site->settings->read_timeout);
}

static enum flow abort_reply(struct exchange *exchange)
{
    exchange->aborted = true;
    metric_add(METRIC_REPLIES_ABORTED, 1);
    return FLOW_ERROR;
}

/* A `private` that names headers would leave the rest to shared caches. */
static bool invites_sharing(struct text directive)
{
    struct text name = directive;
    text_split(&directive, '=', &name);
    name = text_trim(name);
    return text_equals_nocase(name, TEXT("public")) || text_equals_nocase(name, TEXT("s-maxage")) ||
           text_equals_nocase(name, TEXT("private"));
}

static void rewrite_as_private(struct exchange *exchange, struct field *cache_control)
{
    struct text rest = cache_control->value;
    char *value = exchange_alloc(exchange, sizeof "private, " + 2 * rest.length);
    if (!value) {
        exchange->damaged = true;
        return;
    }
    char *end = stpcpy(value, "private");
    for (struct text directive; text_next_member(&rest, &directive);)
        if (directive.length > 0 && !invites_sharing(directive))
            end = mempcpy(stpcpy(end, ", "), directive.data, directive.length);
    cache_control->value = (struct text){value, (size_t)(end - value)};
}

static void mark_private(struct exchange *exchange)
{
    const struct text name = TEXT("cache-control");
    if (!fields_find(&exchange->reply_fields, name).data)
        add_static_header(exchange, name, TEXT(""));
    for (struct field *field = exchange->reply_fields.first; field; field = field->next)
        if (text_equals(field->name, name))
            rewrite_as_private(exchange, field);
}

bool exchange_seal_head(struct exchange *exchange)
{
    char digits[20];
    meter_reply_begins(exchange);
    if (exchange->is_private)
        mark_private(exchange);
    if (exchange->length != LENGTH_UNKNOWN)
        reply_header(&exchange->request, TEXT("content-length"),
                     text_from_u64(exchange->length, digits));
    reply_header(&exchange->request, TEXT("date"), worker_date(exchange->connection->worker));
    add_static_header(exchange, TEXT("server"), TEXT("nearshard"));
    add_static_header(exchange, TEXT("x-request-id"), exchange->request.trace.id);
    if (exchange->damaged)
        abort_reply(exchange);
    return !exchange->damaged;
}

static void resume_rereading(void *request)
{
    reply_resume(request);
}

/* A producer's bytes go straight to the output; only a body given as one span waits here. */
void exchange_park_if_due(struct exchange *exchange, uint64_t waited_ms)
{
    struct request *request = &exchange->request;
    if (exchange->producer || !reader_should_replace(&exchange->held, waited_ms))
        return;
    struct reader *reader =
        reader_reopen(&exchange->held, &(struct wake){request->loop, resume_rereading, request});
    if (!reader)
        return;
    exchange->rereader = reader;
    ref_release(exchange->held.owner);
    exchange->held = (struct span){0};
}

static enum flow reread(struct exchange *exchange, size_t limit, struct span *out)
{
    struct error err;
    enum flow flow = reader_next(exchange->rereader, limit, out, &err);
    if (flow == FLOW_ERROR)
        log_for(&exchange->request.trace, LOG_WARN, "reply to a slow client cut short: %s",
                err.message);
    return flow;
}

static enum flow ask_producer(struct exchange *exchange, size_t limit)
{
    if (exchange->waiting)
        return FLOW_WAIT;
    struct span span = {0};
    exchange->waiting = true; /* Beforehand, so that a resume from within the pull counts. */
    enum flow flow = exchange->producer ? exchange->producer->pull(exchange->producer, limit, &span)
                                        : reread(exchange, limit, &span);
    if (flow == FLOW_WAIT)
        return flow;
    exchange->waiting = false;
    if (flow == FLOW_END && exchange->left == LENGTH_UNKNOWN) {
        exchange->left = 0;
        return flow;
    }
    if (flow != FLOW_DATA)
        return abort_reply(exchange);
    exchange->held = span;
    return span.length == 0 || span.length > exchange->left ? abort_reply(exchange) : flow;
}

enum flow exchange_pull(struct exchange *exchange, size_t limit, struct span *out)
{
    struct span *held = &exchange->held;
    if (exchange->left == 0)
        return FLOW_END;
    if (held->length == 0) {
        enum flow flow = ask_producer(exchange, min_u64(limit, exchange->left));
        if (flow != FLOW_DATA)
            return flow;
    }
    *out = span_take(held, limit);
    if (exchange->left != LENGTH_UNKNOWN)
        exchange->left -= out->length;
    exchange->delivered += out->length;
    metric_add(METRIC_SENT_BYTES, (int64_t)out->length);
    return FLOW_DATA;
}
