#include "shard/loader/plan.h"

#include <stdlib.h>

#include "shard/loader/source.h"

#define PARCEL_LEAST MIB
#define TURN_SIZE (64 * MIB) /* Files take turns, in case they lie on different disks. */
#define PADDING_MAX 256      /* Less than the headers of another request. */

static int compare_wants(const void *left, const void *right)
{
    const struct want *a = left;
    const struct want *b = right;
    const uint64_t keys[][2] = {
        {a->slice.size > 0, b->slice.size > 0},
        {a->slice.offset / TURN_SIZE, b->slice.offset / TURN_SIZE},
        {a->file_number, b->file_number},
        {a->slice.offset, b->slice.offset},
        {a->index, b->index},
    };
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (keys[i][0] != keys[i][1])
            return keys[i][0] < keys[i][1] ? -1 : 1;
    return 0;
}

void plan_init(struct plan *plan, struct want *wants, size_t count, size_t workers,
               uint64_t memory_limit)
{
    *plan = (struct plan){
        .wants = wants, .count = count, .workers = workers, .memory_limit = memory_limit};
    if (count)
        qsort(wants, count, sizeof *wants, compare_wants);
    for (size_t i = 0; i < count; i++) {
        plan->left += wants[i].slice.size;
        plan->next += wants[i].slice.size == 0;
    }
}

static uint64_t cost_of(const struct want *want)
{
    return want->in_arena ? want->slice.size : 0;
}

uint64_t plan_next_cost(const struct plan *plan)
{
    return plan->position == 0 ? cost_of(&plan->wants[plan->next]) : 0;
}

static bool has_wide_gaps(const struct want *want)
{
    const struct slice *slice = &want->slice;
    return slice->run_count > 1 && slice->stride - slice->run_length > want->file->gap_max;
}

/* Where a parcel that starts there must end at the latest. Parcels shrink as the load nears its
 * end: large ones save round trips, and small ones let all workers finish together. */
static uint64_t farthest_end(const struct plan *plan, const struct want *want, uint64_t start)
{
    const struct source_file *file = want->file;
    const struct slice *slice = &want->slice;
    uint64_t share = plan->left / (2 * plan->workers);
    if (plan->memory_limit)
        share = min_u64(share, plan->memory_limit / plan->workers);
    uint64_t size = min_u64(max_u64(share, PARCEL_LEAST), file->parcel_max);
    if (file->cuts_slices && slice->run_count > 1)
        size *= min_u64(slice->stride / slice->run_length, 64); /* The gaps do not travel. */
    uint64_t end = start + size;
    if (want_end(want) > end && want_end(want) - end < size / 4)
        end = want_end(want); /* A crumb is not worth a request. */
    if (file->block_size)
        end = round_down(start, file->block_size) + file->block_size;
    if (has_wide_gaps(want))
        end = min_u64(end, start + slice->run_length - plan->position % slice->run_length);
    return end;
}

static bool can_merge(const struct parcel *parcel, const struct want *want, uint64_t limit)
{
    const struct want *first = parcel->wants;
    if (want->file != first->file || want->slice.offset < parcel->end || want_end(want) > limit ||
        has_wide_gaps(want))
        return false;
    if (first->file->cuts_slices && (first->slice.run_count > 1 || want->slice.run_count > 1))
        return false;
    /* What lies between them is other ranks' share, so little of it may be read. */
    return want->slice.offset - parcel->end <= max_u64(PADDING_MAX, want->slice.size / 32);
}

uint64_t plan_take(struct plan *plan, uint64_t room, struct parcel *parcel)
{
    struct want *want = &plan->wants[plan->next];
    uint64_t cost = plan_next_cost(plan);
    parcel->wants = want;
    parcel->count = 1;
    parcel->start = slice_file_offset(&want->slice, plan->position);
    uint64_t limit = farthest_end(plan, want, parcel->start);
    uint64_t reached = slice_bytes_before(&want->slice, limit);
    parcel->end = slice_file_offset(&want->slice, reached - 1) + 1;
    plan->left -= reached - plan->position;
    plan->position = reached;
    if (reached < want->slice.size)
        return cost;

    plan->position = 0;
    while (++plan->next < plan->count && can_merge(parcel, ++want, limit) &&
           cost + cost_of(want) <= room) {
        parcel->count++;
        parcel->end = want_end(want);
        plan->left -= want->slice.size;
        cost += cost_of(want);
    }
    return cost;
}
