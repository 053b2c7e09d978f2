#include "server/http/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <unistd.h>

#define RECORDS_PER_WRITE (128 * KIB)
/* A client can make us answer, with key updates, and never read. */
#define MOST_RECORDS (4 * RECORDS_PER_WRITE)
#define MOST_CHAIN_BYTES (32 * KIB)

struct tls_context {
    SSL_CTX *ssl;
    BIO_METHOD *buffers;
};

struct tls {
    SSL *ssl;
    struct client_certificate *certificate; /* Made when it is first asked for. */
    /* Where OpenSSL reads and writes during the current call. */
    struct text received;
    struct output *records;
};

static int read_received(BIO *bio, char *out, int capacity)
{
    struct tls *tls = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    if (tls->received.length == 0) {
        BIO_set_retry_read(bio);
        return -1;
    }
    size_t length = min_u64(tls->received.length, (size_t)capacity);
    memcpy(out, tls->received.data, length);
    tls->received.data += length;
    tls->received.length -= length;
    return (int)length;
}

static int write_records(BIO *bio, const char *data, int length)
{
    struct tls *tls = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    if (tls->records->queued > MOST_RECORDS)
        return -1;
    output_add_text(tls->records, (struct text){data, (size_t)length});
    return tls->records->failed ? -1 : length;
}

