/* HTTP/2 through nghttp2. Bodies are pulled one frame at a time, when flow control and the output
 * have room, so a stream that waits holds no bytes. */
#include <netinet/tcp.h>
#include <nghttp2/nghttp2.h>
#include <stdlib.h>

#include "base/metrics.h"
#include "base/turns.h"
#include "server/http/exchange.h"
#include "server/http/flood.h"
#include "server/http/frame_buffer.h"
#include "server/http/frame_heads.h"

/* What a new reply can find ahead of it: this much here, and as much again in the kernel. Once one
 * has come beside a long reply, it is SHORT_WINDOW here and SHARED_UNSENT there. */
#define WINDOW (256 * KIB)
#define SHARED_UNSENT (32 * KIB)
#define LARGEST_FRAME (256 * KIB)
/* Long replies share what the short ones leave, but get a window after each this much of those. */
#define MOST_OVERTAKING (TURNS_PASSED_MOST * SHORT_WINDOW)
#define URGENCY_OF_BULK (NGHTTP2_EXTPRI_DEFAULT_URGENCY + 1)
#define STREAM_RECEIVE_WINDOW MIB
#define CONNECTION_RECEIVE_WINDOW (4 * MIB)
/* Frames that a client can make us queue while it reads nothing, beyond its streams' own. */
#define MOST_QUEUED_FRAMES 1000
/* Between the warning and the final GOAWAY, for requests that are already on their way. */
#define GOAWAY_DELAY_MS 250
/* Without a stream for this long, a connection returns the memory that it can. */
#define RESTING_MS 250

struct http2 {
    nghttp2_session *session;
    struct list exchanges;
    struct exchange *receiving; /* Whose head is arriving. */
    struct span frame;          /* Between being pulled and being queued. */
    uint64_t idle_ms;           /* When the last stream closed. */
    uint64_t data_ms;           /* When flow control last let a frame through. */
    uint64_t warned_ms;
    bool sent_goaway;
    size_t long_replies;
    size_t overtaking; /* Bytes of short replies since the last frame of a long one. */
    int32_t favoured;  /* The stream of a long reply that goes first for now, or 0. */
    struct flood flood;
    struct frame_buffer frame_buffer;
};

static struct exchange *find_exchange(nghttp2_session *session, int32_t id)
{
    return nghttp2_session_get_stream_user_data(session, id);
}

/* For calls that fail only when memory runs out. */
static void insist(struct connection *connection, int result)
{
    if (nghttp2_is_fatal(result))
        connection_break(connection);
}

static void reset_stream(struct exchange *exchange, uint32_t code)
{
    struct connection *connection = exchange->connection;
    exchange->stream.was_reset = true;
    insist(connection,
           nghttp2_submit_rst_stream(connection->http2->session, 0, exchange->stream.id, code));
    connection_schedule(connection);
}

static nghttp2_nv pair_of(struct text name, struct text value, uint8_t flags)
{
    return (nghttp2_nv){(uint8_t *)name.data, (uint8_t *)value.data, name.length, value.length,
                        flags | NGHTTP2_NV_FLAG_NO_COPY_NAME};
}

/* Long replies beside short ones */

static bool has_long_reply(const struct exchange *exchange)
{
    return exchange->stream.reply_submitted && exchange->length > BULK_FROM &&
           exchange->status != 204 && exchange->status != 304 &&
           exchange->request.method != METHOD_HEAD;
}

static void set_shared(struct connection *connection, bool is_shared)
{
    int most_unsent = is_shared ? SHARED_UNSENT : WINDOW;
    connection->is_shared = is_shared;
    setsockopt(connection->fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &most_unsent, sizeof most_unsent);
}

static void set_urgency(struct connection *connection, int32_t id, uint32_t urgency)
{
    nghttp2_extpri priority = {.urgency = urgency, .inc = 1};
    insist(connection, nghttp2_session_change_extpri_stream_priority(connection->http2->session, id,
                                                                     &priority, 1));
}

