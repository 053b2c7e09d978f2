/* Outgoing HTTP on an event loop, through libcurl. Everything here is for that loop's thread. */
#ifndef BASE_TRANSFER_H
#define BASE_TRANSFER_H

#include <curl/curl.h>

#include "base/confinement.h"
#include "base/loop.h"
#include "base/tcp_sample.h"
#include "base/text.h"
#include "base/trace.h"

struct transfers; /* The transfers of one loop, and their pool of connections. */

enum transfer_verdict {
    TRANSFER_CONTINUE,
    TRANSFER_PAUSE, /* The same bytes come again after transfer_resume(). */
    TRANSFER_STOP,  /* on_done follows with ERROR_CANCELLED. */
};

/* Lives inside its owner, who zeroes it and sets the callbacks. Inside on_body no transfer may be
 * started, resumed or closed; inside on_done any may. */
struct transfer {
    enum transfer_verdict (*on_body)(struct transfer *transfer, const uint8_t *data, size_t length);
    /* Called once per start, never from within transfer_start(). `failure` is NULL if a whole
     * reply arrived, whatever its status. Status and headers stay readable until closing. */
    void (*on_done)(struct transfer *transfer, const struct error *failure);

    CURL *easy; /* Between opening and starting, set further options here. */
    CURLcode result;
    struct transfers *owner;
    struct curl_slist *headers;
    bool out_of_memory, running, has_whole_head;
    struct confinement confinement; /* For the owner to apply between opening and starting. */
    char detail[CURL_ERROR_SIZE];
};

/* Keeps up to idle_connections open for reuse. On failure returns NULL and fills err. */
struct transfers *transfers_create(struct loop *loop, size_t idle_connections, struct error *err);
/* Before the first transfer. Has their connections sampled for the metrics. */
void transfers_sample(struct transfers *transfers, enum tcp_remote remote);
/* Close every transfer first. Accepts NULL. */
void transfers_destroy(struct transfers *transfers);

/* Prepares a GET over HTTP/1.1, with verified TLS, no redirects and no time limit. Copies url.
 * Close the transfer whether or not this succeeds. */
bool transfer_open(struct transfer *transfer, struct transfers *owner, const char *url,
                   struct error *err);
/* Adds a "Name: value" line. A failure shows in transfer_start(). */
void transfer_add_header(struct transfer *transfer, const char *format, ...) PRINTF_LIKE(2, 3);
/* Says on whose behalf the request is made. Accepts NULL. */
void transfer_add_trace(struct transfer *transfer, const struct trace *trace);
bool transfer_start(struct transfer *transfer, struct error *err);
/* May call on_body before it returns. */
void transfer_resume(struct transfer *transfer);
/* Stops the transfer with no further callback. It can be opened again. Accepts a closed one. */
void transfer_close(struct transfer *transfer);

/* Of the last reply; 0 if there is none. */
int transfer_status(const struct transfer *transfer);
/* The index-th header of that name in the last reply, or absent. Valid until closing. */
struct text transfer_header(const struct transfer *transfer, const char *name, size_t index);

#endif
