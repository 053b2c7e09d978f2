/* What S3's error replies mean, and what can be done about them. */
#include <curl/curl.h>
#include <inttypes.h>

#include "base/clock.h"
#include "base/s3/bucket_state.h"
#include "base/s3/xml.h"

/* Less is taken for the time that replies spend on the way. */
#define CLOCK_NEWS_SECONDS 30

struct hearing {
    struct s3_bucket *bucket;
    const struct s3_refusal *refusal;
    unsigned *mended;
    struct error *err;
    char code[64];
};

/* The list has a space on both sides of each. */
static bool code_is_among(const struct hearing *hearing, const char *codes)
{
    const char *found = hearing->code[0] ? strstr(codes, hearing->code) : NULL;
    return found && found > codes && found[-1] == ' ' && found[strlen(hearing->code)] == ' ';
}

static enum s3_advice advise(struct hearing *hearing, enum s3_advice advice, enum error_kind kind,
                             const char *remedy)
{
    error_set(hearing->err, kind, "S3 answered %d%s%s%s%s", hearing->refusal->status,
              hearing->code[0] ? " " : "", hearing->code, remedy[0] ? ": " : "", remedy);
    return advice;
}

/* True, with an empty message, the first time for a request. */
static bool may_mend(struct hearing *hearing, enum s3_mending what)
{
    bool is_first = !(*hearing->mended & what);
    *hearing->mended |= what;
    *hearing->err = (struct error){.kind = ERROR_UPSTREAM};
    return is_first;
}

static enum s3_advice hear_region(struct hearing *hearing, const char *region)
{
    struct s3_bucket *bucket = hearing->bucket;
    if (may_mend(hearing, S3_MENDED_REGION)) {
        pthread_mutex_lock(&bucket->lock);
        if (strcmp(bucket->region, region) != 0)
            error_set(hearing->err, ERROR_UPSTREAM, "the bucket is in the region %s, not %s",
                      region, bucket->region);
        text_copy(text_of(region), bucket->region, S3_REGION_SIZE);
        pthread_mutex_unlock(&bucket->lock);
        return S3_MENDED;
    }
    struct error remedy;
    error_set(&remedy, ERROR_UPSTREAM, "the bucket is in the region %s; give its endpoint", region);
    return advise(hearing, S3_FINAL, ERROR_UPSTREAM, remedy.message);
}

static bool names_region(const struct hearing *hearing, char region[static S3_REGION_SIZE])
{
    const struct s3_refusal *refusal = hearing->refusal;
    struct error ignored;
    bool is_astray = refusal->status == 301 ||
                     (refusal->status == 307 && hearing->bucket->root.length == 0) ||
                     code_is_among(hearing, " AuthorizationHeaderMalformed InvalidRegion "
                                            "IllegalLocationConstraintException ");
    return is_astray &&
           (refusal->region.length > 0
                ? text_copy(refusal->region, region, S3_REGION_SIZE)
                : xml_find(refusal->body, "Region", region, S3_REGION_SIZE)) &&
           s3_region_check(text_of(region), &ignored);
}

static enum s3_advice hear_clock(struct hearing *hearing)
{
    char date[64];
    int64_t then =
        text_copy(hearing->refusal->date, date, sizeof date) ? curl_getdate(date, NULL) : -1;
    if (then < 0 || !may_mend(hearing, S3_MENDED_CLOCK))
        return advise(hearing, S3_FINAL, ERROR_UPSTREAM,
                      "this machine's clock differs too much from the store's; set it");
    int64_t offset = then - clock_wall_ms() / 1000;
    if (imaxabs(atomic_exchange(&hearing->bucket->clock_offset, offset) - offset) >
        CLOCK_NEWS_SECONDS)
        error_set(hearing->err, ERROR_UPSTREAM,
                  "this machine's clock is %" PRId64 " s %s the store's, whose time is now used "
                  "for signing",
                  imaxabs(offset), offset > 0 ? "behind" : "ahead of");
    return S3_MENDED;
}