static void keep_bulk_moving(struct connection *connection)
{
    struct http2 *http2 = connection->http2;
    bool is_due = http2->overtaking >= MOST_OVERTAKING;
    if (http2->favoured && (http2->overtaking == 0 || is_due)) {
        set_urgency(connection, http2->favoured, URGENCY_OF_BULK);
        http2->favoured = 0;
    }
    if (!is_due)
        return;
    http2->overtaking = 1;
    LIST_EACH (link, &http2->exchanges) {
        struct exchange *exchange = CONTAINER_OF(link, struct exchange, link);
        if (has_long_reply(exchange) && !exchange->waiting) {
            http2->favoured = exchange->stream.id;
            set_urgency(connection, http2->favoured, NGHTTP2_EXTPRI_URGENCY_HIGH);
            list_remove(link); /* Another's turn is next. */
            list_append(&http2->exchanges, link);
            return;
        }
    }
}

/* Requests */

static int on_begin_frame(nghttp2_session *session, const nghttp2_frame_hd *frame, void *argument)
{
    (void)session;
    struct connection *connection = argument;
    return flood_allows_frame(&connection->http2->flood, frame, connection->worker->now_ms,
                              connection->sent)
               ? 0
               : NGHTTP2_ERR_CALLBACK_FAILURE;
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *argument)
{
    struct connection *connection = argument;
    struct http2 *http2 = connection->http2;
    http2->receiving = NULL;
    if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    struct exchange *exchange = exchange_create(connection, "HTTP/2");
    if (!exchange)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    metric_add(METRIC_REQUESTS_HTTP2, 1);
    exchange->stream.id = frame->hd.stream_id;
    exchange->stream.active_ms = connection->worker->now_ms;
    list_append(&http2->exchanges, &exchange->link);
    nghttp2_session_set_stream_user_data(session, frame->hd.stream_id, exchange);
    http2->receiving = exchange;
    return 0;
}

static bool keep(struct exchange *exchange, struct text *text)
{
    text->data = exchange_keep_head(exchange, *text);
    return text->data != NULL;
}

static void add_header(struct exchange *exchange, struct text name, struct text value)
{
    if (text_equals(name, TEXT(":scheme")) || !keep(exchange, &value))
        return;
    if (text_equals(name, TEXT(":method")))
        exchange_set_method(exchange, value);
    else if (text_equals(name, TEXT(":path")))
        exchange->target = value;
    else if (text_equals(name, TEXT(":authority")))
        exchange_add_header(exchange, TEXT("host"), value);
    else if (text_equals(name, TEXT("host")) && fields_find(&exchange->fields, name).data)
        return;
    else if (keep(exchange, &name))
        exchange_add_header(exchange, name, value);
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags,
                     void *argument)
{
    (void)session;
    (void)frame;
    (void)flags;
    struct connection *connection = argument;
    struct exchange *exchange = connection->http2->receiving;
    if (exchange && !exchange->refused)
        add_header(exchange, (struct text){(const char *)name, name_length},
                   (struct text){(const char *)value, value_length});
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t length, void *argument)
{
    (void)flags;
    (void)argument;
    struct exchange *exchange = find_exchange(session, id);
    if (exchange)
        exchange_add_body(exchange, (struct text){(const char *)data, length});
    return 0;
}

static void end_head(struct exchange *exchange)
{
    struct connection *connection = exchange->connection;
    if (exchange->status != 0 && !list_is_linked(&exchange->news))
        list_append(&connection->news, &exchange->news);
    if (!exchange_end_head(exchange) || exchange->stream.request_ended ||
        !exchange_expects_continue(exchange))
        return;
    nghttp2_nv status = pair_of(TEXT(":status"), TEXT("100"), 0);
    insist(connection, nghttp2_submit_headers(connection->http2->session, 0, exchange->stream.id,
                                              NULL, &status, 1, NULL));
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *argument)
{
    struct connection *connection = argument;
    struct http2 *http2 = connection->http2;
    if (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA)
        return 0;
    bool is_head = frame->hd.type == NGHTTP2_HEADERS && http2->receiving;
    struct exchange *exchange =
        is_head ? http2->receiving : find_exchange(session, frame->hd.stream_id);
    http2->receiving = NULL;
    if (!exchange)
        return 0;
    exchange->stream.request_ended = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    if (is_head)
        end_head(exchange);
    if (exchange->stream.request_ended && !exchange->refused)
        exchange_dispatch(exchange);
    return 0;
}

