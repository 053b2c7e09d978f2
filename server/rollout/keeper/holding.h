/* One plan on this node: which of its blocks belong here, and what has become of each. All of this
 * is under the keeper's lock, and may block on disk. */
#ifndef SERVER_ROLLOUT_KEEPER_HOLDING_H
#define SERVER_ROLLOUT_KEEPER_HOLDING_H

#include <jansson.h>

#include "base/trace.h"
#include "cache/disk/pins.h"
#include "server/cluster/view.h"
#include "server/node.h"
#include "server/rollout/keeper.h"
#include "server/rollout/plan.h"

enum block_flag {
    BLOCK_OWNED = 1 << 0,
    BLOCK_LEFT = 1 << 1,    /* No longer owned, and pinned until its owners have it. */
    BLOCK_HELD = 1 << 2,    /* Pinned, synced and verified. */
    BLOCK_REFUSED = 1 << 3, /* There is no room to pin it. */
    BLOCK_COLD = 1 << 4,    /* It was not on disk, so the rate limit applies. */
    BLOCK_BUSY = 1 << 5,
    BLOCK_UNREAD = 1 << 6, /* An earlier process stored it, and it is yet to be read back. */
};

struct holding {
    struct list link;
    struct key id;
    atomic_bool is_whole;      /* For any thread. */
    struct keeper_share shown; /* Under the keeper's brief lock. */

    struct node *node;
    struct plan *plan;
    char request_id[TRACE_ID_MAX + 1]; /* That its fetches carry. */
    struct plan_block *blocks;
    uint8_t *flags;
    size_t count;
    uint64_t reserved_until; /* 0 once the plan itself has come. */

    uint64_t ring;
    bool has_share, is_pinned, was_whole;
    uint64_t bytes, verified_bytes, left_bytes, unread_bytes;
    uint64_t losses, epoch; /* Of the store, when last seen. */
    struct error failure;

    /* A pass goes over the blocks in order, and is repeated until none fails. */
    size_t cursor, in_flight;
    bool pass_has_failed, needs_another_pass, must_pin_again;
    unsigned failures_in_a_row;
    uint64_t resume_at, back_off_ms;
    double credit; /* Bytes that the rate limit allows now. */
    uint64_t credited_at;
};

/* 0 for a node alone, whose view is NULL. */
static inline uint64_t view_ring_digest(const struct view *view)
{
    return view ? ring_digest(view->current.ring) : 0;
}

/* Retains the plan. NULL if memory runs out. */
struct holding *holding_create(struct node *node, struct plan *plan);
/* Leaves the pins. Accepts NULL. */
void holding_free(struct holding *holding);
void holding_unpin(struct holding *holding);

/* Works out the share under this view's ring. */
void holding_divide(struct holding *holding, const struct view *view);
/* Pins the share. Unless that is PIN_WHAT_FITS, it counts as a reservation. Fails also, with
 * ERROR_LIMIT, if there is a shortfall. */
bool holding_pin(struct holding *holding, enum pin_mode mode, struct pin_fit *fit,
                 struct error *err);
/* The bytes of the share that are on disk, verified or not. */
uint64_t holding_cached_bytes(const struct holding *holding);

/* Follows the ring, notices damage, and pins again where that is due. */
void holding_update(struct holding *holding, const struct view *view);
/* Picks a block to deposit and marks it busy. False if none is due now. */
bool holding_take(struct holding *holding, size_t *index);
/* `failure` is NULL if the block was deposited. */
void holding_finish(struct holding *holding, size_t index, const struct error *failure);
/* Unpins the blocks that were left here and that `copies` owners hold. */
void holding_let_go(struct holding *holding, const uint8_t *owners, unsigned copies);

/* As census.h describes it. NULL if memory runs out. */
json_t *holding_report(const struct holding *holding);

#endif
