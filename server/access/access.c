#include "server/access/access.h"

#include <stdlib.h>

#include "base/metrics.h"
#include "cache/origin/origin.h"
#include "server/access/admin_guard.h"
#include "server/access/authority.h"
#include "server/access/cors.h"
#include "server/access/signature.h"
#include "server/access/tokens.h"
#include "server/http/listener.h"

#define ADMIN_TOKEN_VARIABLE "NEARSHARD_ADMIN_TOKEN"
#define PULL_SECRET_HEADER TEXT("nearshard-pull-secret")
#define NEED_SIZE 96

/* Any one of these admits a client. With none, the origin is open. */
struct policy {
    struct tokens tokens, pull_secrets;
    struct s3_keys s3_keys;
    struct authority *authority;
};

struct access {
    const struct settings *settings;
    struct tokens admin_tokens, metrics_tokens;
    struct policy policies[]; /* One for each of the settings' origins. */
};

/* Opening */

bool access_has_admin_token(const struct settings *settings)
{
    return settings->admin_token_file || text_of(getenv(ADMIN_TOKEN_VARIABLE)).length > 0;
}

static bool read_admin_tokens(struct access *access, struct error *err)
{
    const struct settings *settings = access->settings;
    if (settings->admin_token_file)
        return tokens_add_file(&access->admin_tokens, settings->admin_token_file, err) ||
               error_wrap(err, "--admin-token-file");
    return !access_has_admin_token(settings) ||
           tokens_add_variable(&access->admin_tokens, ADMIN_TOKEN_VARIABLE, err);
}

static bool open_admin(struct access *access, struct error *err)
{
    const struct settings *settings = access->settings;
    if (!read_admin_tokens(access, err))
        return false;
    if (settings->metrics_token_file &&
        !tokens_add_file(&access->metrics_tokens, settings->metrics_token_file, err))
        return error_wrap(err, "--metrics-token-file");
    if (access->admin_tokens.count > 0)
        return true;
    if (access->metrics_tokens.count > 0)
        return error_set(err, ERROR_INVALID,
                         "--metrics-token-file needs --admin-token-file too, without which "
                         "/metrics asks for no token");
    for (size_t i = 0; i < settings->admin_listen.count; i++)
        if (!address_is_loopback(&settings->admin_listen.items[i]))
            return error_set(err, ERROR_INVALID,
                             "--admin-listen: %s is not a loopback address, so it needs a token. "
                             "Make one with '(umask 077; openssl rand -hex 32 > admin.token)' and "
                             "add --admin-token-file admin.token, or set " ADMIN_TOKEN_VARIABLE,
                             settings->admin_listen.items[i].host);
    return true;
}

static bool read_tokens(struct tokens *tokens, const struct string_list *files,
                        const struct string_list *variables, const char *flag, const char *origin,
                        struct error *err)
{
    for (size_t i = 0; i < files->count; i++)
        if (!tokens_add_file(tokens, files->items[i], err))
            return error_wrap(err, "%s-file: %s", flag, origin);
    for (size_t i = 0; i < variables->count; i++)
        if (!tokens_add_variable(tokens, variables->items[i], err))
            return error_wrap(err, "%s-env: %s", flag, origin);
    return true;
}

static bool read_s3_keys(struct policy *policy, const struct origin_settings *origin,
                         struct error *err)
{
    for (size_t i = 0; i < origin->client_s3_key_file.count; i++)
        if (!s3_keys_add_file(&policy->s3_keys, origin->client_s3_key_file.items[i], err))
            return error_wrap(err, "--origin-client-s3-key-file: %s", origin->name);
    for (size_t i = 0; i < origin->client_s3_key_env.count; i++)
        if (!s3_keys_add_variable(&policy->s3_keys, origin->client_s3_key_env.items[i], err))
            return error_wrap(err, "--origin-client-s3-key-env: %s", origin->name);
    return true;
}

static bool open_policy(struct policy *policy, const struct origin_settings *origin,
                        struct verdict_place place, struct error *err)
{
    if (!read_tokens(&policy->tokens, &origin->client_token_file, &origin->client_token_env,
                     "--origin-client-token", origin->name, err) ||
        !read_tokens(&policy->pull_secrets, &origin->pull_secret_file, &origin->pull_secret_env,
                     "--origin-pull-secret", origin->name, err) ||
        !read_s3_keys(policy, origin, err))
        return false;
    if (origin->client_ca_file.count == 0)
        return true;
    policy->authority = authority_open(&origin->client_ca_file, &origin->client_name, place, err);
    return policy->authority || error_wrap(err, "--origin-client-ca-file: %s", origin->name);
}

struct access *access_open(const struct settings *settings, struct error *err)
{
    const struct origin_list *origins = &settings->origin;
    struct access *access = calloc(1, sizeof *access + origins->count * sizeof(struct policy));
    if (!access) {
        error_no_memory(err);
        return NULL;
    }
    static _Atomic uint64_t opened;
    uint64_t serial = ++opened;
    access->settings = settings;
    bool ok = open_admin(access, err) && cors_check_settings(settings, err);
    for (size_t i = 0; ok && i < origins->count; i++)
        ok = open_policy(&access->policies[i], &origins->items[i],
                         (struct verdict_place){serial, i}, err);
    if (ok)
        return access;
    access_close(access);
    return NULL;
}

