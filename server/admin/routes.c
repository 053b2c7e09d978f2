#include "server/admin/routes.h"

#include "server/admin/runner.h"
#include "server/peer/answer.h"

static bool is_parameter(struct text segment)
{
    return segment.length > 0 && segment.data[0] == '{';
}

static bool path_matches(const char *pattern, struct text path)
{
    struct text rest = text_of(pattern), wanted, given;
    while (text_split(&rest, '/', &wanted))
        if (!text_split(&path, '/', &given) ||
            (is_parameter(wanted) ? given.length == 0 : !text_equals(wanted, given)))
            return false;
    return !path.data;
}

static const struct operation *find_route(struct text path, unsigned callers)
{
    for (const struct operation *operation = operations; operation->name; operation++)
        if ((operation->callers & callers) && path_matches(operation->path, path))
            return operation;
    return NULL;
}

bool is_operation_path(struct text path)
{
    return find_route(path, BY_GET | BY_POST) != NULL;
}

static bool add_parameter(json_t *parameters, struct text name, struct text value,
                          struct error *err)
{
    return (!memchr(value.data, 0, value.length) &&
            json_object_setn_new(parameters, name.data, name.length,
                                 json_stringn(value.data, value.length)) == 0) ||
           error_set(err, ERROR_INVALID, "the URL's parameters must be UTF-8 text");
}

static bool read_query(struct request *request, json_t *parameters, struct error *err)
{
    struct text rest = request->query, name, value;
    enum flow flow;
    while ((flow = route_next_parameter(request, &rest, &name, &value, err)) == FLOW_DATA)
        if (!add_parameter(parameters, name, value, err))
            return false;
    return flow == FLOW_END;
}

static bool read_path(struct request *request, const char *pattern, json_t *parameters,
                      struct error *err)
{
    struct text rest = text_of(pattern), path = request->path, wanted, given;
    while (text_split(&rest, '/', &wanted) && text_split(&path, '/', &given)) {
        if (!is_parameter(wanted))
            continue;
        char *decoded = request_alloc(request, given.length);
        if (!decoded)
            return error_no_memory(err);
        if (!text_percent_decode(given, decoded, &given))
            return error_set(err, ERROR_INVALID, "the URL has a broken escape");
        if (!add_parameter(parameters, (struct text){wanted.data + 1, wanted.length - 2}, given,
                           err))
            return false;
    }
    return true;
}

struct pending {
    struct request *request;
    struct run *run;
};

static void reply_to_operator(void *state)
{
    struct pending *pending = state;
    struct span result;
    struct error err;
    if (run_poll(pending->run, &result, &err) != FLOW_END) {
        reply_problem(pending->request, &err);
        return;
    }
    reply_header(pending->request, TEXT("content-type"), TEXT("application/json"));
    reply_header(pending->request, TEXT("cache-control"), TEXT("no-store"));
    ref_retain(result.owner);
    reply_span(pending->request, 200, result);
}

static void close_pending(void *state)
{
    run_close(((struct pending *)state)->run);
}

static bool start_for_operator(struct node *node, struct request *request,
                               const struct operation *operation, struct error *err)
{
    struct pending *pending = request_alloc(request, sizeof *pending);
    json_t *parameters = pending ? json_object() : NULL;
    if (!parameters)
        return error_no_memory(err);
    if (!read_query(request, parameters, err) ||
        !read_path(request, operation->path, parameters, err)) {
        json_decref(parameters);
        return false;
    }
    pending->request = request;
    pending->run = run_start(node->runner, operation, false,
                             request->method == METHOD_POST ? request->body : TEXT(""), parameters,
                             (struct wake){request->loop, reply_to_operator, pending}, err);
    request_on_close(request, close_pending, pending);
    return pending->run != NULL;
}

void route_operation(struct node *node, struct request *request, struct text rest)
{
    (void)rest;
    bool is_post = request->method == METHOD_POST;
    const struct operation *operation = find_route(request->path, is_post ? BY_POST : BY_GET);
    struct error err;
    if (!operation) {
        reply_header(request, TEXT("allow"), text_of(is_post ? "GET, HEAD" : "POST"));
        reply_end_problem(request, 405,
                          is_post ? "this route takes only GET, HEAD"
                                  : "this route takes only POST");
    } else if (!start_for_operator(node, request, operation, &err)) {
        reply_problem(request, &err);
    }
}

/* The result's text goes out in data frames, and an empty FRAME_RESULT ends it. */
struct peer_answer {
    struct answer answer;
    struct run *run;
    size_t sent;
};

static bool begin_for_peer(struct answer *answer, struct decoder *in, struct error *err)
{
    struct peer_answer *self = CONTAINER_OF(answer, struct peer_answer, answer);
    struct text name = decode_text(in);
    const struct operation *operation = operations;
    while (operation->name &&
           !((operation->callers & BY_PEERS) && text_equals(text_of(operation->name), name)))
        operation++;
    if (!operation->name)
        return error_set(err, ERROR_INVALID, "node %s has no operation %.*s; is it an older build?",
                         operation_node_id(answer->node), TEXT_ARGS(name));
    answer->waits_for = TIER_PEER; /* The caller has its own limit. */
    self->run = run_start(answer->node->runner, operation, true, in->rest, NULL, answer->wake, err);
    return self->run != NULL;
}

static enum flow next_for_peer(struct answer *answer, struct error *err)
{
    struct peer_answer *self = CONTAINER_OF(answer, struct peer_answer, answer);
    struct span part;
    enum flow flow = run_poll(self->run, &part, err);
    if (flow != FLOW_END)
        return flow;
    if (self->sent == part.length)
        return answer_with_bytes(answer, FRAME_RESULT, &(struct buffer){0}, err);
    part.data += self->sent;
    part.length = min_u64(part.length - self->sent, FRAME_PAYLOAD_MAX);
    self->sent += part.length;
    ref_retain(part.owner);
    return answer_with_span(answer, FRAME_DATA, part, err);
}

static void close_for_peer(struct answer *answer)
{
    run_close(CONTAINER_OF(answer, struct peer_answer, answer)->run);
}

void route_peer_operation(struct node *node, struct request *request, struct text rest)
{
    static const struct answer_ops ops = {sizeof(struct peer_answer), begin_for_peer, next_for_peer,
                                          close_for_peer};
    (void)rest;
    answer_request(node, request, &ops);
}
