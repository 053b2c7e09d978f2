/* How peers prove the cluster secret to each other without sending it. docs/membership.md has the
 * format. Any thread. A failure to prove it counts in METRIC_PEER_REFUSALS. */
#ifndef SERVER_CLUSTER_TRUST_H
#define SERVER_CLUSTER_TRUST_H

#include "base/clock.h"
#include "base/error.h"

/* Carries the proof in requests, and is the place for one in replies. */
#define PROOF_HEADER "nearshard-proof"
#define PROOF_TEXT_SIZE 65
#define TRUST_SKEW_MS (5 * MINUTE_MS)
#define TRUST_SECRET_MIN 16

struct buffer;
struct trust;

/* Stands for one request, at both ends. Replies are bound to it. */
struct proof {
    uint8_t bytes[32];
    const struct secret *secret; /* That it was made with, and so are its replies. */
};

/* What a request's proof covers, beside its sender and time. */
struct signed_request {
    const char *method;
    struct text path, query; /* As sent. The query may be absent. */
    struct text body;
    const char *receiver; /* An id. NULL signs for, or accepts a request meant for, any node. */
};

/* Reads the secret, and copies the id. Blocks on disk. secret_file may be NULL, which fails with
 * advice. The caller owns the result; on failure returns NULL and fills err. */
struct trust *trust_open(const char *secret_file, const char *node_id, struct error *err);
/* For one that is not in use yet. Requests may prove this secret too; none is signed with it. */
bool trust_accept_second(struct trust *trust, const char *secret_file, struct error *err);
bool trust_has_same_secrets(const struct trust *one, const struct trust *other);
/* Goes on with the secrets of `fresh`, which it frees. Requests under way end with their own. For
 * one thread at a time. */
void trust_take_secrets(struct trust *trust, struct trust *fresh);
/* Accepts NULL. */
void trust_close(struct trust *trust);
const char *trust_node_id(const struct trust *trust);

/* Appends the value for PROOF_HEADER. cluster_open_transfer() does this for its caller. */
bool trust_sign_request(const struct trust *trust, const struct signed_request *request,
                        int64_t wall_ms, struct buffer *header, struct proof *proof,
                        struct error *err);
/* Fails with ERROR_FORBIDDEN and a reason that may be sent back. cluster_verify_request() does
 * this for its caller. */
bool trust_verify_request(const struct trust *trust, const struct signed_request *request,
                          int64_t wall_ms, struct text header, struct proof *proof,
                          struct error *err);

/* Writes hex digits and a NUL that vouch for `statement` as an answer to that request. Put in it
 * whatever the asker relies on, such as a status and checksums. A request may have several.
 * If memory runs out, the result is one that does not verify. */
struct text trust_sign_reply(const struct trust *trust, const struct proof *proof,
                             struct text statement, char out[static PROOF_TEXT_SIZE]);
/* The signature may be absent, which fails. */
bool trust_verify_reply(const struct trust *trust, const struct proof *proof, struct text statement,
                        struct text signature);

#endif
