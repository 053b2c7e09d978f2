/* One request to a member: queued for a connection, its frames verified, its silence bounded.
 * For the peers' loop, unless marked. */
#ifndef SERVER_PEER_CALL_H
#define SERVER_PEER_CALL_H

#include "server/peer/context.h"
#include "server/peer/wire.h"

/* Each has its own connections to each member. A read may wait at its owner for a question to a
 * third node, so sharing them could close a cycle; and rows must not wait behind downloads. */
enum call_lane {
    CALL_LOOK_UP,
    CALL_BATCH,
    CALL_BULK,
    CALL_QUESTION,
    CALL_PULL,
    CALL_OPERATION,
    CALL_LANE_COUNT
};

enum call_outcome {
    CALL_DONE,     /* A result came, or the call was no longer wanted. */
    CALL_DECLINED, /* The member answered with a failure. */
    CALL_BROKEN,   /* No sound answer came. */
    CALL_CLOSED,   /* The node is stopping. */
};

struct peer_call;

struct peer_call_ops {
    /* Any frame but a failure. False if it makes no sense. No call may be started from here. May be
     * NULL. */
    bool (*frame)(struct peer_call *call, enum frame_kind kind, struct text payload);
    /* Frees the call. It may start others. `failure` is NULL for CALL_DONE. */
    void (*end)(struct peer_call *call, enum call_outcome outcome, const struct error *failure);
    /* Every few milliseconds; false if the call is no longer wanted. May be NULL. */
    bool (*watch)(struct peer_call *call, uint64_t now);
    /* Orders the queue. May be NULL. */
    enum priority (*priority)(struct peer_call *call);
};

/* Lives inside its owner. */
struct peer_call {
    const struct peer_call_ops *ops;
    struct peers *peers;
    struct member *member;
    enum call_lane lane;
    const char *target;
    struct buffer body; /* The owner appends to it before starting. */
    struct trace *trace;

    struct list link, queue_link;
    enum priority priority; /* That it is queued at, or got its connection at. */
    struct transfer transfer;
    bool is_connected, has_result, is_declined;
    uint64_t heard_at, fed_at; /* The last frame, and the last that was not FRAME_WAIT. */
    uint64_t sent_ns;
    bool was_fed;
    struct frame_series series;
    struct frame_head head;
    struct buffer frame; /* The head, and then the payload, as far as it has come. */
    struct error failure;
};

/* Any thread. Retains the member; `target` is static; copies the trace, which may be NULL. */
void peer_call_init(struct peer_call *call, const struct peer_call_ops *ops, struct peers *peers,
                    struct member *member, enum call_lane lane, const char *target,
                    const struct trace *trace);
/* `end` may be called before this returns. */
void peer_call_start(struct peer_call *call);
/* Any thread. Starts it on the peers' loop. */
void peer_call_post(struct peer_call *call);

void peer_calls_init(struct peers *peers);
/* Once the loop has stopped. Ends every call with CALL_CLOSED. */
void peer_calls_close(struct peers *peers);

#endif
