/* Sends batches of row ids over HTTP/1.1 at a fixed rate, whatever the replies do, and compares
 * every byte with the table's file. A batch is one POST, or a Range request for each row. At rate 0
 * each batch follows the reply to the last. BATCHES holds 64-bit words: a count, that many ids, and
 * so on.
 *
 * With `switch` a batch may also come wholly from NEXT_FILE, and the load ends AFTER batches later
 * than the first that does. With `download` a file is fetched over and over meanwhile, on COUNT
 * connections. They are read here, a little at a time when no batch needs attention: another
 * process on this core would hold up the batches for whole time slices, whichever server it loaded.
 *
 * Prints the bytes downloaded, and each batch's nanoseconds from when it was due to its last byte.
 */
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "tools/bench/programs/support.h"

#define USAGE                                                                                 \
    "usage: row_pace post|range PORT URL_PATH CONNECTIONS RATE BATCHES OFFSET ROW_SIZE FILE " \
    "[switch NEXT_FILE AFTER | download URL_PATH FILE COUNT]"
#define SECOND_NS 1000000000
#define CONNECTIONS_MAX 256
#define DOWNLOAD_STEP (128 * KIB)

struct batch {
    const uint64_t *ids;
    uint64_t count, asked, received;
    uint64_t due_ns, took_ns;
};

struct connection {
    int fd;
    struct batch *batch; /* NULL while it is free. */
    const uint64_t *ids;
    uint64_t count;
    bool has_head;
    uint64_t matched; /* Bytes of the body. */
    bool differs[2];  /* From each file. */
    struct buffer head;
};

struct load {
    bool by_range;
    const char *url_path;
    uint64_t rate, offset, row_size, after;
    struct text files[2];
    bool has_switched;
    struct batch *batches;
    size_t batch_count, next, finished;
    const char *download_path;
    struct text download_file;
    uint64_t downloaded;
    size_t download_count, download_turn;
    size_t connection_count; /* For batches. Those for downloads follow. */
    struct connection connections[CONNECTIONS_MAX];
};

static void read_batches(struct load *load, struct text file)
{
    const uint64_t *words = (const uint64_t *)(const void *)file.data;
    size_t word_count = file.length / sizeof *words;
    uint64_t row_count = (load->files[0].length - load->offset) / load->row_size;
    load->batches = need_memory(calloc(word_count / 2 + 1, sizeof *load->batches));
    for (size_t at = 0; at < word_count; at += 1 + words[at]) {
        if (words[at] == 0 || words[at] >= word_count - at)
            errx(2, "a batch is empty or cut short");
        for (size_t i = 1; i <= words[at]; i++)
            if (words[at + i] >= row_count)
                errx(2, "the table has no row %" PRIu64, words[at + i]);
        load->batches[load->batch_count++] =
            (struct batch){.ids = words + at + 1, .count = words[at]};
    }
}

/* A request is far smaller than a socket's buffer, so this never waits. */
static void send_request(struct connection *connection, const struct buffer *request)
{
    connection->has_head = false;
    connection->matched = connection->head.length = 0;
    if (request->failed || send(connection->fd, request->data, request->length, MSG_NOSIGNAL) !=
                               (ssize_t)request->length)
        err(1, "send");
}

static void ask(const struct load *load, struct connection *connection, struct batch *batch)
{
    static struct buffer request;
    *connection = (struct connection){.fd = connection->fd,
                                      .batch = batch,
                                      .ids = batch->ids + batch->asked,
                                      .count = load->by_range ? 1 : batch->count,
                                      .differs = {false, !load->files[1].data},
                                      .head = connection->head};
    batch->asked += connection->count;
    request.length = 0;
    buffer_printf(&request, "%s %s HTTP/1.1\r\nHost: 127.0.0.1\r\n",
                  load->by_range ? "GET" : "POST", load->url_path);
    if (load->by_range) {
        uint64_t first = load->offset + connection->ids[0] * load->row_size;
        buffer_printf(&request, "Range: bytes=%" PRIu64 "-%" PRIu64 "\r\n\r\n", first,
                      first + load->row_size - 1);
    } else {
        size_t length = batch->count * sizeof *batch->ids;
        buffer_printf(&request,
                      "Content-Type: application/octet-stream\r\nContent-Length: %zu\r\n\r\n",
                      length);
        buffer_append(&request, batch->ids, length);
    }
    send_request(connection, &request);
}

