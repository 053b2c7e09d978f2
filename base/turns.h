/* Decides whose turn it is, where work of several priorities waits for a few threads or
 * connections. The most urgent goes first, but nobody waits for ever. Not locked. */
#ifndef BASE_TURNS_H
#define BASE_TURNS_H

#include "base/task.h"

/* A priority that could have started goes next once it has been passed over this often. */
#define TURNS_PASSED_MOST 15

struct turns {
    struct list queues[PRIORITY_COUNT]; /* The owner adds to them, and may remove. */
    size_t running[PRIORITY_COUNT];     /* The owner subtracts what has ended. */
    uint8_t passed_over[PRIORITY_COUNT];
};

/* How many may run at once. */
struct turn_limits {
    size_t all;
    size_t not_urgent;
    size_t background;
};

void turns_init(struct turns *turns);
/* Unlinks and returns what may start now, and counts it as running at *priority; or NULL. */
struct list *turns_take(struct turns *turns, struct turn_limits limits, enum priority *priority);
size_t turns_running(const struct turns *turns);

/* What is left of `all` when one part in `parts`, and at least one of two, is kept for the urgent.
 */
static inline size_t turns_beside_reserve(size_t all, size_t parts)
{
    return all > 1 ? all - max_u64(all / parts, 1) : all;
}

#endif
