#include "server/routes/object_body.h"

#include <stdio.h>
#include <sys/random.h>

#include "base/buffer.h"
#include "base/log.h"
#include "server/routes/ranges.h"

/* A body of up to this size is taken before the status is sent, so that both go out together. */
#define SHORT_BODY_SIZE (64 * KIB)

static void write_framing(struct object_body *body, struct text type, struct buffer *out)
{
    for (size_t i = 0; i < body->count; i++) {
        char range[CONTENT_RANGE_SIZE];
        struct text text =
            content_range_format(&body->ranges[i], version_size(body->version), range);
        body->framing_starts[i] = out->length;
        buffer_printf(out, "%s--%s\r\nContent-Type: %.*s\r\nContent-Range: %.*s\r\n\r\n",
                      i > 0 ? "\r\n" : "", body->boundary, TEXT_ARGS(type), TEXT_ARGS(text));
    }
    body->framing_starts[body->count] = out->length;
    buffer_printf(out, "\r\n--%s--\r\n", body->boundary);
    body->framing_starts[body->count + 1] = out->length;
}

/* Makes what precedes ranges[index], or follows the last, the pending bytes. */
static void queue_framing(struct object_body *body)
{
    const size_t *start = &body->framing_starts[body->index];
    body->pending = (struct span){.data = body->framing.data + start[0],
                                  .length = start[1] - start[0],
                                  .owner = body->framing.owner};
    ref_retain(body->pending.owner);
}

bool object_body_frame(struct object_body *body, struct cache *cache, struct text type,
                       struct error *err)
{
    /* The boundary must not occur in the data, so nobody may be able to foresee it. */
    uint8_t noise[sizeof body->boundary / 2];
    if (getrandom(noise, sizeof noise, GRND_NONBLOCK) != sizeof noise)
        return error_set(err, ERROR_OVERLOAD, "the system has no random numbers yet");
    hex_encode(noise, sizeof noise, body->boundary);
    body->framing_starts = request_alloc(body->request, (body->count + 2) * sizeof(size_t));
    if (!body->framing_starts)
        return error_no_memory(err);

    struct buffer framing = {0};
    write_framing(body, type, &framing);
    uint8_t *copy = NULL;
    if (framing.failed)
        error_no_memory(err);
    else
        copy = cache_alloc_span(cache, framing.length, &body->framing, err);
    if (copy) {
        memcpy(copy, framing.data, framing.length);
        queue_framing(body);
    }
    buffer_free(&framing);
    return copy != NULL;
}

static bool open_reader(struct object_body *body, struct error *err)
{
    const struct byte_range *range = &body->ranges[body->index];
    if (!body->reader)
        body->reader =
            reader_open(body->version, range->offset, range->length, &body->options, err);
    if (body->reader && body->index > 0)
        reader_admit(body->reader);
    return body->reader != NULL;
}

/* Part of a body would wait here, where a slow client cannot be made to give up its block. */
static bool can_be_taken_whole(const struct object_body *body)
{
    const struct byte_range *range = &body->ranges[0];
    return body->count == 1 && range->length <= SHORT_BODY_SIZE &&
           range->offset % BLOCK_SIZE + range->length <= BLOCK_SIZE;
}

enum flow object_body_poll(struct object_body *body, struct error *err)
{
    if (!open_reader(body, err))
        return FLOW_ERROR;
    if (can_be_taken_whole(body))
        return body->pending.length > 0
                   ? FLOW_DATA
                   : reader_next(body->reader, SHORT_BODY_SIZE, &body->pending, err);
    return reader_poll(body->reader, err);
}

static enum flow next_bytes(struct object_body *body, size_t limit, struct span *out,
                            struct error *err)
{
    if (body->pending.length > 0) {
        *out = span_take(&body->pending, limit);
        return FLOW_DATA;
    }
    if (body->index == body->count)
        return FLOW_END;
    enum flow flow =
        open_reader(body, err) ? reader_next(body->reader, limit, out, err) : FLOW_ERROR;
    if (flow != FLOW_END || body->count == 1)
        return flow;
    reader_close(body->reader);
    body->reader = NULL;
    body->index++;
    queue_framing(body);
    *out = span_take(&body->pending, limit);
    return FLOW_DATA;
}

static enum flow pull(struct producer *producer, size_t limit, struct span *out)
{
    struct object_body *body = CONTAINER_OF(producer, struct object_body, producer);
    struct error err;
    enum flow flow = next_bytes(body, limit, out, &err);
    if (flow == FLOW_ERROR)
        log_for(&body->request->trace, LOG_WARN, "reply for %.*s cut short: %s",
                (int)min_u64(body->request->path.length, 1000), body->request->path.data,
                err.message);
    return flow;
}

static uint64_t total_length(const struct object_body *body)
{
    if (body->ranges[0].length == SIZE_UNKNOWN) {
        uint64_t size = version_size(body->version);
        return size == SIZE_UNKNOWN ? REPLY_LENGTH_UNKNOWN : size;
    }
    uint64_t length = body->framing.length;
    for (size_t i = 0; i < body->count; i++)
        length += body->ranges[i].length;
    return length;
}

void object_body_send(struct object_body *body, int status)
{
    if (body->count > 1) {
        char type[80];
        snprintf(type, sizeof type, "multipart/byteranges; boundary=%s", body->boundary);
        reply_header(body->request, TEXT("content-type"), text_of(type));
    }
    uint64_t length = total_length(body);
    if (length > 0 && body->pending.length == length) {
        reply_span(body->request, status, body->pending);
        body->pending = (struct span){0};
        return;
    }
    body->producer.pull = pull;
    reply_stream(body->request, status, length, &body->producer);
}

void object_body_close(struct object_body *body)
{
    reader_close(body->reader);
    ref_release(body->pending.owner);
    ref_release(body->framing.owner);
    *body = (struct object_body){0};
}
