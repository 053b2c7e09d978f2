/* Asks for batches of table rows, from nearshard over h2c, Redis or memcached, and compares every
 * byte with the table's file. One program drives them all, so that they get the same ids on as many
 * connections with as many requests in flight. Prints the rows received and the nanoseconds. */
#include <endian.h>
#include <inttypes.h>
#include <nghttp2/nghttp2.h>
#include <poll.h>
#include <stdio.h>
#include <xxhash.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "tools/bench/programs/support.h"

#define USAGE                                                                           \
    "usage: row_load [--sparse] redis|memcached|URL_PATH FILE OFFSET ROW_SIZE BATCHES " \
    "sweep|SEED PORT..."
#define BATCH_ROWS 64
#define CONNECTIONS 16
#define IN_FLIGHT 4 /* On each connection. */
#define WINDOW (1 << 30)
#define SPARSE_FACTOR 0x9e3779b97f4a7c15U /* With --sparse, a row's key is its id times this. */

/* A request in flight, and the reply that it must get, as a list of pieces. */
struct batch {
    uint64_t ids[BATCH_ROWS];
    size_t id_bytes_sent;
    char key_digits[BATCH_ROWS][20]; /* For memcached. */
    struct text pieces[1 + 5 * BATCH_ROWS];
    size_t piece_count, pieces_matched;
};

struct connection {
    struct load *load;
    int fd;
    struct buffer output;
    struct batch batches[IN_FLIGHT];
    size_t oldest;            /* Stores answer in order. */
    nghttp2_session *session; /* NULL for a store. */
};

struct load {
    void (*ask)(struct connection *connection, struct batch *batch);
    const char *url_path; /* NULL for a store. */
    const char *rows;
    uint64_t row_size, row_count;
    bool sweep; /* Ids in order, to warm a server. Otherwise uniformly random. */
    uint64_t seed, ids_drawn, key_factor;
    uint64_t to_ask, to_receive; /* Batches. */
    char redis_batch_head[32], redis_row_head[32], memcached_row_head[32];
    struct connection connections[CONNECTIONS];
};

static uint64_t draw_id(struct load *load)
{
    uint64_t turn = load->ids_drawn++;
    uint64_t id = load->sweep ? turn : XXH3_64bits_withSeed(&turn, sizeof turn, load->seed);
    return id % load->row_count;
}

static void expect(struct batch *batch, struct text piece)
{
    batch->pieces[batch->piece_count++] = piece;
}

static void expect_row(struct batch *batch, const struct load *load, uint64_t id)
{
    expect(batch, (struct text){load->rows + id * load->row_size, load->row_size});
}

/* Takes from the front of *input what belongs to this batch. True once its reply is whole. */
static bool match_reply(struct batch *batch, struct text *input)
{
    while (input->length > 0 && batch->pieces_matched < batch->piece_count) {
        struct text *piece = &batch->pieces[batch->pieces_matched];
        struct text common = {input->data, min_u64(input->length, piece->length)};
        if (!text_skip(piece, common))
            errx(1, "a reply has wrong bytes");
        *input = (struct text){input->data + common.length, input->length - common.length};
        batch->pieces_matched += piece->length == 0;
    }
    return batch->pieces_matched == batch->piece_count;
}

static void redis_ask(struct connection *connection, struct batch *batch)
{
    struct load *load = connection->load;
    buffer_printf(&connection->output, "*%d\r\n$4\r\nMGET\r\n", 1 + BATCH_ROWS);
    expect(batch, text_of(load->redis_batch_head));
    for (size_t i = 0; i < BATCH_ROWS; i++) {
        uint64_t id = draw_id(load), key = htole64(id * load->key_factor);
        buffer_append_text(&connection->output, TEXT("$8\r\n"));
        buffer_append(&connection->output, &key, sizeof key);
        buffer_append_text(&connection->output, TEXT("\r\n"));
        expect(batch, text_of(load->redis_row_head));
        expect_row(batch, load, id);
        expect(batch, TEXT("\r\n"));
    }
}

static void memcached_ask(struct connection *connection, struct batch *batch)
{
    struct load *load = connection->load;
    buffer_append_text(&connection->output, TEXT("get"));
    for (size_t i = 0; i < BATCH_ROWS; i++) {
        uint64_t id = draw_id(load);
        struct text key = text_from_u64(id * load->key_factor, batch->key_digits[i]);
        buffer_append_text(&connection->output, TEXT(" "));
        buffer_append_text(&connection->output, key);
        expect(batch, TEXT("VALUE "));
        expect(batch, key);
        expect(batch, text_of(load->memcached_row_head));
        expect_row(batch, load, id);
        expect(batch, TEXT("\r\n"));
    }
    buffer_append_text(&connection->output, TEXT("\r\n"));
    expect(batch, TEXT("END\r\n"));
}

