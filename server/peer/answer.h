/* The reply to a peer: frames made as the peer takes them, and signs of life in between. For the
 * request's loop. */
#ifndef SERVER_PEER_ANSWER_H
#define SERVER_PEER_ANSWER_H

#include "cache/version_state.h"
#include "server/peer/wire.h"
#include "server/routes/route.h"

struct answer;

struct answer_ops {
    size_t size; /* Of the struct that starts with the answer. It begins zeroed. */
    /* Reads the rest of the request's body, and starts the work. */
    bool (*begin)(struct answer *answer, struct decoder *in, struct error *err);
    /* Returns what answer_with_span() or answer_with_bytes() does, FLOW_WAIT, or FLOW_ERROR. */
    enum flow (*next)(struct answer *answer, struct error *err);
    /* Also after `begin` has failed. May be NULL. */
    void (*close)(struct answer *answer);
};

struct answer {
    const struct answer_ops *ops;
    struct node *node;
    struct request *request;
    struct wake wake;    /* Has `next` called again. */
    enum tier waits_for; /* Keep it up to date while waiting. */

    struct producer producer;
    struct frame_series series;
    struct span head, payload; /* What is left of the frame that is going out. */
    struct timer beat;
    uint64_t beat_ms, fed_at;
    bool is_beat_due, is_over;
    struct error failure; /* From `begin`. */
};

/* Checks the request's proof and protocol, and answers it through `ops`. */
void answer_request(struct node *node, struct request *request, const struct answer_ops *ops);

/* Sends a frame of at most FRAME_PAYLOAD_MAX. The first takes over the span's reference; the others
 * copy. A FRAME_RESULT ends the answer. */
enum flow answer_with_span(struct answer *answer, enum frame_kind kind, struct span payload,
                           struct error *err);
enum flow answer_with_bytes(struct answer *answer, enum frame_kind kind,
                            const struct buffer *payload, struct error *err);
enum flow answer_with_number(struct answer *answer, enum frame_kind kind, uint64_t number,
                             struct error *err);

/* Reads the version that a request names. The caller releases it. NULL on failure. */
struct version *answer_read_version(struct answer *answer, struct decoder *in, struct error *err);

#endif
