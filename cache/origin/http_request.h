/* The request that an errand sends to an HTTP origin. For the origin's loop. */
#ifndef CACHE_ORIGIN_HTTP_REQUEST_H
#define CACHE_ORIGIN_HTTP_REQUEST_H

#include "cache/origin/exchange.h"

/* Opens the transfer with the origin's options and headers: for the errand's path at the endpoint,
 * or for `location` if that has a URL. Close it whether or not this succeeds. */
bool http_request_open(struct transfer *transfer, struct errand *errand,
                       const struct endpoint *endpoint, const struct redirect *location,
                       struct error *err);

/* Finds where a redirect leads; the caller frees the URL. Fails if it may not be followed. */
bool http_request_redirect(const struct transfer *transfer, struct redirect *out,
                           struct error *err);

#endif