static int on_invalid_frame(nghttp2_session *session, const nghttp2_frame *frame, int error,
                            void *argument)
{
    (void)session;
    (void)frame;
    struct connection *connection = argument;
    metric_add(METRIC_PROTOCOL_ERRORS, error != NGHTTP2_ERR_REFUSED_STREAM);
    log_debug("a client's HTTP/2 frame was refused: %s", nghttp2_strerror(error));
    return error == NGHTTP2_ERR_REFUSED_STREAM ||
                   flood_allows_waste(&connection->http2->flood, connection->worker->now_ms,
                                      connection->sent)
               ? 0
               : NGHTTP2_ERR_CALLBACK_FAILURE;
}

static int on_stream_close(nghttp2_session *session, int32_t id, uint32_t code, void *argument)
{
    struct connection *connection = argument;
    struct http2 *http2 = connection->http2;
    struct exchange *exchange = find_exchange(session, id);
    if (!exchange)
        return 0;
    if (http2->receiving == exchange)
        http2->receiving = NULL;
    exchange->complete =
        code == NGHTTP2_NO_ERROR && exchange->stream.reply_submitted && exchange->left == 0;
    if (exchange->complete)
        flood_note_reply(&http2->flood);
    if (has_long_reply(exchange) && --http2->long_replies == 0 && connection->is_shared)
        set_shared(connection, false);
    exchange_destroy(exchange);
    http2->idle_ms = connection->worker->now_ms;
    return 0;
}

/* Replies */

/* nghttp2 grows a buffer to the answer, so only a body that needs large frames gets them. */
static ssize_t choose_frame_size(nghttp2_session *session, uint8_t type, int32_t id,
                                 int32_t connection_window, int32_t stream_window,
                                 uint32_t largest_allowed, void *argument)
{
    (void)type;
    (void)connection_window;
    (void)stream_window;
    const struct connection *connection = argument;
    struct exchange *exchange = largest_allowed > DEFAULT_FRAME ? find_exchange(session, id) : NULL;
    if (!exchange || exchange->left <= DEFAULT_FRAME)
        return DEFAULT_FRAME;
    return (ssize_t)min_u64(min_u64(largest_allowed, connection->turn_size),
                            connection->is_shared ? SHORT_WINDOW : LARGEST_FRAME);
}

// NOLINTNEXTLINE(readability-non-const-parameter): the signature is nghttp2's.
static ssize_t pull_frame(nghttp2_session *session, int32_t id, uint8_t *unused, size_t limit,
                          uint32_t *flags, nghttp2_data_source *source, void *argument)
{
    (void)session;
    (void)id;
    (void)unused;
    struct connection *connection = argument;
    struct http2 *http2 = connection->http2;
    struct exchange *exchange = source->ptr;
    if (!connection_may_pull(connection, exchange))
        return NGHTTP2_ERR_PAUSE;
    exchange->stream.active_ms = http2->data_ms = connection->worker->now_ms;
    enum flow flow = exchange_pull(exchange, limit, &http2->frame);
    if (flow == FLOW_WAIT)
        return NGHTTP2_ERR_DEFERRED;
    if (flow == FLOW_ERROR)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE; /* Resets the stream. */
    if (exchange->left == 0) {
        *flags |= NGHTTP2_DATA_FLAG_EOF;
        connection_note_reply(connection, exchange);
    }
    if (flow == FLOW_END)
        return 0;
    if (http2->long_replies > 0)
        http2->overtaking = has_long_reply(exchange) ? 0 : http2->overtaking + http2->frame.length;
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    return (ssize_t)http2->frame.length;
}

static int queue_frame(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *header,
                       size_t length, nghttp2_data_source *source, void *argument)
{
    (void)session;
    (void)frame;
    (void)length;
    (void)source;
    struct connection *connection = argument;
    const uint8_t *lasting = connection->http2->frame.spliceable ? frame_head_find(header) : NULL;
    if (lasting)
        output_add_lasting(connection->output, lasting, FRAME_HEADER_SIZE);
    else
        output_add_text(connection->output, (struct text){(const char *)header, FRAME_HEADER_SIZE});
    output_add_span(connection->output, connection->http2->frame);
    connection->http2->frame = (struct span){0};
    return connection_has_room(connection) ? 0 : NGHTTP2_ERR_PAUSE;
}

