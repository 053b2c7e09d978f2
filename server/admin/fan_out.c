/* Calls an operation on members, and waits for them all. */
#include <stdlib.h>

#include "base/json_tree.h"
#include "server/admin/routes.h"
#include "server/admin/runner.h"
#include "server/peer/call.h"

struct fan_out {
    struct node *node;
    uint64_t deadline;
    pthread_mutex_t lock;
    pthread_cond_t call_ended;
    size_t pending; /* Under the lock. */
};

struct branch {
    struct peer_call call;
    struct fan_out *fan_out;
    struct outcome *outcome;
    struct buffer reply;
    bool is_whole;
};

static bool take_frame(struct peer_call *call, enum frame_kind kind, struct text payload)
{
    struct branch *branch = CONTAINER_OF(call, struct branch, call);
    if (kind == FRAME_DATA)
        buffer_append_text(&branch->reply, payload);
    branch->is_whole = kind == FRAME_RESULT;
    return branch->reply.length <= OPERATION_RESULT_MAX;
}

static bool is_wanted(struct peer_call *call, uint64_t now)
{
    const struct fan_out *fan_out = CONTAINER_OF(call, struct branch, call)->fan_out;
    return !fan_out->node->stopping && now < fan_out->deadline;
}

static void end_branch(struct peer_call *call, enum call_outcome outcome,
                       const struct error *failure)
{
    struct branch *branch = CONTAINER_OF(call, struct branch, call);
    struct fan_out *fan_out = branch->fan_out;
    if (outcome != CALL_DONE)
        branch->outcome->failure = *failure;
    else if (!branch->is_whole && fan_out->node->stopping)
        error_set(&branch->outcome->failure, ERROR_CANCELLED, "the calling node is stopping");
    else if (!branch->is_whole)
        error_set(&branch->outcome->failure, ERROR_TIMEOUT, "peer %s did not finish in time",
                  call->member->id);
    pthread_mutex_lock(&fan_out->lock);
    fan_out->pending--;
    pthread_cond_signal(&fan_out->call_ended);
    pthread_mutex_unlock(&fan_out->lock);
}

/* What follows the start of a request: the operation's name, and then JSON. */
static bool encode_request(const struct node *node, operation_function *function, json_t *arguments,
                           struct buffer *out, struct error *err)
{
    enum {
        START_SIZE = 16
    };
    const struct operation *operation = operations;
    while (operation->name && operation->function != function)
        operation++;
    char *json = arguments ? json_tree_dump(arguments, JSON_COMPACT) : NULL;
    encode_text(out, text_of(operation->name));
    buffer_append_text(out, text_of(json));
    bool is_encoded = !out->failed && (json || !arguments);
    free(json);
    if (!is_encoded)
        return error_no_memory(err);
    return START_SIZE + out->length <= node->settings->max_body_size ||
           error_set(err, ERROR_LIMIT, "a message of %zu bytes for a peer is over max_body_size",
                     out->length);
}

static void start_branch(struct branch *branch, struct member *member, struct text request)
{
    static const struct peer_call_ops ops = {
        .frame = take_frame, .end = end_branch, .watch = is_wanted};
    struct fan_out *fan_out = branch->fan_out;
    pthread_mutex_lock(&fan_out->lock);
    fan_out->pending++;
    pthread_mutex_unlock(&fan_out->lock);
    peer_call_init(&branch->call, &ops, fan_out->node->peers, member, CALL_OPERATION,
                   OPERATION_PEER_PATH, NULL);
    buffer_append_text(&branch->call.body, request);
    peer_call_post(&branch->call);
}

static void finish_branch(struct branch *branch)
{
    struct outcome *outcome = branch->outcome;
    if (branch->is_whole && outcome->failure.kind == ERROR_NONE) {
        if (!branch->reply.failed)
            outcome->result =
                json_tree_parse(buffer_text(&branch->reply), JSON_ALLOW_NUL, ERROR_UPSTREAM, NULL);
        if (!outcome->result)
            error_no_memory(&outcome->failure);
    }
    buffer_free(&branch->reply);
}

static void run_here(struct node *node, operation_function *function, json_t *arguments,
                     struct outcome *outcome)
{
    outcome->result = runner_call(node, function, arguments, &outcome->failure);
    if (outcome->result)
        outcome->failure = (struct error){0};
}

