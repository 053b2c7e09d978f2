/* The inside of a bucket, for this folder alone. */
#ifndef BASE_S3_BUCKET_STATE_H
#define BASE_S3_BUCKET_STATE_H

#include <pthread.h>

#include "base/s3/bucket.h"
#include "base/s3/sigv4.h"

struct s3_bucket {
    char name[S3_BUCKET_SIZE];
    bool is_virtual, is_discreet;
    struct buffer root; /* Its URL; empty at AWS, where that follows the region. */
    char first_region[S3_REGION_SIZE];
    const char *ca_file;
    char *const *headers;
    size_t header_count;
    struct keyring *keyring;
    _Atomic int64_t clock_offset; /* Seconds by which the store is ahead. */

    pthread_mutex_t lock; /* Guards the region. */
    char region[S3_REGION_SIZE];
};

#endif
