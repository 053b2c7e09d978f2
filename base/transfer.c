#include "base/transfer.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/reply_head.h"

/* Larger reads mean fewer system calls; libcurl keeps one such buffer per running transfer. */
#define RECEIVE_BUFFER_SIZE (256L * 1024)

#ifdef __SANITIZE_THREAD__
void hide_from_sanitizer(void) __asm__("__tsan_ignore_thread_begin");
void show_to_sanitizer(void) __asm__("__tsan_ignore_thread_end");
#else
#define hide_from_sanitizer()
#define show_to_sanitizer()
#endif

struct transfers {
    struct loop *loop;
    CURLM *multi;
    struct timer timer;
    bool is_sampled;
    enum tcp_remote remote;
    struct buffer samples; /* Of struct tcp_sample, by descriptor. */
};

/* libcurl blames the server, or its name, when it cannot get a socket. */
static bool lacks_descriptors(CURLcode result)
{
    if (result != CURLE_COULDNT_CONNECT && result != CURLE_COULDNT_RESOLVE_HOST &&
        result != CURLE_COULDNT_RESOLVE_PROXY)
        return false;
    int trial = eventfd(0, EFD_CLOEXEC);
    if (trial < 0)
        return errno == EMFILE || errno == ENFILE;
    close(trial);
    return false;
}

static void report(struct transfer *transfer)
{
    if (transfer->result == CURLE_OK) {
        transfer->on_done(transfer, NULL);
        return;
    }
    enum error_kind kind = transfer->result == CURLE_OPERATION_TIMEDOUT ? ERROR_TIMEOUT
                           : transfer->result == CURLE_WRITE_ERROR      ? ERROR_CANCELLED
                                                                        : ERROR_UPSTREAM;
    struct error failure;
    error_set(&failure, kind, "%s",
              lacks_descriptors(transfer->result) ? "cannot open a socket: Too many open files"
              : transfer->detail[0]               ? transfer->detail
                                                  : curl_easy_strerror(transfer->result));
    transfer->on_done(transfer, &failure);
}

static void advance(struct transfers *transfers, curl_socket_t socket, int events)
{
    int left;
    curl_multi_socket_action(transfers->multi, socket, events, &left);
    for (CURLMsg *message; (message = curl_multi_info_read(transfers->multi, &left));) {
        char *private = NULL;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &private);
        struct transfer *transfer = (struct transfer *)private;
        transfer->result =
            reply_head_check(message->data.result, transfer->has_whole_head, transfer->detail);
        transfer->running = false;
        curl_multi_remove_handle(transfers->multi, transfer->easy);
        report(transfer);
    }
}

/* NULL if memory runs out. */
static struct tcp_sample *sample_of(struct transfers *transfers, int socket)
{
    struct buffer *samples = &transfers->samples;
    size_t end = ((size_t)socket + 1) * sizeof(struct tcp_sample);
    if (end > samples->length) {
        size_t length = end - samples->length;
        char *added = buffer_extend(samples, length);
        samples->failed = false;
        if (!added)
            return NULL;
        memset(added, 0, length);
    }
    return (struct tcp_sample *)samples->data + socket;
}

static int on_new_socket(void *transfers, curl_socket_t socket, curlsocktype purpose)
{
    (void)purpose;
    struct tcp_sample *sample = sample_of(transfers, socket);
    if (sample)
        *sample = (struct tcp_sample){0};
    return CURL_SOCKOPT_OK;
}

/* Only when it has an event is a descriptor sure to be the connection's still. */
static void sample_if_due(struct transfers *transfers, int socket)
{
    struct tcp_sample *sample = transfers->is_sampled ? sample_of(transfers, socket) : NULL;
    uint64_t now = clock_ms();
    if (sample && now >= sample->taken_ms + TCP_SAMPLE_MS)
        tcp_sample_take(sample, socket, transfers->remote, now);
}

static void on_socket_ready(evutil_socket_t socket, short what, void *transfers)
{
    sample_if_due(transfers, socket);
    advance(transfers, socket,
            (what & EV_READ ? CURL_CSELECT_IN : 0) | (what & EV_WRITE ? CURL_CSELECT_OUT : 0));
}

static void on_timer(struct timer *timer)
{
    advance(CONTAINER_OF(timer, struct transfers, timer), CURL_SOCKET_TIMEOUT, 0);
}

/* libcurl 7.88 closes a socket that is still connecting before it tells us, so another thread may
 * own the number by now. That is harmless: it is only taken out of this loop's own epoll set. */
static void stop_watching(struct event *watcher)
{
    hide_from_sanitizer();
    event_del(watcher);
    show_to_sanitizer();
    event_free(watcher);
}

static int watch_socket(CURL *easy, curl_socket_t socket, int what, void *owner, void *watcher)
{
    (void)easy;
    struct transfers *transfers = owner;
    if (watcher)
        stop_watching(watcher);
    if (what == CURL_POLL_REMOVE)
        return 0;
    int events = (what & CURL_POLL_IN ? EV_READ : 0) | (what & CURL_POLL_OUT ? EV_WRITE : 0);
    struct event *event = event_new(loop_base(transfers->loop), socket,
                                    (short)(events | EV_PERSIST), on_socket_ready, transfers);
    curl_multi_assign(transfers->multi, socket, event);
    /* Reporting a failure would end every transfer. This one alone runs into its time limit. */
    if (event)
        event_add(event, NULL);
    return 0;
}

