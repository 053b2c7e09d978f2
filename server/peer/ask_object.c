#include <stdlib.h>

#include "base/metrics.h"
#include "server/peer/asking.h"
#include "server/peer/itinerary.h"

/* Allows for the rounding and travel of an age. */
#define AGE_SLACK_MS 1000

struct object_call {
    struct peer_call call;
    struct lookup *lookup;
    size_t step;
    struct object *object;
};

static void ask_from(struct peers *peers, struct lookup *lookup, size_t step);

static void ask_origin(struct lookup *lookup)
{
    lookup->tier = TIER_ORIGIN;
    lookup->origin->source->look_up(lookup->origin->source, lookup);
}

/* An empty result is an object that may not be stored, and so not passed on either. Its times count
 * from the last that was heard before it, so that travel never lengthens its freshness. */
static bool take_frame(struct peer_call *call, enum frame_kind kind, struct text payload)
{
    struct object_call *asked = CONTAINER_OF(call, struct object_call, call);
    if (kind != FRAME_RESULT || payload.length == 0)
        return true;
    struct error ignored;
    struct decoder in = {payload, false};
    int64_t epoch = clock_wall_ms() - (int64_t)(clock_ms() - call->heard_at);
    asked->object = object_decode(call->peers->cache, &in, epoch, &ignored);
    return asked->object && asked->object->version->origin == asked->lookup->origin &&
           text_equals(asked->object->path, asked->lookup->path);
}

static void end(struct peer_call *call, enum call_outcome outcome, const struct error *failure)
{
    struct object_call *asked = CONTAINER_OF(call, struct object_call, call);
    struct lookup *lookup = asked->lookup;
    enum error_kind answer = outcome == CALL_DECLINED ? failure->kind : ERROR_NONE;
    lookup->tier = TIER_PEER;
    /* An owner that has missed a purge answers with what was purged. */
    if (outcome == CALL_DONE && asked->object &&
        asked->object->version->generation >= lookup->generation) {
        lookup_finish(lookup, object_retain(asked->object), NULL);
    } else if (outcome == CALL_CLOSED || answer == ERROR_NOT_FOUND || answer == ERROR_FORBIDDEN ||
               answer == ERROR_LOOP) {
        lookup_fail(lookup, failure);
    } else if (outcome == CALL_DONE || answer == ERROR_UPSTREAM || answer == ERROR_TIMEOUT) {
        ask_origin(lookup); /* The origin may be out of the owner's reach alone. */
    } else {
        metric_add(METRIC_PEER_FAILOVERS, 1);
        ask_from(call->peers, lookup, asked->step + 1);
    }
    object_release(asked->object);
    free(asked);
}

/* An owner that was away must not take this node back to what it believed before. */
static int64_t age_limit_for(const struct lookup *lookup)
{
    int64_t known_age =
        lookup->known ? freshness_age(&lookup->known->freshness, clock_wall_ms()) + AGE_SLACK_MS
                      : INT64_MAX;
    return known_age < lookup->age_limit ? known_age : lookup->age_limit;
}

static void ask_from(struct peers *peers, struct lookup *lookup, size_t step)
{
    static const struct peer_call_ops ops = {.frame = take_frame, .end = end};
    struct place place = place_of(lookup->origin, lookup->path, 0);
    struct itinerary itinerary;
    itinerary_to_owners(peers_view(peers), &place, false, &itinerary);
    while (step < itinerary.count && !member_can_serve(itinerary.stops[step].member, &place))
        step++;
    struct object_call *asked = step < itinerary.count ? calloc(1, sizeof *asked) : NULL;
    if (!asked) {
        ask_origin(lookup);
        return;
    }
    asked->lookup = lookup;
    asked->step = step;
    peer_call_init(&asked->call, &ops, peers, itinerary.stops[step].member, CALL_LOOK_UP,
                   "/v1/peer/look-up", lookup->trace);
    struct buffer *body = &asked->call.body;
    encode_text(body, lookup->origin->name);
    encode_text(body, key_text(origin_identity(lookup->origin)));
    encode_text(body, lookup->path);
    encode_text(body, lookup->via);
    encode_u64(body, (uint64_t)age_limit_for(lookup));
    peer_call_start(&asked->call);
}

void ask_for_object(struct peers *peers, struct lookup *lookup)
{
    ask_from(peers, lookup, 0);
}
