#include "cache/origin/http_reply.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/checksum.h"
#include "cache/parts.h"

#define ETAG_MAX 400
#define KEPT_HEADER_MAX 4096
/* Last-Modified, and ETags made from it, resolve to one second; and a Date may lag a little. */
#define SETTLE_SECONDS 2

struct text validator_proof(struct text validator)
{
    struct text proof = validator;
    text_split(&validator, VALIDATOR_ADDRESS_MARK, &proof);
    return proof;
}

struct text validator_address(struct text validator)
{
    text_split(&validator, VALIDATOR_ADDRESS_MARK, &(struct text){0});
    return validator;
}

static struct text header(const struct transfer *transfer, const char *name)
{
    return transfer_header(transfer, name, 0);
}

static bool parse_content_range(struct text text, struct http_reply *reply)
{
    struct text unit;
    struct text first;
    struct text last;
    uint64_t last_byte;
    if (!text_split(&text, ' ', &unit) || !text_equals_nocase(unit, TEXT("bytes")) ||
        !text_split(&text, '-', &first) || !text_split(&text, '/', &last) ||
        !text_to_u64(first, &reply->range_start) || !text_to_u64(last, &last_byte) ||
        !(text_equals(text, TEXT("*")) || text_to_u64(text, &reply->total)))
        return false;
    reply->range_end = last_byte + 1;
    return reply->range_start <= last_byte && last_byte < reply->total &&
           (reply->length == SIZE_UNKNOWN ||
            reply->length == reply->range_end - reply->range_start);
}

static bool is_printable(struct text text)
{
    for (size_t i = 0; i < text.length; i++)
        if ((unsigned char)text.data[i] < ' ' || text.data[i] == 0x7f)
            return false;
    return true;
}

static bool is_strong(struct text etag)
{
    return etag.length > 0 && etag.length <= ETAG_MAX && is_printable(etag) &&
           !text_equals(etag, TEXT("\"\"")) && !text_skip(&etag, TEXT("W/"));
}

/* An ETag such as an MD5 changes with the content, however soon. */
static bool looks_like_digest(struct text etag)
{
    size_t run = 0;
    for (size_t i = 0; i < etag.length && run < 32; i++)
        run = strchr("0123456789abcdefABCDEF", etag.data[i]) ? run + 1 : 0;
    return run >= 32;
}

/* A time well in the future was set by hand; the next change would bring it back to the present. */
static uint64_t time_to_settle(const struct transfer *transfer, int64_t modified)
{
    int64_t now;
    if (!http_date_parse(header(transfer, "date"), &now))
        now = clock_wall_ms() / 1000;
    int64_t age = now - modified;
    return age > -SETTLE_SECONDS && age < SETTLE_SECONDS
               ? (uint64_t)(SETTLE_SECONDS - age) * SECOND_MS
               : 0;
}

static void read_validator(struct http_reply *reply, const struct transfer *transfer,
                           const char *mirror_url)
{
    struct text etag = header(transfer, "etag");
    int64_t modified = 0;
    bool has_date = http_date_parse(header(transfer, "last-modified"), &modified);
    char *out = reply->validator;
    if (reply->is_encoded && (is_strong(etag) || has_date))
        *out++ = VALIDATOR_DECODED;
    if (is_strong(etag)) {
        snprintf(out, VALIDATOR_MAX - 1, "%c%.*s", VALIDATOR_ETAG, TEXT_ARGS(etag));
    } else if (has_date) {
        uint64_t place = mirror_url ? checksum(mirror_url, strlen(mirror_url), 0) : 0;
        snprintf(out, VALIDATOR_MAX - 1, "%c%" PRId64 "-%" PRIx64, VALIDATOR_DATE, modified,
                 checksum(etag.data, etag.length, place));
    }
    if (has_date && !(is_strong(etag) && looks_like_digest(etag)))
        reply->settle_ms = time_to_settle(transfer, modified);
}