/* Returns what follows the head. */
static struct text take_head(struct connection *connection, struct text input)
{
    struct buffer *head = &connection->head;
    buffer_append_text(head, input);
    const char *end = head->failed ? NULL : memmem(head->data, head->length, "\r\n\r\n", 4);
    if (!end)
        return TEXT("");
    struct text status = buffer_text(head);
    if (!text_skip(&status, TEXT("HTTP/1.1 20")))
        errx(1, "a reply begins %.*s", (int)strcspn(head->data, "\r"), head->data);
    connection->has_head = true;
    return (struct text){end + 4, head->length - (size_t)(end + 4 - head->data)};
}

static void match_body(const struct load *load, struct connection *connection, struct text body)
{
    if (body.length > connection->count * load->row_size - connection->matched)
        errx(1, "a reply is too long");
    for (size_t at = 0, length; at < body.length; at += length, connection->matched += length) {
        uint64_t within = connection->matched % load->row_size;
        uint64_t row =
            load->offset + connection->ids[connection->matched / load->row_size] * load->row_size;
        length = min_u64(body.length - at, load->row_size - within);
        for (size_t i = 0; i < 2; i++)
            connection->differs[i] =
                connection->differs[i] ||
                memcmp(body.data + at, load->files[i].data + row + within, length) != 0;
    }
    if (connection->differs[0] && connection->differs[1])
        errx(1, "a reply has wrong bytes");
}

static struct text receive_body(struct connection *connection)
{
    static char bytes[DOWNLOAD_STEP];
    ssize_t length = recv(connection->fd, bytes, sizeof bytes, 0);
    if (length <= 0)
        errx(1, "the server closed a connection");
    struct text input = {bytes, (size_t)length};
    return connection->has_head ? input : take_head(connection, input);
}

static void start_download(const struct load *load, struct connection *connection)
{
    struct buffer request = {0};
    buffer_printf(&request, "GET %s HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n", load->download_path);
    send_request(connection, &request);
    buffer_free(&request);
}

static void receive_download(struct load *load, struct connection *connection)
{
    struct text body = receive_body(connection);
    struct text file = load->download_file;
    if (body.length > file.length - connection->matched ||
        memcmp(body.data, file.data + connection->matched, body.length) != 0)
        errx(1, "a download has wrong bytes");
    load->downloaded += body.length;
    connection->matched += body.length;
    if (connection->matched == file.length)
        start_download(load, connection);
}

static void receive_rows(struct load *load, struct connection *connection)
{
    match_body(load, connection, receive_body(connection));
    if (connection->matched < connection->count * load->row_size)
        return;
    struct batch *batch = connection->batch;
    connection->batch = NULL;
    batch->received += connection->count;
    if (batch->received == batch->count) {
        batch->took_ns = clock_ns() - batch->due_ns;
        load->finished++;
    }
    if (connection->differs[0] && !load->has_switched) {
        load->has_switched = true;
        load->batch_count = min_u64(load->batch_count, load->next + 1 + load->after);
    }
}

/* Sends what is due while there are connections for it, and says how long to wait for replies. */
static uint64_t ask_what_is_due(struct load *load, uint64_t began_ns)
{
    size_t free_at = 0;
    while (load->next < load->batch_count && (load->rate > 0 || load->finished == load->next)) {
        struct batch *batch = &load->batches[load->next];
        uint64_t now_ns = clock_ns();
        if (batch->due_ns == 0)
            batch->due_ns =
                load->rate > 0 ? began_ns + load->next * SECOND_NS / load->rate : now_ns;
        if (batch->due_ns > now_ns)
            return batch->due_ns - now_ns;
        while (free_at < load->connection_count && load->connections[free_at].batch)
            free_at++;
        if (free_at == load->connection_count)
            break;
        ask(load, &load->connections[free_at], batch);
        load->next += batch->asked == batch->count;
    }
    return (uint64_t)SILENCE_SECONDS * SECOND_NS;
}

