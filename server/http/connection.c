#include "server/http/connection.h"

#include <errno.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/metrics.h"
#include "server/http/exchange.h"
#include "server/http/meter.h"
#include "server/http/parking.h"

/* After this much, other connections get their turn. */
#define BYTES_PER_TURN MIB
#define ROUNDS_PER_TURN 8
/* For this long after a short reply, more are expected, and turns of bulk are kept short. */
#define SHORT_TURNS_MS 100
/* How long a connection that is over the limit may stay to hear so. */
#define REFUSED_STAY_MS 2000
/* How long a drain waits for the first request of a new connection. */
#define FIRST_REQUEST_MS 500
/* How long a reply may wait for a client that closed its side and cannot be probed. */
#define UNPROVEN_CLIENT_MS 1000

static void close_protocol(struct connection *connection)
{
    if (connection->protocol)
        connection->protocol->close(connection);
    connection->protocol = NULL;
}

static void destroy(struct connection *connection)
{
    struct worker *worker = connection->worker;
    close_protocol(connection);
    list_remove(&connection->link);
    list_remove(&connection->scheduled);
    list_remove(&connection->bulk);
    event_del(&connection->readable);
    event_del(&connection->writable);
    tls_destroy(connection->tls);
    parking_destroy(connection->parking);
    output_destroy(connection->output);
    output_destroy(connection->records);
    buffer_free(&connection->backlog);
    meter_connection_ends(connection);
    metric_add(METRIC_CONNECTIONS, -1);
    worker->load--;
    worker->site->connections[connection->admission]--;
    close(connection->fd);
    free(connection);
}

void connection_reset_on_close(struct connection *connection, bool reset)
{
    struct linger linger = {.l_onoff = reset};
    connection->resets_on_close = reset;
    setsockopt(connection->fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger);
}

void connection_cut_off(struct connection *connection)
{
    if (connection->phase != PHASE_LINGERING)
        connection_reset_on_close(connection, true);
    destroy(connection);
}

void connection_schedule(struct connection *connection)
{
    struct worker *worker = connection->worker;
    connection->has_work = true;
    if (connection->serving || list_is_linked(&connection->scheduled))
        return;
    if (list_is_empty(&worker->scheduled))
        event_active(&worker->run_scheduled, 0, 0);
    list_append(&worker->scheduled, &connection->scheduled);
}

static void enter_phase(struct connection *connection, enum phase phase)
{
    connection->phase = phase;
    connection->phase_began_ms = connection->worker->now_ms;
}

void connection_finish(struct connection *connection, uint64_t linger_ms)
{
    if (connection->phase != PHASE_OPEN)
        return;
    enter_phase(connection, PHASE_FINISHING);
    connection->linger_ms = linger_ms;
    connection_schedule(connection);
}

void connection_break(struct connection *connection)
{
    enter_phase(connection, PHASE_BROKEN);
    connection_schedule(connection);
}

bool connection_has_room(const struct connection *connection)
{
    size_t window = connection->is_shared ? SHORT_WINDOW : connection->protocol->window;
    return !connection->parking &&
           output_has_room(connection->output, min_u64(window, connection->turn_size));
}

static bool is_long(const struct exchange *exchange)
{
    return (exchange->length == LENGTH_UNKNOWN ? exchange->delivered : exchange->length) >
           BULK_FROM;
}

bool connection_may_pull(struct connection *connection, const struct exchange *exchange)
{
    if (!is_long(exchange))
        return true;
    connection->is_bulk = true;
    connection->was_put_off = !connection->worker->is_bulk_turn;
    return !connection->was_put_off;
}

void connection_note_reply(struct connection *connection, const struct exchange *exchange)
{
    if (!is_long(exchange))
        connection->worker->short_reply_ms = connection->worker->now_ms;
}

static enum output_result write_out(struct connection *connection, struct output *output)
{
    return output_write(output, connection->fd, &connection->worker->splicer, &connection->sent);
}

/* Reading */

static void end_input(struct connection *connection)
{
    connection->input_ended = true;
    connection->read_ms = connection->worker->now_ms;
}

