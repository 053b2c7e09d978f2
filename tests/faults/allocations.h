/* Makes allocations fail, with no hook in the product. A test program links allocations.o and
 * $(FAULT_LIBS), which reaches our code, jansson, libyaml and expat. Leaks are LeakSanitizer's to
 * find.
 *
 *     for (struct allocation_fault fault = {0};; fault.after++) {
 *         allocations_fail(fault);
 *         ...
 *         if (allocations_restore() == 0)
 *             break;
 *     }
 *
 * One thread controls it. */
#ifndef TESTS_FAULTS_ALLOCATIONS_H
#define TESTS_FAULTS_ALLOCATIONS_H

#include <stdbool.h>
#include <stdint.h>

struct allocation_fault {
    uint64_t after;    /* This many succeed first. */
    bool persists;     /* All the rest fail, and not just one. */
    bool every_thread; /* Otherwise only the caller's allocations count and fail. */
};

void allocations_fail(struct allocation_fault fault);
/* Ends the fault, and returns how many allocations it failed. */
uint64_t allocations_restore(void);
/* How many were asked for under the last fault, whether or not they failed. */
uint64_t allocations_seen(void);

#endif
