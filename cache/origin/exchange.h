/* Gets errands done at an HTTP origin: queues them by priority within the connection limit, and
 * sees to redirects, mirrors, retries and time limits. Everything here is for the origin's loop. */
#ifndef CACHE_ORIGIN_EXCHANGE_H
#define CACHE_ORIGIN_EXCHANGE_H

#include "base/turns.h"
#include "cache/inbox.h"
#include "cache/origin/downstream.h"
#include "cache/origin/endpoints.h"
#include "cache/origin/http_reply.h"
#include "cache/origin/origin.h"

struct http_origin {
    struct source source;
    struct origin *origin;
    const struct origin_settings *settings; /* Those that it was opened with. */
    struct dialect *dialect;                /* NULL for a plain server. */
    struct loop *loop;
    struct inbox inbox;
    struct transfers *transfers;
    struct endpoints endpoints;
    struct downstream downstream;
    struct list streams;

    /* Exchanges: waiting for a connection, on one, and waiting out a delay. */
    struct turns turns;
    struct list running, resting;
    struct task dispatch;  /* Post it, from any thread, when priorities have changed. */
    struct task ask_again; /* Post it when a new node has appeared downstream. */
    struct timer tick;
};

/* What an errand makes of an attempt so far. */
enum verdict {
    VERDICT_GO_ON,
    VERDICT_PAUSE, /* From `body`: the same bytes come again soon, or on errand_resume(). */
    VERDICT_DONE,
    VERDICT_AGAIN,   /* Ask again, after delay_ms. This is no failure. */
    VERDICT_FOLLOW,  /* The reply is a redirect. Never from an errand. */
    VERDICT_RETRY,   /* A failure that may pass. */
    VERDICT_REFUSED, /* This endpoint cannot do it. From the authority, that is final. */
};

/* Where a server has sent us. */
struct redirect {
    char *url;
    enum address_scope scope; /* That server's. */
};

struct errand;

/* Those that give a verdict fill errand->error for the two failures. */
struct errand_ops {
    enum priority (*priority)(struct errand *errand);
    /* Asked now and then. If true, `end` follows. May be NULL. */
    bool (*is_pointless)(struct errand *errand);
    /* Adds headers and options for an attempt. */
    void (*prepare)(struct errand *errand, struct transfer *transfer);
    /* For 2xx, 304 and 416; the exchange deals with other statuses. */
    enum verdict (*head)(struct errand *errand, const struct http_reply *reply);
    enum verdict (*body)(struct errand *errand, const uint8_t *data, size_t length);
    /* The whole body has come. */
    enum verdict (*complete)(struct errand *errand);
    /* Frees the errand. `failure` is NULL if it is done or pointless. */
    void (*end)(struct errand *errand, const struct error *failure);
};

/* Lives inside its owner, who sets the first group. */
struct errand {
    const struct errand_ops *ops;
    struct http_origin *http;
    struct text path;
    const struct version *version; /* Whose bytes it wants; NULL for a look-up. */
    const struct trace *trace;     /* errand_start() puts a copy here, which lasts until `end`. */

    bool fails_fast; /* No second try at any endpoint. */
    bool progressed; /* Set it when new bytes have come: failures then count from zero. */
    uint64_t delay_ms;
    bool is_anonymous;  /* It is sent without the origin's headers and credentials. */
    bool has_own_words; /* Its error goes on as it is, without the names of origin and object. */
    /* Set by a dialect's `admit`, and borrowed for that attempt: a redirect remembered from before.
     */
    struct redirect start;

    unsigned dialect_flags; /* The dialect's own. */
    bool is_at_own_server;  /* The attempt under way is at the endpoint's scheme, host and port. */
    struct exchange *exchange;
    struct error error;
};

void exchanges_init(struct http_origin *http);
/* Once the loop has stopped. Ends every errand with a failure. */
void exchanges_close(struct http_origin *http);
/* Whether errands that clients wait for are waiting for a connection. */
bool exchanges_are_crowded(const struct http_origin *http);
/* Whether it has no errand at all. */
bool exchanges_are_over(const struct http_origin *http);
/* Cuts short the delays of errands for this version. */
void exchanges_wake(struct http_origin *http, const struct version *version);

/* `end` may be called before this returns. */
void errand_start(struct errand *errand);
/* From `body`: the rest of the reply, and all else, goes to the successor. No `end` is called. */
void errand_hand_over(struct errand *errand, struct errand *successor);
/* Harmless if it is not paused. Not from within an errand's own calls. */
void errand_resume(struct errand *errand);

/* Of the attempt under way. */
const struct transfer *errand_transfer(const struct errand *errand);
bool errand_is_redirected(const struct errand *errand);
/* Whether it is at a mirror that is only a stand-in for the first. */
bool errand_is_at_later_mirror(const struct errand *errand);
bool errand_is_at_mirror(const struct errand *errand);

/* Sets errand->error and returns the verdict. */
enum verdict errand_fail(struct errand *errand, enum verdict verdict, enum error_kind kind,
                         const char *format, ...) PRINTF_LIKE(4, 5);

#endif
