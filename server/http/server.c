#include "server/http/server.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/metrics.h"
#include "server/http/access_log.h"
#include "server/http/connection.h"
#include "server/http/http1_parser.h"
#include "server/http/pause.h"

#define ADMIN_CONNECTIONS 128
#define REFUSED_CONNECTIONS 128
/* Left for cache files, origins and peers. */
#define RESERVED_DESCRIPTORS 2048
#define ACCEPTS_PER_TURN 256
#define ACCEPT_PAUSE_MS 100

struct server {
    struct site site;
    bool draining, stopped;
    size_t worker_count;
    struct worker **workers;

    /* Accepting has a loop of its own, which deals connections to the workers. */
    struct loop *acceptor;
    struct listeners listeners;
    struct timer accept_pause;
    bool is_short_of_descriptors;
    size_t allowances[ADMISSION_COUNT];
    size_t next_worker;
};

/* Accepting */

static struct worker *least_loaded(struct server *server)
{
    size_t best = server->next_worker;
    for (size_t i = 1; i < server->worker_count; i++) {
        size_t other = (server->next_worker + i) % server->worker_count;
        if (server->workers[other]->load < server->workers[best]->load)
            best = other;
    }
    server->next_worker = best + 1 < server->worker_count ? best + 1 : 0;
    return server->workers[best];
}

static bool is_full(const struct server *server, enum admission admission)
{
    return server->site.connections[admission] >= server->allowances[admission];
}

static void admit(struct server *server, int fd, const union socket_address *client,
                  enum listener_kind kind)
{
    enum admission admission = kind == LISTENER_ADMIN ? ADMITTED_ADMIN : ADMITTED_CLIENT;
    if (is_full(server, admission))
        admission = ADMITTED_REFUSED;
    metric_add(admission == ADMITTED_REFUSED ? METRIC_CONNECTIONS_REFUSED
                                             : METRIC_CONNECTIONS_ACCEPTED,
               1);
    if (is_full(server, admission))
        close(fd);
    else
        connection_open(least_loaded(server), fd, client, kind, admission);
}

/* The listener stays readable, so trying again at once would spin. */
static void pause_accepting(struct server *server, struct listener *listener, int number)
{
    if (!server->is_short_of_descriptors) {
        struct error err;
        error_errno(&err, number, "cannot accept connections on %s", listener->address.text);
        log_error("%s; clients wait until some close", err.message);
    }
    server->is_short_of_descriptors = true;
    event_del(&listener->event);
    timer_start(&server->accept_pause, ACCEPT_PAUSE_MS);
}

static void accept_waiting(struct server *server, struct listener *listener, size_t most)
{
    for (size_t i = 0; i < most; i++) {
        union socket_address client = {0};
        socklen_t size = sizeof client;
        int fd = accept4(listener->fd, &client.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            admit(server, fd, &client, listener->address.kind);
        } else if (errno == EAGAIN) {
            server->is_short_of_descriptors = false;
            return;
        } else if (errno != ECONNABORTED && errno != EINTR) {
            pause_accepting(server, listener, errno);
            return;
        }
    }
}

static void on_listener(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct server *server = argument;
    for (size_t i = 0; i < server->listeners.count; i++)
        if (server->listeners.items[i].fd == fd)
            accept_waiting(server, &server->listeners.items[i], ACCEPTS_PER_TURN);
}

static void watch_listeners(struct timer *timer)
{
    struct server *server = CONTAINER_OF(timer, struct server, accept_pause);
    for (size_t i = 0; i < server->listeners.count; i++) {
        struct listener *listener = &server->listeners.items[i];
        if (listener->fd >= 0 && event_add(&listener->event, NULL) != 0)
            timer_start(timer, ACCEPT_PAUSE_MS);
    }
}

static void prepare_accepting(void *argument)
{
    struct server *server = argument;
    timer_init(&server->accept_pause, server->acceptor, watch_listeners);
    for (size_t i = 0; i < server->listeners.count; i++) {
        struct listener *listener = &server->listeners.items[i];
        event_assign(&listener->event, loop_base(server->acceptor), listener->fd,
                     EV_READ | EV_PERSIST, on_listener, server);
    }
}

static void begin_accepting(void *argument)
{
    struct server *server = argument;
    watch_listeners(&server->accept_pause);
}

/* Clients in the backlog believe that they are connected, so they are served. */
static void close_data_listeners(void *argument)
{
    struct server *server = argument;
    for (size_t i = 0; i < server->listeners.count; i++) {
        struct listener *listener = &server->listeners.items[i];
        if (listener->address.kind == LISTENER_ADMIN)
            continue;
        if (event_pending(&listener->event, EV_READ, NULL))
            accept_waiting(server, listener, server->allowances[ADMITTED_CLIENT]);
        event_del(&listener->event);
        listener_close(listener);
    }
}

static void end_accepting(void *argument)
{
    struct server *server = argument;
    timer_stop(&server->accept_pause);
    for (size_t i = 0; i < server->listeners.count; i++)
        event_del(&server->listeners.items[i].event);
}

/* Starting and stopping */

static size_t connections_that_fit(uint64_t wanted)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0)
        return wanted;
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}) == 0)
        files.rlim_cur = files.rlim_max;
    size_t fit = files.rlim_cur - min_u64(files.rlim_cur / 2, RESERVED_DESCRIPTORS);
    if (fit < wanted)
        log_warn("the limit on open files leaves room for %zu connections, fewer than "
                 "max_connections; raise it with ulimit -n or LimitNOFILE",
                 fit);
    return min_u64(fit, wanted);
}

