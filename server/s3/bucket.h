/* S3's operations on buckets: each origin is one, and so is `releases`. For the request's loop. */
#ifndef SERVER_S3_BUCKET_H
#define SERVER_S3_BUCKET_H

#include "server/routes/route.h"

/* Whether the path, without its first slash, names no object: "", "BUCKET" or "BUCKET/". */
static inline bool is_bucket_path(struct text rest)
{
    return rest.length == 0 || !memchr(rest.data, '/', rest.length - 1);
}

route_handler bucket_route;

#endif
