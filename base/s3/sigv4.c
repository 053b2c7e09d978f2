#include "base/s3/sigv4.h"

#include <inttypes.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <time.h>

#include "base/secret.h"

#define ALGORITHM "AWS4-HMAC-SHA256"
#define DATE_LENGTH 8
#define HEX_SIZE (2 * SHA256_DIGEST_LENGTH + 1)

struct text sigv4_format_time(int64_t seconds, char out[static SIGV4_TIME_SIZE])
{
    struct tm parts = {0};
    gmtime_r(&(time_t){seconds}, &parts);
    return (struct text){out, strftime(out, SIGV4_TIME_SIZE, "%Y%m%dT%H%M%SZ", &parts)};
}

static int number_at(struct text text, size_t offset, size_t length)
{
    uint64_t number = 0;
    text_to_u64((struct text){text.data + offset, length}, &number);
    return (int)number;
}

static bool parse_time(struct text text, int64_t *seconds)
{
    if (text.length != SIGV4_TIME_SIZE - 1)
        return false;
    *seconds = timegm(&(struct tm){.tm_year = number_at(text, 0, 4) - 1900,
                                   .tm_mon = number_at(text, 4, 2) - 1,
                                   .tm_mday = number_at(text, 6, 2),
                                   .tm_hour = number_at(text, 9, 2),
                                   .tm_min = number_at(text, 11, 2),
                                   .tm_sec = number_at(text, 13, 2)});
    char again[SIGV4_TIME_SIZE];
    return text_equals(sigv4_format_time(*seconds, again), text);
}

static struct text header_of(const struct sigv4_request *request, struct text name)
{
    for (size_t i = 0; i < request->header_count; i++)
        if (text_equals_nocase(request->headers[i].name, name))
            return text_trim(request->headers[i].value);
    return (struct text){0};
}

/* Clients differ in what they escape, so a signature covers one fixed spelling. */
static void append_respelled(struct buffer *out, struct text sent, bool is_query)
{
    for (size_t i = 0; i < sent.length; i++) {
        char c = sent.data[i];
        char escaped;
        if (c == '%' && i + 3 <= sent.length &&
            hex_decode((struct text){sent.data + i + 1, 2}, &escaped, 1)) {
            c = escaped;
            i += 2;
        } else if (c == '+' && is_query) {
            c = ' ';
        }
        (is_query ? buffer_append_url_part : buffer_append_url_path)(out, (struct text){&c, 1});
    }
}

/* Each is a name and a value, both with a NUL. */
static int compare_parameters(const void *a, const void *b)
{
    const char *left = ((const struct buffer *)a)->data;
    const char *right = ((const struct buffer *)b)->data;
    int order = strcmp(left, right);
    return order ? order : strcmp(left + strlen(left) + 1, right + strlen(right) + 1);
}

static size_t count_parameters(struct text query)
{
    size_t count = 0;
    for (struct text pair; text_split(&query, '&', &pair);)
        count += pair.length > 0;
    return count;
}

static void append_query(struct buffer *out, struct text query, bool is_presigned)
{
    struct buffer parameters[SIGV4_PARAMETERS_MAX] = {0};
    size_t count = 0;
    out->failed |= count_parameters(query) > SIGV4_PARAMETERS_MAX;
    for (struct text value, name; !out->failed && text_split(&query, '&', &value);) {
        if (value.length == 0 || !text_split(&value, '=', &name) ||
            (is_presigned && text_equals(name, TEXT("X-Amz-Signature"))))
            continue;
        struct buffer *parameter = &parameters[count++];
        append_respelled(parameter, name, true);
        buffer_append(parameter, "", 1);
        append_respelled(parameter, value, true);
        out->failed |= parameter->failed;
    }
    if (!out->failed)
        qsort(parameters, count, sizeof *parameters, compare_parameters);
    for (size_t i = 0; i < count; i++) {
        const char *name = parameters[i].data;
        if (!out->failed)
            buffer_printf(out, "%s%s=%s", i > 0 ? "&" : "", name, name + strlen(name) + 1);
        buffer_free(&parameters[i]);
    }
}