static ssize_t h2_read_ids(nghttp2_session *session, int32_t stream, uint8_t *out, size_t room,
                           uint32_t *flags, nghttp2_data_source *source, void *argument)
{
    (void)session, (void)stream, (void)argument;
    struct batch *batch = source->ptr;
    size_t length = min_u64(room, sizeof batch->ids - batch->id_bytes_sent);
    memcpy(out, (char *)batch->ids + batch->id_bytes_sent, length);
    batch->id_bytes_sent += length;
    if (batch->id_bytes_sent == sizeof batch->ids)
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    return (ssize_t)length;
}

static nghttp2_nv h2_header(const char *name, const char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), 0};
}

static void h2_ask(struct connection *connection, struct batch *batch)
{
    struct load *load = connection->load;
    for (size_t i = 0; i < BATCH_ROWS; i++) {
        uint64_t id = draw_id(load);
        batch->ids[i] = htole64(id * load->key_factor);
        expect_row(batch, load, id);
    }
    const nghttp2_nv headers[] = {
        h2_header(":method", "POST"),
        h2_header(":scheme", "http"),
        h2_header(":authority", "127.0.0.1"),
        h2_header(":path", load->url_path),
        h2_header("content-type", "application/octet-stream"),
    };
    nghttp2_data_provider body = {.source.ptr = batch, .read_callback = h2_read_ids};
    if (nghttp2_submit_request(connection->session, NULL, headers, COUNT_OF(headers), &body,
                               batch) < 0)
        errx(1, "cannot open a stream");
}

static void ask_next(struct connection *connection, struct batch *batch)
{
    batch->id_bytes_sent = batch->piece_count = batch->pieces_matched = 0;
    if (connection->load->to_ask == 0)
        return;
    connection->load->to_ask--;
    connection->load->ask(connection, batch);
}

static void store_receive(struct connection *connection, struct text input)
{
    while (input.length > 0) {
        struct batch *batch = &connection->batches[connection->oldest];
        if (batch->piece_count == 0)
            errx(1, "a reply came that was not asked for");
        if (match_reply(batch, &input)) {
            connection->load->to_receive--;
            connection->oldest = (connection->oldest + 1) % IN_FLIGHT;
            ask_next(connection, batch);
        }
    }
}

static int h2_on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                        size_t name_length, const uint8_t *value, size_t value_length,
                        uint8_t flags, void *argument)
{
    (void)session, (void)frame, (void)flags, (void)argument;
    struct text status = {(const char *)value, value_length};
    if (text_equals((struct text){(const char *)name, name_length}, TEXT(":status")) &&
        !text_equals(status, TEXT("200")))
        errx(1, "a reply has status %.*s", TEXT_ARGS(status));
    return 0;
}

static int h2_on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *data,
                      size_t length, void *argument)
{
    (void)flags, (void)argument;
    struct text input = {(const char *)data, length};
    match_reply(nghttp2_session_get_stream_user_data(session, stream), &input);
    if (input.length > 0)
        errx(1, "a reply is too long");
    return 0;
}

static int h2_on_close(nghttp2_session *session, int32_t stream, uint32_t code, void *argument)
{
    struct connection *connection = argument;
    struct batch *batch = nghttp2_session_get_stream_user_data(session, stream);
    if (batch->pieces_matched < batch->piece_count)
        errx(1, "a reply was cut short (%s)", nghttp2_http2_strerror(code));
    connection->load->to_receive--;
    ask_next(connection, batch);
    return 0;
}

static void h2_open(struct connection *connection)
{
    nghttp2_session_callbacks *callbacks;
    if (nghttp2_session_callbacks_new(&callbacks) != 0)
        errx(1, "out of memory");
    nghttp2_session_callbacks_set_on_header_callback(callbacks, h2_on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, h2_on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, h2_on_close);
    const nghttp2_settings_entry window = {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW};
    if (nghttp2_session_client_new(&connection->session, callbacks, connection) != 0 ||
        nghttp2_submit_settings(connection->session, 0, &window, 1) != 0 ||
        nghttp2_session_set_local_window_size(connection->session, 0, 0, WINDOW) != 0)
        errx(1, "cannot start HTTP/2");
    nghttp2_session_callbacks_del(callbacks);
}

