/* TLS between buffers: nothing here touches a socket. A context serves all threads, and a session
 * one. Whatever a session has to send is added to `records`. */
#ifndef SERVER_HTTP_TLS_H
#define SERVER_HTTP_TLS_H

#include <openssl/x509.h>

#include "config/settings.h"
#include "server/http/output.h"

#define TLS_RECORD_SIZE (16 * KIB)

struct tls_context;
struct tls;

/* The handshake proves only that the client holds the key. Whether to trust the certificate
 * depends on what each request is for. */
struct client_certificate {
    X509 *leaf;
    STACK_OF(X509) * chain; /* The rest of what it sent; may be NULL. */
    /* For whoever judges it to remember. They start as zeroes. */
    uint8_t verdicts[ORIGINS_MAX];
    uint64_t verdicts_expire_ms, verdicts_serial;
};

/* Reads tls_cert and tls_key. The caller owns the result; on failure NULL, and err is filled. */
struct tls_context *tls_context_create(const struct settings *settings, struct error *err);
/* Each gives new sessions what the other did. Sessions that exist keep their certificate, and still
 * belong to the context that made them. No other thread may be using either. */
void tls_context_exchange(struct tls_context *one, struct tls_context *other);
/* Destroy its sessions first. Accepts NULL. */
void tls_context_destroy(struct tls_context *context);

/* NULL if memory runs out. */
struct tls *tls_create(struct tls_context *context);
/* Accepts NULL. */
void tls_destroy(struct tls *tls);

/* Takes all of *bytes and replaces it with what they decrypt to, in `plain`, which must be two
 * records longer. FLOW_WAIT for more, FLOW_END if the client has closed, or FLOW_ERROR. */
enum flow tls_decrypt(struct tls *tls, struct text *bytes, char *plain, struct output *records);
/* Moves bytes from `plain` to `records`, until those are worth a write. */
bool tls_encrypt(struct tls *tls, struct output *plain, struct output *records);
/* Tells the client that nothing was cut off. */
void tls_finish(struct tls *tls, struct output *records);
bool tls_chose_http2(const struct tls *tls);
/* It lives as long as the session. NULL if the client showed none, or memory runs out. */
struct client_certificate *tls_client_certificate(struct tls *tls);

#endif