static struct text decrypt(struct connection *connection, struct text bytes)
{
    enum flow flow =
        tls_decrypt(connection->tls, &bytes, connection->worker->decrypted, connection->records);
    if (flow == FLOW_END)
        end_input(connection);
    if (flow == FLOW_ERROR) {
        metric_add(METRIC_PROTOCOL_ERRORS, 1);
        /* Only the alert may follow. */
        write_out(connection, connection->records);
        connection_break(connection);
    }
    return bytes;
}

static void hear_first_byte(struct connection *connection, char byte)
{
    connection->heard = true;
    enter_phase(connection, PHASE_OPEN);
    if (connection->listener != LISTENER_TLS)
        return;
    connection->missed_tls = byte >= 'A' && byte <= 'Z';
    if (connection->missed_tls)
        return;
    connection->tls = tls_create(connection->worker->site->tls);
    if (!connection->tls)
        connection_break(connection);
}

/* The result lies in the worker's memory. */
static struct text receive(struct connection *connection)
{
    struct worker *worker = connection->worker;
    ssize_t length = recv(connection->fd, worker->received, sizeof worker->received, 0);
    if (length == 0)
        end_input(connection);
    if (length < 0 && errno != EAGAIN && errno != EINTR)
        connection_break(connection);
    if (length <= 0)
        return TEXT("");

    connection->read_ms = worker->now_ms;
    if (connection->phase == PHASE_OPEN && !connection->heard)
        hear_first_byte(connection, worker->received[0]);
    if (connection->phase != PHASE_OPEN)
        return TEXT("");
    struct text bytes = {worker->received, (size_t)length};
    return connection->tls ? decrypt(connection, bytes) : bytes;
}

static struct text join_backlog(struct connection *connection, struct text fresh)
{
    if (connection->backlog.length == 0)
        return fresh;
    buffer_append_text(&connection->backlog, fresh);
    if (connection->backlog.failed)
        connection_break(connection);
    return buffer_text(&connection->backlog);
}

static void keep_backlog(struct connection *connection, struct text rest)
{
    struct buffer *backlog = &connection->backlog;
    if (rest.length == 0 || connection->phase != PHASE_OPEN) {
        if (backlog->data)
            buffer_free(backlog);
    } else if (backlog->length == 0) {
        buffer_append_text(backlog, rest);
        if (backlog->failed)
            connection_break(connection);
    } else if (rest.length < backlog->length) {
        memmove(backlog->data, rest.data, rest.length);
        backlog->length = rest.length;
    }
}

/* NULL while the input does not tell. */
static const struct protocol *choose_protocol(struct connection *connection, struct text input)
{
    const struct text preface = TEXT("PRI ");
    if (input.length == 0)
        return NULL;
    if (connection->tls)
        return tls_chose_http2(connection->tls) ? &http2_protocol : &http1_protocol;
    if (memcmp(input.data, preface.data, min_u64(input.length, preface.length)) != 0)
        return &http1_protocol;
    return input.length < preface.length ? NULL : &http2_protocol;
}

static void advance(struct connection *connection, struct text *input)
{
    if (!connection->protocol) {
        const struct protocol *protocol = choose_protocol(connection, *input);
        if (protocol && protocol->open(connection))
            connection->protocol = protocol;
        else if (protocol)
            connection_break(connection);
        else if (connection->input_ended)
            connection_finish(connection, 0);
    }
    if (connection->protocol) {
        connection->protocol->advance(connection, input);
        connection->has_work |= !connection_has_room(connection);
    }
}

/* Writing */

static enum output_result write_encrypted(struct connection *connection, struct output *output)
{
    enum output_result result;
    do {
        if (!tls_encrypt(connection->tls, output, connection->records))
            return OUTPUT_FAILED;
        if (connection->phase == PHASE_FINISHING && output->unsent == 0 && !connection->parking) {
            tls_finish(connection->tls, connection->records);
            tls_destroy(connection->tls);
            connection->tls = NULL;
        }
        result = write_out(connection, connection->records);
    } while (result == OUTPUT_DONE && output->unsent > 0);
    return result;
}

static enum output_result write_batch(struct connection *connection, struct output *output)
{
    if (connection->tls)
        return write_encrypted(connection, output);
    if (connection->records && connection->records->unsent > 0)
        return write_out(connection, connection->records);
    return write_out(connection, output);
}