static long control_buffers(BIO *bio, int command, long number, void *pointer)
{
    (void)bio;
    (void)number;
    (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_length,
                           const unsigned char *offered, unsigned offered_length, void *unused)
{
    (void)ssl;
    (void)unused;
    static const unsigned char ours[] = "\x02h2\x08http/1.1\x08http/1.0";
    int result = SSL_select_next_proto((unsigned char **)chosen, chosen_length, ours,
                                       sizeof ours - 1, offered, offered_length);
    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static bool configure(struct tls_context *context)
{
    SSL_CTX *ssl = context->ssl = SSL_CTX_new(TLS_server_method());
    BIO_METHOD *buffers = context->buffers = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "buffers");
    if (!ssl || !buffers)
        return false;
    BIO_meth_set_read(buffers, read_received);
    BIO_meth_set_write(buffers, write_records);
    BIO_meth_set_ctrl(buffers, control_buffers);

    SSL_CTX_set_options(ssl, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_COMPRESSION |
                                 SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_PRIORITIZE_CHACHA);
    SSL_CTX_set_mode(ssl, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF); /* Tickets need no memory here. */
    SSL_CTX_set_alpn_select_cb(ssl, choose_protocol, NULL);
    /* An empty passphrase, so that an encrypted key fails instead of prompting. */
    SSL_CTX_set_default_passwd_cb_userdata(ssl, "");
    return SSL_CTX_set_min_proto_version(ssl, TLS1_2_VERSION) &&
           SSL_CTX_set_cipher_list(ssl, "ECDHE+AES128+AESGCM:ECDHE+AESGCM:ECDHE+CHACHA20") &&
           SSL_CTX_set_ciphersuites(ssl, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:"
                                         "TLS_CHACHA20_POLY1305_SHA256");
}

static int judge_later(X509_STORE_CTX *chain, void *unused)
{
    (void)chain;
    (void)unused;
    return 1;
}

/* A ticket keeps the client's certificate but loses its chain, and resuming does not prove the key
 * again. So only sessions without a certificate are resumed. */
static SSL_TICKET_RETURN choose_resumption(SSL *ssl, SSL_SESSION *session,
                                           const unsigned char *key_name, size_t key_name_length,
                                           SSL_TICKET_STATUS status, void *unused)
{
    (void)ssl;
    (void)key_name;
    (void)key_name_length;
    (void)unused;
    if ((status != SSL_TICKET_SUCCESS && status != SSL_TICKET_SUCCESS_RENEW) ||
        SSL_SESSION_get0_peer(session))
        return SSL_TICKET_RETURN_IGNORE_RENEW;
    return status == SSL_TICKET_SUCCESS ? SSL_TICKET_RETURN_USE : SSL_TICKET_RETURN_USE_RENEW;
}

/* Asks, and does not insist: the same listener serves origins that need none. */
static bool ask_for_certificates(SSL_CTX *ssl, const struct origin_list *origins)
{
    static const unsigned char session_context[] = "nearshard";
    size_t files = 0;
    for (size_t i = 0; i < origins->count; i++)
        files += origins->items[i].client_ca_file.count;
    if (files == 0)
        return true;
    SSL_CTX_set_verify(ssl, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_cert_verify_callback(ssl, judge_later, NULL);
    SSL_CTX_set_max_cert_list(ssl, MOST_CHAIN_BYTES);
    return SSL_CTX_set_session_id_context(ssl, session_context, sizeof session_context - 1) &&
           SSL_CTX_set_session_ticket_cb(ssl, NULL, choose_resumption, NULL);
}

static bool cannot_load(struct error *err, const char *setting, const char *path,
                        const char *expected)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    if (access(path, R_OK) != 0)
        error_errno(err, errno, "cannot read %s %s", setting, path);
    else
        error_set(err, ERROR_INVALID, "%s %s is not %s (%s)", setting, path, expected,
                  reason ? reason : "unreadable");
    err->kind = ERROR_INVALID;
    return false;
}

static bool load_identity(SSL_CTX *ssl, const struct settings *settings, struct error *err)
{
    if (!settings->tls_cert || !settings->tls_key)
        return error_set(err, ERROR_INVALID, "tls_listen needs both tls_cert and tls_key");
    ERR_clear_error();
    /* The key goes first: then a certificate for another key loads, and gets its own message. */
    if (!SSL_CTX_use_PrivateKey_file(ssl, settings->tls_key, SSL_FILETYPE_PEM))
        return cannot_load(err, "tls_key", settings->tls_key,
                           "a PEM private key without a passphrase");
    if (!SSL_CTX_use_certificate_chain_file(ssl, settings->tls_cert))
        return cannot_load(err, "tls_cert", settings->tls_cert, "a usable PEM certificate chain");
    if (!SSL_CTX_check_private_key(ssl))
        return error_set(err, ERROR_INVALID,
                         "tls_key %s does not match the first certificate in tls_cert %s",
                         settings->tls_key, settings->tls_cert);
    return true;
}

struct tls_context *tls_context_create(const struct settings *settings, struct error *err)
{
    struct tls_context *context = calloc(1, sizeof *context);
    if (!context || !configure(context) || !ask_for_certificates(context->ssl, &settings->origin))
        error_set(err, ERROR_SYSTEM, "cannot set up OpenSSL");
    else if (load_identity(context->ssl, settings, err))
        return context;
    tls_context_destroy(context);
    return NULL;
}

/* A session holds a reference to its SSL_CTX, but none to its BIO_METHOD. */
void tls_context_exchange(struct tls_context *one, struct tls_context *other)
{
    SSL_CTX *ssl = one->ssl;
    one->ssl = other->ssl;
    other->ssl = ssl;
}

void tls_context_destroy(struct tls_context *context)
{
    if (!context)
        return;
    SSL_CTX_free(context->ssl);
    BIO_meth_free(context->buffers);
    free(context);
}

struct tls *tls_create(struct tls_context *context)
{
    struct tls *tls = calloc(1, sizeof *tls);
    if (!tls)
        return NULL;
    tls->ssl = SSL_new(context->ssl);
    BIO *bio = tls->ssl ? BIO_new(context->buffers) : NULL;
    if (!bio) {
        tls_destroy(tls);
        return NULL;
    }
    BIO_set_data(bio, tls);
    BIO_set_init(bio, 1);
    SSL_set_bio(tls->ssl, bio, bio);
    SSL_set_accept_state(tls->ssl);
    return tls;
}

void tls_destroy(struct tls *tls)
{
    if (!tls)
        return;
    SSL_free(tls->ssl);
    free(tls->certificate);
    free(tls);
}

enum flow tls_decrypt(struct tls *tls, struct text *bytes, char *plain, struct output *records)
{
    size_t capacity = bytes->length + 2 * TLS_RECORD_SIZE;
    tls->received = *bytes;
    tls->records = records;
    *bytes = (struct text){plain, 0};

    ERR_clear_error();
    size_t length;
    while (SSL_read_ex(tls->ssl, plain + bytes->length, capacity - bytes->length, &length)) {
        bytes->length += length;
        if (tls->received.length == 0 && !SSL_has_pending(tls->ssl))
            return FLOW_WAIT;
    }
    int reason = SSL_get_error(tls->ssl, 0);
    if (reason == SSL_ERROR_WANT_READ)
        return FLOW_WAIT;
    if (reason == SSL_ERROR_ZERO_RETURN)
        return FLOW_END;
    const char *detail = ERR_reason_error_string(ERR_peek_error());
    log_debug("TLS with a client failed: %s", detail ? detail : "no reason given");
    ERR_clear_error();
    return FLOW_ERROR;
}

bool tls_encrypt(struct tls *tls, struct output *plain, struct output *records)
{
    char scratch[TLS_RECORD_SIZE];
    tls->records = records;
    while (!plain->failed && plain->unsent > 0 && records->queued < RECORDS_PER_WRITE) {
        struct text record = output_peek(plain, scratch, sizeof scratch);
        size_t length;
        if (!SSL_write_ex(tls->ssl, record.data, record.length, &length)) {
            ERR_clear_error();
            return false;
        }
        output_consume(plain, length);
    }
    return !plain->failed;
}

void tls_finish(struct tls *tls, struct output *records)
{
    tls->records = records;
    if (SSL_is_init_finished(tls->ssl) && SSL_shutdown(tls->ssl) < 0)
        ERR_clear_error();
}

bool tls_chose_http2(const struct tls *tls)
{
    const unsigned char *name;
    unsigned length;
    SSL_get0_alpn_selected(tls->ssl, &name, &length);
    return text_equals((struct text){(const char *)name, length}, TEXT("h2"));
}

struct client_certificate *tls_client_certificate(struct tls *tls)
{
    X509 *leaf = SSL_get0_peer_certificate(tls->ssl);
    if (leaf && !tls->certificate)
        tls->certificate = calloc(1, sizeof *tls->certificate);
    if (!leaf || !tls->certificate)
        return NULL;
    /* Taken anew each time, since OpenSSL replaces its session when it sends a ticket. */
    tls->certificate->leaf = leaf;
    tls->certificate->chain = SSL_get_peer_cert_chain(tls->ssl);
    return tls->certificate;
}
