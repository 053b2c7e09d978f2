/* Gives the heap's free pages back to the system, so that resident memory follows the budget. */
#ifndef CACHE_RAM_HEAP_H
#define CACHE_RAM_HEAP_H

#include "cache/ram/budget.h"

/* Starts zeroed. For one thread. */
struct heap_watch {
    uint64_t peak;        /* Of what the budget counts on the heap. */
    int64_t least_excess; /* Resident memory beyond the budget's total, since the last trim. */
    uint64_t next_look;   /* By clock_ms(). */
};

/* Call it now and then. It trims at once after large evictions. It also trims when the excess has
 * grown by a few MiB, but spends at most about a hundredth of the time on that. */
void heap_trim_if_due(struct heap_watch *watch, const struct budget *budget);

#endif
