/* An origin that is a prefix of an S3 bucket. A thread of its own keeps its credentials fresh. */
#ifndef CACHE_ORIGIN_S3_H
#define CACHE_ORIGIN_S3_H

#include "cache/origin/origin.h"

/* The source closes itself. On failure returns NULL and fills err. */
struct source *s3_source_open(struct origin *origin, const struct origin_settings *settings,
                              struct error *err);

#endif
