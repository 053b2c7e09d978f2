#include "server/cluster/resolver.h"

#include <ares.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

#define TRIES 2

struct watched_socket {
    struct list link;
    struct event event;
};

struct resolver {
    struct loop *loop;
    const struct dns_target *target;
    resolver_callback *callback;
    void *state;
    ares_channel channel;
    struct list sockets;
    struct timer timer;
    bool is_looking;
};

static void arm_timer(struct resolver *resolver)
{
    struct timeval room;
    const struct timeval *wait = ares_timeout(resolver->channel, NULL, &room);
    if (wait)
        timer_start(&resolver->timer, (uint64_t)(wait->tv_sec * 1000 + wait->tv_usec / 1000 + 1));
    else
        timer_stop(&resolver->timer);
}

static void on_socket_ready(evutil_socket_t socket, short what, void *argument)
{
    struct resolver *resolver = argument;
    ares_process_fd(resolver->channel, what & EV_READ ? socket : ARES_SOCKET_BAD,
                    what & EV_WRITE ? socket : ARES_SOCKET_BAD);
    arm_timer(resolver);
}

static void on_timer(struct timer *timer)
{
    on_socket_ready(ARES_SOCKET_BAD, 0, CONTAINER_OF(timer, struct resolver, timer));
}

/* If memory runs out, the socket is not watched and the look-up times out. */
static void watch_socket(void *argument, ares_socket_t socket, int readable, int writable)
{
    struct resolver *resolver = argument;
    LIST_EACH (link, &resolver->sockets) {
        struct watched_socket *watched = CONTAINER_OF(link, struct watched_socket, link);
        if (event_get_fd(&watched->event) == socket) {
            event_del(&watched->event);
            list_remove(link);
            free(watched);
            break;
        }
    }
    struct watched_socket *watched = readable || writable ? calloc(1, sizeof *watched) : NULL;
    if (!watched)
        return;
    int events = EV_PERSIST | (readable ? EV_READ : 0) | (writable ? EV_WRITE : 0);
    event_assign(&watched->event, loop_base(resolver->loop), socket, (short)events, on_socket_ready,
                 resolver);
    event_add(&watched->event, NULL);
    list_append(&resolver->sockets, &watched->link);
}

static bool format_url(const struct dns_target *target, const struct ares_addrinfo_node *node,
                       struct address_url *url)
{
    char host[INET6_ADDRSTRLEN];
    if (getnameinfo(node->ai_addr, node->ai_addrlen, host, sizeof host, NULL, 0, NI_NUMERICHOST))
        return false;
    snprintf(url->text, sizeof url->text,
             node->ai_family == AF_INET6 ? "%s://[%s]:%u" : "%s://%s:%u",
             target->tls ? "https" : "http", host, target->port);
    return true;
}

static int compare_urls(const void *a, const void *b)
{
    return strcmp(((const struct address_url *)a)->text, ((const struct address_url *)b)->text);
}

/* Returns a status of c-ares. */
static int deliver(struct resolver *resolver, const struct ares_addrinfo_node *nodes)
{
    size_t count = 0, distinct = 0;
    for (const struct ares_addrinfo_node *node = nodes; node; node = node->ai_next)
        count++;
    struct address_url *urls = calloc(count + 1, sizeof *urls);
    if (!urls)
        return ARES_ENOMEM;
    count = 0;
    for (const struct ares_addrinfo_node *node = nodes; node; node = node->ai_next)
        count += format_url(resolver->target, node, &urls[count]);
    qsort(urls, count, sizeof *urls, compare_urls);
    for (size_t i = 0; i < count; i++)
        if (distinct == 0 || compare_urls(&urls[distinct - 1], &urls[i]) != 0)
            urls[distinct++] = urls[i];
    if (distinct > 0)
        resolver->callback(resolver->state, urls, distinct, NULL);
    free(urls);
    return distinct > 0 ? ARES_SUCCESS : ARES_ENODATA;
}

static void on_answer(void *argument, int status, int timeouts, struct ares_addrinfo *answer)
{
    (void)timeouts;
    struct resolver *resolver = argument;
    if (resolver->is_looking) {
        resolver->is_looking = false;
        if (status == ARES_SUCCESS)
            status = deliver(resolver, answer->nodes);
        if (status != ARES_SUCCESS) {
            struct error failure;
            error_set(&failure, ERROR_UPSTREAM, "look up %s: %s", resolver->target->name,
                      ares_strerror(status));
            resolver->callback(resolver->state, NULL, 0, &failure);
        }
    }
    if (answer)
        ares_freeaddrinfo(answer);
}

void resolver_look_up(struct resolver *resolver)
{
    if (resolver->is_looking)
        return;
    resolver->is_looking = true;
    /* Sorting would open a socket for every address. */
    const struct ares_addrinfo_hints hints = {
        .ai_flags = ARES_AI_NOSORT, .ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
    ares_getaddrinfo(resolver->channel, resolver->target->name, NULL, &hints, on_answer, resolver);
    arm_timer(resolver);
}

static int open_channel(struct resolver *resolver, uint64_t timeout_ms)
{
    static char dns_only[] = "b";
    const char *server = resolver->target->server;
    struct ares_options options = {.flags = ARES_FLAG_NOSEARCH,
                                   .lookups = dns_only,
                                   .timeout = (int)(timeout_ms / TRIES),
                                   .tries = TRIES,
                                   .sock_state_cb = watch_socket,
                                   .sock_state_cb_data = resolver};
    int given = ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB;
    if (server[0])
        given |= ARES_OPT_FLAGS | ARES_OPT_LOOKUPS;
#ifdef ARES_OPT_QUERY_CACHE
    given |= ARES_OPT_QUERY_CACHE; /* Later releases keep answers unless given a lifetime of 0. */
#endif
    int status = ares_init_options(&resolver->channel, &options, given);
    if (status == ARES_SUCCESS && server[0])
        status = ares_set_servers_ports_csv(resolver->channel, server);
    return status;
}

struct resolver *resolver_create(struct loop *loop, const struct dns_target *target,
                                 uint64_t timeout_ms, resolver_callback *callback, void *state,
                                 struct error *err)
{
    struct resolver *resolver = calloc(1, sizeof *resolver);
    if (!resolver) {
        error_no_memory(err);
        return NULL;
    }
    *resolver =
        (struct resolver){.loop = loop, .target = target, .callback = callback, .state = state};
    list_init(&resolver->sockets);
    timer_init(&resolver->timer, loop, on_timer);
    int status = open_channel(resolver, timeout_ms);
    if (status != ARES_SUCCESS) {
        error_set(err, ERROR_SYSTEM, "set up DNS: %s", ares_strerror(status));
        resolver_destroy(resolver);
        return NULL;
    }
    return resolver;
}

void resolver_destroy(struct resolver *resolver)
{
    if (!resolver)
        return;
    resolver->is_looking = false;
    if (resolver->channel)
        ares_destroy(resolver->channel); /* Reports each socket as closed. */
    timer_stop(&resolver->timer);
    free(resolver);
}
