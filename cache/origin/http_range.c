#include <inttypes.h>
#include <stdlib.h>

#include "cache/origin/errands.h"

struct range_errand {
    struct errand errand;
    struct version *version;
    struct fill *fill;
    uint64_t position, reply_end; /* In the object, of the reply under way. */
};

static struct range_errand *range_of(struct errand *errand)
{
    return CONTAINER_OF(errand, struct range_errand, errand);
}

static enum priority priority(struct errand *errand)
{
    return range_of(errand)->fill->priority;
}

static bool is_pointless(struct errand *errand)
{
    struct range_errand *range = range_of(errand);
    if (range->fill->position < range->fill->end && fill_abandon(range->fill))
        range->fill = NULL;
    return !range->fill;
}

static void prepare(struct errand *errand, struct transfer *transfer)
{
    const struct fill *fill = range_of(errand)->fill;
    transfer_add_header(transfer, "Range: bytes=%" PRIu64 "-%" PRIu64,
                        min_u64(fill->position, fill->end - 1), fill->end - 1);
}

enum verdict errand_check_version(struct errand *errand, const struct http_reply *reply,
                                  const struct version *version)
{
    if (reply->status == 304)
        return errand_fail(errand, VERDICT_RETRY, ERROR_UPSTREAM, "it answered 304 unasked");
    bool has_other_size = reply->total != SIZE_UNKNOWN && version->size != SIZE_UNKNOWN &&
                          reply->total != version->size;
    bool has_other_validator = version->validator.data[0] != VALIDATOR_MADE_UP &&
                               !text_equals(validator_proof(text_of(reply->validator)),
                                            validator_proof(version->validator));
    if (reply->status == 416 || has_other_size || has_other_validator)
        return errand_fail(errand, VERDICT_REFUSED, ERROR_CHANGED,
                           "it changed while it was being read");
    return VERDICT_GO_ON;
}

/* A whole body serves too, by skipping; so does a range that ends early, by asking for the rest. */
static enum verdict head(struct errand *errand, const struct http_reply *reply)
{
    struct range_errand *range = range_of(errand);
    uint64_t wanted = min_u64(range->fill->position, range->fill->end - 1);
    if (reply->status == 206 && (!reply->has_range || reply->range_start != wanted))
        return errand_fail(errand, VERDICT_RETRY, ERROR_UPSTREAM,
                           "it answered with another range or length than bytes from %" PRIu64,
                           wanted);
    range->position = reply->status == 206 ? reply->range_start : 0;
    range->reply_end = reply->status == 206 ? reply->range_end : range->version->size;
    return errand_check_version(errand, reply, range->version);
}

static enum verdict body(struct errand *errand, const uint8_t *data, size_t length)
{
    struct range_errand *range = range_of(errand);
    struct fill *fill = range->fill;
    if (length > range->reply_end - range->position)
        return errand_fail(errand, VERDICT_RETRY, ERROR_UPSTREAM, "it sent more than it announced");
    fill_write(fill, range->position, data, length);
    range->position += length;
    errand->progressed |= range->position > fill->position && fill->position < fill->end;
    fill_publish(fill, range->position);
    return range->position > fill->end ? VERDICT_DONE : VERDICT_GO_ON;
}

static enum verdict complete(struct errand *errand)
{
    struct range_errand *range = range_of(errand);
    if (range->fill->position == range->fill->end)
        return VERDICT_DONE;
    return range->position == range->reply_end
               ? VERDICT_AGAIN
               : errand_fail(errand, VERDICT_RETRY, ERROR_UPSTREAM, "its reply ended early");
}

void errand_fail_fill(struct fill *fill, const struct error *failure)
{
    struct error cause = *failure;
    if (cause.kind == ERROR_NOT_FOUND)
        cause.kind = ERROR_CHANGED;
    fill_fail(fill, &cause);
}

static void end(struct errand *errand, const struct error *failure)
{
    struct range_errand *range = range_of(errand);
    if (range->fill && failure)
        errand_fail_fill(range->fill, failure);
    else if (range->fill)
        fill_finish(range->fill);
    version_release(range->version);
    free(range);
}

void http_fetch_range(struct http_origin *http, struct fill *fill)
{
    static const struct errand_ops ops = {priority, is_pointless, prepare, head,
                                          body,     complete,     end};
    struct range_errand *range = malloc(sizeof *range);
    if (!range) {
        struct error err;
        error_no_memory(&err);
        fill_fail(fill, &err);
        return;
    }
    *range = (struct range_errand){.errand = {.ops = &ops,
                                              .http = http,
                                              .path = fill->version->path,
                                              .version = fill->version,
                                              .trace = fill->trace},
                                   .version = version_retain(fill->version),
                                   .fill = fill};
    errand_start(&range->errand);
}
