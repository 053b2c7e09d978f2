#include "server/cluster/identity.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

/* Takes ":PORT" off the end. */
static bool take_port(struct text *text, uint16_t *port)
{
    const char *colon = memrchr(text->data, ':', text->length);
    if (!colon)
        return false;
    size_t before = (size_t)(colon - text->data);
    uint64_t number;
    if (!text_to_u64((struct text){colon + 1, text->length - before - 1}, &number) || number < 1 ||
        number > UINT16_MAX)
        return false;
    *port = (uint16_t)number;
    text->length = before;
    return true;
}

static bool parse_server(struct text text, struct dns_target *target)
{
    uint16_t port = 53;
    take_port(&text, &port);
    bool is_ipv6 = text_ends_with(text, TEXT("]")) && text_skip(&text, TEXT("["));
    text.length -= is_ipv6;
    char address[INET6_ADDRSTRLEN];
    struct in6_addr ignored;
    if (!text_copy(text, address, sizeof address) ||
        inet_pton(is_ipv6 ? AF_INET6 : AF_INET, address, &ignored) != 1)
        return false;
    snprintf(target->server, sizeof target->server, is_ipv6 ? "[%s]:%u" : "%s:%u", address, port);
    return true;
}

static bool parse_target(struct text rest, struct dns_target *target)
{
    target->tls = text_skip(&rest, TEXT("dns+https://"));
    if (!target->tls && !text_skip(&rest, TEXT("dns://")))
        return false;
    rest.length -= text_ends_with(rest, TEXT("/"));
    struct text server = {0};
    if (memchr(rest.data, '/', rest.length))
        text_split(&rest, '/', &server);
    return (server.length == 0 || parse_server(server, target)) &&
           take_port(&rest, &target->port) && rest.length > 0 &&
           text_copy(rest, target->name, sizeof target->name) &&
           strspn(target->name, NAME_CHARACTERS) == rest.length;
}

bool dns_target_parse(const char *setting, struct dns_target *target, struct error *err)
{
    *target = (struct dns_target){0};
    return parse_target(text_of(setting), target) ||
           error_set(err, ERROR_INVALID,
                     "--discover %.200s: write dns://NAME:PORT, with the port that nodes listen "
                     "on; dns+https://NAME:PORT for TLS; or dns://ADDRESS:PORT/NAME:PORT to ask "
                     "that DNS server",
                     setting);
}

static bool format_listener(const char *scheme, const struct address_list *listeners, char *url,
                            size_t size)
{
    for (size_t i = 0; i < listeners->count; i++) {
        const struct address *address = &listeners->items[i];
        const char *host = address->host;
        bool is_wildcard = !host || host[strspn(host, "0.:*")] == '\0';
        if (!is_wildcard && address->port != 0) {
            snprintf(url, size, strchr(host, ':') ? "%s://[%s]:%u" : "%s://%s:%u", scheme, host,
                     address->port);
            return true;
        }
    }
    return false;
}

static const char *own_url(const struct settings *settings, const char *id, char *room, size_t size)
{
    if (settings->advertise)
        return settings->advertise;
    for (size_t i = 0; i < settings->peer.count; i++)
        if (strcmp(settings->peer.items[i].id, id) == 0)
            return settings->peer.items[i].url;
    bool found = format_listener("http", &settings->listen, room, size) ||
                 format_listener("https", &settings->tls_listen, room, size);
    return found ? room : NULL;
}

bool identity_from_settings(const struct settings *settings, struct profile *self,
                            struct error *err)
{
    char host_name[MEMBER_NAME_MAX + 1] = "", url[MEMBER_URL_MAX + 1];
    gethostname(host_name, MEMBER_NAME_MAX);
    const char *id = settings->node_id ? settings->node_id : host_name;
    if (!profile_init(self, id, settings->zone, own_url(settings, id, url, sizeof url), err))
        return false;
    self->weight = (uint32_t)settings->weight;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    self->run = (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
    return true;
}
