/* Sends GET requests over many HTTP/1.1 connections, one at a time on each, and compares every body
 * with a part of a file. LIST has a line "PATH OFFSET LENGTH" for each thing that may be asked for.
 * Unlike h2load, it can choose at random among a million paths. */
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <xxhash.h>

#include "base/macros.h"
#include "tools/bench/programs/support.h"

#define USAGE "usage: get_load LIST FILE CONNECTIONS REQUESTS sweep|SEED PORT"
#define MAX_HEAD 2048
#define EVENTS_AT_ONCE 256

struct target {
    struct text path, body;
};

struct connection {
    int fd;
    struct target awaited; /* The body shrinks as it is matched. */
    bool in_body;
    size_t head_length;
    char head[MAX_HEAD + 1];
};

struct load {
    struct target *targets;
    size_t target_count;
    bool sweep; /* Paths in order, to warm a server. Otherwise uniformly random. */
    uint64_t seed, requests, asked, received;
};

static uint64_t take_number(struct text *line)
{
    struct text word;
    uint64_t value;
    if (!text_split(line, ' ', &word) || !text_to_u64(word, &value))
        errx(2, "expected lines of 'PATH OFFSET LENGTH'");
    return value;
}

static void read_targets(struct load *load, struct text list, struct text file)
{
    size_t capacity = 0;
    for (struct text line; text_split(&list, '\n', &line) && line.length > 0;) {
        struct text path;
        text_split(&line, ' ', &path);
        uint64_t offset = take_number(&line), length = take_number(&line);
        if (offset > file.length || length > file.length - offset)
            errx(2, "%.*s lies beyond the end of the file", TEXT_ARGS(path));
        if (load->target_count == capacity) {
            capacity = 2 * capacity + 1;
            load->targets =
                need_memory(reallocarray(load->targets, capacity, sizeof(struct target)));
        }
        load->targets[load->target_count++] = (struct target){path, {file.data + offset, length}};
    }
    if (load->target_count == 0)
        errx(2, "the list is empty");
}

static void ask_next(struct load *load, struct connection *connection)
{
    connection->awaited = (struct target){0};
    connection->in_body = false;
    connection->head_length = 0;
    if (load->asked == load->requests)
        return;
    uint64_t turn = load->asked++;
    uint64_t choice = load->sweep ? turn : XXH3_64bits_withSeed(&turn, sizeof turn, load->seed);
    connection->awaited = load->targets[choice % load->target_count];
    char request[MAX_HEAD];
    int length = snprintf(request, sizeof request, "GET %.*s HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n",
                          TEXT_ARGS(connection->awaited.path));
    if (length < 0 || length >= MAX_HEAD)
        errx(2, "a path is too long");
    if (send(connection->fd, request, (size_t)length, MSG_NOSIGNAL) != length)
        err(1, "send");
}

/* Takes from the front of *input what belongs to the head. True once that is whole. */
static bool take_head(struct connection *connection, struct text *input)
{
    char *head = connection->head;
    size_t earlier = connection->head_length, taken = min_u64(input->length, MAX_HEAD - earlier);
    memcpy(head + earlier, input->data, taken);
    connection->head_length += taken;
    head[connection->head_length] = '\0';
    char *end = strstr(head, "\r\n\r\n");
    if (!end && connection->head_length == MAX_HEAD)
        errx(1, "a reply's head is too long");
    if (!end)
        return false;

    end[2] = '\0';
    char length[48];
    snprintf(length, sizeof length, "\r\ncontent-length: %zu\r\n", connection->awaited.body.length);
    if (!text_skip(&(struct text){head, (size_t)(end - head)}, TEXT("HTTP/1.1 200 ")) ||
        !strcasestr(head, length))
        errx(1, "%.*s: wrong status or length:\n%s", TEXT_ARGS(connection->awaited.path), head);
    taken = (size_t)(end + 4 - head) - earlier;
    *input = (struct text){input->data + taken, input->length - taken};
    return true;
}

static void receive(struct load *load, struct connection *connection)
{
    static char bytes[64 * KIB];
    ssize_t length = recv(connection->fd, bytes, sizeof bytes, 0);
    if (length < 0)
        err(1, "receive");
    if (length == 0)
        errx(1, "the server closed a connection");
    if (!connection->awaited.path.data)
        errx(1, "a reply came that was not asked for");
    struct text input = {bytes, (size_t)length};
    if (!connection->in_body && !take_head(connection, &input))
        return;
    connection->in_body = true;
    if (!text_skip(&connection->awaited.body, input))
        errx(1, "%.*s: wrong bytes", TEXT_ARGS(connection->awaited.path));
    if (connection->awaited.body.length == 0) {
        load->received++;
        ask_next(load, connection);
    }
}

static void connection_open(struct connection *connection, uint16_t port, int watcher)
{
    connection->fd = connect_to_loopback(port);
    /* Ends with a reset, as connections in TIME_WAIT would soon use up the ports. */
    const struct linger reset = {.l_onoff = 1};
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = connection};
    if (setsockopt(connection->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset) != 0 ||
        epoll_ctl(watcher, EPOLL_CTL_ADD, connection->fd, &event) != 0)
        err(1, "set up a connection");
}

static void load_run(struct load *load, size_t count, uint16_t port)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    int watcher = epoll_create1(EPOLL_CLOEXEC);
    if (watcher < 0)
        err(1, "create an epoll instance");
    struct connection *connections = need_memory(calloc(count, sizeof *connections));
    for (size_t i = 0; i < count; i++)
        connection_open(&connections[i], port, watcher);
    for (size_t i = 0; i < count; i++)
        ask_next(load, &connections[i]);

    while (load->received < load->requests) {
        struct epoll_event events[EVENTS_AT_ONCE];
        int ready = epoll_wait(watcher, events, EVENTS_AT_ONCE, SILENCE_SECONDS * 1000);
        if (ready <= 0)
            errx(1, "no reply for %d s", SILENCE_SECONDS);
        for (int i = 0; i < ready; i++)
            receive(load, events[i].data.ptr);
    }
    free(connections);
}

int main(int argc, char **argv)
{
    static struct load load;
    if (argc != 7 || number_argument(argv[3]) == 0)
        errx(2, USAGE);
    read_targets(&load, map_file(argv[1]), map_file(argv[2]));
    load.requests = number_argument(argv[4]);
    load.sweep = strcmp(argv[5], "sweep") == 0;
    load.seed = load.sweep ? 0 : number_argument(argv[5]);
    load_run(&load, number_argument(argv[3]), (uint16_t)number_argument(argv[6]));
    return 0;
}
