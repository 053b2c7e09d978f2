#include "cache/cache.h"
#include "cache/origin/origin.h"
#include "server/peer/answer.h"
#include "server/peer/routes.h"

struct object_answer {
    struct answer answer;
    struct resolve *resolve;
};

static bool begin(struct answer *answer, struct decoder *in, struct error *err)
{
    struct cache *cache = answer->node->cache;
    struct text name = decode_text(in);
    struct text identity = decode_text(in);
    struct text path = decode_text(in);
    struct resolve_options options = {.wake = answer->wake,
                                      .reach = REACH_ORIGIN,
                                      .via = decode_text(in),
                                      .trace = &answer->request->trace};
    options.age_limit = (int64_t)decode_u64(in);
    struct origin *origin = cache_origin(cache, name);
    if (in->failed || !origin || !text_equals(identity, key_text(origin_identity(origin))))
        return error_set(err, ERROR_INVALID, "this node has no origin %.*s, or another one",
                         TEXT_ARGS(name));
    if (cache_is_in_via(cache, options.via))
        return error_set(err, ERROR_LOOP,
                         "the request came back in a loop; check origins and mirrors");
    answer->waits_for = TIER_ORIGIN;
    struct resolve *resolve = resolve_open(origin, path, &options, err);
    CONTAINER_OF(answer, struct object_answer, answer)->resolve = resolve;
    return resolve != NULL;
}

static enum flow next(struct answer *answer, struct error *err)
{
    struct resolve *resolve = CONTAINER_OF(answer, struct object_answer, answer)->resolve;
    enum flow flow = resolve_poll(resolve, err);
    if (flow != FLOW_END)
        return flow;
    const struct object *object = resolve_object(resolve);
    reply_note_object(answer->request, object);
    struct buffer payload = {0};
    if (object->version->storable)
        object_encode(object, clock_wall_ms(), &payload);
    flow = answer_with_bytes(answer, FRAME_RESULT, &payload, err);
    buffer_free(&payload);
    return flow;
}

static void close_resolve(struct answer *answer)
{
    resolve_close(CONTAINER_OF(answer, struct object_answer, answer)->resolve);
}

void route_peer_look_up(struct node *node, struct request *request, struct text rest)
{
    static const struct answer_ops ops = {sizeof(struct object_answer), begin, next, close_resolve};
    (void)rest;
    answer_request(node, request, &ops);
}
