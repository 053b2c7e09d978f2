/* One request and its reply, the same for HTTP/1.1 and HTTP/2. Routes see nothing else.
 *
 * A request belongs to its connection and stays on that connection's loop. A handler gets it
 * once the body is complete, and answers at once or later, with exactly one of reply_send(),
 * reply_span() and reply_stream(). The request is freed after the reply ends or the client
 * leaves, and never from within a call declared here. No route reads the body of a METHOD_OTHER,
 * so such a request may come without it, and must be answered at once. */
#ifndef SERVER_HTTP_REQUEST_H
#define SERVER_HTTP_REQUEST_H

#include "base/loop.h"
#include "base/span.h"
#include "base/trace.h"
#include "cache/wake.h"

#define REPLY_LENGTH_UNKNOWN UINT64_MAX

enum method {
    METHOD_GET,
    METHOD_HEAD,
    METHOD_POST,
    METHOD_OTHER
};

/* The `route` label of the metrics. Those from ROUTE_OBJECT on also have a tier. */
enum route_kind {
    ROUTE_OTHER,
    ROUTE_ADMIN,
    ROUTE_PEER,
    ROUTE_OBJECT,
    ROUTE_ROWS,
    ROUTE_TENSORS,
};

/* Its texts live as long as it does. */
struct request {
    struct loop *loop;
    enum method method;
    struct text method_name;
    struct text path;  /* Starts with '/'; not decoded. */
    struct text query; /* After the '?'; not decoded; absent if there is none. */
    struct text body;
    struct trace trace;           /* Always has an id. */
    struct clearance *clearances; /* For routes; starts as NULL. */

    /* Routes set these before they reply, for the metrics. */
    enum route_kind route;
    enum tier tier; /* The farthest that the reply waited for. */
    bool has_tier;
};

/* The header of that lower-case name, repeats joined by ", "; or absent. "host" also gives
 * HTTP/2's :authority, or the host in an absolute target. */
struct text request_header(const struct request *request, struct text name);
/* Whether the client connected from a loopback address. */
bool request_is_local(const struct request *request);
/* Whether it came over TLS. */
bool request_is_secure(const struct request *request);
/* Whether it came to an admin listener. */
bool request_is_admin(const struct request *request);
/* The certificate whose key the client holds, which nobody has judged yet; or NULL. It belongs to
 * the connection. */
struct client_certificate *request_certificate(const struct request *request);

/* Zeroed, aligned memory that lives as long as the request, or NULL. */
void *request_alloc(struct request *request, size_t size);

/* Calls cleanup just before the request is freed, whether or not it was answered. That is the
 * place to cancel pending work. There is one per request: a second call replaces the first. */
void request_on_close(struct request *request, void (*cleanup)(void *state), void *state);

/* Adds a header to the coming reply. The name is lower-case and static; the value is copied, with
 * control characters replaced. Date, Server, X-Request-Id and framing headers are added for every
 * reply. If memory runs out, the reply is aborted rather than sent without the header. */
void reply_header(struct request *request, struct text name, struct text value);
/* Forgets the headers added so far, but for those before a call to reply_keep_headers(). */
void reply_clear_headers(struct request *request);
void reply_keep_headers(struct request *request);
/* Tells the access log, if there is one, which object the reply is made from. Copies the texts; the
 * ETag may be absent. It is forgotten with the headers. */
void reply_note_source(struct request *request, struct text origin, struct text path,
                       struct text etag);

/* Whatever the reply turns out to be, its Cache-Control will say `private`, and nothing that lets a
 * shared cache keep it. Nothing undoes this. */
void reply_make_private(struct request *request);
bool reply_is_private(const struct request *request);

/* Such as "Not Found". Any thread. */
const char *status_reason(int status);

/* For HEAD these three send the length and no body; for 204 and 304, neither. A producer is never
 * asked for a body that is empty or not sent. */

/* Copies the body. */
void reply_send(struct request *request, int status, struct text body);
/* Takes over the span's reference. */
void reply_span(struct request *request, int status, struct span body);

/* A body that is pulled as fast as the client takes it. It lives inside the route's state. */
struct producer {
    /* Asked for at most `limit` bytes. After FLOW_WAIT it is not asked until reply_resume().
     * FLOW_ERROR, or an end before the stated length, aborts the reply so that the client can
     * tell. Once the stated length was delivered it is not asked again. */
    enum flow (*pull)(struct producer *producer, size_t limit, struct span *out);
};

/* The producer is first asked later, not from within this call. */
void reply_stream(struct request *request, int status, uint64_t length, struct producer *producer);
/* Harmless if the producer is not being waited for. */
void reply_resume(struct request *request);

#endif
