#include "server/peer/itinerary.h"

struct place place_of(const struct origin *origin, struct text path, uint64_t block)
{
    return (struct place){origin->slot, ring_object_hash(origin->name, path), block};
}

bool member_can_serve(const struct member *member, const struct place *place)
{
    return member->is_self ||
           (member_is_up(member) && member_shares_origin(member, place->origin_slot));
}

static struct owners owners_in(const struct view_ring *ring, const struct place *place)
{
    struct owners owners;
    view_owners(ring, place->object_hash, place->block, &owners);
    return owners;
}

enum custody place_custody(const struct view *view, const struct place *place)
{
    struct owners owners = owners_in(&view->current, place);
    bool has_other = false;
    for (size_t i = 0; i < owners.count; i++) {
        if (owners.members[i]->is_self)
            return !has_other            ? CUSTODY_FIRST
                   : i < owners.replicas ? CUSTODY_REPLICA
                                         : CUSTODY_NONE;
        has_other |= member_can_serve(owners.members[i], place);
    }
    return has_other ? CUSTODY_NONE : CUSTODY_FIRST;
}

static bool is_near(const struct view *view, const struct member *member)
{
    return view->self->zone[0] && strcmp(view->self->zone, member->zone) == 0;
}

void itinerary_to_owners(const struct view *view, const struct place *place, bool prefers_zone,
                         struct itinerary *out)
{
    struct owners owners = owners_in(&view->current, place);
    out->count = 0;
    /* Only the first owner fetches, so that the origin sees one reader. */
    for (size_t i = 0; prefers_zone && i < owners.replicas; i++) {
        if (!is_near(view, owners.members[i]))
            continue;
        if (i > 0 && !owners.members[i]->is_self)
            out->stops[out->count++] = (struct stop){owners.members[i], true};
        break;
    }
    for (size_t i = 0; i < owners.count && !owners.members[i]->is_self; i++)
        out->stops[out->count++] = (struct stop){owners.members[i], false};
}

static bool has_stop(const struct itinerary *itinerary, const struct member *member)
{
    for (size_t i = 0; i < itinerary->count; i++)
        if (itinerary->stops[i].member == member)
            return true;
    return false;
}

static void add_questions(const struct owners *owners, size_t most, struct itinerary *out)
{
    for (size_t i = 0; i < owners->count && i < most && out->count < QUESTIONS_MAX; i++) {
        if (!owners->members[i]->is_self && !has_stop(out, owners->members[i]))
            out->stops[out->count++] = (struct stop){owners->members[i], true};
    }
}

/* One more than a former ring's replicas, since its first owner may have been new as well. */
void itinerary_to_holders(const struct view *view, const struct place *place, struct itinerary *out)
{
    out->count = 0;
    for (size_t i = 0; i < view->previous_count; i++) {
        struct owners former = owners_in(&view->previous[i], place);
        add_questions(&former, former.replicas + 1, out);
    }
    struct owners current = owners_in(&view->current, place);
    add_questions(&current, current.replicas, out);
}

/* The owners and stand-ins of the current ring, and then the rest. NULL for one that came before.
 */
static struct member *likeliest(const struct view *view, const struct owners *owners, size_t rank)
{
    if (rank < owners->count)
        return owners->members[rank];
    struct member *member = view->entries[rank - owners->count].member;
    for (size_t i = 0; i < owners->count; i++)
        if (owners->members[i] == member)
            return NULL;
    return member;
}

bool itinerary_next(const struct itinerary *itinerary, const struct view *view,
                    const struct place *place, bool asks_all, size_t *step, struct stop *out)
{
    if (*step < itinerary->count) {
        *out = itinerary->stops[(*step)++];
        return true;
    }
    if (!asks_all)
        return false;
    struct owners owners = owners_in(&view->current, place);
    while (*step < itinerary->count + owners.count + view->count) {
        *out = (struct stop){likeliest(view, &owners, (*step)++ - itinerary->count), true};
        if (out->member && !out->member->is_self && !has_stop(itinerary, out->member))
            return true;
    }
    return false;
}

struct member *place_other_replica(const struct view *view, const struct place *place,
                                   const struct member *slow)
{
    struct owners owners = owners_in(&view->current, place);
    struct member *best = NULL;
    for (size_t i = 0; i < owners.replicas; i++) {
        struct member *member = owners.members[i];
        if (member != slow && !member->is_self && member_can_serve(member, place) &&
            (!best || is_near(view, member)))
            best = member;
    }
    return best;
}
