/* The three things that are asked of an HTTP origin. For its loop. Each ends what it is given. */
#ifndef CACHE_ORIGIN_ERRANDS_H
#define CACHE_ORIGIN_ERRANDS_H

#include "cache/origin/exchange.h"

/* Finds a name's version by asking for its first chunk: one round trip for a small object, and
 * no need for HEAD. */
void http_probe(struct http_origin *http, struct lookup *lookup);

/* Fetches a fill of an ACCESS_RANGES version. */
void http_fetch_range(struct http_origin *http, struct fill *fill);

/* Fetches a fill of any other version, from a stream of the whole object. */
void http_fetch_from_stream(struct http_origin *http, struct fill *fill);
/* Makes a stream of the reply that a probe is receiving, which began with `start`. It takes over
 * `first_fill`, which may be NULL, and the exchange. NULL, having taken nothing, if memory runs
 * out. */
struct errand *http_stream_take_over(struct errand *probe, struct version *version,
                                     struct fill *first_fill, struct text start);

/* For a reply to a request for a known version: goes on only if the reply is of that version. */
enum verdict errand_check_version(struct errand *errand, const struct http_reply *reply,
                                  const struct version *version);
/* Decodes a body that comes compressed although that was not asked for. */
void errand_accept_encodings(struct transfer *transfer);
/* Ends a fill with an errand's failure. */
void errand_fail_fill(struct fill *fill, const struct error *failure);

#endif
