/* The listeners, and the event loops that serve their connections.
 * For the thread that created the server; none of these may be called on one of its loops. */
#ifndef SERVER_HTTP_SERVER_H
#define SERVER_HTTP_SERVER_H

#include "config/settings.h"
#include "server/http/request.h"

#define ADDRESS_TEXT_SIZE 72

struct server;

enum listener_kind {
    LISTENER_CLEARTEXT, /* listen */
    LISTENER_TLS,       /* tls_listen */
    LISTENER_ADMIN,     /* admin_listen */
};

struct server_address {
    enum listener_kind kind;
    uint16_t port;                /* As bound, so never 0. */
    char text[ADDRESS_TEXT_SIZE]; /* "127.0.0.1:8470" or "[::1]:8470". */
};

/* Runs on the request's loop. `listener` is the kind that the request came to. */
typedef void server_handler(void *context, struct request *request, enum listener_kind listener);

/* Binds every address, loads the certificate, opens the access log and starts the loops. Clients
 * wait in the backlog until server_start(). Borrows the settings. The caller owns the result; on
 * failure returns NULL and fills err. */
struct server *server_create(const struct settings *settings, server_handler *handler,
                             void *context, struct error *err);
/* Begins to accept connections, and so to call the handler. */
bool server_start(struct server *server, struct error *err);

/* The index-th bound address, in the order of the kinds above; NULL past the last. */
const struct server_address *server_address(const struct server *server, size_t index);
/* Opens the access log anew, after it was rotated. On failure the old file stays in use. */
bool server_reopen_log(struct server *server, struct error *err);

/* Loads the certificate anew. Then holds every worker between two of its tasks, while it puts that
 * in place and calls `meanwhile`, which must not block. On failure does neither. Blocks. */
bool server_reload(struct server *server, const struct settings *settings,
                   void (*meanwhile)(void *), void *state, struct error *err);

/* Stops listening, but for the admin listeners; closes idle connections and sends GOAWAY. Replies
 * go on for shutdown_timeout and are then cut off. Returns at once. */
void server_drain(struct server *server);
/* Whether a drain has ended, so that no connection is left. Poll it while watching for signals. */
bool server_is_drained(const struct server *server);
/* Cuts off whatever is left, which runs every request's cleanup, and stops the loops. Posting to
 * them stays harmless, so stop the rest of the node between this and server_destroy(). */
void server_stop(struct server *server);
/* Stops the server if need be. Accepts NULL. */
void server_destroy(struct server *server);

/* Any thread. Checks tls_cert and tls_key as server_create() would, and binds nothing. */
bool server_check_tls(const struct settings *settings, struct error *err);

#endif