static void submit_reply(nghttp2_session *session, struct exchange *exchange)
{
    struct connection *connection = exchange->connection;
    exchange->stream.reply_submitted = true;
    if (has_long_reply(exchange))
        connection->http2->long_replies++;
    else if (connection->http2->long_replies > 0 && !connection->is_shared)
        set_shared(connection, true);
    if (!exchange_seal_head(exchange)) {
        reset_stream(exchange, NGHTTP2_INTERNAL_ERROR);
        return;
    }
    char digits[20];
    nghttp2_nv pairs[1 + MOST_REPLY_FIELDS];
    size_t count = 0;
    pairs[count++] = pair_of(TEXT(":status"), text_from_u64((uint64_t)exchange->status, digits), 0);
    /* Compressing headers would be a tenth of a small reply's cost, so nghttp2 gets only those
     * that may need several frames. The others join its frame in queue_control_frame(). */
    exchange->stream.has_literals = hpack_literals_fit(&exchange->reply_fields);
    for (const struct field *field = exchange->reply_fields.first;
         field && !exchange->stream.has_literals; field = field->next)
        pairs[count++] = pair_of(field->name, field->value, NGHTTP2_NV_FLAG_NO_COPY_VALUE);

    if (has_long_reply(exchange))
        set_urgency(connection, exchange->stream.id, URGENCY_OF_BULK);
    nghttp2_data_provider body = {.source.ptr = exchange, .read_callback = pull_frame};
    insist(connection, nghttp2_submit_response(session, exchange->stream.id, pairs, count,
                                               exchange->left > 0 ? &body : NULL));
}

/* By the time that the frame is handed over, a reply without a body is gone. */
static int before_frame(nghttp2_session *session, const nghttp2_frame *frame, void *argument)
{
    struct worker *worker = ((struct connection *)argument)->worker;
    bool is_final_head = frame->hd.type == NGHTTP2_HEADERS && frame->headers.nva[0].value[0] != '1';
    const struct exchange *exchange =
        is_final_head ? find_exchange(session, frame->hd.stream_id) : NULL;
    if (exchange && exchange->stream.has_literals)
        worker->literals_length = hpack_literals_write(&exchange->reply_fields, worker->literals);
    return 0;
}

static void queue_control_frame(struct connection *connection, const uint8_t *frame, size_t length)
{
    struct worker *worker = connection->worker;
    char *at = output_extend(connection->output, length + worker->literals_length);
    if (!at)
        return;
    memcpy(mempcpy(at, frame, length), worker->literals, worker->literals_length);
    if (worker->literals_length > 0) {
        size_t payload = length - FRAME_HEADER_SIZE + worker->literals_length;
        at[1] = (char)(payload >> 8);
        at[2] = (char)payload;
    }
}

static void take_news(struct connection *connection)
{
    struct http2 *http2 = connection->http2;
    for (struct list *link; (link = list_pop(&connection->news));) {
        struct exchange *exchange = CONTAINER_OF(link, struct exchange, news);
        if (exchange == http2->receiving)
            continue; /* Refused in mid-head: end_head() brings it back. */
        exchange->stream.active_ms = connection->worker->now_ms;
        if (exchange->stream.reply_submitted)
            insist(connection, nghttp2_session_resume_data(http2->session, exchange->stream.id));
        else
            submit_reply(http2->session, exchange);
    }
    connection->has_work = false;
}

/* The connection */

static void go_away(struct connection *connection, uint32_t code)
{
    struct http2 *http2 = connection->http2;
    if (http2->sent_goaway)
        return;
    http2->sent_goaway = true;
    int32_t last = nghttp2_session_get_last_proc_stream_id(http2->session);
    insist(connection, nghttp2_submit_goaway(http2->session, 0, last, code, NULL, 0));
    connection_schedule(connection);
}

static void send_frames(struct connection *connection)
{
    while (connection_has_room(connection)) {
        const uint8_t *data;
        connection->worker->literals_length = 0;
        ssize_t length = nghttp2_session_mem_send(connection->http2->session, &data);
        if (length < 0)
            connection_break(connection);
        if (length <= 0)
            return;
        frame_buffer_note(&connection->http2->frame_buffer, data);
        queue_control_frame(connection, data, (size_t)length);
    }
}