void http_reply_read(struct http_reply *reply, const struct transfer *transfer,
                     const char *mirror_url)
{
    *reply = (struct http_reply){.status = transfer_status(transfer), .total = SIZE_UNKNOWN};
    struct text encoding = header(transfer, "content-encoding");
    reply->is_encoded = encoding.length > 0 && !text_equals_nocase(encoding, TEXT("identity"));
    if (reply->is_encoded || header(transfer, "transfer-encoding").data ||
        !text_to_u64(header(transfer, "content-length"), &reply->length))
        reply->length = SIZE_UNKNOWN;
    if (reply->status == 200 || reply->status == 206)
        reply->has_range = parse_content_range(header(transfer, "content-range"), reply);
    /* Some servers send a part with status 200. It must not be taken for the whole. */
    if (reply->has_range && reply->range_end - reply->range_start != reply->total)
        reply->status = 206;
    if (reply->status != 206)
        reply->total = reply->length;
    read_validator(reply, transfer, mirror_url);
}

/* A list may come as several lines. Free `joined` after use. */
static struct text kept_header(const struct transfer *transfer, const struct object *known,
                               enum object_header which, struct buffer *joined)
{
    const char *name = object_header_names[which].data;
    struct text value = header(transfer, name);
    if (!value.data)
        return known ? known->headers[which] : value;
    if (which != OBJECT_CACHE_CONTROL && which != OBJECT_VARY)
        return value;
    for (size_t i = 0; (value = transfer_header(transfer, name, i)).data; i++)
        buffer_printf(joined, "%s%.*s", i > 0 ? ", " : "", TEXT_ARGS(value));
    return joined->failed ? TEXT("no-store") : buffer_text(joined);
}

struct freshness http_reply_freshness(const struct transfer *transfer, const struct object *known,
                                      const struct origin *origin, int64_t requested)
{
    const struct settings *settings = origin->cache->settings;
    struct buffer cache_control = {0};
    struct buffer vary = {0};
    struct freshness freshness = freshness_compute(&(struct freshness_input){
        .cache_control = kept_header(transfer, known, OBJECT_CACHE_CONTROL, &cache_control),
        .expires = kept_header(transfer, known, OBJECT_EXPIRES, NULL),
        .vary = kept_header(transfer, known, OBJECT_VARY, &vary),
        .date = header(transfer, "date"),
        .age = header(transfer, "age"),
        .requested = requested,
        .received = clock_wall_ms(),
        .default_lifetime = (int64_t)settings->ttl,
        .default_if_error = (int64_t)settings->stale_if_error,
        .stores_private = origin->settings->store_private,
    });
    buffer_free(&cache_control);
    buffer_free(&vary);
    return freshness;
}

static bool is_quoted(struct text etag)
{
    return etag.length > 2 && etag.data[0] == '"' &&
           memchr(etag.data + 1, '"', etag.length - 1) == etag.data + etag.length - 1;
}

struct object *http_reply_object(const struct transfer *transfer, const struct object *known,
                                 struct version *version, const struct freshness *freshness,
                                 bool keeps_etag)
{
    struct buffer joined[OBJECT_HEADER_COUNT] = {0};
    struct text headers[OBJECT_HEADER_COUNT];
    for (enum object_header i = 0; i < OBJECT_HEADER_COUNT; i++) {
        headers[i] = kept_header(transfer, known, i, &joined[i]);
        /* Dropping Cache-Control would let caches downstream keep what they may not. */
        if (headers[i].length > KEPT_HEADER_MAX)
            headers[i] = i == OBJECT_CACHE_CONTROL ? TEXT("no-store") : (struct text){0};
    }
    if (!keeps_etag || !is_strong(headers[OBJECT_ETAG]) || !is_quoted(headers[OBJECT_ETAG]))
        headers[OBJECT_ETAG] = (struct text){0};
    struct object *object = object_create(version, freshness, headers);
    for (size_t i = 0; i < OBJECT_HEADER_COUNT; i++)
        buffer_free(&joined[i]);
    return object;
}

uint64_t http_reply_retry_after_ms(const struct transfer *transfer)
{
    struct text value = header(transfer, "retry-after");
    uint64_t seconds;
    if (text_to_u64(value, &seconds))
        return min_u64(seconds, DAY_MS) * SECOND_MS;
    int64_t date;
    int64_t wait = http_date_parse(value, &date) ? date * 1000 - clock_wall_ms() : 0;
    return wait > 0 ? (uint64_t)wait : 0;
}
