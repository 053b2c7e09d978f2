/* A plan across all members, or on a node alone: room for it, and how much of it is held. These ask
 * every keeper and block, as operation_call_all() does. */
#ifndef SERVER_ROLLOUT_COVERAGE_H
#define SERVER_ROLLOUT_COVERAGE_H

#include <jansson.h>

#include "base/clock.h"
#include "server/rollout/plan.h"

/* How long a reservation waits for its plan. */
#define RESERVATION_MS (2 * MINUTE_MS)

struct census;
struct node;

/* A dry run, which changes nothing. The caller owns the result; NULL, with err, if memory runs out.
 *   {"fits": bool, "bytes": of one copy, "copies": n, "nodes": [{"node": id, "fits": bool,
 *    "bytes": its share, "cached_bytes": what it has of that, "room_bytes": what it could still
 *    pin, "shortfall_bytes": n, "error": why it does not fit, or null}]}
 * A node that cannot be asked has only "node", "fits" and "error". */
json_t *coverage_estimate(struct node *node, const struct plan *plan, struct error *err);
/* Sets room aside on every node, until the plan reaches its keeper or the reservation expires; or
 * on none. Fails with ERROR_LIMIT and the shortfall, with ERROR_INVALID for a node without a disk,
 * or with ERROR_UPSTREAM for a member of the ring that cannot be asked. */
bool coverage_reserve(struct node *node, const struct plan *plan, struct error *err);
/* Gives a reservation up early. It leaves alone a plan that has reached its keeper. */
void coverage_cancel(struct node *node, const struct plan *plan);

enum coverage_state {
    COVERAGE_COMPLETE, /* All agree on the ring, and every owner has verified its share. */
    COVERAGE_PARTIAL,  /* Warming, or moving to new owners; degraded only with short_bytes. */
};

struct coverage {
    enum coverage_state state;
    unsigned copies;        /* The plan's, or fewer in a smaller cluster. */
    uint64_t short_bytes;   /* With too few verified copies, or none. */
    uint64_t missing_bytes; /* With none on any member that answered. */
    bool survives_one_loss; /* Every byte is verified on two members. */
    bool is_checking;       /* A member has just started, and is still reading its share back. */
    /* What keeps it from completing, if a node has failed; else of kind ERROR_NONE. */
    struct error failure;
    /* Trying again is unlikely to help: the origin has changed, has lost the file or refuses it,
     * and no member has the bytes; or a node has no room. The keepers go on trying. */
    bool is_stuck;
    /* The caller's, to release:
     *   {"complete": bool, "bytes", "copies", "short_bytes", "missing_bytes", "survives_one_loss",
     *    "checking": bool, "short": ranges, "missing": ranges, "error": text or null, "nodes":
     *    [{"node": id, "state": "complete", "checking", "warming", "failing", "reserved", "unknown"
     *    (it lacks the plan) or "unreachable", "ring": digest, "bytes", "verified_bytes",
     *    "handing_over_bytes", "missing": ranges, "error": text or null}]}
     * Ranges are [{"path", "offset", "length"}], the first 100. The last two kinds of node have
     * zeros and no ranges. */
    json_t *report;
};

/* False, with err, only if memory runs out. */
bool coverage_check(struct node *node, const struct plan *plan, struct coverage *out,
                    struct error *err);
/* The same, for a verdict: while copies are short and a member is checking, it waits for up to 20
 * s, or warm_timeout if that is less. With `may_lack_copies` it waits only while bytes are missing.
 */
bool coverage_await(struct node *node, const struct plan *plan, bool may_lack_copies,
                    struct coverage *out, struct error *err);
/* What it makes of the reports, without I/O. False if memory runs out. */
bool coverage_judge(const struct census *census, const struct plan *plan, struct coverage *out);

#endif
