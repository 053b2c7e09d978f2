#include "base/turns.h"

void turns_init(struct turns *turns)
{
    *turns = (struct turns){0};
    for (size_t i = 0; i < PRIORITY_COUNT; i++)
        list_init(&turns->queues[i]);
}

size_t turns_running(const struct turns *turns)
{
    size_t count = 0;
    for (size_t i = 0; i < PRIORITY_COUNT; i++)
        count += turns->running[i];
    return count;
}

static bool can_start(const struct turns *turns, struct turn_limits limits, enum priority priority)
{
    size_t running = turns_running(turns);
    return !list_is_empty(&turns->queues[priority]) && running < limits.all &&
           (priority == PRIORITY_URGENT ||
            running - turns->running[PRIORITY_URGENT] < limits.not_urgent) &&
           (priority != PRIORITY_BACKGROUND || turns->running[priority] < limits.background);
}

struct list *turns_take(struct turns *turns, struct turn_limits limits, enum priority *priority)
{
    enum priority chosen = PRIORITY_COUNT;
    for (enum priority next = 0; next < PRIORITY_COUNT; next++) {
        if (!can_start(turns, limits, next))
            continue;
        if (chosen == PRIORITY_COUNT || turns->passed_over[next] == TURNS_PASSED_MOST)
            chosen = next;
        else
            turns->passed_over[next]++;
    }
    if (chosen == PRIORITY_COUNT)
        return NULL;
    turns->passed_over[chosen] = 0;
    turns->running[chosen]++;
    *priority = chosen;
    return list_pop(&turns->queues[chosen]);
}