/* Requests in flight are far smaller than a socket's buffer, so this never waits. */
static void connection_send(struct connection *connection)
{
    struct buffer *output = &connection->output;
    const uint8_t *frame;
    ssize_t length = 0;
    while (connection->session &&
           (length = nghttp2_session_mem_send(connection->session, &frame)) > 0)
        buffer_append(output, frame, (size_t)length);
    if (length < 0 || output->failed)
        errx(1, "cannot write a request");
    if (output->length > 0 &&
        send(connection->fd, output->data, output->length, MSG_NOSIGNAL) != (ssize_t)output->length)
        err(1, "send");
    output->length = 0;
}

static void connection_receive(struct connection *connection)
{
    static char input[256 * KIB];
    ssize_t length = recv(connection->fd, input, sizeof input, 0);
    if (length < 0)
        err(1, "receive");
    if (length == 0)
        errx(1, "the server closed a connection");
    if (!connection->session)
        store_receive(connection, (struct text){input, (size_t)length});
    else if (nghttp2_session_mem_recv(connection->session, (uint8_t *)input, (size_t)length) < 0)
        errx(1, "the server broke the rules of HTTP/2");
}

static void connection_open(struct connection *connection, struct load *load, uint16_t port)
{
    connection->load = load;
    connection->fd = connect_to_loopback(port);
    if (load->url_path)
        h2_open(connection);
    for (size_t i = 0; i < IN_FLIGHT; i++)
        ask_next(connection, &connection->batches[i]);
    connection_send(connection);
}

static void load_run(struct load *load, char **ports, size_t port_count)
{
    struct pollfd watched[CONNECTIONS];
    for (size_t i = 0; i < CONNECTIONS; i++) {
        uint16_t port = (uint16_t)number_argument(ports[i % port_count]);
        connection_open(&load->connections[i], load, port);
        watched[i] = (struct pollfd){.fd = load->connections[i].fd, .events = POLLIN};
    }
    while (load->to_receive > 0) {
        if (poll(watched, CONNECTIONS, SILENCE_SECONDS * 1000) <= 0)
            errx(1, "no reply for %d s", SILENCE_SECONDS);
        for (size_t i = 0; i < CONNECTIONS; i++) {
            if (watched[i].revents) {
                connection_receive(&load->connections[i]);
                connection_send(&load->connections[i]);
            }
        }
    }
}

int main(int argc, char **argv)
{
    static struct load load;
    bool is_sparse = argc > 1 && strcmp(argv[1], "--sparse") == 0;
    load.key_factor = is_sparse ? SPARSE_FACTOR : 1;
    argc -= is_sparse;
    argv += is_sparse;
    if (argc < 8)
        errx(2, USAGE);
    if (strcmp(argv[1], "redis") == 0) {
        load.ask = redis_ask;
    } else if (strcmp(argv[1], "memcached") == 0) {
        load.ask = memcached_ask;
    } else {
        load.ask = h2_ask;
        load.url_path = argv[1];
    }
    struct text file = map_file(argv[2]);
    uint64_t offset = number_argument(argv[3]);
    load.row_size = number_argument(argv[4]);
    if (load.row_size == 0 || offset > file.length || load.row_size > file.length - offset)
        errx(2, "%s has no such rows", argv[2]);
    load.rows = file.data + offset;
    load.row_count = (file.length - offset) / load.row_size;
    load.to_ask = load.to_receive = number_argument(argv[5]);
    load.sweep = strcmp(argv[6], "sweep") == 0;
    load.seed = load.sweep ? 0 : number_argument(argv[6]);
    snprintf(load.redis_batch_head, sizeof load.redis_batch_head, "*%d\r\n", BATCH_ROWS);
    snprintf(load.redis_row_head, sizeof load.redis_row_head, "$%" PRIu64 "\r\n", load.row_size);
    snprintf(load.memcached_row_head, sizeof load.memcached_row_head, " 0 %" PRIu64 "\r\n",
             load.row_size);

    uint64_t start_ns = clock_ns();
    load_run(&load, argv + 7, (size_t)argc - 7);
    printf("%" PRIu64 " %" PRIu64 "\n", load.ids_drawn, clock_ns() - start_ns);
    return 0;
}