/* After a fatal error the session may only be deleted, so this GOAWAY is written by hand. */
static void give_up(struct connection *connection, uint32_t code)
{
    int32_t last = nghttp2_session_get_last_proc_stream_id(connection->http2->session);
    uint32_t payload[] = {htonl((uint32_t)last), htonl(code)};
    const char header[FRAME_HEADER_SIZE] = {0, 0, sizeof payload, NGHTTP2_GOAWAY};
    metric_add(METRIC_PROTOCOL_ERRORS, 1);
    output_add_text(connection->output, (struct text){header, sizeof header});
    output_add_text(connection->output, (struct text){(const char *)payload, sizeof payload});
    connection_finish(connection, LINGER_MS);
}

static bool receive_frames(struct connection *connection, struct text *input)
{
    nghttp2_session *session = connection->http2->session;
    ssize_t result = nghttp2_session_mem_recv(session, (const uint8_t *)input->data, input->length);
    *input = TEXT("");
    if (result >= 0 && nghttp2_session_get_outbound_queue_size(session) <=
                           MOST_QUEUED_FRAMES + 4 * connection->worker->site->settings->max_streams)
        return true;
    give_up(connection, result == NGHTTP2_ERR_BAD_CLIENT_MAGIC ? NGHTTP2_PROTOCOL_ERROR
                        : result == NGHTTP2_ERR_NOMEM          ? NGHTTP2_INTERNAL_ERROR
                                                               : NGHTTP2_ENHANCE_YOUR_CALM);
    return false;
}

static void advance_http2(struct connection *connection, struct text *input)
{
    struct http2 *http2 = connection->http2;
    struct worker *worker = connection->worker;
    if (input->length > 0 && !receive_frames(connection, input))
        return;
    if (worker->draining && !http2->warned_ms && !http2->sent_goaway) {
        http2->warned_ms = worker->now_ms;
        insist(connection, nghttp2_submit_shutdown_notice(http2->session));
    }
    if (connection->admission == ADMITTED_REFUSED && !list_is_empty(&http2->exchanges))
        go_away(connection, NGHTTP2_NO_ERROR);
    take_news(connection);
    keep_bulk_moving(connection);
    if (connection->phase == PHASE_OPEN)
        send_frames(connection);

    /* A client that sends no more cannot open its windows, so it has left. */
    bool is_over = connection->input_ended || (!nghttp2_session_want_read(http2->session) &&
                                               !nghttp2_session_want_write(http2->session));
    bool was_idle = http2->warned_ms && http2->idle_ms < http2->warned_ms;
    if (is_over)
        connection_finish(connection, was_idle ? 0 : LINGER_MS);
}

static bool is_starved_of_window(const struct http2 *http2, const struct exchange *exchange)
{
    struct worker *worker = exchange->connection->worker;
    uint64_t timeout = worker->site->settings->write_timeout;
    if (exchange->left == 0 || exchange->waiting ||
        !worker_has_passed(worker, exchange->stream.active_ms, timeout))
        return false;
    return nghttp2_session_get_stream_remote_window_size(http2->session, exchange->stream.id) <=
               0 ||
           (nghttp2_session_get_remote_window_size(http2->session) <= 0 &&
            worker_has_passed(worker, http2->data_ms, timeout));
}

static bool lacks_credit(const struct connection *connection)
{
    struct http2 *http2 = connection->http2;
    LIST_EACH (link, &http2->exchanges) {
        const struct exchange *exchange = CONTAINER_OF(link, struct exchange, link);
        if (exchange->left > 0 && !exchange->waiting && !exchange->stream.was_reset &&
            (nghttp2_session_get_remote_window_size(http2->session) <= 0 ||
             nghttp2_session_get_stream_remote_window_size(http2->session, exchange->stream.id) <=
                 0))
            return true;
    }
    return false;
}

