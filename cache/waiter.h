/* How a read waits, for a piece's bytes or for room in RAM. It lives inside the read, on its loop.
 */
#ifndef CACHE_WAITER_H
#define CACHE_WAITER_H

#include "base/span.h"
#include "cache/piece.h"

struct waiter {
    struct task task;
    struct wake wake;
    struct list link; /* In the piece's list, under its version's lock. */
    struct piece *piece;
    uint32_t needed;
    uint64_t refused_since;
    atomic_size_t *room_tally; /* Where it is counted while it waits for room, or NULL. */
    struct timer room_timer;
};

void waiter_init(struct waiter *waiter, const struct wake *wake);
/* FLOW_DATA if the bytes before `end` are ready; FLOW_END if the version ends before that;
 * FLOW_ERROR; or FLOW_WAIT, and the wake will be called. Hold the piece until cancelling. */
enum flow waiter_await(struct waiter *waiter, struct piece *piece, uint64_t end, struct error *err);
/* After piece_open() found no room: FLOW_WAIT, and the wake will be called for another try; or
 * ERROR_OVERLOAD once tries have failed for 20 seconds since the last cancel. */
enum flow waiter_await_room(struct waiter *waiter, struct error *err);
/* The same for a client's read, after piece_open() has failed for this request. ERROR_OVERLOAD at
 * once if it was refused, or may be and too many wait for room already. */
enum flow waiter_queue_for_room(struct waiter *waiter, const struct piece_request *request,
                                struct error *err);
void waiter_cancel(struct waiter *waiter);

static inline enum tier waiter_tier(const struct waiter *waiter)
{
    return waiter->piece ? waiter->piece->tier : TIER_RAM;
}

/* Any thread, under the version's lock. Wakes those for whom the piece has news. */
void waiters_wake(struct piece *piece);

#endif
