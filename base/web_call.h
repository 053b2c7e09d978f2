/* One HTTP request whose whole reply is kept in memory. It follows no redirect. It blocks: never
 * make one on an event loop. For one thread at a time. */
#ifndef BASE_WEB_CALL_H
#define BASE_WEB_CALL_H

#include <curl/curl.h>

#include "base/buffer.h"
#include "base/cancel.h"

/* Set the first group, zero the rest, and end with web_call_free(). It may be made again, over the
 * same connection. */
struct web_call {
    const char *method; /* NULL is GET, or POST with a form. */
    const char *url;
    struct text headers; /* Lines of "Name: value". */
    const char *form;    /* Or NULL. */
    const char *ca_file; /* NULL for the system's. */
    bool shuns_proxies;
    uint64_t connect_ms, stall_ms; /* The whole call may take ten times as long as a stall. */
    size_t body_max;
    const struct cancel *cancel;

    int status;
    struct buffer body;
    bool is_hopeless; /* After a failure: another try would fail too. */

    CURLM *multi;
    CURL *easy;
};

/* True if a whole reply came, whatever its status. */
bool web_call_make(struct web_call *call, struct error *err);
/* Of the reply, or absent. Valid until the next call of any of these. */
struct text web_call_header(const struct web_call *call, const char *name);
/* Wipes the body, which may hold secrets. */
void web_call_free(struct web_call *call);

/* Appends each line that is not empty. False if memory runs out. */
bool header_lines_append(struct curl_slist **list, struct text lines);

#endif