static void append_single_spaced(struct buffer *out, struct text value)
{
    size_t words = 0;
    for (struct text word; text_split(&value, ' ', &word);)
        if (word.length > 0)
            buffer_printf(out, "%s%.*s", words++ > 0 ? " " : "", TEXT_ARGS(word));
}

static void append_header(struct buffer *out, const struct sigv4_request *request, struct text name)
{
    buffer_printf(out, "%.*s:", TEXT_ARGS(name));
    for (size_t i = 0, found = 0; i < request->header_count; i++) {
        if (!text_equals_nocase(request->headers[i].name, name))
            continue;
        buffer_append_text(out, found++ > 0 ? TEXT(",") : TEXT(""));
        append_single_spaced(out, text_trim(request->headers[i].value));
    }
    buffer_append_text(out, TEXT("\n"));
}

static struct text payload_hash(const struct sigv4_request *request, bool is_presigned)
{
    struct text stated = header_of(request, TEXT("x-amz-content-sha256"));
    return is_presigned  ? TEXT("UNSIGNED-PAYLOAD")
           : stated.data ? stated
                         : TEXT(SIGV4_EMPTY_PAYLOAD);
}

static bool hash_request(const struct sigv4_request *request, const struct sigv4_claim *claim,
                         char hex[static HEX_SIZE])
{
    struct buffer text = {0};
    buffer_printf(&text, "%.*s\n", TEXT_ARGS(request->method));
    append_respelled(&text, request->path.length > 0 ? request->path : TEXT("/"), false);
    buffer_append_text(&text, TEXT("\n"));
    append_query(&text, request->query, claim->is_presigned);
    buffer_append_text(&text, TEXT("\n"));
    for (struct text rest = claim->signed_headers, name; text_split(&rest, ';', &name);)
        append_header(&text, request, name);
    buffer_printf(&text, "\n%.*s\n", TEXT_ARGS(claim->signed_headers));
    buffer_append_text(&text, payload_hash(request, claim->is_presigned));
    uint8_t digest[SHA256_DIGEST_LENGTH] = {0};
    bool ok = !text.failed && SHA256((const uint8_t *)text.data, text.length, digest);
    hex_encode(digest, sizeof digest, hex);
    secret_free(&text);
    return ok;
}

static void append_scope(struct buffer *out, const struct sigv4_claim *claim)
{
    buffer_printf(out, "%.*s/%.*s/s3/aws4_request", DATE_LENGTH, claim->time.data,
                  TEXT_ARGS(claim->region));
}

/* False if memory runs out. */
static bool compute(const struct sigv4_request *request, const struct sigv4_claim *claim,
                    struct text secret, char hex[static HEX_SIZE])
{
    if (!hash_request(request, claim, hex))
        return false;
    struct buffer statement = {0};
    buffer_printf(&statement, ALGORITHM "\n%.*s\n", TEXT_ARGS(claim->time));
    append_scope(&statement, claim);
    buffer_printf(&statement, "\n%s", hex);
    struct buffer first_key = {0};
    buffer_printf(&first_key, "AWS4%.*s", TEXT_ARGS(secret));

    const struct text steps[] = {{claim->time.data, DATE_LENGTH},
                                 claim->region,
                                 TEXT("s3"),
                                 TEXT("aws4_request"),
                                 buffer_text(&statement)};
    uint8_t digests[COUNT_OF(steps)][SHA256_DIGEST_LENGTH] = {0};
    struct text key = buffer_text(&first_key);
    bool ok = !statement.failed && !first_key.failed;
    for (size_t i = 0; ok && i < COUNT_OF(steps); i++) {
        ok = HMAC(EVP_sha256(), key.data, (int)key.length, (const uint8_t *)steps[i].data,
                  steps[i].length, digests[i], NULL);
        key = (struct text){(const char *)digests[i], SHA256_DIGEST_LENGTH};
    }
    hex_encode(digests[COUNT_OF(steps) - 1], SHA256_DIGEST_LENGTH, hex);
    explicit_bzero(digests, sizeof digests);
    secret_free(&first_key);
    buffer_free(&statement);
    return ok;
}

