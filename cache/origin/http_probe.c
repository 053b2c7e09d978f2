#include <stdlib.h>

#include "cache/origin/errands.h"
#include "cache/piece.h"

struct probe {
    struct errand errand;
    struct lookup *lookup; /* NULL once answered. */
    bool asks_for_whole;   /* Ranges proved useless. */
    bool is_unconditional;
    char young_validator[VALIDATOR_MAX]; /* Seen before waiting for it to settle; or "". */
    int64_t requested;
    struct http_reply reply;
    struct buffer start; /* The body's first chunk. */
};

static struct probe *probe_of(struct errand *errand)
{
    return CONTAINER_OF(errand, struct probe, errand);
}

static enum priority priority(struct errand *errand)
{
    (void)errand;
    return PRIORITY_URGENT;
}

/* Only by ETag: If-Modified-Since would miss a rollback to an older file. */
static bool is_conditional(const struct probe *probe)
{
    const struct object *known = probe->lookup->known;
    return known && !probe->is_unconditional && known->version->validator.data[0] == VALIDATOR_ETAG;
}

static void prepare(struct errand *errand, struct transfer *transfer)
{
    struct probe *probe = probe_of(errand);
    probe->start.length = 0;
    probe->requested = clock_wall_ms();
    if (!probe->asks_for_whole)
        transfer_add_header(transfer, "Range: bytes=0-%d", (int)CHUNK_SIZE - 1);
    if (is_conditional(probe)) {
        struct text proof = validator_proof(probe->lookup->known->version->validator);
        transfer_add_header(transfer, "If-None-Match: %.*s", (int)proof.length - 1, proof.data + 1);
    }
    if (probe->lookup->age_limit <= 0)
        transfer_add_header(transfer, "Cache-Control: no-cache");
    errand_accept_encodings(transfer);
}

static enum verdict out_of_memory(struct probe *probe)
{
    error_no_memory(&probe->errand.error);
    return VERDICT_REFUSED;
}

static enum verdict answer(struct probe *probe, struct object *object, struct piece *first_bytes)
{
    lookup_finish(probe->lookup, object, first_bytes);
    probe->lookup = NULL;
    probe->errand.path = (struct text){0};
    return VERDICT_DONE;
}

/* Where both have an address the newer counts, since the older may not last. */
static bool contradicts(struct text validator, struct text known)
{
    if (validator_address(validator).data && validator_address(known).data)
        return !text_equals(validator, known);
    return validator.data[0] == VALIDATOR_ETAG &&
           !text_equals(validator_proof(validator), validator_proof(known));
}

static enum verdict confirm_known(struct probe *probe)
{
    struct errand *errand = &probe->errand;
    const struct object *known = probe->lookup->known;
    if (!is_conditional(probe))
        return errand_fail(errand, VERDICT_RETRY, ERROR_UPSTREAM, "it answered 304 unasked");
    struct freshness freshness = http_reply_freshness(errand_transfer(errand), known,
                                                      errand->http->origin, probe->requested);
    if (!freshness.storable ||
        contradicts(text_of(probe->reply.validator), known->version->validator)) {
        probe->is_unconditional = true;
        return VERDICT_AGAIN;
    }
    struct object *object =
        http_reply_object(errand_transfer(errand), known, known->version, &freshness, true);
    return object ? answer(probe, object, NULL) : out_of_memory(probe);
}

static enum verdict ask_for_whole(struct probe *probe)
{
    if (probe->asks_for_whole)
        return errand_fail(&probe->errand, VERDICT_RETRY, ERROR_UPSTREAM, "it answered %d unasked",
                           probe->reply.status);
    probe->asks_for_whole = true;
    return VERDICT_AGAIN;
}

/* A large object is put together from many replies, which only a settled validator can tie
 * together. One that is young again after the wait keeps changing, and counts as none. */
static enum verdict settle_validator(struct probe *probe)
{
    struct http_reply *reply = &probe->reply;
    if (reply->settle_ms > 0 && !probe->young_validator[0]) {
        memcpy(probe->young_validator, reply->validator, VALIDATOR_MAX);
        probe->errand.delay_ms = reply->settle_ms;
        return VERDICT_AGAIN;
    }
    if (reply->settle_ms > 0 && strcmp(probe->young_validator, reply->validator) != 0)
        reply->validator[0] = '\0';
    reply->settle_ms = 0;
    return reply->status == 206 && !reply->validator[0] ? ask_for_whole(probe) : VERDICT_GO_ON;
}

