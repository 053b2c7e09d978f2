#include "cache/ram/heap.h"

#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"

#define LOOK_INTERVAL_MS 250
#define SHRINKAGE_MOST (16 * MIB)
#define GROWTH_LEAST (4 * MIB)
#define GROWTH_MOST (32 * MIB)

/* The budget cannot tell: pieces leave one arena while their successors come from another, so free
 * pages pile up even when its total is level. */
static bool measure_excess(const struct budget *budget, int64_t *excess)
{
    char text[128] = {0};
    int fd = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    char *after_size = length > 0 ? strchr(text, ' ') : NULL;
    if (!after_size)
        return false;
    *excess = strtoll(after_size, NULL, 10) * sysconf(_SC_PAGESIZE) - (int64_t)budget->total;
    return true;
}

/* Blocks and rows take the room that evictions make in the budget, but cannot reuse the pages. */
static bool has_shrunk(struct heap_watch *watch, const struct budget *budget)
{
    uint64_t used =
        budget->used[RAM_SMALL] + budget->used[RAM_METADATA] + budget->used[RAM_REPLIES];
    bool shrunk = watch->peak > used + SHRINKAGE_MOST;
    watch->peak = shrunk ? used : max_u64(watch->peak, used);
    return shrunk;
}

static bool has_crept(struct heap_watch *watch, const struct budget *budget, uint64_t now)
{
    int64_t excess;
    if (now < watch->next_look || !measure_excess(budget, &excess))
        return false;
    watch->next_look = now + LOOK_INTERVAL_MS;
    if (excess < watch->least_excess)
        watch->least_excess = excess;
    uint64_t allowed = min_u64(max_u64(budget->limit / 32, GROWTH_LEAST), GROWTH_MOST);
    return excess - watch->least_excess > (int64_t)allowed;
}

void heap_trim_if_due(struct heap_watch *watch, const struct budget *budget)
{
    uint64_t began = clock_ms();
    if (!has_shrunk(watch, budget) && !has_crept(watch, budget, began))
        return;
    malloc_trim(0);
    watch->next_look = began + LOOK_INTERVAL_MS + 100 * min_u64(clock_ms() - began, SECOND_MS);
    measure_excess(budget, &watch->least_excess);
}