static int set_timer(CURLM *multi, long delay_ms, void *owner)
{
    (void)multi;
    struct transfers *transfers = owner;
    if (delay_ms < 0)
        timer_stop(&transfers->timer);
    else
        timer_start(&transfers->timer, (uint64_t)delay_ms);
    return 0;
}

struct transfers *transfers_create(struct loop *loop, size_t idle_connections, struct error *err)
{
    struct transfers *transfers = calloc(1, sizeof *transfers);
    if (!transfers || !(transfers->multi = curl_multi_init())) {
        free(transfers);
        error_no_memory(err);
        return NULL;
    }
    transfers->loop = loop;
    timer_init(&transfers->timer, loop, on_timer);
    curl_multi_setopt(transfers->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl_multi_setopt(transfers->multi, CURLMOPT_SOCKETDATA, transfers);
    curl_multi_setopt(transfers->multi, CURLMOPT_TIMERFUNCTION, set_timer);
    curl_multi_setopt(transfers->multi, CURLMOPT_TIMERDATA, transfers);
    curl_multi_setopt(transfers->multi, CURLMOPT_MAXCONNECTS, (long)idle_connections);
    return transfers;
}

void transfers_sample(struct transfers *transfers, enum tcp_remote remote)
{
    transfers->is_sampled = true;
    transfers->remote = remote;
}

void transfers_destroy(struct transfers *transfers)
{
    if (!transfers)
        return;
    curl_multi_cleanup(transfers->multi);
    timer_stop(&transfers->timer);
    buffer_free(&transfers->samples);
    free(transfers);
}

static size_t on_received(char *data, size_t size, size_t count, void *argument)
{
    struct transfer *transfer = argument;
    switch (transfer->on_body(transfer, (const uint8_t *)data, size * count)) {
    case TRANSFER_CONTINUE:
        return size * count;
    case TRANSFER_PAUSE:
        return CURL_WRITEFUNC_PAUSE;
    default:
        return CURL_WRITEFUNC_ERROR;
    }
}

bool transfer_open(struct transfer *transfer, struct transfers *owner, const char *url,
                   struct error *err)
{
    transfer->owner = owner;
    transfer->out_of_memory = false;
    transfer->confinement = (struct confinement){0};
    transfer->detail[0] = '\0';
    CURL *easy = transfer->easy = curl_easy_init();
    if (!easy || curl_easy_setopt(easy, CURLOPT_URL, url) != CURLE_OK ||
        curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https") != CURLE_OK)
        return error_no_memory(err);
    curl_easy_setopt(easy, CURLOPT_PRIVATE, transfer);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_received);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, transfer->detail);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    /* Over HTTP/2, parallel ranges would share one TCP connection and its one window. */
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, RECEIVE_BUFFER_SIZE);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    if (owner->is_sampled) {
        curl_easy_setopt(easy, CURLOPT_SOCKOPTFUNCTION, on_new_socket);
        curl_easy_setopt(easy, CURLOPT_SOCKOPTDATA, owner);
    }
    transfer_add_header(transfer, "User-Agent: nearshard/" NEARSHARD_VERSION);
    return true;
}

void transfer_add_header(struct transfer *transfer, const char *format, ...)
{
    char *line;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&line, format, args);
    va_end(args);
    struct curl_slist *headers = length < 0 ? NULL : curl_slist_append(transfer->headers, line);
    if (length >= 0)
        free(line);
    if (headers)
        transfer->headers = headers;
    else
        transfer->out_of_memory = true;
}

void transfer_add_trace(struct transfer *transfer, const struct trace *trace)
{
    struct buffer lines = {0};
    trace_append_headers(trace, &lines);
    struct text rest = buffer_text(&lines);
    for (struct text line; text_split(&rest, '\n', &line) && line.length > 0;)
        transfer_add_header(transfer, "%.*s", TEXT_ARGS(line));
    buffer_free(&lines);
}

bool transfer_start(struct transfer *transfer, struct error *err)
{
    curl_easy_setopt(transfer->easy, CURLOPT_HTTPHEADER, transfer->headers);
    reply_head_watch(transfer->easy, &transfer->has_whole_head);
    if (transfer->out_of_memory ||
        curl_multi_add_handle(transfer->owner->multi, transfer->easy) != CURLM_OK)
        return error_no_memory(err);
    transfer->running = true;
    return true;
}

void transfer_resume(struct transfer *transfer)
{
    curl_easy_pause(transfer->easy, CURLPAUSE_CONT);
}

void transfer_close(struct transfer *transfer)
{
    if (transfer->running)
        curl_multi_remove_handle(transfer->owner->multi, transfer->easy);
    curl_easy_cleanup(transfer->easy);
    curl_slist_free_all(transfer->headers);
    transfer->running = false;
    transfer->easy = NULL;
    transfer->headers = NULL;
}

int transfer_status(const struct transfer *transfer)
{
    long status = 0;
    curl_easy_getinfo(transfer->easy, CURLINFO_RESPONSE_CODE, &status);
    return (int)status;
}

struct text transfer_header(const struct transfer *transfer, const char *name, size_t index)
{
    struct curl_header *header;
    if (curl_easy_header(transfer->easy, name, index, CURLH_HEADER, -1, &header) != CURLHE_OK)
        return (struct text){0};
    return text_trim(text_of(header->value));
}
