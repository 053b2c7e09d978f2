#include "server/peer/wire.h"

#include <inttypes.h>

#include "base/checksum.h"

enum {
    NUMBERS_SIZE = 3 * 8
};

/* The three numbers of the head, then the frame's place in its series. */
static struct text statement_of(struct frame_series *series, const uint8_t *head,
                                uint64_t out[static 4])
{
    memcpy(out, head, NUMBERS_SIZE);
    out[3] = htole64(series->count++);
    return (struct text){(const char *)out, 4 * sizeof out[0]};
}

void frame_write_head(struct frame_series *series, enum frame_kind kind, struct text payload,
                      uint8_t out[static FRAME_HEAD_SIZE])
{
    uint64_t numbers[4] = {htole64(kind), htole64(payload.length),
                           htole64(checksum(payload.data, payload.length, 0))};
    memcpy(out, numbers, NUMBERS_SIZE);
    char proof[PROOF_TEXT_SIZE] = {0};
    trust_sign_reply(series->trust, &series->proof, statement_of(series, out, numbers), proof);
    memcpy(out + NUMBERS_SIZE, proof, FRAME_HEAD_SIZE - NUMBERS_SIZE);
}

bool frame_read_head(struct frame_series *series, const uint8_t bytes[static FRAME_HEAD_SIZE],
                     struct frame_head *head)
{
    uint64_t numbers[4];
    struct text proof = {(const char *)bytes + NUMBERS_SIZE, FRAME_HEAD_SIZE - NUMBERS_SIZE};
    if (!trust_verify_reply(series->trust, &series->proof, statement_of(series, bytes, numbers),
                            proof) ||
        le64toh(numbers[0]) > FRAME_FAILURE || le64toh(numbers[1]) > FRAME_PAYLOAD_MAX)
        return false;
    *head = (struct frame_head){(enum frame_kind)le64toh(numbers[0]), le64toh(numbers[1]),
                                le64toh(numbers[2])};
    return true;
}

bool frame_payload_is_intact(const struct frame_head *head, struct text payload)
{
    return checksum(payload.data, payload.length, 0) == head->checksum;
}

void failure_encode(const struct error *failure, struct buffer *out)
{
    encode_u64(out, failure->kind);
    encode_text(out, text_of(failure->message));
}

void failure_decode(struct text payload, struct error *failure)
{
    struct decoder in = {payload, false};
    uint64_t kind = decode_u64(&in);
    struct text message = decode_text(&in);
    error_set(failure,
              kind == ERROR_NONE || kind > ERROR_LOOP ? ERROR_SYSTEM : (enum error_kind)kind,
              "%.*s", TEXT_ARGS(message));
}

void request_encode_start(uint64_t patience_ms, struct buffer *out)
{
    encode_u64(out, PEER_PROTOCOL);
    encode_u64(out, patience_ms);
}

bool request_decode_start(struct decoder *in, uint64_t *patience_ms, struct error *err)
{
    uint64_t protocol = decode_u64(in);
    *patience_ms = decode_u64(in);
    return (protocol == PEER_PROTOCOL && !in->failed) ||
           error_set(err, ERROR_INVALID,
                     "the request has peer protocol %" PRIu64 "; this node has %d", protocol,
                     PEER_PROTOCOL);
}
