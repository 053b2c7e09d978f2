#include "server/cluster/view.h"

#include <assert.h>
#include <stdlib.h>

#include "server/cluster/placement.h"

void view_owners(const struct view_ring *ring, uint64_t object_hash, uint64_t block,
                 struct owners *out)
{
    uint16_t indexes[RING_OWNERS_MAX];
    out->count = placement_owners(ring->placement, ring_block_hash(object_hash, block), indexes);
    out->replicas = min_u64(out->count, ring_replicas(ring->ring));
    for (size_t i = 0; i < out->count; i++)
        out->members[i] = ring->members[indexes[i]];
}

static void clear_ring(struct view_ring *ring)
{
    placement_release(ring->placement);
    free(ring->members);
}

static void destroy(struct ref *ref)
{
    struct view *view = CONTAINER_OF(ref, struct view, ref);
    clear_ring(&view->current);
    for (size_t i = 0; i < VIEW_PREVIOUS_MAX; i++)
        clear_ring(&view->previous[i]);
    for (size_t i = 0; i < view->count; i++)
        member_release(view->entries[i].member);
    free(view);
}

struct view *view_create(size_t count)
{
    struct view *view = calloc(1, sizeof *view + count * sizeof view->entries[0]);
    if (view) {
        ref_init(&view->ref, destroy);
        view->count = count;
    }
    return view;
}

static int compare_entry(const void *id, const void *entry)
{
    return strcmp(id, ((const struct view_entry *)entry)->member->id);
}

bool view_set_ring(struct view *view, struct view_ring *ring, struct placement *placement)
{
    ring->placement = placement_retain(placement);
    ring->ring = placement_ring(placement);
    ring->members = calloc(ring_size(ring->ring) + 1, sizeof(struct member *));
    for (size_t i = 0; ring->members && i < ring_size(ring->ring); i++) {
        const struct view_entry *entry = bsearch(ring_member(ring->ring, i)->id, view->entries,
                                                 view->count, sizeof *entry, compare_entry);
        assert(entry);
        ring->members[i] = entry->member;
    }
    return ring->members != NULL;
}

struct view *view_retain(struct view *view)
{
    ref_retain(&view->ref);
    return view;
}

void view_release(struct view *view)
{
    if (view)
        ref_release(&view->ref);
}
