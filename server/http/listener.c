#include "server/http/listener.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <unistd.h>

/* The kernel lowers this to net.core.somaxconn. */
#define BACKLOG 65535

static const char *const flags[] = {[LISTENER_CLEARTEXT] = "--listen",
                                    [LISTENER_TLS] = "--tls-listen",
                                    [LISTENER_ADMIN] = "--admin-listen"};

static bool is_v6(const union socket_address *address)
{
    return address->any.sa_family == AF_INET6;
}

static uint16_t port_of(const union socket_address *address)
{
    return ntohs(is_v6(address) ? address->v6.sin6_port : address->v4.sin_port);
}

static void set_port(union socket_address *address, uint16_t port)
{
    *(is_v6(address) ? &address->v6.sin6_port : &address->v4.sin_port) = htons(port);
}

bool socket_address_is_loopback(const union socket_address *address)
{
    const struct in6_addr *v6 = &address->v6.sin6_addr;
    if (!is_v6(address))
        return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(v6) ||
           (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == IN_LOOPBACKNET);
}

struct text socket_address_format(const union socket_address *address,
                                  char out[static ADDRESS_TEXT_SIZE])
{
    char host[INET6_ADDRSTRLEN] = "";
    bool v6 = is_v6(address);
    inet_ntop(address->any.sa_family,
              v6 ? (const void *)&address->v6.sin6_addr : (const void *)&address->v4.sin_addr, host,
              sizeof host);
    snprintf(out, ADDRESS_TEXT_SIZE, "%s%s%s:%u", v6 ? "[" : "", host, v6 ? "]" : "",
             port_of(address));
    return text_of(out);
}

static void add_found(struct listeners *listeners, const struct address *setting,
                      enum listener_kind kind, const struct addrinfo *found)
{
    struct listener listener = {.fd = -1, .address.kind = kind, .setting = setting};
    memcpy(&listener.socket_address, found->ai_addr,
           min_u64(found->ai_addrlen, sizeof listener.socket_address));
    set_port(&listener.socket_address, setting->port);
    socket_address_format(&listener.socket_address, listener.address.text);
    for (size_t i = 0; i < listeners->count; i++) {
        const struct listener *other = &listeners->items[i];
        if (other->setting == setting && strcmp(other->address.text, listener.address.text) == 0)
            return;
    }
    listeners->items[listeners->count++] = listener;
}

/* As getaddrinfo(). */
static int look_up(const struct address *setting, struct addrinfo **all)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_PASSIVE};
    return getaddrinfo(setting->host, "0", &hints, all);
}

bool address_is_loopback(const struct address *setting)
{
    struct addrinfo *all;
    if (look_up(setting, &all) != 0)
        return true;
    bool is_loopback = true;
    for (const struct addrinfo *found = all; found; found = found->ai_next) {
        union socket_address address = {0};
        memcpy(&address, found->ai_addr, min_u64(found->ai_addrlen, sizeof address));
        is_loopback = is_loopback && socket_address_is_loopback(&address);
    }
    freeaddrinfo(all);
    return is_loopback;
}

static bool resolve(struct listeners *listeners, const struct address *setting,
                    enum listener_kind kind, struct error *err)
{
    struct addrinfo *all;
    int status = look_up(setting, &all);
    if (status != 0)
        return error_set(err, ERROR_SYSTEM, "cannot look up the host %s in %s: %s", setting->host,
                         flags[kind], gai_strerror(status));
    const struct addrinfo *found = all;
    for (; found && listeners->count < MOST_LISTENERS; found = found->ai_next)
        add_found(listeners, setting, kind, found);
    bool all_fit = !found;
    freeaddrinfo(all);
    return all_fit || error_set(err, ERROR_LIMIT, "more than %d addresses to listen on in %s",
                                MOST_LISTENERS, flags[kind]);
}

/* [::] takes IPv4 clients too, unless that would collide with an IPv4 address that is listed. */
static bool port_has_v4(const struct listeners *listeners, uint16_t port)
{
    for (size_t i = 0; i < listeners->count; i++) {
        const union socket_address *address = &listeners->items[i].socket_address;
        if (port != 0 && !is_v6(address) && port_of(address) == port)
            return true;
    }
    return false;
}

static bool set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof value) == 0;
}

/* Without SO_REUSEPORT, so that a second node on the port fails instead of taking half the
 * clients. Accepted sockets inherit TCP_NODELAY. Returns 0 or an errno. */
static int bind_listener(struct listener *listener, bool v6_only)
{
    union socket_address *address = &listener->socket_address;
    socklen_t size = is_v6(address) ? sizeof address->v6 : sizeof address->v4;
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    listener->fd = fd;
    if (fd < 0 || !set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) ||
        !set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1) ||
        (is_v6(address) && !set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, v6_only)) ||
        bind(fd, &address->any, size) != 0 || listen(fd, BACKLOG) != 0 ||
        getsockname(fd, &address->any, &size) != 0) {
        int number = errno;
        listener_close(listener);
        return number;
    }
    listener->address.port = port_of(address);
    socket_address_format(address, listener->address.text);
    return 0;
}

static bool cannot_listen(const struct listener *listener, int number, struct error *err)
{
    const char *remedy = number == EADDRINUSE ? "stop the program that has the port, or change"
                         : number == EACCES   ? "choose a port from 1024 up in"
                                              : "choose an address of this machine in";
    char scratch[128];
    return error_set(err, ERROR_SYSTEM, "cannot listen on %s: %s; %s %s", listener->address.text,
                     strerror_r(number, scratch, sizeof scratch), remedy,
                     flags[listener->address.kind]);
}

/* Of a name's addresses, such as localhost's, those that this machine lacks are left out. */
static bool bind_all(struct listeners *listeners, struct error *err)
{
    const struct listener *last_bound = NULL;
    for (size_t i = 0; i < listeners->count; i++) {
        struct listener *listener = &listeners->items[i];
        bool follows_sibling = last_bound && last_bound->setting == listener->setting;
        bool precedes_sibling =
            i + 1 < listeners->count && listener[1].setting == listener->setting;
        if (follows_sibling)
            set_port(&listener->socket_address, last_bound->address.port);
        int number =
            bind_listener(listener, port_has_v4(listeners, port_of(&listener->socket_address)));
        bool is_lacking = number == EADDRNOTAVAIL || number == EAFNOSUPPORT;
        if (number == 0)
            last_bound = listener;
        else if (!is_lacking || !(follows_sibling || precedes_sibling))
            return cannot_listen(listener, number, err);
    }
    return true;
}

bool listeners_open(struct listeners *listeners, const struct settings *settings, struct error *err)
{
    const struct address_list *lists[] = {[LISTENER_CLEARTEXT] = &settings->listen,
                                          [LISTENER_TLS] = &settings->tls_listen,
                                          [LISTENER_ADMIN] = &settings->admin_listen};
    for (enum listener_kind kind = 0; kind < COUNT_OF(lists); kind++)
        for (size_t i = 0; i < lists[kind]->count; i++)
            if (!resolve(listeners, &lists[kind]->items[i], kind, err))
                return false;
    if (!bind_all(listeners, err))
        return false;

    size_t bound = 0;
    for (size_t i = 0; i < listeners->count; i++)
        if (listeners->items[i].fd >= 0)
            listeners->items[bound++] = listeners->items[i];
    listeners->count = bound;
    return true;
}

void listener_close(struct listener *listener)
{
    if (listener->fd >= 0)
        close(listener->fd);
    listener->fd = -1;
}
