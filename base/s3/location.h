/* s3://BUCKET/KEY as users type it. No I/O. Any thread. */
#ifndef BASE_S3_LOCATION_H
#define BASE_S3_LOCATION_H

#include "base/error.h"
#include "base/text.h"

#define S3_BUCKET_SIZE 256
#define S3_REGION_SIZE 64

/* Borrows from the URL. The key may be empty, and is taken as it stands: '%' escapes nothing. */
struct s3_location {
    struct text bucket, key;
};

enum s3_addressing {
    S3_ADDRESSING_AUTO,
    S3_ADDRESSING_PATH,
    S3_ADDRESSING_VIRTUAL,
};

/* These fail with ERROR_INVALID. */
bool s3_location_parse(struct text url, struct s3_location *location, struct error *err);
bool s3_addressing_parse(struct text name, enum s3_addressing *addressing, struct error *err);
/* A region becomes part of a host's name. */
bool s3_region_check(struct text region, struct error *err);

#endif