static int poll_socket(const struct connection *connection, short events)
{
    struct pollfd socket = {.fd = connection->fd, .events = events};
    return poll(&socket, 1, 0) > 0 ? socket.revents : 0;
}

/* Bytes are read again only for a socket with room, whatever else the client stirs up. */
static enum output_result write_parked(struct connection *connection)
{
    struct parking *parking = connection->parking;
    struct error err;
    enum flow flow = FLOW_DATA;
    while (flow == FLOW_DATA) {
        enum output_result result =
            parking->front ? write_batch(connection, parking->front) : OUTPUT_DONE;
        parking->is_waiting = false;
        if (result != OUTPUT_DONE)
            return result;
        if (!poll_socket(connection, POLLOUT))
            return OUTPUT_BLOCKED;
        flow = parking_refill(parking, &err);
    }
    if (flow == FLOW_WAIT)
        return OUTPUT_BLOCKED;
    if (flow == FLOW_ERROR) {
        metric_add(METRIC_REPLIES_ABORTED, 1);
        log_warn("reply to a slow client cut short: %s", err.message);
        return OUTPUT_FAILED;
    }
    parking_destroy(parking);
    connection->parking = NULL;
    return OUTPUT_DONE;
}

static enum output_result flush(struct connection *connection)
{
    uint64_t before = connection->sent;
    enum output_result result = connection->parking ? write_parked(connection) : OUTPUT_DONE;
    if (result == OUTPUT_DONE)
        result = write_batch(connection, connection->output);

    if (result == OUTPUT_DONE)
        connection->blocked_ms = 0;
    else if (connection->blocked_ms == 0)
        connection->blocked_ms = connection->worker->now_ms;
    if (connection->sent != before) {
        connection->wrote_ms = connection->worker->now_ms;
        connection->wrote_since_end = connection->input_ended;
    }
    if (result == OUTPUT_FAILED)
        connection_break(connection);
    return result;
}

static bool take_outputs(struct connection *connection)
{
    bool needs_records = connection->listener == LISTENER_TLS;
    if (!connection->output)
        connection->output = worker_take_output(connection->worker);
    if (!connection->records && needs_records)
        connection->records = worker_take_output(connection->worker);
    return connection->output && (connection->records || !needs_records);
}

static void begin_turn(struct connection *connection)
{
    struct worker *worker = connection->worker;
    bool is_short =
        worker->is_bulk_turn && !worker_has_passed(worker, worker->short_reply_ms, SHORT_TURNS_MS);
    connection->turn_size = is_short ? SHORT_WINDOW : BYTES_PER_TURN;
    connection->was_put_off = false;
}

static void take_turn(struct connection *connection, struct text *input)
{
    uint64_t enough = connection->sent + connection->turn_size;
    for (int round = 0; round < ROUNDS_PER_TURN && connection->phase <= PHASE_FINISHING; round++) {
        connection->has_work = false;
        if (connection->phase == PHASE_OPEN)
            advance(connection, input);
        if (connection->phase == PHASE_FINISHING) {
            close_protocol(connection);
            connection->has_work = false;
        }
        if (flush(connection) != OUTPUT_DONE || !connection->has_work || connection->sent >= enough)
            break;
    }
}

/* Waiting and closing */

static bool is_blocked(const struct connection *connection)
{
    return connection->output || connection->records || connection->parking;
}

static bool waits_for_cache(const struct connection *connection)
{
    return connection->parking && connection->parking->is_waiting;
}

bool connection_waits_for_client(const struct connection *connection)
{
    const struct protocol *protocol = connection->protocol;
    return (connection->writing && !poll_socket(connection, POLLOUT)) ||
           (protocol && protocol->lacks_credit && protocol->lacks_credit(connection));
}

static bool was_reset(const struct connection *connection)
{
    return poll_socket(connection, 0) != 0;
}

/* Bytes that the kernel still has to deliver. Asking also notes a slow client's progress, which
 * can take minutes to show as room in a large socket buffer. */
static size_t bytes_in_flight(struct connection *connection)
{
    int length = 0;
    if (ioctl(connection->fd, SIOCOUTQ, &length) != 0)
        return 0;
    uint64_t acknowledged = connection->sent - min_u64((uint64_t)length, connection->sent);
    if (acknowledged > connection->acknowledged) {
        connection->acknowledged = acknowledged;
        connection->wrote_ms = connection->worker->now_ms;
    }
    return (size_t)length;
}

