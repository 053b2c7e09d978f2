/* How to address one bucket, sign requests to it and understand its refusals. It learns the region
 * and the store's time from those. Shared by all threads. Only opening does I/O. */
#ifndef BASE_S3_BUCKET_H
#define BASE_S3_BUCKET_H

#include "base/buffer.h"
#include "base/s3/keyring.h"
#include "base/s3/location.h"

#define S3_HEADERS_MAX 32

struct s3_bucket;

struct s3_options {
    struct text bucket;
    const char *endpoint; /* NULL for AWS. */
    const char *region;   /* NULL for that of the environment or the profile, or else us-east-1. */
    enum s3_addressing addressing;
    const char *profile, *ca_file; /* Or NULL. */
    bool is_anonymous, asks_instance;
    bool is_discreet; /* Errors reach strangers, so they name no file, profile or account. */
    /* Lines that the caller adds to each request. Those of x-amz-* are signed, and an Authorization
     * turns signing off. */
    char *const *headers;
    size_t header_count;
};

/* Borrows all strings but the bucket, the endpoint and the region. Reads the shared files, and asks
 * no server. The caller owns the result; on failure returns NULL and fills err. */
struct s3_bucket *s3_bucket_open(const struct s3_options *options, struct error *err);
/* Accepts NULL. */
void s3_bucket_close(struct s3_bucket *bucket);

/* NULL if it signs nothing. Whoever sends requests keeps it refreshed. */
struct keyring *s3_bucket_keyring(const struct s3_bucket *bucket);
/* Appends the URL to which a slash and an encoded key, or a query, can be added. */
void s3_bucket_append_url(struct s3_bucket *bucket, struct buffer *url);
/* Appends the header lines that sign a GET of the URL, each with its '\n'; none if there are no
 * credentials. End them with secret_free(). */
bool s3_bucket_sign(struct s3_bucket *bucket, const char *url, struct buffer *lines,
                    struct error *err);

/* A reply that is no success. */
struct s3_refusal {
    int status;
    struct text region, date; /* The headers x-amz-bucket-region and Date. */
    struct text body;         /* Its start will do. */
};

/* What was put right for one request, so that each is tried once. Start from 0. */
enum s3_mending {
    S3_MENDED_REGION = 1,
    S3_MENDED_CLOCK = 2,
    S3_MENDED_KEYS = 4,
    S3_MENDED_ALL = 7,
};

enum s3_advice {
    S3_UNKNOWN, /* S3 has nothing to add to what the status means in HTTP. err is left alone. */
    S3_MENDED,  /* Ask again as soon as the keyring is ready. */
    S3_LATER,   /* Back off, and ask again. */
    S3_FINAL,
};

/* Fills err with the cause and the remedy; ERROR_NOT_FOUND is for a key or a version alone. After
 * S3_MENDED the message is empty, or says what was learned. Leaves other bits of *mended alone. */
enum s3_advice s3_bucket_judge(struct s3_bucket *bucket, const struct s3_refusal *refusal,
                               unsigned *mended, struct error *err);

#endif
