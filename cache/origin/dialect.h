/* What sets a kind of HTTP origin, such as S3, apart from a plain server. It shapes attempts at the
 * authority alone, since mirrors are plain servers. All but `list` and `close` is called on the
 * origin's loop, and any of it may be NULL. */
#ifndef CACHE_ORIGIN_DIALECT_H
#define CACHE_ORIGIN_DIALECT_H

#include "cache/origin/exchange.h"

/* Lives inside its implementation. */
struct dialect {
    /* In place of http_probe() and http_fetch_from_stream(). */
    void (*look_up)(struct http_origin *http, struct lookup *lookup);
    void (*fetch_stream)(struct http_origin *http, struct fill *fill);

    /* Before each attempt. VERDICT_AGAIN puts it off for errand->delay_ms, and a failure stands in
     * for it. */
    enum verdict (*admit)(struct errand *errand);
    /* Writes the URL of the errand's object. */
    void (*locate)(struct errand *errand, struct buffer *url);
    /* Adds credentials for a request to that URL, or to one on the same server that it led to. */
    bool (*authorize)(struct errand *errand, struct transfer *transfer, const char *url,
                      struct error *err);
    /* May change what the head of a reply is taken to say, before the errand sees it. */
    void (*amend)(struct errand *errand, struct http_reply *reply);
    /* Has the last word on a reply that would lead to VERDICT_FOLLOW or to a failure, and may
     * reword errand->error. `body` is the start of one that is not the object's. */
    enum verdict (*judge)(struct errand *errand, enum verdict verdict, struct text body);

    /* Whether it holds work that has no errand at the moment. */
    bool (*is_busy)(struct http_origin *http);
    /* As in struct source. `stop` is called again once the loop has stopped. */
    void (*stop)(struct http_origin *http);
    bool (*list)(struct dialect *dialect, struct listing *listing, struct error *err);
    /* Frees it, once every errand has ended. */
    void (*close)(struct dialect *dialect);
};

/* For the attempt under way. Never NULL. */
const struct dialect *errand_dialect(const struct errand *errand);

#endif
