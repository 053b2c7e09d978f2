#include "server/http/exchange.h"

#include <inttypes.h>
#include <stdlib.h>

#include "cache/reader.h"
#include "server/http/access_log.h"
#include "server/http/meter.h"

#define ARENA_SIZE (6 * KIB)
#define LEAST_REQUEST_MEMORY (64 * MIB)

#ifdef __SANITIZE_ADDRESS__
#define MOST_SPARES 0 /* Reuse would hide a use after free. */
#else
#define MOST_SPARES 512
#endif

struct block {
    struct block *next;
    alignas(max_align_t) char memory[];
};

/* Memory */

static struct exchange *take_spare(struct worker *worker)
{
    struct list *link = list_pop(&worker->spare_exchanges);
    if (!link)
        return malloc(sizeof(struct exchange) + ARENA_SIZE);
    worker->spare_exchange_count--;
    return CONTAINER_OF(link, struct exchange, link);
}

struct exchange *exchange_create(struct connection *connection, const char *version)
{
    struct worker *worker = connection->worker;
    struct exchange *exchange = take_spare(worker);
    if (!exchange)
        return NULL;
    *exchange = (struct exchange){.request.loop = worker->loop,
                                  .request.method = METHOD_OTHER,
                                  .request.body = TEXT(""),
                                  .connection = connection,
                                  .version = version,
                                  .began_ns = worker->now_ns,
                                  .free_at = exchange->memory,
                                  .free_end = exchange->memory + ARENA_SIZE};
    exchange->request.trace.id = trace_make_id(&worker->request_serial, exchange->made_id);
    return exchange;
}