bool sigv4_sign(const struct sigv4_request *request, const struct sigv4_signer *signer,
                struct buffer *out, struct error *err)
{
    struct buffer names = {0};
    for (size_t i = 0; i < request->header_count; i++)
        if (i == 0 || !text_equals(request->headers[i].name, request->headers[i - 1].name))
            buffer_printf(&names, "%s%.*s", i > 0 ? ";" : "", TEXT_ARGS(request->headers[i].name));
    struct sigv4_claim claim = {.region = signer->region,
                                .time = header_of(request, TEXT("x-amz-date")),
                                .signed_headers = buffer_text(&names)};
    char signature[HEX_SIZE];
    bool ok = !names.failed && compute(request, &claim, signer->secret, signature);
    if (ok) {
        buffer_printf(out, ALGORITHM " Credential=%.*s/", TEXT_ARGS(signer->access_key));
        append_scope(out, &claim);
        buffer_printf(out, ", SignedHeaders=%s, Signature=%s", names.data, signature);
    }
    buffer_free(&names);
    return (ok && !out->failed) || error_no_memory(err);
}

/* The fields of a signature, wherever they were. */
struct fields {
    struct text credential, expires;
    struct sigv4_claim *claim;
};

static void read_authorization(struct text list, struct fields *fields)
{
    for (struct text field; text_split(&list, ',', &field);) {
        field = text_trim(field);
        if (text_skip(&field, TEXT("Credential=")))
            fields->credential = field;
        else if (text_skip(&field, TEXT("SignedHeaders=")))
            fields->claim->signed_headers = field;
        else if (text_skip(&field, TEXT("Signature=")))
            fields->claim->signature = field;
    }
}

static bool is_presigned(struct text query)
{
    for (struct text pair; text_split(&query, '&', &pair);)
        if (text_equals(pair, TEXT("X-Amz-Algorithm=" ALGORITHM)))
            return true;
    return false;
}

/* A field that cannot be decoded stays absent. */
static void read_query(struct text query, struct fields *fields)
{
    struct sigv4_claim *claim = fields->claim;
    const struct {
        struct text prefix, *field;
    } known[] = {{TEXT("X-Amz-Credential="), &fields->credential},
                 {TEXT("X-Amz-Expires="), &fields->expires},
                 {TEXT("X-Amz-Date="), &claim->time},
                 {TEXT("X-Amz-SignedHeaders="), &claim->signed_headers},
                 {TEXT("X-Amz-Signature="), &claim->signature}};
    size_t used = 0;
    for (struct text pair, value; text_split(&query, '&', &pair);) {
        for (size_t i = 0; i < COUNT_OF(known); i++) {
            if (text_skip(&pair, known[i].prefix) && pair.length <= sizeof claim->decoded - used &&
                text_percent_decode(pair, claim->decoded + used, &value)) {
                *known[i].field = value;
                used += value.length;
                break;
            }
        }
    }
}

/* Takes the last part off a list that slashes divide. */
static struct text take_last(struct text *list)
{
    const char *slash = list->length > 0 ? memrchr(list->data, '/', list->length) : NULL;
    if (!slash)
        return (struct text){0};
    struct text last = {slash + 1, (size_t)(list->data + list->length - slash - 1)};
    list->length -= last.length + 1;
    return last;
}

static bool read_credential(struct text credential, struct sigv4_claim *claim)
{
    if (!text_equals(take_last(&credential), TEXT("aws4_request")) ||
        !text_equals(take_last(&credential), TEXT("s3")))
        return false;
    claim->region = take_last(&credential);
    struct text date = take_last(&credential);
    claim->access_key = credential;
    return credential.length > 0 && text_equals(date, (struct text){claim->time.data, DATE_LENGTH});
}