void access_close(struct access *access)
{
    if (!access)
        return;
    tokens_free(&access->admin_tokens);
    tokens_free(&access->metrics_tokens);
    for (size_t i = 0; i < access->settings->origin.count; i++) {
        tokens_free(&access->policies[i].tokens);
        tokens_free(&access->policies[i].pull_secrets);
        s3_keys_free(&access->policies[i].s3_keys);
        authority_close(access->policies[i].authority);
    }
    free(access);
}

static bool is_open(const struct policy *policy)
{
    return policy->tokens.count == 0 && !policy->authority && policy->s3_keys.count == 0 &&
           policy->pull_secrets.count == 0;
}

static const char *describe_need(const struct policy *policy, char out[static NEED_SIZE])
{
    const char *needs[] = {policy->tokens.count > 0 ? "a bearer token" : NULL,
                           policy->authority ? "a client certificate" : NULL,
                           policy->s3_keys.count > 0 ? "an S3 signature" : NULL,
                           policy->pull_secrets.count > 0 ? "a CDN's pull secret" : NULL};
    char *at = out;
    *at = '\0';
    for (size_t i = 0; i < COUNT_OF(needs); i++)
        if (needs[i])
            at = stpcpy(stpcpy(at, at > out ? " or " : ""), needs[i]);
    return out;
}

void access_log_policies(const struct access *access)
{
    const struct origin_list *origins = &access->settings->origin;
    char need[NEED_SIZE];
    if (access->admin_tokens.count > 0)
        log_info("the admin listener needs a token");
    for (size_t i = 0; i < origins->count; i++)
        if (!is_open(&access->policies[i]))
            log_info("origin %s needs %s", origins->items[i].name,
                     describe_need(&access->policies[i], need));
}

/* Judging */

static bool meets(const struct policy *policy, struct request *request, const char *name,
                  struct error *err)
{
    struct text token = bearer_token(request_header(request, TEXT("authorization")));
    if (tokens_have(&policy->tokens, token))
        return true;
    struct client_certificate *certificate =
        policy->authority ? request_certificate(request) : NULL;
    const char *flaw = certificate ? authority_judge(policy->authority, certificate) : NULL;
    if (certificate && !flaw)
        return true;
    if (policy->s3_keys.count > 0 && request_is_signed(request))
        return signature_check(&policy->s3_keys, request, name, err);

    bool takes_tokens = policy->tokens.count > 0;
    enum error_kind kind = takes_tokens ? ERROR_UNAUTHENTICATED : ERROR_FORBIDDEN;
    if (takes_tokens && token.data)
        return error_set(err, kind, "this token is not one for origin %s", name);
    if (flaw)
        return error_set(err, kind, "this client certificate is not accepted for origin %s: %s",
                         name, flaw);
    if (request_header(request, PULL_SECRET_HEADER).data)
        return error_set(err, kind, "this pull secret is not one for origin %s", name);
    char need[NEED_SIZE];
    return error_set(err, kind, "origin %s needs %s%s", name, describe_need(policy, need),
                     takes_tokens        ? "; send the header 'Authorization: Bearer TOKEN'"
                     : policy->authority ? "; show a certificate to its https listener"
                                         : "");
}

static bool allows(const struct policy *policy, struct request *request, const char *name,
                   struct error *err)
{
    if (is_open(policy) ||
        tokens_have(&policy->pull_secrets, request_header(request, PULL_SECRET_HEADER)))
        return true;
    reply_make_private(request);
    return request_is_admin(request) || meets(policy, request, name, err);
}

void access_survey(const struct access *access, struct request *request,
                   bool readable[static ORIGINS_MAX])
{
    const struct origin_list *origins = &access->settings->origin;
    struct error ignored;
    for (size_t i = 0; i < origins->count; i++)
        readable[i] = allows(&access->policies[i], request, origins->items[i].name, &ignored);
}

bool access_admit(const struct access *access, struct request *request, const struct origin *origin,
                  struct error *err)
{
    const struct policy *policy =
        &access->policies[origin->settings - access->settings->origin.items];
    if (allows(policy, request, origin->settings->name, err))
        return true;
    metric_add(METRIC_DENIALS_DATA, 1);
    return false;
}

static bool has_admin_token(const struct access *access, const struct request *request,
                            enum admin_need need, struct error *err)
{
    struct text token = bearer_token(request_header(request, TEXT("authorization")));
    return tokens_have(&access->admin_tokens, token) ||
           (need == ADMIN_NEEDS_METRICS_TOKEN && tokens_have(&access->metrics_tokens, token)) ||
           error_set(err, ERROR_UNAUTHENTICATED,
                     token.data ? "this is not the admin token"
                                : "this call needs the admin token; send the header "
                                  "'Authorization: Bearer TOKEN'");
}

/* A page has no token to send, so with one the node may go by any name. */
bool access_admit_admin(const struct access *access, struct request *request, enum admin_need need,
                        struct error *err)
{
    struct admin_caller caller = {
        .is_local = request_is_local(request),
        .host = request_header(request, TEXT("host")),
        .origin = request_header(request, TEXT("origin")),
        .fetch_site = request_header(request, TEXT("sec-fetch-site")),
    };
    reply_make_private(request);
    bool ok = admin_guard_site(&caller, err) &&
              (access->admin_tokens.count == 0
                   ? admin_guard_local(&caller, err)
                   : need == ADMIN_NEEDS_NO_TOKEN || has_admin_token(access, request, need, err));
    if (!ok)
        metric_add(METRIC_DENIALS_ADMIN, 1);
    return ok;
}
