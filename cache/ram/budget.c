#include "cache/ram/budget.h"

#include "base/clock.h"
#include "base/metrics.h"

enum {
    ALL_USES = (1 << RAM_USE_COUNT) - 1
};

static const struct {
    uint64_t percent;
    enum metric metric;
} uses[RAM_USE_COUNT] = {
    [RAM_BLOCKS] = {25, METRIC_RAM_BLOCKS},  [RAM_SMALL] = {15, METRIC_RAM_SMALL},
    [RAM_ROWS] = {45, METRIC_RAM_ROWS},      [RAM_METADATA] = {15, METRIC_RAM_METADATA},
    [RAM_REPLIES] = {0, METRIC_RAM_REPLIES},
};

/* A reply is held while it waits for pieces. So replies and all shares together stop short of what
 * a piece may overdraw. */
static uint64_t left_by_replies(const struct budget *budget)
{
    uint64_t most = budget->limit + OVERDRAFT_PIECE / 2;
    return most - min_u64(budget->used[RAM_REPLIES], most);
}

static uint64_t share(const struct budget *budget, enum ram_use use)
{
    return divide_up(min_u64(budget->limit, left_by_replies(budget) + 1), 100) * uses[use].percent;
}

static uint64_t claimed(const struct budget *budget, enum ram_use use)
{
    return min_u64(budget->used[use], share(budget, use));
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

/* Of the uses whose bits are set, the one that is fullest for its share, if fuller than `least`. */
static enum ram_use fullest(const struct budget *budget, unsigned candidates, double least)
{
    enum ram_use found = RAM_USE_COUNT;
    for (enum ram_use use = 0; use < RAM_USE_COUNT; use++) {
        if (!budget->evictors[use].evict || !(candidates & 1U << use))
            continue;
        double fullness = (double)budget->used[use] / (double)share(budget, use);
        if (fullness > least) {
            found = use;
            least = fullness;
        }
    }
    return found;
}

/* What rows leave free. A large tier has room in it for a download's whole read-ahead. */
static uint64_t least_passage(const struct budget *budget)
{
    return max_u64(min_u64(budget->limit / 16, GIB), min_u64(budget->limit / 2, 16 * MIB));
}

static bool are_rows_in_use(const struct budget *budget)
{
    return clock_wall_ms() - budget->rows_read_at <= (int64_t)ROWS_IDLE_MS;
}

/* Blocks that nobody has read twice may stay in half of the passage, to get their chance. */
static bool has_passing_blocks(const struct budget *budget)
{
    return budget->used[RAM_BLOCKS] > budget->reused_blocks + least_passage(budget) / 2;
}

static enum ram_use in_place_of_rows(const struct budget *budget, unsigned candidates)
{
    if (candidates & 1U << RAM_BLOCKS && has_passing_blocks(budget))
        return RAM_BLOCKS;
    return fullest(budget, candidates & 1U << RAM_SMALL, 1) == RAM_SMALL ? RAM_SMALL : RAM_ROWS;
}

static void evict_down_to(struct budget *budget, uint64_t most, unsigned candidates, double least)
{
    while (budget->total > most) {
        enum ram_use victim = fullest(budget, candidates, least);
        if (victim == RAM_USE_COUNT)
            return;
        if (victim == RAM_ROWS && are_rows_in_use(budget))
            victim = in_place_of_rows(budget, candidates);
        const struct evictor *evictor = &budget->evictors[victim];
        if (!evictor->evict(evictor->state))
            candidates &= ~(1U << victim);
    }
}

void budget_settle(struct budget *budget)
{
    evict_down_to(budget, budget->limit, ALL_USES, 1);
}

bool budget_reserve(struct budget *budget, enum ram_use use, uint64_t bytes, uint64_t overdraft)
{
    /* What can never fit must not empty the cache in the attempt. */
    if (use == RAM_REPLIES ? budget->used[use] + bytes > budget->limit / 2 + overdraft ||
                                 bytes > left_by_replies(budget)
                           : bytes > budget_room(budget, use) + overdraft)
        return false;
    budget_charge(budget, use, bytes);
    budget_settle(budget);
    /* Within its share, a use yields only as a last resort: to itself, or to a reply. */
    evict_down_to(budget, budget->limit + overdraft, use == RAM_REPLIES ? ALL_USES : 1U << use, 0);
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
            room -= claimed(budget, other);
    return room;
}

bool budget_is_roomy(const struct budget *budget)
{
    return budget->total < budget->limit - budget->limit / 8;
}

uint64_t budget_passage(const struct budget *budget)
{
    uint64_t room = budget_room(budget, RAM_BLOCKS);
    uint64_t rows = budget->used[RAM_ROWS];
    uint64_t beyond_share = rows - min_u64(rows, share(budget, RAM_ROWS));
    uint64_t beside_rows = room - min_u64(beyond_share, room);
    return are_rows_in_use(budget) ? min_u64(room, max_u64(beside_rows, least_passage(budget)))
                                   : room;
}

bool budget_favours_rows(const struct budget *budget, uint64_t bytes)
{
    uint64_t wanted = budget->used[RAM_ROWS] + bytes;
    double fullness = (double)wanted / (double)share(budget, RAM_ROWS);
    uint64_t left =
        least_passage(budget) + claimed(budget, RAM_SMALL) + claimed(budget, RAM_METADATA);
    return (fullness <= 1 || wanted + left <= budget->limit) &&
           (budget->total + bytes <= budget->limit || has_passing_blocks(budget) ||
            fullest(budget, ALL_USES & ~(1U << RAM_ROWS), fullness > 1 ? fullness : 1) !=
                RAM_USE_COUNT);
}
