/* AWS Signature Version 4 as S3 uses it, for those who sign and those who verify. No I/O and no
 * clock. Any thread. Times are in seconds since 1970. */
#ifndef BASE_S3_SIGV4_H
#define BASE_S3_SIGV4_H

#include "base/buffer.h"
#include "base/error.h"

#define SIGV4_TIME_SIZE 17 /* 20130524T000000Z */
#define SIGV4_EMPTY_PAYLOAD "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
#define SIGV4_SKEW_MAX ((int64_t)15 * 60)
#define SIGV4_EXPIRES_MAX ((uint64_t)7 * 24 * 3600)
#define SIGV4_PARAMETERS_MAX 64

struct sigv4_header {
    struct text name, value;
};

struct sigv4_request {
    struct text method;
    struct text path, query; /* As sent, so encoded. The query has no '?'; its '+' is a space. */
    const struct sigv4_header *headers; /* In any letter case. Host must be among them. */
    size_t header_count;
};

struct sigv4_signer {
    struct text access_key, secret, region;
};

struct text sigv4_format_time(int64_t seconds, char out[static SIGV4_TIME_SIZE]);

/* Appends the value of Authorization, which covers every header. They must be in lower case and in
 * order, with x-amz-content-sha256 and x-amz-date among them. */
bool sigv4_sign(const struct sigv4_request *request, const struct sigv4_signer *signer,
                struct buffer *out, struct error *err);

/* What a request says of its signature. It borrows from the request, and must not be copied. */
struct sigv4_claim {
    struct text access_key, region;
    struct text time, signed_headers, signature;
    bool is_presigned;
    int64_t signed_at, expires_at;
    char decoded[2048];
};

enum sigv4_outcome {
    SIGV4_OK,
    SIGV4_ABSENT,    /* The request has no such signature. */
    SIGV4_MALFORMED, /* S3 says AuthorizationHeaderMalformed or AuthorizationQueryParametersError.
                      */
    SIGV4_MISMATCH,  /* SignatureDoesNotMatch */
    SIGV4_SKEWED,    /* RequestTimeTooSkewed */
    SIGV4_EXPIRED,   /* AccessDenied */
    SIGV4_NO_MEMORY,
};

/* Both fill err unless they return SIGV4_OK. */

/* From the Authorization header or a presigned query. Then find the access key's secret. */
enum sigv4_outcome sigv4_read_claim(const struct sigv4_request *request, struct sigv4_claim *claim,
                                    struct error *err);
/* Takes any region. Does not compare a body with its hash. */
enum sigv4_outcome sigv4_verify(const struct sigv4_request *request,
                                const struct sigv4_claim *claim, struct text secret, int64_t now,
                                struct error *err);

#endif
