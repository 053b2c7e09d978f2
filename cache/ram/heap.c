#include "cache/ram/heap.h"

#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"

#define LOOK_INTERVAL_MS 250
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

void heap_trim_if_grown(struct heap_watch *watch, const struct budget *budget)
{
    uint64_t began = clock_ms();
    if (began < watch->next_look)
        return;
    watch->next_look = began + LOOK_INTERVAL_MS;
    int64_t excess;
    if (!measure_excess(budget, &excess))
        return;
    int64_t allowed = (int64_t)min_u64(max_u64(budget->limit / 32, GROWTH_LEAST), GROWTH_MOST);
    if (excess - watch->least_excess > allowed) {
        malloc_trim(0);
        watch->next_look += 100 * min_u64(clock_ms() - began, SECOND_MS);
        measure_excess(budget, &watch->least_excess);
    } else if (excess < watch->least_excess) {
        watch->least_excess = excess;
    }
}
