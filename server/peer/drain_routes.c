/* /v1/drain/{node} on the admin listener: POST starts a drain, and GET reports on it. A request
 * about another member is passed to that member. */
#include <jansson.h>
#include <stdlib.h>

#include "server/peer/answer.h"
#include "server/peer/call.h"
#include "server/peer/drain.h"
#include "server/peer/routes.h"

static bool begin_for_peer(struct answer *answer, struct decoder *in, struct error *err)
{
    return !decode_u64(in) || drain_start(answer->node->peers->drain, err);
}

static enum flow report_to_peer(struct answer *answer, struct error *err)
{
    json_t *report = drain_report(answer->node->peers->drain);
    char *text = json_dumps(report, JSON_COMPACT);
    struct buffer payload = {.failed = !text};
    buffer_append_text(&payload, text_of(text));
    enum flow flow = answer_with_bytes(answer, FRAME_RESULT, &payload, err);
    buffer_free(&payload);
    free(text);
    json_decref(report);
    return flow;
}

void route_peer_drain(struct node *node, struct request *request, struct text rest)
{
    static const struct answer_ops ops = {sizeof(struct answer), begin_for_peer, report_to_peer,
                                          NULL};
    (void)rest;
    answer_request(node, request, &ops);
}

/* Held by the request and by the call, which are on different loops. */
struct forwarded {
    struct peer_call call;
    struct ref ref;
    struct task task;
    pthread_mutex_t lock;
    struct request *request; /* Under the lock; NULL once it has closed. */
    json_t *report;
    struct error failure;
};

static void free_forwarded(struct ref *ref)
{
    struct forwarded *forwarded = CONTAINER_OF(ref, struct forwarded, ref);
    json_decref(forwarded->report);
    pthread_mutex_destroy(&forwarded->lock);
    free(forwarded);
}

static void reply_to_operator(struct task *task)
{
    struct forwarded *forwarded = CONTAINER_OF(task, struct forwarded, task);
    if (forwarded->failure.kind == ERROR_NONE)
        reply_json(forwarded->request, 200, json_incref(forwarded->report));
    else
        reply_problem(forwarded->request, &forwarded->failure);
}

static bool take_report(struct peer_call *call, enum frame_kind kind, struct text payload)
{
    struct forwarded *forwarded = CONTAINER_OF(call, struct forwarded, call);
    return kind != FRAME_RESULT ||
           (forwarded->report = json_loadb(payload.data, payload.length, 0, NULL));
}

static void end_forwarded(struct peer_call *call, enum call_outcome outcome,
                          const struct error *failure)
{
    struct forwarded *forwarded = CONTAINER_OF(call, struct forwarded, call);
    if (outcome != CALL_DONE)
        forwarded->failure = *failure;
    pthread_mutex_lock(&forwarded->lock);
    if (forwarded->request)
        loop_post(forwarded->request->loop, &forwarded->task);
    pthread_mutex_unlock(&forwarded->lock);
    ref_release(&forwarded->ref);
}

static void close_request(void *state)
{
    struct forwarded *forwarded = state;
    pthread_mutex_lock(&forwarded->lock);
    loop_cancel(forwarded->request->loop, &forwarded->task);
    forwarded->request = NULL;
    pthread_mutex_unlock(&forwarded->lock);
    ref_release(&forwarded->ref);
}

static bool forward(struct peers *peers, struct request *request, struct member *member,
                    struct error *err)
{
    static const struct peer_call_ops ops = {.frame = take_report, .end = end_forwarded};
    struct forwarded *forwarded = calloc(1, sizeof *forwarded);
    if (!forwarded)
        return error_no_memory(err);
    ref_init(&forwarded->ref, free_forwarded);
    ref_retain(&forwarded->ref);
    pthread_mutex_init(&forwarded->lock, NULL);
    forwarded->task.run = reply_to_operator;
    forwarded->request = request;
    request_on_close(request, close_request, forwarded);
    peer_call_init(&forwarded->call, &ops, peers, member, CALL_LOOK_UP, "/v1/peer/drain");
    encode_u64(&forwarded->call.body, request->method == METHOD_POST);
    peer_call_post(&forwarded->call);
    return true;
}

static bool dispatch(struct peers *peers, struct request *request, const struct view *view,
                     struct text id, struct error *err)
{
    struct member *member = NULL;
    for (size_t i = 0; i < view->count; i++)
        if (text_equals(text_of(view->entries[i].member->id), id))
            member = view->entries[i].member;
    if (!member)
        return error_set(err, ERROR_NOT_FOUND,
                         "the cluster has no node %.*s; `nearshard ring` lists them",
                         TEXT_ARGS(id));
    if (!member->is_self)
        return forward(peers, request, member, err);
    if (request->method == METHOD_POST && !drain_start(peers->drain, err))
        return false;
    reply_json(request, 200, drain_report(peers->drain));
    return true;
}

void route_drain(struct node *node, struct request *request, struct text rest)
{
    char decoded[3 * MEMBER_NAME_MAX];
    struct text id;
    if (!node->cluster) {
        reply_problem_status(request, 400,
                             "this node is not part of a cluster, so it cannot be drained");
    } else if (rest.length > sizeof decoded || !text_percent_decode(rest, decoded, &id)) {
        reply_problem_status(request, 400, "the node's id is too long or has a broken escape");
    } else {
        struct error err;
        struct view *view = cluster_view(node->cluster);
        if (!dispatch(node->peers, request, view, id, &err))
            reply_problem(request, &err);
        view_release(view);
    }
}