/* A stand-in mirror may lag or differ, so it can confirm a known version but not replace it. */
static bool may_replace_known(const struct probe *probe)
{
    const struct object *known = probe->lookup->known;
    const struct text *etag = known ? &known->headers[OBJECT_ETAG] : NULL;
    return !etag || !errand_is_at_later_mirror(&probe->errand) ||
           text_equals(transfer_header(errand_transfer(&probe->errand), "etag", 0), *etag);
}

static enum verdict head(struct errand *errand, const struct http_reply *reply)
{
    struct probe *probe = probe_of(errand);
    probe->reply = *reply;
    if (reply->status == 304)
        return confirm_known(probe);
    if (!may_replace_known(probe))
        return errand_fail(errand, VERDICT_REFUSED, ERROR_UPSTREAM, "a mirror has another ETag");
    bool is_range = reply->status == 206;
    if (reply->status == 416 || (is_range && (reply->is_encoded || probe->asks_for_whole)))
        return ask_for_whole(probe);
    if (is_range && (!reply->has_range || reply->range_start != 0))
        return errand_fail(errand, VERDICT_RETRY, ERROR_UPSTREAM,
                           "it answered with another range or length than bytes from 0");
    if (is_range && reply->total == SIZE_UNKNOWN)
        return ask_for_whole(probe);
    bool may_come_whole = is_range ? reply->range_end == reply->total && reply->total <= CHUNK_SIZE
                                   : reply->total <= CHUNK_SIZE || reply->total == SIZE_UNKNOWN;
    return may_come_whole ? VERDICT_GO_ON : settle_validator(probe);
}

static void name_validator(char out[static VALIDATOR_MAX], enum validator_kind kind,
                           const struct key *key)
{
    out[0] = (char)kind;
    hex_encode(key, sizeof *key, out + 1);
}

/* NULL, with the errand's error filled, on failure. */
static struct object *describe(struct probe *probe, uint64_t size, enum version_access access)
{
    struct errand *errand = &probe->errand;
    const struct transfer *transfer = errand_transfer(errand);
    const char *validator = probe->reply.validator;
    struct freshness freshness =
        http_reply_freshness(transfer, NULL, errand->http->origin, probe->requested);
    struct version_spec spec = {.origin = errand->http->origin,
                                .path = errand->path,
                                .validator = text_of(validator),
                                .size = size,
                                .access = access,
                                .generation = probe->lookup->generation};
    struct version *version = version_open(&spec, freshness.storable, &errand->error);
    if (!version)
        return NULL;
    bool keeps_etag = !probe->reply.is_encoded && validator[0] != VALIDATOR_MADE_UP;
    struct object *object = http_reply_object(transfer, NULL, version, &freshness, keeps_etag);
    version_release(version);
    if (!object)
        out_of_memory(probe);
    return object;
}

static enum verdict answer_with_start(struct probe *probe, uint64_t size,
                                      enum version_access access)
{
    struct object *object = describe(probe, size, access);
    if (!object)
        return VERDICT_REFUSED;
    struct piece *first_bytes = NULL;
    size_t length = probe->start.length;
    struct fill *fill =
        length == min_u64(size, CHUNK_SIZE)
            ? fill_offer(object->version, 0, length, probe->errand.trace, &first_bytes)
            : NULL;
    if (fill) {
        fill_write(fill, 0, (const uint8_t *)probe->start.data, length);
        fill_publish(fill, length);
        fill_finish(fill);
    }
    return answer(probe, object, first_bytes);
}

/* What came whole in one reply needs no validator: its content names it. */
static enum verdict answer_small(struct probe *probe)
{
    struct http_reply *reply = &probe->reply;
    if (reply->validator[0] && reply->settle_ms == 0)
        return answer_with_start(probe, probe->start.length,
                                 reply->is_encoded ? ACCESS_STREAM : ACCESS_RANGES);
    struct key digest;
    struct text content = buffer_text(&probe->start);
    if (!key_derive(&digest, &content, 1))
        return out_of_memory(probe);
    name_validator(reply->validator, VALIDATOR_CONTENT, &digest);
    return answer_with_start(probe, content.length, ACCESS_STREAM);
}

