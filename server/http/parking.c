#include "server/http/parking.h"

#include <stdlib.h>

#include "cache/reader.h"

/* Little, as this client is likely to stall again. */
#define REFILL_SIZE (256 * KIB)

struct part {
    struct list link;
    struct reader *reader; /* Or NULL, and the span has the bytes. */
    size_t unread;         /* What the reader still owes. */
    struct span span;
};

bool parking_is_due(const struct output *output, uint64_t waited_ms)
{
    for (size_t i = output->first; i < output->count; i++)
        if (reader_should_replace(&output->pieces[i].span, waited_ms))
            return true;
    return false;
}

struct parking *parking_create(const struct wake *wake)
{
    struct parking *parking = calloc(1, sizeof *parking);
    if (!parking)
        return NULL;
    parking->wake = *wake;
    list_init(&parking->parts);
    return parking;
}

static void destroy_part(struct part *part)
{
    list_remove(&part->link);
    reader_close(part->reader);
    ref_release(part->span.owner);
    free(part);
}

void parking_destroy(struct parking *parking)
{
    if (!parking)
        return;
    LIST_EACH (link, &parking->parts)
        destroy_part(CONTAINER_OF(link, struct part, link));
    output_destroy(parking->front);
    free(parking);
}

static bool add_part(struct parking *parking, const struct output *output,
                     const struct piece *piece, uint64_t waited_ms)
{
    struct part *part = calloc(1, sizeof *part);
    if (!part)
        return false;
    list_prepend(&parking->parts, &part->link);
    if (!piece->span.data)
        return span_copy(output->copies.data + piece->copied_at, piece->span.length, &part->span);
    if (reader_should_replace(&piece->span, waited_ms))
        part->reader = reader_reopen(&piece->span, &parking->wake);
    part->unread = piece->span.length;
    if (part->reader)
        return true;
    part->span = piece->span;
    if (part->span.owner)
        ref_retain(part->span.owner);
    return true;
}

bool parking_take(struct parking *parking, struct output **output, uint64_t waited_ms)
{
    bool ok = !(*output)->failed;
    for (size_t i = (*output)->count; ok && i > (*output)->first; i--)
        ok = add_part(parking, *output, &(*output)->pieces[i - 1], waited_ms);
    output_destroy(*output);
    *output = NULL;
    parking->is_waiting = false;
    return ok;
}

/* Their number has been announced, so what follows must never take the place of missing bytes. */
static enum flow reread(struct part *part, struct span *out, struct error *err)
{
    enum flow flow = reader_next(part->reader, REFILL_SIZE, out, err);
    if (flow == FLOW_DATA)
        part->unread -= out->length;
    if (flow != FLOW_END || part->unread == 0)
        return flow;
    error_set(err, ERROR_CHANGED, "the object now ends sooner than it did");
    return FLOW_ERROR;
}

static enum flow next_of(struct part *part, struct span *out, struct error *err)
{
    if (part->reader)
        return reread(part, out, err);
    *out = span_take(&part->span, SIZE_MAX);
    if (out->length > 0)
        return FLOW_DATA;
    ref_release(out->owner);
    return FLOW_END;
}

/* FLOW_DATA if the front was filled first. */
static enum flow move_bytes(struct part *part, struct output *front, struct error *err)
{
    while (output_has_room(front, REFILL_SIZE)) {
        struct span span;
        enum flow flow = next_of(part, &span, err);
        if (flow != FLOW_DATA)
            return flow;
        output_add_span(front, span);
    }
    return FLOW_DATA;
}

enum flow parking_refill(struct parking *parking, struct error *err)
{
    if (!parking->front)
        parking->front = output_create();
    if (!parking->front) {
        error_no_memory(err);
        return FLOW_ERROR;
    }
    enum flow flow = FLOW_END;
    LIST_EACH (link, &parking->parts) {
        struct part *part = CONTAINER_OF(link, struct part, link);
        flow = move_bytes(part, parking->front, err);
        if (flow != FLOW_END)
            break;
        destroy_part(part);
    }
    if (parking->front->failed) {
        error_no_memory(err);
        return FLOW_ERROR;
    }
    if (flow != FLOW_ERROR && parking->front->unsent > 0)
        flow = FLOW_DATA;
    parking->is_waiting = flow == FLOW_WAIT;
    return flow;
}