static void free_memory(struct exchange *exchange)
{
    struct worker *worker = exchange->connection->worker;
    if (exchange->body_is_own)
        free(exchange->body);
    for (struct block *block = exchange->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    if (exchange->charged > 0) {
        exchange->connection->request_bytes -= exchange->charged;
        worker->site->request_bytes -= exchange->charged;
    }
    if (worker->spare_exchange_count == MOST_SPARES) {
        free(exchange);
        return;
    }
    list_prepend(&worker->spare_exchanges, &exchange->link);
    worker->spare_exchange_count++;
}

void exchange_destroy(struct exchange *exchange)
{
    struct access_log *log = exchange->connection->worker->site->access_log;
    if (log)
        access_log_add(log, exchange);
    meter_exchange_ends(exchange);
    if (exchange->cleanup)
        exchange->cleanup(exchange->cleanup_state);
    ref_release(exchange->held.owner);
    reader_close(exchange->rereader);
    list_remove(&exchange->link);
    list_remove(&exchange->news);
    free_memory(exchange);
}

/* A large piece gets a block to itself, so that the current one stays in use. */
static void *alloc_in_new_block(struct exchange *exchange, size_t size)
{
    bool is_large = size > ARENA_SIZE / 4;
    struct block *block = malloc(sizeof *block + (is_large ? size : ARENA_SIZE));
    if (!block)
        return NULL;
    block->next = exchange->blocks;
    exchange->blocks = block;
    if (!is_large) {
        exchange->free_at = block->memory + size;
        exchange->free_end = block->memory + ARENA_SIZE;
    }
    return block->memory;
}

void *exchange_alloc(struct exchange *exchange, size_t size)
{
    if (size > SIZE_MAX / 2)
        return NULL;
    size = round_up(size, alignof(max_align_t));
    if (size > (size_t)(exchange->free_end - exchange->free_at))
        return alloc_in_new_block(exchange, size);
    void *memory = exchange->free_at;
    exchange->free_at += size;
    return memory;
}

void *request_alloc(struct request *request, size_t size)
{
    void *memory = exchange_alloc(exchange_of(request), size);
    return memory ? memset(memory, 0, size) : NULL;
}

void request_on_close(struct request *request, void (*cleanup)(void *state), void *state)
{
    exchange_of(request)->cleanup = cleanup;
    exchange_of(request)->cleanup_state = state;
}

bool exchange_refuse_for_memory(struct exchange *exchange)
{
    return exchange_refuse(exchange, 503, "No memory is left for this request; try again shortly");
}

/* One connection may hold half of what all may. */
static bool charge(struct exchange *exchange, size_t size)
{
    struct connection *connection = exchange->connection;
    struct site *site = connection->worker->site;
    size_t most = max_u64(LEAST_REQUEST_MEMORY, 4 * site->settings->max_body_size);
    if (connection->request_bytes + size > most / 2)
        return exchange_refuse_for_memory(exchange);
    if (atomic_fetch_add(&site->request_bytes, size) + size > most) {
        site->request_bytes -= size;
        return exchange_refuse_for_memory(exchange);
    }
    connection->request_bytes += size;
    exchange->charged += size;
    return true;
}

bool exchange_await_head(struct exchange *exchange, size_t size)
{
    return charge(exchange, size - exchange->charged);
}

/* Headers */

bool fields_add(struct exchange *exchange, struct fields *fields, struct text name,
                struct text value)
{
    struct field *field = exchange_alloc(exchange, sizeof *field);
    if (!field)
        return false;
    *field = (struct field){.name = name, .value = value};
    *(fields->last ? &fields->last->next : &fields->first) = field;
    fields->last = field;
    fields->count++;
    return true;
}

static struct field *find_from(struct field *field, struct text name)
{
    while (field && !text_equals(field->name, name))
        field = field->next;
    return field;
}

struct text fields_find(const struct fields *fields, struct text name)
{
    const struct field *field = find_from(fields->first, name);
    return field ? field->value : (struct text){0};
}

struct text request_header(const struct request *request, struct text name)
{
    return fields_find(&exchange_of((struct request *)request)->fields, name);
}

bool request_is_local(const struct request *request)
{
    return socket_address_is_loopback(&exchange_of((struct request *)request)->connection->client);
}

bool request_is_secure(const struct request *request)
{
    return exchange_of((struct request *)request)->connection->tls != NULL;
}

bool request_is_admin(const struct request *request)
{
    return exchange_of((struct request *)request)->connection->listener == LISTENER_ADMIN;
}

struct client_certificate *request_certificate(const struct request *request)
{
    struct tls *tls = exchange_of((struct request *)request)->connection->tls;
    return tls ? tls_client_certificate(tls) : NULL;
}

char *exchange_keep_head(struct exchange *exchange, struct text part)
{
    uint64_t most = exchange->connection->worker->site->settings->max_header_size;
    exchange->head_size += part.length;
    if (exchange->head_size > most) {
        exchange_refuse(
            exchange, 431,
            "The request's line and headers are over max_header_size, %" PRIu64 " bytes", most);
        return NULL;
    }
    if (exchange->head_size > max_u64(SMALL_PART, exchange->charged) &&
        !charge(exchange, exchange->head_size - exchange->charged))
        return NULL;
    char *copy = exchange_alloc(exchange, part.length);
    if (!copy) {
        exchange_refuse_for_memory(exchange);
        return NULL;
    }
    return memcpy(copy, part.data, part.length);
}

bool exchange_add_header(struct exchange *exchange, struct text name, struct text value)
{
    if (exchange->fields.count == MOST_REQUEST_FIELDS)
        return exchange_refuse(exchange, 431, "The request has more than %d headers",
                               MOST_REQUEST_FIELDS);
    return fields_add(exchange, &exchange->fields, name, value) ||
           exchange_refuse_for_memory(exchange);
}

/* Gives the first field of a name the values of all. The others lose their name. */
static bool join_repeats(struct exchange *exchange, struct field *first)
{
    size_t length = first->value.length;
    for (struct field *field = first; (field = find_from(field->next, first->name));)
        length += 2 + field->value.length;
    if (length == first->value.length)
        return true;
    char *joined = exchange_alloc(exchange, length);
    if (!joined)
        return exchange_refuse_for_memory(exchange);
    char *end = mempcpy(joined, first->value.data, first->value.length);
    for (struct field *field = first; (field = find_from(field->next, first->name));) {
        end = mempcpy(mempcpy(end, ", ", 2), field->value.data, field->value.length);
        field->name = TEXT("");
    }
    first->value = (struct text){joined, length};
    return true;
}

/* The request */

static bool split_target(struct exchange *exchange)
{
    struct text target = exchange->target;
    if (target.length == 0 || target.data[0] != '/')
        return exchange_refuse(exchange, 400, "The request's target must be a path");
    for (size_t i = 0; i < target.length; i++) {
        unsigned char c = (unsigned char)target.data[i];
        if (c <= ' ' || c == 0x7f || c == '#')
            return exchange_refuse(exchange, 400,
                                   "Percent-encode spaces, control characters and # in the path");
    }
    text_split(&target, '?', &exchange->request.path);
    exchange->request.query = target;
    return true;
}

void exchange_set_method(struct exchange *exchange, struct text name)
{
    exchange->request.method_name = name;
    exchange->request.method = text_equals(name, TEXT("GET"))    ? METHOD_GET
                               : text_equals(name, TEXT("HEAD")) ? METHOD_HEAD
                               : text_equals(name, TEXT("POST")) ? METHOD_POST
                                                                 : METHOD_OTHER;
}

static bool refuse_large_body(struct exchange *exchange)
{
    return exchange_refuse(exchange, 413,
                           "The request's body is over max_body_size, %" PRIu64 " bytes",
                           exchange->connection->worker->site->settings->max_body_size);
}

/* An upload is turned away before it is sent, and by its route, which knows how to say why. */
static bool refuse_upload(struct exchange *exchange)
{
    exchange_dispatch(exchange);
    exchange->refused = true;
    return false;
}

static bool check_body_headers(struct exchange *exchange)
{
    struct text length = fields_find(&exchange->fields, TEXT("content-length"));
    exchange->body_expected = LENGTH_UNKNOWN;
    if (length.data && !text_to_u64(length, &exchange->body_expected))
        return exchange_refuse(exchange, 400, "Content-Length must be one decimal number");
    if (exchange->request.method == METHOD_OTHER &&
        (length.data ? exchange->body_expected > SMALL_PART
                     : fields_find(&exchange->fields, TEXT("transfer-encoding")).data != NULL))
        return refuse_upload(exchange);
    if (length.data &&
        exchange->body_expected > exchange->connection->worker->site->settings->max_body_size)
        return refuse_large_body(exchange);
    if (fields_find(&exchange->fields, TEXT("expect")).data && !exchange_expects_continue(exchange))
        return exchange_refuse(exchange, 417, "The only expectation supported is 100-continue");
    return true;
}

static void adopt_trace(struct exchange *exchange)
{
    struct trace *trace = &exchange->request.trace;
    struct text id = fields_find(&exchange->fields, TEXT("x-request-id"));
    struct text parent = fields_find(&exchange->fields, TEXT("traceparent"));
    if (id.data && trace_id_is_sane(id))
        trace->id = id;
    if (!parent.data || !trace_parent_is_valid(parent))
        return;
    trace->parent = parent;
    struct text state = fields_find(&exchange->fields, TEXT("tracestate"));
    char *room = state.data ? exchange_alloc(exchange, TRACE_STATE_MAX) : NULL;
    if (room)
        trace->state = trace_fit_state(state, room);
}

bool exchange_end_head(struct exchange *exchange)
{
    if (exchange->refused)
        return false;
    for (struct field *field = exchange->fields.first; field; field = field->next)
        if (field->name.length > 0 && !join_repeats(exchange, field))
            return false;
    adopt_trace(exchange);
    if (exchange->connection->missed_tls)
        return exchange_refuse(exchange, 400, "This port speaks TLS; use https://");
    if (exchange->connection->admission == ADMITTED_REFUSED)
        return exchange_refuse(exchange, 503,
                               "This node has max_connections open; try again shortly");
    return split_target(exchange) && check_body_headers(exchange);
}

bool exchange_expects_continue(const struct exchange *exchange)
{
    return text_equals_nocase(fields_find(&exchange->fields, TEXT("expect")), TEXT("100-continue"));
}

/* Grows with what arrives, so that a Content-Length alone reserves nothing. */
static bool grow_body(struct exchange *exchange, size_t needed)
{
    uint64_t most = min_u64(exchange->body_expected,
                            exchange->connection->worker->site->settings->max_body_size);
    if (needed > most)
        return refuse_large_body(exchange);
    size_t capacity = min_u64(max_u64(needed > SMALL_PART ? 2 * needed : 0, SMALL_PART), most);
    if (capacity <= SMALL_PART) {
        exchange->body = exchange_alloc(exchange, capacity);
        exchange->body_capacity = capacity;
        return exchange->body || exchange_refuse_for_memory(exchange);
    }
    if (!charge(exchange, capacity - exchange->body_capacity))
        return false;
    char *body = realloc(exchange->body_is_own ? exchange->body : NULL, capacity);
    if (!body)
        return exchange_refuse_for_memory(exchange);
    if (!exchange->body_is_own && exchange->body)
        memcpy(body, exchange->body, exchange->request.body.length);
    exchange->body = body;
    exchange->body_capacity = capacity;
    exchange->body_is_own = true;
    return true;
}

bool exchange_add_body(struct exchange *exchange, struct text part)
{
    size_t length = exchange->request.body.length;
    if (exchange->refused || part.length == 0)
        return !exchange->refused;
    if (length + part.length > exchange->body_capacity &&
        !grow_body(exchange, length + part.length))
        return false;
    memcpy(exchange->body + length, part.data, part.length);
    exchange->request.body = (struct text){exchange->body, length + part.length};
    return true;
}

void exchange_dispatch(struct exchange *exchange)
{
    struct site *site = exchange->connection->worker->site;
    site->handler(site->context, &exchange->request, exchange->connection->listener);
}
