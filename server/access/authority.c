#include "server/access/authority.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <unistd.h>

#include "server/http/tls.h"

/* How long a connection is served after its certificate has expired. */
#define VERDICT_LIFETIME_MS (10 * SECOND_MS)
#define INTERMEDIATES_MAX 6
/* RSA keys from 2048 bits, and no SHA-1. */
#define SECURITY_LEVEL 2

struct authority {
    X509_STORE *store;
    const struct string_list *names;
    struct verdict_place place;
};

static bool add_certificates(X509_STORE *store, const STACK_OF(X509_INFO) * items, const char *path,
                             struct error *err)
{
    size_t added = 0;
    for (int i = 0; i < sk_X509_INFO_num(items); i++) {
        const X509_INFO *item = sk_X509_INFO_value(items, i);
        if (item->crl)
            return error_set(err, ERROR_INVALID,
                             "%s has a revocation list, and those are not applied; remove it, and "
                             "list the clients with --origin-client-name",
                             path);
        if (item->x509 && !X509_STORE_add_cert(store, item->x509))
            return error_no_memory(err);
        added += item->x509 != NULL;
    }
    return added > 0 || error_set(err, ERROR_INVALID, "%s is not a file of PEM certificates", path);
}

static bool add_file(X509_STORE *store, const char *path, struct error *err)
{
    BIO *file = BIO_new_file(path, "re");
    if (!file) {
        error_errno(err, errno, "cannot read %s", path);
        err->kind = ERROR_INVALID;
        return false;
    }
    STACK_OF(X509_INFO) *items = PEM_X509_INFO_read_bio(file, NULL, NULL, "");
    bool ok = add_certificates(store, items, path, err);
    sk_X509_INFO_pop_free(items, X509_INFO_free);
    BIO_free(file);
    return ok;
}

static bool create_store(struct authority *authority)
{
    X509_STORE *store = authority->store = X509_STORE_new();
    if (!store)
        return false;
    X509_VERIFY_PARAM_set_auth_level(X509_STORE_get0_param(store), SECURITY_LEVEL);
    /* With a partial chain, an intermediate can be trusted without its siblings. */
    return X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN) &&
           X509_STORE_set_purpose(store, X509_PURPOSE_SSL_CLIENT) &&
           X509_STORE_set_depth(store, INTERMEDIATES_MAX);
}

struct authority *authority_open(const struct string_list *files, const struct string_list *names,
                                 struct verdict_place place, struct error *err)
{
    struct authority *authority = calloc(1, sizeof *authority);
    if (!authority) {
        error_no_memory(err);
        return NULL;
    }
    *authority = (struct authority){.names = names, .place = place};
    bool ok = create_store(authority) || error_no_memory(err);
    for (size_t i = 0; ok && i < files->count; i++)
        ok = add_file(authority->store, files->items[i], err);
    ERR_clear_error();
    if (ok)
        return authority;
    authority_close(authority);
    return NULL;
}

void authority_close(struct authority *authority)
{
    if (!authority)
        return;
    X509_STORE_free(authority->store);
    free(authority);
}

static bool is_listed(const struct string_list *names, const ASN1_STRING *name, bool ignores_case)
{
    unsigned char *utf8 = NULL;
    int length = ASN1_STRING_to_UTF8(&utf8, name);
    bool found = false;
    for (size_t i = 0; length > 0 && !found && i < names->count; i++) {
        struct text borne = {(const char *)utf8, (size_t)length};
        struct text listed = text_of(names->items[i]);
        found = ignores_case ? text_equals_nocase(borne, listed) : text_equals(borne, listed);
    }
    OPENSSL_free(utf8);
    return found;
}

static bool has_listed_common_name(const struct string_list *names, const X509 *leaf)
{
    const X509_NAME *subject = X509_get_subject_name(leaf);
    for (int at = -1; (at = X509_NAME_get_index_by_NID(subject, NID_commonName, at)) >= 0;)
        if (is_listed(names, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, at)), false))
            return true;
    return false;
}

static bool has_listed_alternative_name(const struct string_list *names, const X509 *leaf)
{
    GENERAL_NAMES *all = X509_get_ext_d2i(leaf, NID_subject_alt_name, NULL, NULL);
    bool found = false;
    for (int i = 0; !found && i < sk_GENERAL_NAME_num(all); i++) {
        int type;
        const ASN1_STRING *name = GENERAL_NAME_get0_value(sk_GENERAL_NAME_value(all, i), &type);
        found = (type == GEN_DNS || type == GEN_URI || type == GEN_EMAIL) &&
                is_listed(names, name, type == GEN_DNS);
    }
    GENERAL_NAMES_free(all);
    return found;
}

/* An X509_V_ code. */
static int verify(const struct authority *authority, const struct client_certificate *certificate)
{
    X509_STORE_CTX *context = X509_STORE_CTX_new();
    int code = X509_V_ERR_OUT_OF_MEM;
    if (context &&
        X509_STORE_CTX_init(context, authority->store, certificate->leaf, certificate->chain)) {
        bool is_valid = X509_verify_cert(context) == 1;
        code = is_valid ? X509_V_OK : X509_STORE_CTX_get_error(context);
        if (!is_valid && code == X509_V_OK)
            code = X509_V_ERR_UNSPECIFIED;
    }
    X509_STORE_CTX_free(context);
    if (code == X509_V_OK && authority->names->count > 0 &&
        !has_listed_common_name(authority->names, certificate->leaf) &&
        !has_listed_alternative_name(authority->names, certificate->leaf))
        code = X509_V_ERR_HOSTNAME_MISMATCH;
    ERR_clear_error();
    return code;
}

/* A verdict is kept as its code plus one. */
const char *authority_judge(const struct authority *authority,
                            struct client_certificate *certificate)
{
    uint64_t now_ms = clock_ms();
    if (now_ms >= certificate->verdicts_expire_ms ||
        certificate->verdicts_serial != authority->place.serial) {
        certificate->verdicts_serial = authority->place.serial;
        memset(certificate->verdicts, 0, sizeof certificate->verdicts);
        certificate->verdicts_expire_ms = now_ms + VERDICT_LIFETIME_MS;
    }
    uint8_t *verdict = &certificate->verdicts[authority->place.slot];
    if (*verdict == 0) {
        int code = verify(authority, certificate);
        *verdict = (uint8_t)(1 + (code >= 0 && code < UINT8_MAX ? code : X509_V_ERR_UNSPECIFIED));
    }
    switch (*verdict - 1) {
    case X509_V_OK:
        return NULL;
    case X509_V_ERR_HOSTNAME_MISMATCH:
        return "it bears none of the origin's client names";
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
        return "it is from another authority, or came without its intermediates";
    default:
        return X509_verify_cert_error_string(*verdict - 1);
    }
}
