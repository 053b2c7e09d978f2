/* The one place that knows which library parses HTTP/1 heads. Where a head or a body ends is not
 * left to it: see http1_framing.h. Any thread. */
#ifndef SERVER_HTTP_HTTP1_PARSER_H
#define SERVER_HTTP_HTTP1_PARSER_H

#include "server/http/exchange.h"

struct http1_head {
    unsigned major, minor;
    bool keep_alive;
};

/* Once, before any other thread parses. */
void http1_parser_init(void);
/* False if no request starts like this. Looks at a few bytes only. */
bool http1_could_start_request(struct text start);
/* Sets the exchange's method, target and headers, which point into `bytes`. Those must live
 * as long as it does, and are changed. On failure it has refused the request. */
bool http1_parse_head(struct exchange *exchange, char *bytes, size_t length,
                      struct http1_head *head);

#endif
