/* Listening sockets, from the addresses in the settings. */
#ifndef SERVER_HTTP_LISTENER_H
#define SERVER_HTTP_LISTENER_H

#include <netinet/in.h>
#include <sys/socket.h>

#include "server/http/server.h"

/* A host name may stand for several addresses. */
#define MOST_LISTENERS 128

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct listener {
    int fd; /* Or -1. */
    struct server_address address;
    union socket_address socket_address;
    const struct address *setting;
    struct event event; /* Its owner's. */
};

struct listeners {
    size_t count;
    struct listener items[MOST_LISTENERS];
};

/* May block on a name look-up. Start from zeroes, and close each listener even on failure. */
bool listeners_open(struct listeners *listeners, const struct settings *settings,
                    struct error *err);
/* Accepts a closed one. */
void listener_close(struct listener *listener);

/* Whether every address that it stands for is loopback. Blocks on a name look-up, and is true if
 * that fails, as nothing can be bound then. */
bool address_is_loopback(const struct address *setting);

/* Any thread. */
bool socket_address_is_loopback(const union socket_address *address);
struct text socket_address_format(const union socket_address *address,
                                  char out[static ADDRESS_TEXT_SIZE]);

#endif
