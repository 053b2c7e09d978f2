/* Cuts a load's wants into parcels: large ones are split, and small neighbours merged. No I/O, and
 * for one thread at a time. */
#ifndef SHARD_LOADER_PLAN_H
#define SHARD_LOADER_PLAN_H

#include "shard/loader/parcel.h"

struct plan {
    struct want *wants;
    size_t count;
    size_t next;       /* The first want with bytes that are in no parcel yet. */
    uint64_t position; /* How many of its bytes are. */
    uint64_t left;     /* Wanted bytes in no parcel yet. */
    size_t workers;
    uint64_t memory_limit;
};

/* Sorts the wants, which it borrows, into reading order. Empty ones come first, and are skipped. */
void plan_init(struct plan *plan, struct want *wants, size_t count, size_t workers,
               uint64_t memory_limit);
/* The memory that the next parcel needs at least. */
uint64_t plan_next_cost(const struct plan *plan);
/* Fills in the wants and the range of the next parcel; plan->left must not be 0. It merges no more
 * than fits in `room`, and returns the arena memory of the wants that it begins. */
uint64_t plan_take(struct plan *plan, uint64_t room, struct parcel *parcel);

#endif
