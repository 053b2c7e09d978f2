/* A request and its reply as the protocols see them. For its connection's loop.
 * exchange.c holds the request's side and the memory, and reply.c the reply's side. */
#ifndef SERVER_HTTP_EXCHANGE_H
#define SERVER_HTTP_EXCHANGE_H

#include <stdalign.h>

#include "server/http/connection.h"

#define MOST_REQUEST_FIELDS 256
#define MOST_REPLY_FIELDS 64
/* A head or a body up to this size is always taken, however many large ones are in memory. */
#define SMALL_PART (4 * KIB)
#define LENGTH_UNKNOWN REPLY_LENGTH_UNKNOWN /* For requests too. */

struct field {
    struct field *next;
    struct text name, value;
};

struct fields {
    struct field *first, *last;
    size_t count;
};

struct reply_source {
    struct text object, etag;
};

struct exchange {
    struct request request;
    struct connection *connection;
    struct list link; /* The protocol's; or among the worker's spares. */
    struct list news; /* In the connection's, until the protocol has looked. */
    void (*cleanup)(void *state);
    void *cleanup_state;

    /* The request. */
    const char *version;
    struct text target;
    struct fields fields;
    size_t head_size;
    char made_id[TRACE_MADE_ID_LENGTH];
    char *body;
    size_t body_capacity;
    uint64_t body_expected; /* Or LENGTH_UNKNOWN. */
    size_t charged;         /* Against the limits on requests in memory. */
    bool body_is_own;       /* Not in the arena. */
    uint64_t began_ns;      /* With the turn that read it. */

    /* The reply. */
    int status;          /* 0 until there is one. */
    uint64_t replied_ns; /* 0 until its head is sealed. */
    struct fields reply_fields;
    struct fields kept_fields; /* The first of those, which an error reply has too. */
    uint64_t length;           /* To announce, or LENGTH_UNKNOWN. */
    uint64_t left;             /* To send, or LENGTH_UNKNOWN. */
    uint64_t delivered;
    const struct reply_source *source; /* Only for the access log; or NULL. */
    struct span held;
    struct producer *producer;
    struct reader *rereader; /* In place of `held`, once a slow client has had to give that up. */
    bool refused;            /* Answered before its end, which is not read. */
    bool damaged;            /* A header was lost, so the reply must be aborted. */
    bool is_private;
    bool waiting, aborted, complete;

    /* HTTP/2 only. */
    struct {
        int32_t id;
        bool request_ended, reply_submitted, has_literals, was_reset;
        uint64_t active_ms;
    } stream;

    /* An arena, which starts in `memory` and goes on in blocks. */
    char *free_at, *free_end;
    struct block *blocks;
    alignas(max_align_t) char memory[];
};

/* NULL if memory runs out. */
struct exchange *exchange_create(struct connection *connection, const char *version);
/* Runs the cleanup and writes the access log. */
void exchange_destroy(struct exchange *exchange);
/* Aligned, but not zeroed; or NULL. */
void *exchange_alloc(struct exchange *exchange, size_t size);

static inline struct exchange *exchange_of(struct request *request)
{
    return CONTAINER_OF(request, struct exchange, request);
}

/* Borrows both texts. False if memory runs out. */
bool fields_add(struct exchange *exchange, struct fields *fields, struct text name,
                struct text value);
struct text fields_find(const struct fields *fields, struct text name);

/* Building the request. When one of these fails, it has refused the request. */

/* Counts against the limits a head of which `size` bytes wait in the connection's input. */
bool exchange_await_head(struct exchange *exchange, size_t size);
/* Counts part of the head against the limits and returns a copy of it, or NULL. */
char *exchange_keep_head(struct exchange *exchange, struct text part);
/* The name is lower-case. Both texts live as long as the exchange. */
bool exchange_add_header(struct exchange *exchange, struct text name, struct text value);
/* Borrows the name. */
void exchange_set_method(struct exchange *exchange, struct text name);
/* Once the method, target and headers are set. */
bool exchange_end_head(struct exchange *exchange);
bool exchange_expects_continue(const struct exchange *exchange);
bool exchange_add_body(struct exchange *exchange, struct text part);
/* Calls the handler. */
void exchange_dispatch(struct exchange *exchange);

/* Replies with problem JSON, unless there is a reply already, and returns false. The detail must
 * hold no text from the client. */
bool exchange_refuse(struct exchange *exchange, int status, const char *format, ...)
    PRINTF_LIKE(3, 4);
bool exchange_refuse_slow(struct exchange *exchange);
bool exchange_refuse_for_memory(struct exchange *exchange);

/* Sending the reply. */

/* Adds the headers that every reply has. False, having aborted it, if it cannot be sent. */
bool exchange_seal_head(struct exchange *exchange);
/* The next bytes of the body, for the caller to release. After FLOW_WAIT, the exchange joins the
 * connection's news when there is more. After FLOW_ERROR, the caller makes the abort visible. */
enum flow exchange_pull(struct exchange *exchange, size_t limit, struct span *out);
/* For a reply that has waited that long for its client: see parking.h. */
void exchange_park_if_due(struct exchange *exchange, uint64_t waited_ms);

#endif
