/* An origin that is an HTTP server, with its mirrors. It works on a loop of its own. */
#ifndef CACHE_ORIGIN_HTTP_H
#define CACHE_ORIGIN_HTTP_H

#include "cache/origin/origin.h"

struct dialect;

/* Takes over the dialect, which is NULL for a plain server. The source closes itself. On failure
 * returns NULL and fills err. */
struct source *http_source_open(struct origin *origin, const struct origin_settings *settings,
                                struct dialect *dialect, struct error *err);

#endif