static bool watch(struct event *event, bool *watching, bool wanted)
{
    if (*watching == wanted)
        return true;
    *watching = wanted;
    return (wanted ? event_add(event, NULL) : event_del(event)) == 0;
}

static bool watch_socket(struct connection *connection)
{
    const struct settings *settings = connection->worker->site->settings;
    bool can_read =
        !connection->input_ended && connection->backlog.length <= settings->max_header_size;
    bool has_more = (is_blocked(connection) || connection->has_work || connection->was_put_off) &&
                    !waits_for_cache(connection);
    connection->is_bulk &= has_more;
    if (!connection->is_bulk)
        list_remove(&connection->bulk);
    else if (!is_blocked(connection))
        worker_queue_bulk(connection->worker, &connection->bulk);
    return watch(&connection->readable, &connection->reading, can_read) &&
           watch(&connection->writable, &connection->writing,
                 has_more && !list_is_linked(&connection->bulk));
}

/* Closing a socket that then receives a byte resets it, and so loses what is still in flight. */
static void settle(struct connection *connection)
{
    if (connection->phase == PHASE_FINISHING && !is_blocked(connection)) {
        enter_phase(connection, PHASE_LINGERING);
        if (connection->resets_on_close)
            connection_reset_on_close(connection, false);
        if (!connection->input_ended)
            shutdown(connection->fd, SHUT_WR);
    }
    if (connection->phase == PHASE_LINGERING && connection->input_ended)
        destroy(connection);
    else if (connection->phase == PHASE_BROKEN ||
             (connection->input_ended && was_reset(connection)) || !watch_socket(connection))
        connection_cut_off(connection);
}

/* Answers into the output, and says whether writing that can wait for the other sockets' answers.
 */
static bool prepare_replies(struct connection *connection, struct text *input)
{
    if (connection->phase != PHASE_OPEN || connection->is_bulk || connection->blocked_ms != 0 ||
        !worker_has_others_ready(connection->worker))
        return false;
    advance(connection, input);
    return worker_delay_write(connection->worker, connection->output->unsent);
}

void connection_serve(struct connection *connection, bool readable)
{
    struct worker *worker = connection->worker;
    worker_read_clock(worker);
    list_remove(&connection->scheduled);
    if (!take_outputs(connection)) {
        connection_cut_off(connection);
        return;
    }
    connection->serving = true;
    struct text fresh = readable && connection->reading ? receive(connection) : TEXT("");
    struct text input = join_backlog(connection, fresh);
    begin_turn(connection);
    bool writes_later = fresh.length > 0 && prepare_replies(connection, &input);
    if (!writes_later)
        take_turn(connection, &input);
    keep_backlog(connection, input);
    connection->serving = false;
    worker_return_output(worker, &connection->records);
    worker_return_output(worker, &connection->output);
    if (writes_later)
        connection_schedule(connection);
    else
        settle(connection);
}

/* A socket can fill just as a batch ends, so that no output is held while it is waited for. */
static bool has_stopped_reading(struct connection *connection)
{
    struct worker *worker = connection->worker;
    return (connection_is_writing(connection) || connection->phase == PHASE_LINGERING) &&
           (bytes_in_flight(connection) > 0 || is_blocked(connection)) &&
           !waits_for_cache(connection) &&
           worker_has_passed(worker, max_u64(connection->wrote_ms, connection->phase_began_ms),
                             worker->site->settings->write_timeout);
}

static bool has_left(const struct connection *connection)
{
    if (connection->reading)
        return false;
    bool is_unproven = connection->input_ended && !connection->wrote_since_end &&
                       !connection_is_writing(connection);
    return was_reset(connection) ||
           (is_unproven &&
            worker_has_passed(connection->worker, connection->read_ms, UNPROVEN_CLIENT_MS));
}

