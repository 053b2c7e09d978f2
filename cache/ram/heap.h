/* Gives the heap's free pages back to the system, so that resident memory follows the budget. */
#ifndef CACHE_RAM_HEAP_H
#define CACHE_RAM_HEAP_H

#include "cache/ram/budget.h"

/* Starts zeroed. For one thread. */
struct heap_watch {
    int64_t least_excess; /* Resident memory beyond the budget's total, since the last trim. */
    uint64_t next_look;   /* By clock_ms(). */
};

/* Call it now and then. It trims once the excess has grown by a few MiB, and spends at most about
 * a hundredth of the time doing so. */
void heap_trim_if_grown(struct heap_watch *watch, const struct budget *budget);

#endif