/* Names in strict order cannot repeat, which bounds the text that is hashed. */
static bool covers_host_in_order(struct text names)
{
    bool has_host = false;
    size_t count = 0;
    for (struct text name, last = TEXT(""); text_split(&names, ';', &name); last = name) {
        int order = memcmp(last.data, name.data, min_u64(last.length, name.length));
        if (order > 0 || (order == 0 && last.length >= name.length))
            return false;
        has_host |= text_equals(name, TEXT("host"));
        count++;
    }
    return has_host && count <= SIGV4_PARAMETERS_MAX;
}

/* NULL if there is none. */
static const char *find_flaw(const struct sigv4_request *request, const struct fields *fields)
{
    struct sigv4_claim *claim = fields->claim;
    uint64_t lifetime = SIGV4_SKEW_MAX;
    if (!parse_time(claim->time, &claim->signed_at))
        return "it needs an X-Amz-Date such as 20130524T000000Z";
    if (!read_credential(fields->credential, claim))
        return "its credential must be KEY/DATE/REGION/s3/aws4_request, with X-Amz-Date's date";
    if (!covers_host_in_order(claim->signed_headers))
        return "its signed headers must be at most 64, in order, with host among them";
    if (claim->signature.length != HEX_SIZE - 1)
        return "it must have 64 hexadecimal digits";
    if (claim->is_presigned &&
        (!text_to_u64(fields->expires, &lifetime) || lifetime > SIGV4_EXPIRES_MAX))
        return "X-Amz-Expires must be a number of seconds up to 604800";
    if (count_parameters(request->query) > SIGV4_PARAMETERS_MAX)
        return "the query has over 64 parameters";
    claim->expires_at = claim->signed_at + (int64_t)lifetime;
    return NULL;
}

enum sigv4_outcome sigv4_read_claim(const struct sigv4_request *request, struct sigv4_claim *claim,
                                    struct error *err)
{
    memset(claim, 0, offsetof(struct sigv4_claim, decoded));
    struct fields fields = {.claim = claim};
    struct text authorization = header_of(request, TEXT("authorization"));
    if (text_skip(&authorization, TEXT(ALGORITHM " "))) {
        read_authorization(authorization, &fields);
        claim->time = header_of(request, TEXT("x-amz-date"));
    } else if (is_presigned(request->query)) {
        claim->is_presigned = true;
        read_query(request->query, &fields);
    } else {
        error_set(err, ERROR_UNAUTHENTICATED, "the request is not signed with " ALGORITHM);
        return SIGV4_ABSENT;
    }
    const char *flaw = find_flaw(request, &fields);
    if (!flaw)
        return SIGV4_OK;
    error_set(err, ERROR_INVALID, "the signature is malformed: %s", flaw);
    return SIGV4_MALFORMED;
}

enum sigv4_outcome sigv4_verify(const struct sigv4_request *request,
                                const struct sigv4_claim *claim, struct text secret, int64_t now,
                                struct error *err)
{
    char expected[HEX_SIZE];
    if (!compute(request, claim, secret, expected)) {
        error_no_memory(err);
        return SIGV4_NO_MEMORY;
    }
    if (CRYPTO_memcmp(expected, claim->signature.data, HEX_SIZE - 1) != 0) {
        error_set(err, ERROR_FORBIDDEN,
                  "the signature does not match; check the secret key, and that no proxy changes "
                  "the Host header or the path");
        return SIGV4_MISMATCH;
    }
    if (now >= claim->signed_at - SIGV4_SKEW_MAX && now <= claim->expires_at)
        return SIGV4_OK;
    if (claim->is_presigned && now > claim->expires_at) {
        error_set(err, ERROR_FORBIDDEN, "the presigned URL expired %" PRId64 " s ago",
                  now - claim->expires_at);
        return SIGV4_EXPIRED;
    }
    error_set(err, ERROR_FORBIDDEN,
              "the request's time differs from this server's by %" PRId64 " s; set the clocks",
              imaxabs(now - claim->signed_at));
    return SIGV4_SKEWED;
}