static bool has_lingered(struct connection *connection)
{
    struct worker *worker = connection->worker;
    /* An idle client may have vanished, and then it never acknowledges our close. */
    if (bytes_in_flight(connection) > 0)
        return connection->linger_ms == 0 &&
               worker_has_passed(worker, max_u64(connection->wrote_ms, connection->phase_began_ms),
                                 LINGER_MS);
    uint64_t last_sign_ms = max_u64(connection->read_ms, connection->wrote_ms);
    return worker_has_passed(worker, last_sign_ms, connection->linger_ms) ||
           worker_has_passed(worker, connection->wrote_ms, worker->site->settings->read_timeout);
}

static void check_before_protocol(struct connection *connection)
{
    struct worker *worker = connection->worker;
    const struct settings *settings = worker->site->settings;
    uint64_t allowed = connection->heard ? settings->read_timeout : settings->idle_timeout;
    if (worker->draining)
        allowed = min_u64(allowed, FIRST_REQUEST_MS);
    if (!worker_has_passed(worker, connection->phase_began_ms, allowed))
        return;
    metric_add(METRIC_CONNECTION_TIMEOUTS, connection->heard && !worker->draining);
    connection_finish(connection, 0);
}

static void resume_parked(void *connection)
{
    connection_schedule(connection);
}

/* Once there is a parking, the protocol adds no more cached bytes, so only its front has any. */
static void park_if_due(struct connection *connection)
{
    struct worker *worker = connection->worker;
    uint64_t waited_ms = worker->now_ms - connection->blocked_ms;
    struct output **output =
        connection->parking ? &connection->parking->front : &connection->output;
    if (!*output || !parking_is_due(*output, waited_ms))
        return;
    if (!connection->parking)
        connection->parking =
            parking_create(&(struct wake){worker->loop, resume_parked, connection});
    if (connection->parking && !parking_take(connection->parking, output, waited_ms))
        connection_break(connection);
}

void connection_check(struct connection *connection)
{
    if (connection->blocked_ms != 0)
        park_if_due(connection);
    bool has_overstayed =
        connection->admission == ADMITTED_REFUSED &&
        worker_has_passed(connection->worker, connection->phase_began_ms, REFUSED_STAY_MS);
    if (has_stopped_reading(connection)) {
        metric_add(METRIC_CONNECTION_TIMEOUTS, 1);
        connection_break(connection);
    } else if (has_overstayed || has_left(connection)) {
        connection_cut_off(connection);
    } else if (connection->phase == PHASE_LINGERING && has_lingered(connection)) {
        destroy(connection);
    } else if (connection->phase == PHASE_OPEN && connection->protocol) {
        connection->protocol->check(connection);
    } else if (connection->phase == PHASE_OPEN) {
        check_before_protocol(connection);
    }
}

/* Arriving */

/* A socket that stays writable while it waits for its turn would be reported by every poll. */
static void on_socket(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    struct connection *connection = argument;
    if (what & EV_READ || !connection->is_bulk || connection->is_shared)
        connection_serve(connection, (what & EV_READ) != 0);
    else if (list_is_linked(&connection->bulk))
        watch(&connection->writable, &connection->writing, false);
    else
        worker_queue_bulk(connection->worker, &connection->bulk);
}

static void arrive(struct task *task)
{
    struct connection *connection = CONTAINER_OF(task, struct connection, arrival);
    struct worker *worker = connection->worker;
    struct event_base *base = loop_base(worker->loop);
    worker_read_clock(worker);
    enter_phase(connection, PHASE_OPEN);
    list_append(&worker->connections, &connection->link);
    event_assign(&connection->readable, base, connection->fd, EV_READ | EV_PERSIST, on_socket,
                 connection);
    event_assign(&connection->writable, base, connection->fd, EV_WRITE | EV_PERSIST, on_socket,
                 connection);
    settle(connection);
}

void connection_open(struct worker *worker, int fd, const union socket_address *client,
                     enum listener_kind listener, enum admission admission)
{
    struct connection *connection = malloc(sizeof *connection);
    if (!connection) {
        close(fd);
        return;
    }
    *connection = (struct connection){.worker = worker,
                                      .admission = admission,
                                      .listener = listener,
                                      .fd = fd,
                                      .arrival.run = arrive,
                                      .client = *client};
    list_init(&connection->news);
    metric_add(METRIC_CONNECTIONS, 1);
    worker->load++;
    worker->site->connections[admission]++;
    loop_post(worker->loop, &connection->arrival);
}
