/* The request that an errand sends to an HTTP origin. For the origin's loop. */
#ifndef CACHE_ORIGIN_HTTP_REQUEST_H
#define CACHE_ORIGIN_HTTP_REQUEST_H

#include "cache/origin/exchange.h"

/* Opens the transfer with the origin's options and headers: for the errand's path at the endpoint,
 * or for `location` if the endpoint redirected there. Close it whether or not this succeeds. */
bool http_request_open(struct transfer *transfer, struct errand *errand,
                       const struct endpoint *endpoint, const char *location, struct error *err);

/* Where a redirect leads, for the caller to free; NULL, with err filled, if it may not be followed.
 */
char *http_request_redirect(const struct transfer *transfer, struct error *err);

#endif