static bool start_loops(struct server *server, struct error *err)
{
    size_t wanted = server->site.settings->workers;
    server->workers = calloc(wanted, sizeof(struct worker *));
    if (!server->workers)
        return error_no_memory(err);
    for (; server->worker_count < wanted; server->worker_count++) {
        struct worker *worker = worker_create(&server->site, server->worker_count, err);
        if (!worker)
            return false;
        server->workers[server->worker_count] = worker;
    }
    server->acceptor = loop_create("accept", err);
    if (!server->acceptor)
        return false;
    loop_call(server->acceptor, prepare_accepting, server);
    return true;
}

static bool set_up(struct server *server, const struct settings *settings, struct error *err)
{
    http1_parser_init();
    server->allowances[ADMITTED_CLIENT] = connections_that_fit(settings->max_connections);
    server->allowances[ADMITTED_ADMIN] = ADMIN_CONNECTIONS;
    server->allowances[ADMITTED_REFUSED] = REFUSED_CONNECTIONS;
    if (settings->tls_listen.count > 0) {
        server->site.tls = tls_context_create(settings, err);
        if (!server->site.tls)
            return false;
    }
    if (!listeners_open(&server->listeners, settings, err))
        return false;
    if (settings->access_log) {
        server->site.access_log = access_log_open(settings->access_log, settings->log_format, err);
        if (!server->site.access_log)
            return false;
    }
    return start_loops(server, err);
}

struct server *server_create(const struct settings *settings, server_handler *handler,
                             void *context, struct error *err)
{
    struct server *server = calloc(1, sizeof *server);
    if (!server) {
        error_no_memory(err);
        return NULL;
    }
    server->site.settings = settings;
    server->site.handler = handler;
    server->site.context = context;
    if (!set_up(server, settings, err)) {
        server_destroy(server);
        return NULL;
    }
    return server;
}

bool server_start(struct server *server, struct error *err)
{
    if (server->draining || server->stopped)
        return error_set(err, ERROR_INVALID, "the server is already stopping");
    loop_call(server->acceptor, begin_accepting, server);
    return true;
}

const struct server_address *server_address(const struct server *server, size_t index)
{
    return index < server->listeners.count ? &server->listeners.items[index].address : NULL;
}

bool server_reopen_log(struct server *server, struct error *err)
{
    return !server->site.access_log || access_log_reopen(server->site.access_log, err);
}

void server_drain(struct server *server)
{
    if (server->draining || server->stopped)
        return;
    server->draining = true;
    loop_call(server->acceptor, close_data_listeners, server);
    for (size_t i = 0; i < server->worker_count; i++)
        worker_drain(server->workers[i]);
}

bool server_is_drained(const struct server *server)
{
    for (size_t i = 0; i < ADMISSION_COUNT; i++)
        if (server->site.connections[i] > 0)
            return false;
    return server->draining;
}

void server_stop(struct server *server)
{
    if (server->stopped)
        return;
    server->stopped = true;
    if (server->acceptor) {
        loop_call(server->acceptor, end_accepting, server);
        loop_stop(server->acceptor);
    }
    for (size_t i = 0; i < server->listeners.count; i++)
        listener_close(&server->listeners.items[i]);
    for (size_t i = 0; i < server->worker_count; i++)
        worker_stop(server->workers[i]);
}

void server_destroy(struct server *server)
{
    if (!server)
        return;
    server_stop(server);
    loop_destroy(server->acceptor);
    for (size_t i = 0; i < server->worker_count; i++)
        worker_destroy(server->workers[i]);
    access_log_close(server->site.access_log);
    tls_context_destroy(server->site.tls);
    free((void *)server->workers);
    free(server);
}

bool server_check_tls(const struct settings *settings, struct error *err)
{
    if (settings->tls_listen.count == 0)
        return true;
    struct tls_context *context = tls_context_create(settings, err);
    bool is_usable = context != NULL;
    tls_context_destroy(context);
    return is_usable;
}

/* Reloading */

/* How long one worker that is stuck may keep the others from serving. */
#define PAUSE_LIMIT_MS 3000

struct server_change {
    struct tls_context *running, *other; /* NULL without a TLS listener. */
    void (*meanwhile)(void *);
    void *state;
};

static void switch_over(void *state)
{
    const struct server_change *change = state;
    if (change->other)
        tls_context_exchange(change->running, change->other);
    change->meanwhile(change->state);
}

bool server_reload(struct server *server, const struct settings *settings,
                   void (*meanwhile)(void *), void *state, struct error *err)
{
    struct loop **loops = calloc(server->worker_count, sizeof(struct loop *));
    if (!loops)
        return error_no_memory(err);
    for (size_t i = 0; i < server->worker_count; i++)
        loops[i] = server->workers[i]->loop;
    struct server_change change = {server->site.tls, NULL, meanwhile, state};
    bool ok = (!change.running || (change.other = tls_context_create(settings, err))) &&
              pause_loops(loops, server->worker_count, PAUSE_LIMIT_MS, switch_over, &change, err);
    tls_context_destroy(change.other);
    free(loops);
    return ok;
}