static void check_stream(struct connection *connection, struct exchange *exchange)
{
    struct http2 *http2 = connection->http2;
    struct worker *worker = connection->worker;
    uint64_t since_ms = exchange->stream.active_ms;
    exchange_park_if_due(exchange, worker->now_ms - since_ms);
    bool is_late = !exchange->stream.request_ended &&
                   worker_has_passed(worker, since_ms, worker->site->settings->read_timeout);
    if (is_late && exchange == http2->receiving) {
        /* Nothing else can arrive until this head has. */
        metric_add(METRIC_CONNECTION_TIMEOUTS, 1);
        connection_break(connection);
    } else if (exchange->stream.was_reset) {
        return;
    } else if (is_late && exchange->status == 0) {
        exchange_refuse_slow(exchange);
    } else if (is_starved_of_window(http2, exchange)) {
        metric_add(METRIC_CONNECTION_TIMEOUTS, 1);
        reset_stream(exchange, NGHTTP2_CANCEL);
    } else if (!exchange->stream.request_ended &&
               nghttp2_session_get_stream_local_close(http2->session, exchange->stream.id) == 1 &&
               worker_has_passed(worker, since_ms, LINGER_MS)) {
        /* Not at once: some clients drop a refusal that a reset follows. */
        reset_stream(exchange, NGHTTP2_NO_ERROR);
    }
}

static void check_http2(struct connection *connection)
{
    struct http2 *http2 = connection->http2;
    struct worker *worker = connection->worker;
    LIST_EACH (link, &http2->exchanges)
        check_stream(connection, CONTAINER_OF(link, struct exchange, link));
    if (list_is_empty(&http2->exchanges) && worker_has_passed(worker, http2->idle_ms, RESTING_MS) &&
        !connection_is_writing(connection) && !nghttp2_session_want_write(http2->session))
        frame_buffer_release(&http2->frame_buffer);
    bool is_idle = list_is_empty(&http2->exchanges) &&
                   worker_has_passed(worker, http2->idle_ms, worker->site->settings->idle_timeout);
    if (is_idle ||
        (http2->warned_ms && worker_has_passed(worker, http2->warned_ms, GOAWAY_DELAY_MS)))
        go_away(connection, NGHTTP2_NO_ERROR);
}

static bool create_session(struct connection *connection)
{
    nghttp2_option *option;
    if (nghttp2_option_new(&option) != 0)
        return false;
    flood_replace_builtin(option);
    nghttp2_session_callbacks *callbacks;
    if (nghttp2_session_callbacks_new(&callbacks) != 0) {
        nghttp2_option_del(option);
        return false;
    }
    nghttp2_session_callbacks_set_on_begin_frame_callback(callbacks, on_begin_frame);
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(callbacks, on_invalid_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    nghttp2_session_callbacks_set_before_frame_send_callback(callbacks, before_frame);
    nghttp2_session_callbacks_set_data_source_read_length_callback(callbacks, choose_frame_size);
    nghttp2_session_callbacks_set_send_data_callback(callbacks, queue_frame);
    nghttp2_session *session;
    nghttp2_mem allocator = frame_buffer_allocator(&connection->http2->frame_buffer);
    bool created =
        nghttp2_session_server_new3(&session, callbacks, connection, option, &allocator) == 0;
    nghttp2_option_del(option);
    nghttp2_session_callbacks_del(callbacks);
    if (created)
        connection->http2->session = session;
    return created;
}

static bool submit_settings(nghttp2_session *session, const struct settings *settings)
{
    const nghttp2_settings_entry entries[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, (uint32_t)settings->max_streams},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, (uint32_t)settings->max_header_size},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_RECEIVE_WINDOW},
        {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1},
    };
    return nghttp2_submit_settings(session, 0, entries, COUNT_OF(entries)) == 0 &&
           nghttp2_session_set_local_window_size(session, 0, 0, CONNECTION_RECEIVE_WINDOW) == 0;
}

static void close_http2(struct connection *connection)
{
    struct http2 *http2 = connection->http2;
    nghttp2_session_del(http2->session);
    ref_release(http2->frame.owner);
    LIST_EACH (link, &http2->exchanges)
        exchange_destroy(CONTAINER_OF(link, struct exchange, link));
    free(http2);
}

static bool open_http2(struct connection *connection)
{
    struct http2 *http2 = connection->http2 = calloc(1, sizeof *http2);
    if (!http2)
        return false;
    list_init(&http2->exchanges);
    http2->idle_ms = connection->worker->now_ms;
    if (!create_session(connection) ||
        !submit_settings(http2->session, connection->worker->site->settings)) {
        close_http2(connection);
        return false;
    }
    set_shared(connection, false);
    return true;
}

const struct protocol http2_protocol = {open_http2,  advance_http2, check_http2,
                                        close_http2, WINDOW,        lacks_credit};