static bool is_called(const struct view_entry *entry, const char *id)
{
    if (id)
        return strcmp(entry->member->id, id) == 0;
    return entry->standing < STANDING_LEAVING || entry->member->is_self ||
           member_is_up(entry->member);
}

/* `outcomes` and `branches` have room for the whole view. */
static void call_view(struct node *node, const struct view *view, const char *id,
                      operation_function *function, json_t *arguments, uint64_t limit_ms,
                      struct outcomes *outcomes, struct branch *branches)
{
    struct fan_out fan_out = {node, clock_ms() + limit_ms, PTHREAD_MUTEX_INITIALIZER,
                              PTHREAD_COND_INITIALIZER, 0};
    struct buffer request = {0};
    struct error failure;
    bool is_encoded = encode_request(node, function, arguments, &request, &failure);
    struct outcome *own = NULL;
    for (const struct view_entry *entry = view->entries; entry < view->entries + view->count;
         entry++) {
        if (!is_called(entry, id))
            continue;
        struct branch *branch = &branches[outcomes->count];
        struct outcome *outcome = &outcomes->items[outcomes->count++];
        *branch = (struct branch){.fan_out = &fan_out, .outcome = outcome};
        text_copy(text_of(entry->member->id), outcome->id, sizeof outcome->id);
        outcome->is_self = entry->member->is_self;
        if (outcome->is_self)
            own = outcome;
        else if (is_encoded)
            start_branch(branch, entry->member, buffer_text(&request));
        else
            outcome->failure = failure;
    }
    buffer_free(&request);
    if (own)
        run_here(node, function, arguments, own);
    pthread_mutex_lock(&fan_out.lock);
    while (fan_out.pending > 0)
        pthread_cond_wait(&fan_out.call_ended, &fan_out.lock);
    pthread_mutex_unlock(&fan_out.lock);
    for (size_t i = 0; i < outcomes->count; i++)
        finish_branch(&branches[i]);
}

/* With an id, only that member is called. */
static struct outcomes *call_members(struct node *node, const char *id,
                                     operation_function *function, json_t *arguments,
                                     uint64_t limit_ms, struct error *err)
{
    struct view *view = node->cluster ? cluster_view(node->cluster) : NULL;
    size_t most = view && !id ? view->count : 1;
    struct outcomes *outcomes = calloc(1, sizeof *outcomes + most * sizeof outcomes->items[0]);
    struct branch *branches = calloc(most, sizeof *branches);
    if (!outcomes || !branches) {
        error_no_memory(err);
        free(outcomes);
        outcomes = NULL;
    } else if (view) {
        call_view(node, view, id, function, arguments, limit_ms, outcomes, branches);
    } else if (!id || strcmp(id, operation_node_id(node)) == 0) {
        struct outcome *own = &outcomes->items[outcomes->count++];
        text_copy(text_of(operation_node_id(node)), own->id, sizeof own->id);
        own->is_self = true;
        run_here(node, function, arguments, own);
    }
    free(branches);
    view_release(view);
    return outcomes;
}

struct outcomes *operation_call_all(struct node *node, operation_function *function,
                                    json_t *arguments, struct error *err)
{
    return call_members(node, NULL, function, arguments, OPERATION_TIMEOUT_MS, err);
}

struct outcomes *operation_call_all_within(struct node *node, operation_function *function,
                                           json_t *arguments, uint64_t limit_ms, struct error *err)
{
    return call_members(node, NULL, function, arguments, limit_ms, err);
}

json_t *operation_call(struct node *node, const char *id, operation_function *function,
                       json_t *arguments, struct error *err)
{
    struct outcomes *outcomes =
        call_members(node, id, function, arguments, OPERATION_TIMEOUT_MS, err);
    if (!outcomes)
        return NULL;
    json_t *result = json_incref(outcomes->items[0].result);
    if (outcomes->count == 0)
        error_set(err, ERROR_NOT_FOUND, "the cluster has no node %s; `nearshard ring` lists them",
                  id);
    else if (!result)
        *err = outcomes->items[0].failure;
    outcomes_free(outcomes);
    return result;
}

void outcomes_free(struct outcomes *outcomes)
{
    for (size_t i = 0; outcomes && i < outcomes->count; i++)
        json_decref(outcomes->items[i].result);
    free(outcomes);
}