static void free_probe(struct probe *probe)
{
    buffer_free(&probe->start);
    free(probe);
}

/* The origin is sending the whole of a large object, so this reply becomes its stream. */
static enum verdict become_stream(struct probe *probe, const uint8_t *data, size_t length)
{
    struct http_reply *reply = &probe->reply;
    enum verdict verdict = settle_validator(probe);
    if (verdict != VERDICT_GO_ON)
        return verdict;
    if (!reply->validator[0]) {
        struct key name;
        if (!key_random(&name))
            return out_of_memory(probe);
        name_validator(reply->validator, VALIDATOR_MADE_UP, &name);
    }
    struct object *object = describe(probe, reply->total,
                                     reply->total == SIZE_UNKNOWN ? ACCESS_UNSIZED : ACCESS_STREAM);
    if (!object)
        return VERDICT_REFUSED;
    struct piece *first_bytes;
    struct fill *fill =
        fill_offer(object->version, 0, BLOCK_SIZE, probe->errand.trace, &first_bytes);
    if (!fill && reply->validator[0] != VALIDATOR_MADE_UP)
        return answer(probe, object, first_bytes);

    struct errand *stream =
        http_stream_take_over(&probe->errand, object->version, fill, buffer_text(&probe->start));
    if (!stream) {
        /* Without a validator, a version that has lost its first reply could never be read. */
        verdict = out_of_memory(probe);
        if (fill)
            fill_fail(fill, &probe->errand.error);
        piece_release(first_bytes);
        object_release(object);
        return verdict;
    }
    answer(probe, object, first_bytes);
    free_probe(probe);
    return stream->ops->body(stream, data, length);
}

static enum verdict body(struct errand *errand, const uint8_t *data, size_t length)
{
    struct probe *probe = probe_of(errand);
    const struct http_reply *reply = &probe->reply;
    size_t room = CHUNK_SIZE - probe->start.length;
    bool is_large = length > room || (reply->total != SIZE_UNKNOWN && reply->total > CHUNK_SIZE);
    if (reply->status == 200 && is_large)
        return become_stream(probe, data, length);
    if (reply->status == 206 && probe->start.length + length > reply->range_end)
        return errand_fail(errand, VERDICT_RETRY, ERROR_UPSTREAM, "it sent more than it announced");
    buffer_append(&probe->start, data, min_u64(length, room));
    if (probe->start.failed)
        return out_of_memory(probe);
    return length > room ? answer_with_start(probe, reply->total, ACCESS_RANGES) : VERDICT_GO_ON;
}

static enum verdict complete(struct errand *errand)
{
    struct probe *probe = probe_of(errand);
    const struct http_reply *reply = &probe->reply;
    uint64_t expected = reply->status == 206 ? reply->range_end : reply->total;
    if (expected != SIZE_UNKNOWN && probe->start.length != expected)
        return errand_fail(errand, VERDICT_RETRY, ERROR_UPSTREAM, "its reply ended early");
    return reply->status == 200 || reply->range_end == reply->total
               ? answer_small(probe)
               : answer_with_start(probe, reply->total, ACCESS_RANGES);
}

static void end(struct errand *errand, const struct error *failure)
{
    struct probe *probe = probe_of(errand);
    if (probe->lookup)
        lookup_fail(probe->lookup, failure);
    free_probe(probe);
}

void http_probe(struct http_origin *http, struct lookup *lookup)
{
    static const struct errand_ops ops = {priority, NULL, prepare, head, body, complete, end};
    struct probe *probe = calloc(1, sizeof *probe);
    if (!probe) {
        struct error err;
        error_no_memory(&err);
        lookup_fail(lookup, &err);
        return;
    }
    probe->errand = (struct errand){.ops = &ops,
                                    .http = http,
                                    .path = lookup->path,
                                    .trace = lookup->trace,
                                    .fails_fast = lookup->has_fallback};
    probe->lookup = lookup;
    errand_start(&probe->errand);
}
