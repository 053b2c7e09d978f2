/* Messages between nodes; docs/cluster.md describes them. No I/O. Any thread.
 *
 * A request is a signed POST whose body starts with the protocol's number. Its reply is a series of
 * frames, each with a checksum of its payload and a proof that binds it to its place in the reply.
 */
#ifndef SERVER_PEER_WIRE_H
#define SERVER_PEER_WIRE_H

#include "base/codec.h"
#include "server/cluster/trust.h"

#define PEER_PROTOCOL 1
#define FRAME_HEAD_SIZE (3 * 8 + PROOF_TEXT_SIZE - 1)
#define FRAME_PAYLOAD_MAX (256 * KIB)
/* Of one read. */
#define READ_RANGES_MAX 512
#define READ_BYTES_MAX (4 * MIB)

/* Sent by number. */
enum frame_kind {
    FRAME_WAIT,    /* Nothing yet, but the node is at work. A number: the tier it waits for. */
    FRAME_DATA,    /* The next bytes of the ranges, which count as one run. */
    FRAME_MISSING, /* A number: that many of the next bytes are not in the cache. */
    FRAME_RESULT,  /* Last. What the request asked for; for a read, the version's size. */
    FRAME_FAILURE, /* Last. An error's kind and message. */
};

/* How far the member may go for a read. Sent by number. */
enum read_kind {
    READ_PLAIN,
    READ_QUESTION, /* Its cache alone. */
    READ_FROZEN,   /* Every other member too, though it may not know why. */
};

struct frame_head {
    enum frame_kind kind;
    size_t length;
    uint64_t checksum;
};

/* Which reply a frame belongs to, and how many came before it. */
struct frame_series {
    const struct trust *trust;
    struct proof proof;
    uint64_t count;
};

void frame_write_head(struct frame_series *series, enum frame_kind kind, struct text payload,
                      uint8_t out[static FRAME_HEAD_SIZE]);
/* False if it does not prove to be the series' next. */
bool frame_read_head(struct frame_series *series, const uint8_t bytes[static FRAME_HEAD_SIZE],
                     struct frame_head *head);
bool frame_payload_is_intact(const struct frame_head *head, struct text payload);

void failure_encode(const struct error *failure, struct buffer *out);
void failure_decode(struct text payload, struct error *failure);

/* Starts a request's body. `patience_ms` is how long the asker bears silence. */
void request_encode_start(uint64_t patience_ms, struct buffer *out);
bool request_decode_start(struct decoder *in, uint64_t *patience_ms, struct error *err);

#endif
