#include "server/access/signature.h"

#include "base/clock.h"
#include "base/s3/sigv4.h"

struct headers {
    struct sigv4_header items[SIGV4_PARAMETERS_MAX + 1];
    size_t count;
};

bool request_is_signed(const struct request *request)
{
    struct text authorization = request_header(request, TEXT("authorization"));
    for (struct text rest = request->query, pair; text_split(&rest, '&', &pair);)
        if (text_skip(&pair, TEXT("X-Amz-Algorithm=")) || text_skip(&pair, TEXT("AWSAccessKeyId=")))
            return true;
    return text_skip(&authorization, TEXT("AWS"));
}

static bool has_header(const struct headers *headers, struct text name)
{
    for (size_t i = 0; i < headers->count; i++)
        if (text_equals(headers->items[i].name, name))
            return true;
    return false;
}

static void take_headers(struct headers *headers, const struct request *request, struct text names)
{
    for (struct text name; text_split(&names, ';', &name);) {
        struct text value = request_header(request, name);
        if (value.data && !has_header(headers, name) && headers->count < COUNT_OF(headers->items))
            headers->items[headers->count++] = (struct sigv4_header){name, value};
    }
}

static bool explain(enum sigv4_outcome outcome, const struct sigv4_claim *claim, struct error *err)
{
    switch (outcome) {
    case SIGV4_ABSENT:
        return error_set(err, ERROR_INVALID,
                         "InvalidRequest: sign with AWS4-HMAC-SHA256; in boto3, give "
                         "Config(signature_version='s3v4'), and for the AWS CLI, run 'aws "
                         "configure set s3.signature_version s3v4'");
    case SIGV4_MALFORMED:
        return error_wrap(err, claim->is_presigned ? "AuthorizationQueryParametersError"
                                                   : "AuthorizationHeaderMalformed");
    case SIGV4_MISMATCH:
        return error_wrap(err, "SignatureDoesNotMatch");
    case SIGV4_SKEWED:
        return error_wrap(err, "RequestTimeTooSkewed");
    default:
        return outcome == SIGV4_OK;
    }
}

bool signature_check(const struct s3_keys *keys, const struct request *request, const char *origin,
                     struct error *err)
{
    /* Hashing a body would hold up the loop, and an unchecked one could be exchanged. */
    if (request->method == METHOD_POST)
        return error_set(err, ERROR_FORBIDDEN,
                         "an S3 signature admits GET and HEAD; send a bearer token with a POST");
    struct headers headers;
    headers.count = 0;
    take_headers(&headers, request, TEXT("authorization;x-amz-date"));
    struct sigv4_request sent = {request->method_name, request->path, request->query, headers.items,
                                 headers.count};
    struct sigv4_claim claim;
    if (!explain(sigv4_read_claim(&sent, &claim, err), &claim, err))
        return false;
    struct text secret = s3_keys_secret(keys, claim.access_key);
    if (!secret.data)
        return error_set(err, ERROR_FORBIDDEN,
                         "InvalidAccessKeyId: this access key is not one for origin %s", origin);
    headers.count = 0;
    take_headers(&headers, request, claim.signed_headers);
    take_headers(&headers, request, TEXT("x-amz-content-sha256"));
    sent.header_count = headers.count;
    int64_t now = clock_wall_ms() / (int64_t)SECOND_MS;
    return explain(sigv4_verify(&sent, &claim, secret, now, err), &claim, err);
}