/* Takes all that has come for batches; or else one step of one download. */
static void receive(struct load *load, uint64_t wait_ns)
{
    struct pollfd watched[CONNECTIONS_MAX];
    struct connection *connections[CONNECTIONS_MAX];
    size_t count = 0;
    for (size_t i = 0; i < load->connection_count; i++)
        if (load->connections[i].batch)
            connections[count++] = &load->connections[i];
    for (size_t i = 0; i < load->download_count; i++)
        connections[count++] = &load->connections[load->connection_count +
                                                  (load->download_turn + i) % load->download_count];
    load->download_turn++;
    for (size_t i = 0; i < count; i++)
        watched[i] = (struct pollfd){.fd = connections[i]->fd, .events = POLLIN};
    struct timespec wait = {(time_t)(wait_ns / SECOND_NS), (long)(wait_ns % SECOND_NS)};
    if (ppoll(watched, count, &wait, NULL) <= 0 && wait.tv_sec == SILENCE_SECONDS)
        errx(1, "no reply for %d s", SILENCE_SECONDS);
    bool has_read = false;
    for (size_t i = 0; i < count; i++) {
        if (watched[i].revents && connections[i]->batch)
            receive_rows(load, connections[i]);
        else if (watched[i].revents && !has_read)
            receive_download(load, connections[i]);
        has_read |= watched[i].revents != 0;
    }
}

static void run(struct load *load)
{
    for (size_t i = 0; i < load->download_count; i++)
        start_download(load, &load->connections[load->connection_count + i]);
    while (load->downloaded < load->download_count * 4 * MIB)
        receive(load, (uint64_t)SILENCE_SECONDS * SECOND_NS);
    load->downloaded = 0;
    for (uint64_t began_ns = clock_ns(); load->finished < load->batch_count;)
        receive(load, ask_what_is_due(load, began_ns));
}

static bool read_arguments(struct load *load, int argc, char **argv)
{
    if (argc < 10)
        return false;
    load->by_range = strcmp(argv[1], "range") == 0;
    load->url_path = argv[3];
    load->connection_count = number_argument(argv[4]);
    load->rate = number_argument(argv[5]);
    load->offset = number_argument(argv[7]);
    load->row_size = number_argument(argv[8]);
    load->files[0] = map_file(argv[9]);
    if (argc == 13 && strcmp(argv[10], "switch") == 0) {
        load->files[1] = map_file(argv[11]);
        load->after = number_argument(argv[12]);
    } else if (argc == 14 && strcmp(argv[10], "download") == 0) {
        load->download_path = argv[11];
        load->download_file = map_file(argv[12]);
        load->download_count = number_argument(argv[13]);
    } else if (argc > 10) {
        return false;
    }
    return load->connection_count > 0 &&
           load->connection_count + load->download_count <= CONNECTIONS_MAX && load->row_size > 0 &&
           load->offset <= load->files[0].length &&
           (!load->files[1].data || load->files[1].length == load->files[0].length);
}

int main(int argc, char **argv)
{
    static struct load load;
    if (!read_arguments(&load, argc, argv))
        errx(2, USAGE);
    read_batches(&load, map_file(argv[6]));
    for (size_t i = 0; i < load.connection_count + load.download_count; i++)
        load.connections[i].fd = connect_to_loopback((uint16_t)number_argument(argv[2]));

    prctl(PR_SET_TIMERSLACK, 1);
    run(&load);
    if (load.files[1].data && !load.has_switched)
        errx(1, "no reply came from %s", argv[11]);
    printf("%" PRIu64 "\n", load.downloaded);
    for (size_t i = 0; i < load.batch_count; i++)
        printf("%" PRIu64 "\n", load.batches[i].took_ns);
    return 0;
}
