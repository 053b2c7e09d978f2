#include "server/peer/answer.h"

#include <stdlib.h>

#include "cache/origin/origin.h"
#include "server/cluster/cluster.h"

#define BEAT_MOST_MS 250
/* A node that waits this long for its own disk or memory falls silent, so that it is passed over.
 */
#define LOCAL_WAIT_MAX_MS (10 * SECOND_MS)

struct frame_memory {
    struct ref ref;
    uint8_t bytes[];
};

static void free_frame_memory(struct ref *ref)
{
    free(CONTAINER_OF(ref, struct frame_memory, ref));
}

/* The payload is copied behind the head if `is_copied`. */
static enum flow send_head(struct answer *answer, enum frame_kind kind, struct text payload,
                           bool is_copied, struct error *err)
{
    size_t length = FRAME_HEAD_SIZE + (is_copied ? payload.length : 0);
    struct frame_memory *memory = malloc(sizeof *memory + length);
    if (!memory) {
        error_no_memory(err);
        return FLOW_ERROR;
    }
    ref_init(&memory->ref, free_frame_memory);
    frame_write_head(&answer->series, kind, payload, memory->bytes);
    memcpy(memory->bytes + FRAME_HEAD_SIZE, payload.data, length - FRAME_HEAD_SIZE);
    answer->head = (struct span){.data = memory->bytes, .length = length, .owner = &memory->ref};
    answer->is_over = kind == FRAME_RESULT || kind == FRAME_FAILURE;
    answer->is_beat_due = false;
    if (kind != FRAME_WAIT)
        answer->fed_at = clock_ms();
    return FLOW_DATA;
}

enum flow answer_with_span(struct answer *answer, enum frame_kind kind, struct span payload,
                           struct error *err)
{
    enum flow flow = send_head(
        answer, kind, (struct text){(const char *)payload.data, payload.length}, false, err);
    if (flow == FLOW_DATA)
        answer->payload = payload;
    else
        ref_release(payload.owner);
    return flow;
}

enum flow answer_with_bytes(struct answer *answer, enum frame_kind kind,
                            const struct buffer *payload, struct error *err)
{
    if (!payload->failed)
        return send_head(answer, kind, buffer_text(payload), true, err);
    error_no_memory(err);
    return FLOW_ERROR;
}

enum flow answer_with_number(struct answer *answer, enum frame_kind kind, uint64_t number,
                             struct error *err)
{
    number = htole64(number);
    return send_head(answer, kind, (struct text){(const char *)&number, sizeof number}, true, err);
}

static enum flow make_frame(struct answer *answer)
{
    struct error *err = &answer->failure;
    enum flow flow = err->kind != ERROR_NONE ? FLOW_ERROR : answer->ops->next(answer, err);
    if (flow == FLOW_ERROR) {
        struct buffer payload = {0};
        failure_encode(err, &payload);
        flow = answer_with_bytes(answer, FRAME_FAILURE, &payload, err);
        buffer_free(&payload);
        return flow;
    }
    if (flow != FLOW_WAIT)
        return flow;
    if (!timer_is_running(&answer->beat))
        timer_start(&answer->beat, answer->beat_ms);
    bool is_stuck =
        answer->waits_for < TIER_PEER && clock_ms() - answer->fed_at > LOCAL_WAIT_MAX_MS;
    return answer->is_beat_due && !is_stuck
               ? answer_with_number(answer, FRAME_WAIT, answer->waits_for, err)
               : FLOW_WAIT;
}

static enum flow pull(struct producer *producer, size_t limit, struct span *out)
{
    struct answer *answer = CONTAINER_OF(producer, struct answer, producer);
    if (answer->head.length == 0 && answer->payload.length == 0) {
        enum flow flow = answer->is_over ? FLOW_END : make_frame(answer);
        if (flow != FLOW_DATA)
            return flow;
    }
    *out = span_take(answer->head.length > 0 ? &answer->head : &answer->payload, limit);
    return FLOW_DATA;
}

static void resume(void *state)
{
    reply_resume(((struct answer *)state)->request);
}

static void beat(struct timer *timer)
{
    struct answer *answer = CONTAINER_OF(timer, struct answer, beat);
    answer->is_beat_due = true;
    resume(answer);
}

static void close_answer(void *state)
{
    struct answer *answer = state;
    timer_stop(&answer->beat);
    ref_release(answer->head.owner);
    ref_release(answer->payload.owner);
    if (answer->ops->close)
        answer->ops->close(answer);
}

static struct answer *admit(struct node *node, struct request *request, size_t size,
                            struct error *err)
{
    struct proof proof;
    if (!node->cluster) {
        error_set(err, ERROR_FORBIDDEN, "this node is not part of a cluster");
        return NULL;
    }
    if (!cluster_verify_request(node->cluster, request, &proof, err))
        return NULL;
    struct answer *answer = request_alloc(request, size);
    if (answer)
        answer->series = (struct frame_series){cluster_trust(node->cluster), proof, 0};
    else
        error_no_memory(err);
    return answer;
}

void answer_request(struct node *node, struct request *request, const struct answer_ops *ops)
{
    struct error err;
    struct answer *answer = admit(node, request, ops->size, &err);
    if (!answer) {
        reply_problem(request, &err);
        return;
    }
    answer->ops = ops;
    answer->node = node;
    answer->request = request;
    answer->wake = (struct wake){request->loop, resume, answer};
    answer->producer.pull = pull;
    answer->fed_at = clock_ms();
    timer_init(&answer->beat, request->loop, beat);
    request_on_close(request, close_answer, answer);

    struct decoder in = {request->body, false};
    uint64_t patience_ms;
    if (!request_decode_start(&in, &patience_ms, &err) || !ops->begin(answer, &in, &err))
        answer->failure = err;
    answer->beat_ms = min_u64(patience_ms / 4 + 1, BEAT_MOST_MS);
    reply_stream(request, 200, REPLY_LENGTH_UNKNOWN, &answer->producer);
}

struct version *answer_read_version(struct answer *answer, struct decoder *in, struct error *err)
{
    struct version_spec spec;
    if (!version_decode(answer->node->cache, in, &spec, err)) {
        err->kind = ERROR_INVALID; /* A strange origin says nothing about the object. */
        return NULL;
    }
    reply_note_source(answer->request, spec.origin->name, spec.path, (struct text){0});
    return version_open(&spec, true, err);
}
