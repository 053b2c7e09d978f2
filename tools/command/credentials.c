#include "tools/command/credentials.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/secret.h"

#define TOKEN_SOURCES_MAX 64

struct credentials command_credentials;

/* Each is read once, as its file may be a pipe. */
static const struct buffer *find_token(const char *path, const char *variable, struct error *err)
{
    static struct {
        const char *path, *variable;
        struct buffer token;
    } known[TOKEN_SOURCES_MAX];
    size_t i = 0;
    while (i < COUNT_OF(known) - 1 && known[i].variable &&
           (known[i].path != path || known[i].variable != variable))
        i++;
    if (known[i].path == path && known[i].variable == variable)
        return &known[i].token;
    secret_free(&known[i].token);
    known[i].variable = token_find(path, variable, &known[i].token, err) ? variable : NULL;
    known[i].path = path;
    return known[i].variable ? &known[i].token : NULL;
}

static bool set_token(CURL *easy, const char *path, const char *variable, struct error *err)
{
    const struct buffer *token = find_token(path, variable, err);
    if (!token || token->length == 0)
        return token != NULL;
    return (curl_easy_setopt(easy, CURLOPT_HTTPAUTH, CURLAUTH_BEARER) == CURLE_OK &&
            curl_easy_setopt(easy, CURLOPT_XOAUTH2_BEARER, token->data) == CURLE_OK) ||
           error_no_memory(err);
}

static bool set_file(CURL *easy, CURLoption option, const char *path, const char *variable,
                     struct error *err)
{
    const char *named = getenv(variable);
    if (!path && (!named || !named[0]))
        return true;
    path = path ? path : named;
    if (access(path, R_OK) != 0) {
        error_errno(err, errno, "cannot read %s", path);
        err->kind = ERROR_INVALID;
        return false;
    }
    /* The system's folder of certificates would be trusted beside the file. */
    if (option == CURLOPT_CAINFO)
        curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    return curl_easy_setopt(easy, option, path) == CURLE_OK || error_no_memory(err);
}

bool credentials_apply(CURL *easy, bool is_admin, const char *token_file, struct error *err)
{
    const struct credentials *given = &command_credentials;
    if (!token_file)
        token_file = is_admin ? given->admin_token_file : given->token_file;
    return set_token(easy, token_file, is_admin ? "NEARSHARD_ADMIN_TOKEN" : "NEARSHARD_TOKEN",
                     err) &&
           set_file(easy, CURLOPT_SSLCERT, given->client_cert, "NEARSHARD_CLIENT_CERT", err) &&
           set_file(easy, CURLOPT_SSLKEY, given->client_key, "NEARSHARD_CLIENT_KEY", err) &&
           set_file(easy, CURLOPT_CAINFO, given->ca_file, "NEARSHARD_CA_FILE", err);
}

const char *credentials_advice(bool is_admin)
{
    return is_admin ? "see --admin-token-file, or set NEARSHARD_ADMIN_TOKEN"
                    : "see --token-file and --client-cert, or set NEARSHARD_TOKEN";
}
