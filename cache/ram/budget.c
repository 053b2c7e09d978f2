#include "cache/ram/budget.h"

#include <malloc.h>

#include "base/metrics.h"

static const struct {
    uint64_t percent;
    enum metric metric;
} uses[RAM_USE_COUNT] = {
    [RAM_BLOCKS] = {25, METRIC_RAM_BLOCKS},  [RAM_SMALL] = {15, METRIC_RAM_SMALL},
    [RAM_ROWS] = {45, METRIC_RAM_ROWS},      [RAM_METADATA] = {15, METRIC_RAM_METADATA},
    [RAM_REPLIES] = {0, METRIC_RAM_REPLIES},
};

static uint64_t share(const struct budget *budget, enum ram_use use)
{
    return budget->limit / 100 * uses[use].percent;
}

void budget_charge(struct budget *budget, enum ram_use use, uint64_t bytes)
{
    budget->total += bytes;
    budget->used[use] += bytes;
    metric_add(uses[use].metric, (int64_t)bytes);
}

void budget_release(struct budget *budget, enum ram_use use, uint64_t bytes)
{
    budget->total -= bytes;
    budget->used[use] -= bytes;
    metric_add(uses[use].metric, -(int64_t)bytes);
}

/* The use that is furthest over its share. Within its share, a use yields only to itself and to
 * replies, which are short-lived. */
static enum ram_use pick_victim(const struct budget *budget, enum ram_use asker, unsigned spent)
{
    enum ram_use victim = RAM_USE_COUNT;
    double worst = 0;
    for (enum ram_use use = 0; use < RAM_USE_COUNT; use++) {
        if (!budget->evictors[use].evict || spent & 1U << use)
            continue;
        double fullness = (double)budget->used[use] / (double)share(budget, use);
        if (fullness > worst && (fullness > 1 || use == asker || asker == RAM_REPLIES)) {
            victim = use;
            worst = fullness;
        }
    }
    return victim;
}

static void make_room(struct budget *budget, enum ram_use asker)
{
    unsigned spent = 0;
    while (budget->total > budget->limit) {
        enum ram_use victim = pick_victim(budget, asker, spent);
        if (victim == RAM_USE_COUNT)
            return;
        const struct evictor *evictor = &budget->evictors[victim];
        if (!evictor->evict(evictor->state))
            spent |= 1U << victim;
    }
}

bool budget_reserve(struct budget *budget, enum ram_use use, uint64_t bytes, bool may_overdraw)
{
    uint64_t overdraft = may_overdraw ? BUDGET_OVERDRAFT : 0;
    /* What can never fit must not empty the cache in the attempt. */
    if (use == RAM_REPLIES ? budget->used[use] + bytes > budget->limit / 2 + overdraft
                           : bytes > budget_room(budget, use) + overdraft)
        return false;
    budget_charge(budget, use, bytes);
    make_room(budget, use);
    if (budget->total <= budget->limit + overdraft)
        return true;
    budget_release(budget, use, bytes);
    return false;
}

uint64_t budget_room(const struct budget *budget, enum ram_use use)
{
    uint64_t room = budget->limit;
    for (enum ram_use other = 0; other < RAM_USE_COUNT; other++)
        if (other != use)
            room -= min_u64(budget->used[other], share(budget, other));
    return room;
}

bool budget_favours(const struct budget *budget, enum ram_use use, uint64_t bytes)
{
    if (budget->total + bytes <= budget->limit)
        return true;
    enum ram_use victim = pick_victim(budget, use, 1U << use);
    return victim != RAM_USE_COUNT &&
           (double)budget->used[victim] / (double)share(budget, victim) >
               (double)(budget->used[use] + bytes) / (double)share(budget, use);
}

void budget_trim_heap(struct budget *budget)
{
    uint64_t heap =
        budget->used[RAM_SMALL] + budget->used[RAM_METADATA] + budget->used[RAM_REPLIES];
    budget->heap_peak = max_u64(budget->heap_peak, heap);
    if (budget->heap_peak - heap > 16 * MIB) {
        malloc_trim(0);
        budget->heap_peak = heap;
    }
}
