#include "server/cluster/trust.h"

#include <inttypes.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/metrics.h"
#include "base/secret.h"

#define MAKE_A_SECRET                                                                             \
    "make one with '(umask 077; openssl rand -hex 32 > cluster.secret)', copy it to every node, " \
    "and name it with --cluster-secret-file"

struct secret {
    EVP_MAC_CTX *keyed; /* Never used itself, only copied. NULL for none. */
};

struct secrets {
    struct secret own, second;
    struct secrets *earlier; /* Proofs refer to them, so they stay. */
};

struct trust {
    struct secrets *_Atomic secrets;
    char *id;
};

/* The fields of a request's header, in order. */
enum field {
    FIELD_VERSION,
    FIELD_SENDER,
    FIELD_RECEIVER,
    FIELD_TIME,
    FIELD_NONCE,
    FIELD_MAC,
    FIELD_COUNT
};

/* The caller frees the secret in any case. */
static bool read_secret(const char *path, struct buffer *secret, struct error *err)
{
    struct error cause;
    if (!path)
        return error_set(err, ERROR_INVALID, "a cluster needs a secret: " MAKE_A_SECRET);
    if (!secret_read_file(path, secret, &cause))
        return error_set(err, ERROR_INVALID, "cluster secret: %s; " MAKE_A_SECRET, cause.message);
    return secret->length >= TRUST_SECRET_MIN ||
           error_set(err, ERROR_INVALID,
                     "the cluster secret in %s has under %d bytes: " MAKE_A_SECRET, path,
                     TRUST_SECRET_MIN);
}

static bool make_key(struct secret *secret, struct text bytes, struct error *err)
{
    static char digest[] = "SHA256";
    const OSSL_PARAM parameters[] = {
        OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, digest, sizeof digest - 1), OSSL_PARAM_END};
    EVP_MAC *hmac = EVP_MAC_fetch(NULL, "HMAC", NULL);
    bool ok = hmac && (secret->keyed = EVP_MAC_CTX_new(hmac)) &&
              EVP_MAC_init(secret->keyed, (const uint8_t *)bytes.data, bytes.length, parameters);
    EVP_MAC_free(hmac);
    return ok || error_set(err, ERROR_SYSTEM, "OpenSSL cannot set up HMAC-SHA256");
}

static bool load_secret(struct secret *secret, const char *path, struct error *err)
{
    struct buffer bytes = {0};
    bool ok = read_secret(path, &bytes, err) && make_key(secret, buffer_text(&bytes), err);
    secret_free(&bytes);
    return ok;
}

struct trust *trust_open(const char *secret_file, const char *node_id, struct error *err)
{
    struct trust *trust = calloc(1, sizeof *trust);
    struct secrets *secrets = trust ? calloc(1, sizeof *secrets) : NULL;
    if (trust)
        trust->secrets = secrets;
    if (!secrets || !(trust->id = strdup(node_id)))
        error_no_memory(err);
    else if (load_secret(&secrets->own, secret_file, err))
        return trust;
    trust_close(trust);
    return NULL;
}

bool trust_accept_second(struct trust *trust, const char *secret_file, struct error *err)
{
    return load_secret(&trust->secrets->second, secret_file, err);
}

void trust_take_secrets(struct trust *trust, struct trust *fresh)
{
    struct secrets *secrets = atomic_exchange(&fresh->secrets, NULL);
    secrets->earlier = trust->secrets;
    trust->secrets = secrets;
    trust_close(fresh);
}

void trust_close(struct trust *trust)
{
    if (!trust)
        return;
    for (struct secrets *secrets = trust->secrets, *earlier; secrets; secrets = earlier) {
        earlier = secrets->earlier;
        EVP_MAC_CTX_free(secrets->own.keyed);
        EVP_MAC_CTX_free(secrets->second.keyed);
        free(secrets);
    }
    free(trust->id);
    free(trust);
}

const char *trust_node_id(const struct trust *trust)
{
    return trust->id;
}

/* Each part is followed by a line feed. Only the last may hold one itself, so no two lists of
 * parts give the same bytes. */
static bool authenticate(const struct secret *secret, const struct text *parts, size_t count,
                         struct proof *out)
{
    out->secret = secret;
    EVP_MAC_CTX *context = secret->keyed ? EVP_MAC_CTX_dup(secret->keyed) : NULL;
    bool ok = context != NULL;
    for (size_t i = 0; ok && i < count; i++)
        ok = (parts[i].length == 0 ||
              EVP_MAC_update(context, (const uint8_t *)parts[i].data, parts[i].length)) &&
             EVP_MAC_update(context, (const uint8_t *)"\n", 1);
    size_t length;
    ok = ok && EVP_MAC_final(context, out->bytes, &length, sizeof out->bytes);
    EVP_MAC_CTX_free(context);
    return ok;
}

static bool is_same_secret(const struct secret *one, const struct secret *other)
{
    struct proof first, second;
    if (!one->keyed || !other->keyed)
        return one->keyed == other->keyed;
    return authenticate(one, NULL, 0, &first) && authenticate(other, NULL, 0, &second) &&
           memcmp(first.bytes, second.bytes, sizeof first.bytes) == 0;
}

