#include "server/cluster/ring_report.h"

#include <inttypes.h>

#include "base/json_build.h"
#include "cache/origins.h"

static const char *const standing_names[] = {
    [STANDING_LISTED] = "member",
    [STANDING_VANISHED] = "vanished",
    [STANDING_LEAVING] = "leaving",
    [STANDING_GONE] = "gone",
};

static const struct {
    enum member_problem problem;
    const char *text;
} problem_texts[] = {
    {PROBLEM_SECRET, "the cluster secret is not proved: secrets or clocks differ"},
    {PROBLEM_OTHER_ID, "a node with another id answers at this URL"},
    {PROBLEM_DUPLICATE, "two running nodes have this id"},
    {PROBLEM_PLACEMENT, "its replicas or placement version differ from this node's"},
};

static json_t *list_problems(const struct member *member, const struct cache *cache,
                             bool for_operator)
{
    json_t *problems = json_array();
    for (size_t i = 0; i < COUNT_OF(problem_texts); i++)
        if (member->problems & problem_texts[i].problem)
            json_push(&problems, json_string(problem_texts[i].text));
    const struct origin *origin;
    for (size_t i = 0; (origin = origins_at(cache, i)); i++) {
        const char *name = origin->name.data;
        if (origin->is_retired)
            continue;
        if (origin_set_has(&member->other_origins, i))
            json_push(&problems, json_sprintf("its origin %s differs from this node's", name));
        if (origin_set_has(&member->missing_origins, i))
            json_push(&problems, json_sprintf("it has no origin %s", name));
        if (for_operator && origin_set_has(&member->exposed_origins, i))
            json_push(&problems, json_sprintf("it serves the protected origin %s to anyone", name));
    }
    return problems;
}

static bool is_placed(const struct view_entry *entry)
{
    return entry->standing == STANDING_LISTED || entry->standing == STANDING_VANISHED;
}

static json_t *describe(const struct view_entry *entry, uint64_t total_weight,
                        const struct cache *cache, bool for_operator)
{
    const struct member *member = entry->member;
    double share = is_placed(entry) ? (double)member->weight / (double)total_weight : 0;
    return json_pack("{s:s, s:s?, s:s?, s:I, s:b, s:b, s:s, s:s, s:f, s:o}", "id", member->id,
                     "url", member->url[0] ? member->url : NULL, "zone",
                     member->zone[0] ? member->zone : NULL, "weight", (json_int_t)member->weight,
                     "self", member->is_self, "placed", is_placed(entry), "health",
                     member_is_up(member) ? "up" : "down", "state", standing_names[entry->standing],
                     "share", share, "problems", list_problems(member, cache, for_operator));
}

json_t *ring_report(const struct view *view, const struct cache *cache, bool for_operator)
{
    const struct ring *ring = view->current.ring;
    json_t *members = json_array();
    for (size_t i = 0; i < view->count; i++)
        json_push(&members, describe(&view->entries[i], ring_weight(ring), cache, for_operator));
    return json_pack("{s:i, s:I, s:i, s:s, s:o, s:o}", "placement_version", RING_PLACEMENT_VERSION,
                     "block_size", (json_int_t)BLOCK_SIZE, "replicas", (int)ring_replicas(ring),
                     "node", view->self->id, "digest",
                     json_sprintf("%016" PRIx64, ring_digest(ring)), "members", members);
}

static json_t *list_ids(struct member *const *members, size_t count)
{
    json_t *ids = json_array();
    for (size_t i = 0; i < count; i++)
        json_push(&ids, json_string(members[i]->id));
    return ids;
}

json_t *ring_report_blocks(const struct view *view, uint64_t object_hash, uint64_t first,
                           uint64_t count)
{
    json_t *blocks = json_array();
    for (uint64_t block = first; block < first + count; block++) {
        struct owners owners;
        view_owners(&view->current, object_hash, block, &owners);
        json_push(&blocks, json_pack("{s:I, s:o, s:o}", "block", (json_int_t)block, "owners",
                                     list_ids(owners.members, owners.replicas), "stand_ins",
                                     list_ids(owners.members + owners.replicas,
                                              owners.count - owners.replicas)));
    }
    return blocks;
}
