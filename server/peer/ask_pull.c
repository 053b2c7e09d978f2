#include <stdlib.h>

#include "cache/catalog.h"
#include "server/peer/asking.h"
#include "server/peer/itinerary.h"

void pull_call_init(struct peer_call *call, const struct peer_call_ops *ops, struct peers *peers,
                    struct member *member, const struct version *version,
                    const struct object *object, uint64_t offset, uint64_t length, bool waits,
                    const struct trace *trace)
{
    peer_call_init(call, ops, peers, member, CALL_PULL, "/v1/peer/pull", trace);
    version_encode(version, &call->body);
    encode_u64(&call->body, offset);
    encode_u64(&call->body, length);
    encode_u64(&call->body, waits);
    if (object)
        object_encode(object, clock_wall_ms(), &call->body);
}

static void forget(struct peer_call *call, enum call_outcome outcome, const struct error *failure)
{
    (void)outcome;
    (void)failure;
    free(call);
}

void ask_owners_to_pull(struct peers *peers, struct version *version, uint64_t offset,
                        uint64_t length, const struct trace *trace)
{
    static const struct peer_call_ops ops = {.end = forget};
    struct view *view = cluster_view(peers->cluster);
    struct place place =
        place_of(version->origin, version->path, version_placed_block(version, offset));
    struct owners owners;
    view_owners(&view->current, place.object_hash, place.block, &owners);
    /* Of several blocks, any member may own some, and each can work out which. */
    bool is_for_all =
        length > 0 && version_placed_block(version, offset + length - 1) != place.block;
    struct member **members = is_for_all ? view->current.members : owners.members;
    size_t count = is_for_all ? ring_size(view->current.ring) : owners.replicas;
    /* Whoever stands in for the first block's owner must know the object, even with the origin
     * down. */
    struct object *object = offset == 0 ? catalog_peek(version) : NULL;

    for (size_t i = 0; i < count; i++) {
        bool is_asked = !members[i]->is_self && member_can_serve(members[i], &place);
        struct peer_call *call = is_asked ? malloc(sizeof *call) : NULL;
        if (call) {
            pull_call_init(call, &ops, peers, members[i], version, object, offset, length, false,
                           trace);
            peer_call_post(call);
        }
    }
    object_release(object);
    view_release(view);
}