/* The fault is ours and not the caller's, hence no ERROR_FORBIDDEN. */
static enum s3_advice hear_keys(struct hearing *hearing, struct keyring *keyring)
{
    if (may_mend(hearing, S3_MENDED_KEYS)) {
        keyring_doubt(keyring);
        return S3_MENDED;
    }
    struct error failure;
    struct error remedy;
    if (keyring_has_failure(keyring, &failure)) {
        error_set(&remedy, ERROR_UPSTREAM, "renewing failed: %s", failure.message);
        return advise(hearing, failure.kind == ERROR_INVALID ? S3_FINAL : S3_LATER, ERROR_UPSTREAM,
                      remedy.message);
    }
    error_set(&remedy, ERROR_UPSTREAM, "check the credentials from %s", keyring_source(keyring));
    return advise(hearing, S3_FINAL, ERROR_UPSTREAM, remedy.message);
}

/* Some stores quote the request in their message, so it is left out if it has a secret. Amazon's
 * name the account and the role. */
static enum s3_advice pass_on(struct hearing *hearing, enum s3_advice advice, enum error_kind kind)
{
    char message[320];
    xml_find(hearing->refusal->body, "Message", message, sizeof message);
    struct aws_credentials keys = {0};
    if (hearing->bucket->keyring)
        keyring_copy(hearing->bucket->keyring, &keys);
    keys.token[16] = '\0';
    bool has_secret = (keys.token[0] && strstr(message, keys.token)) ||
                      strstr(message, "Signature=") ||
                      (hearing->bucket->is_discreet && strstr(message, "arn:"));
    explicit_bzero(&keys, sizeof keys);
    return advise(hearing, advice, kind, has_secret ? "" : message);
}

enum s3_advice s3_bucket_judge(struct s3_bucket *bucket, const struct s3_refusal *refusal,
                               unsigned *mended, struct error *err)
{
    struct hearing hearing = {.bucket = bucket, .refusal = refusal, .err = err};
    hearing.mended = mended;
    xml_find(refusal->body, "Code", hearing.code, sizeof hearing.code);
    bool is_signed = bucket->keyring && keyring_source(bucket->keyring);
    int status = refusal->status;
    char region[S3_REGION_SIZE];
    if (status == 508)
        return advise(&hearing, S3_FINAL, ERROR_LOOP,
                      "the request came back in a loop; check the node's origins and its "
                      "--s3-endpoint, without which it takes $AWS_ENDPOINT_URL");
    if (names_region(&hearing, region))
        return hear_region(&hearing, region);
    if (code_is_among(&hearing, " RequestTimeTooSkewed "))
        return hear_clock(&hearing);
    if (is_signed && code_is_among(&hearing, " ExpiredToken InvalidToken InvalidTokenId "
                                             "TokenRefreshRequired InvalidAccessKeyId "
                                             "SignatureDoesNotMatch InvalidSecurity "))
        return hear_keys(&hearing, bucket->keyring);
    if (code_is_among(&hearing, " NoSuchBucket "))
        return advise(&hearing, S3_FINAL, ERROR_UPSTREAM,
                      "check the bucket's name and the endpoint");
    if (code_is_among(&hearing, " SlowDown SlowDownRead RequestTimeout "))
        return pass_on(&hearing, S3_LATER, ERROR_UPSTREAM);
    if (status == 403 && !is_signed && code_is_among(&hearing, " AccessDenied "))
        return advise(&hearing, S3_FINAL, ERROR_FORBIDDEN,
                      bucket->keyring ? "no AWS credentials were found; set AWS_ACCESS_KEY_ID and "
                                        "AWS_SECRET_ACCESS_KEY, or name a profile"
                                      : "requests are set to go unsigned");
    if (!hearing.code[0] || status < 400 || status >= 500 || status == 408 || status == 412 ||
        status == 416 || status == 429)
        return S3_UNKNOWN;
    return pass_on(&hearing, S3_FINAL,
                   status == 404                    ? ERROR_NOT_FOUND
                   : status == 401 || status == 403 ? ERROR_FORBIDDEN
                                                    : ERROR_UPSTREAM);
}
