/* One limit over all that the RAM tier holds. Any use may take what is free, and each has a share
 * that the others cannot take from it. Rows leave a passage free for downloads, and while rows are
 * being read, blocks that are only passing through keep to it. Any thread. */
#ifndef CACHE_RAM_BUDGET_H
#define CACHE_RAM_BUDGET_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/clock.h"
#include "base/macros.h"

/* How far a reservation may exceed the limit while the rest is in use and cannot be evicted. */
#define OVERDRAFT_NONE 0
#define OVERDRAFT_PIECE (16 * MIB) /* Bytes that a client waits for; it can wait for room too. */
#define OVERDRAFT_STEP (8 * MIB)   /* More for a piece that other pieces may be waiting for. */
#define OVERDRAFT_MOST (48 * MIB)  /* Look-ups and replies, which would have to be refused. */

/* Rows that nobody has read for this long have no claim beyond their share. */
#define ROWS_IDLE_MS MINUTE_MS

enum ram_use {
    RAM_BLOCKS,
    RAM_SMALL,
    RAM_ROWS,
    RAM_METADATA,
    RAM_REPLIES,
    RAM_USE_COUNT
};

struct evictor {
    bool (*evict)(void *state); /* Lets go of one entry; false if there is none to let go of. */
    void *state;
};

struct budget {
    uint64_t limit;
    _Atomic uint64_t total;
    _Atomic uint64_t used[RAM_USE_COUNT];
    struct evictor evictors[RAM_USE_COUNT]; /* Set before the budget is shared. */
    _Atomic uint64_t reused_blocks; /* Bytes of blocks that were kept for being read again. */
    _Atomic int64_t rows_read_at;   /* By clock_wall_ms(), roughly. */
};

/* Evicts to make room, so hold no lock of the cache. False, with nothing reserved, if it cannot. */
bool budget_reserve(struct budget *budget, enum ram_use use, uint64_t bytes, uint64_t overdraft);
/* Counts memory without evicting; the next reservation makes up for it. */
void budget_charge(struct budget *budget, enum ram_use use, uint64_t bytes);
void budget_release(struct budget *budget, enum ram_use use, uint64_t bytes);

/* Pays back an overdraft, as far as entries are no longer in use. Hold no lock of the cache. */
void budget_settle(struct budget *budget);

/* The most that this use could grow to, given what the others hold within their shares. */
uint64_t budget_room(const struct budget *budget, enum ram_use use);
/* Whether more than an eighth of the tier is unused. */
bool budget_is_roomy(const struct budget *budget);
/* The most that blocks may take which are fetched ahead, or wait to be written. */
uint64_t budget_passage(const struct budget *budget);
/* Whether rows can grow without evicting rows. */
bool budget_favours_rows(const struct budget *budget, uint64_t bytes);

#endif