bool trust_has_same_secrets(const struct trust *one, const struct trust *other)
{
    return is_same_secret(&one->secrets->own, &other->secrets->own) &&
           is_same_secret(&one->secrets->second, &other->secrets->second);
}

/* `claims` is the header up to the space before its last field. */
static bool prove_request(const struct secret *secret, const struct signed_request *request,
                          struct text claims, struct proof *out)
{
    const struct text parts[] = {TEXT("request"), claims,         text_of(request->method),
                                 request->path,   request->query, request->body};
    return authenticate(secret, parts, COUNT_OF(parts), out);
}

static bool prove_reply(const struct trust *trust, const struct proof *proof, struct text statement,
                        struct proof *out)
{
    char request[PROOF_TEXT_SIZE];
    hex_encode(proof->bytes, sizeof proof->bytes, request);
    const struct text parts[] = {TEXT("reply"), text_of(request), statement};
    return authenticate(proof->secret ? proof->secret : &trust->secrets->own, parts,
                        COUNT_OF(parts), out);
}

static bool matches(const struct proof *expected, struct text digits)
{
    struct proof given;
    return hex_decode(digits, given.bytes, sizeof given.bytes) &&
           CRYPTO_memcmp(given.bytes, expected->bytes, sizeof given.bytes) == 0;
}

bool trust_sign_request(const struct trust *trust, const struct signed_request *request,
                        int64_t wall_ms, struct buffer *header, struct proof *proof,
                        struct error *err)
{
    uint64_t nonce;
    if (RAND_bytes((uint8_t *)&nonce, sizeof nonce) != 1)
        return error_set(err, ERROR_SYSTEM, "OpenSSL has no random numbers");
    size_t start = header->length;
    buffer_printf(header, "1 %s %s %" PRId64 " %016" PRIx64, trust->id,
                  request->receiver ? request->receiver : "*", wall_ms, nonce);
    if (header->failed ||
        !prove_request(&trust->secrets->own, request,
                       (struct text){header->data + start, header->length - start}, proof))
        return error_no_memory(err);
    char digits[PROOF_TEXT_SIZE];
    hex_encode(proof->bytes, sizeof proof->bytes, digits);
    buffer_printf(header, " %s", digits);
    return !header->failed || error_no_memory(err);
}

static bool split_header(struct text header, struct text fields[static FIELD_COUNT])
{
    for (size_t i = 0; i < FIELD_COUNT; i++)
        if (!text_split(&header, ' ', &fields[i]))
            return false;
    return !header.data && text_equals(fields[FIELD_VERSION], TEXT("1"));
}

static bool check_request(const struct trust *trust, const struct signed_request *request,
                          int64_t wall_ms, struct text header, struct proof *proof,
                          struct error *err)
{
    struct text fields[FIELD_COUNT];
    uint64_t sent_ms;
    if (!split_header(header, fields) || !text_to_u64(fields[FIELD_TIME], &sent_ms))
        return error_set(err, ERROR_FORBIDDEN, "this route is for members of the cluster");
    struct text claims = {header.data, header.length - fields[FIELD_MAC].length - 1};
    const struct secrets *secrets = trust->secrets;
    if (!(prove_request(&secrets->own, request, claims, proof) &&
          matches(proof, fields[FIELD_MAC])) &&
        !(prove_request(&secrets->second, request, claims, proof) &&
          matches(proof, fields[FIELD_MAC])))
        return error_set(err, ERROR_FORBIDDEN,
                         "the proof does not match: give every node the same cluster secret");
    uint64_t now_ms = (uint64_t)wall_ms;
    uint64_t skew_ms = max_u64(now_ms, sent_ms) - min_u64(now_ms, sent_ms);
    if (skew_ms > TRUST_SKEW_MS)
        return error_set(err, ERROR_FORBIDDEN,
                         "the clocks of the two nodes differ by %" PRIu64 " s, and %" PRIu64
                         " s are allowed: synchronise them",
                         skew_ms / SECOND_MS, TRUST_SKEW_MS / SECOND_MS);
    if (request->receiver && !text_equals(fields[FIELD_RECEIVER], text_of(request->receiver)))
        return error_set(err, ERROR_FORBIDDEN, "this is node %s, and the request is for %.*s",
                         request->receiver, TEXT_ARGS(fields[FIELD_RECEIVER]));
    return true;
}

static bool counted(bool proved)
{
    if (!proved)
        metric_add(METRIC_PEER_REFUSALS, 1);
    return proved;
}

bool trust_verify_request(const struct trust *trust, const struct signed_request *request,
                          int64_t wall_ms, struct text header, struct proof *proof,
                          struct error *err)
{
    return counted(check_request(trust, request, wall_ms, header, proof, err));
}

struct text trust_sign_reply(const struct trust *trust, const struct proof *proof,
                             struct text statement, char out[static PROOF_TEXT_SIZE])
{
    struct proof signature;
    if (!prove_reply(trust, proof, statement, &signature))
        signature = (struct proof){0};
    hex_encode(signature.bytes, sizeof signature.bytes, out);
    return text_of(out);
}

bool trust_verify_reply(const struct trust *trust, const struct proof *proof, struct text statement,
                        struct text signature)
{
    struct proof expected;
    return counted(prove_reply(trust, proof, statement, &expected) &&
                   matches(&expected, signature));
}
