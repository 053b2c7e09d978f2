#include "server/cluster/history.h"

static void drop(struct history *history, size_t index)
{
    placement_release(history->rings[index].placement);
    history->count--;
    memmove(&history->rings[index], &history->rings[index + 1],
            (history->count - index) * sizeof history->rings[0]);
}

static size_t find(const struct history *history, const struct placement *placement)
{
    size_t index = 0;
    while (index < history->count && !placement_equals(history->rings[index].placement, placement))
        index++;
    return index;
}

/* Of equals, the oldest. */
static size_t briefest(const struct history *history)
{
    size_t index = 0;
    for (size_t i = 1; i < history->count; i++)
        if (history->rings[i].lasted_ms <= history->rings[index].lasted_ms)
            index = i;
    return index;
}

void history_add(struct history *history, struct past_ring ring)
{
    if (ring_size(placement_ring(ring.placement)) == 0)
        return;
    placement_retain(ring.placement);
    ring.lasted_ms = min_u64(ring.lasted_ms, HISTORY_SETTLED_MS);
    history_remove(history, ring.placement);
    if (history->count == VIEW_PREVIOUS_MAX)
        drop(history, briefest(history));
    memmove(&history->rings[1], &history->rings[0], history->count++ * sizeof ring);
    history->rings[0] = ring;
}

void history_remove(struct history *history, const struct placement *placement)
{
    size_t index = find(history, placement);
    if (index < history->count)
        drop(history, index);
}

bool history_expire(struct history *history, int64_t wall_ms)
{
    size_t before = history->count;
    for (size_t i = history->count; i-- > 0;)
        if (history->rings[i].until_wall_ms <= wall_ms)
            drop(history, i);
    return history->count != before;
}

struct history history_copy(const struct history *history)
{
    for (size_t i = 0; i < history->count; i++)
        placement_retain(history->rings[i].placement);
    return *history;
}

void history_clear(struct history *history)
{
    while (history->count > 0)
        drop(history, history->count - 1);
}
