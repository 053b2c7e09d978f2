#include "base/s3/credentials.h"

#include <arpa/inet.h>
#include <jansson.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/json_read.h"
#include "base/json_tree.h"
#include "base/s3/profile.h"
#include "base/s3/xml.h"
#include "base/secret.h"
#include "base/web_call.h"

#define CONNECT_MS (2 * SECOND_MS)
#define STALL_MS (5 * SECOND_MS)
#define REPLY_MAX (64 * KIB)
#define ECS_AGENT "169.254.170.2"
#define INSTANCE_ENDPOINT "http://169.254.169.254"

/* One search, with the one call and the scratch that its source may need. */
struct finding {
    const struct aws_search *search;
    struct aws_credentials *out;
    struct error *err;
    struct web_call call;
    struct buffer url, request, file;
};

static bool is_printable(struct text text)
{
    for (size_t i = 0; i < text.length; i++)
        if (text.data[i] < ' ' || text.data[i] > '~')
            return false;
    return true;
}

static bool copy_printable(struct text text, char *out, size_t capacity)
{
    text = text_trim(text);
    return is_printable(text) && text_copy(text, out, capacity);
}

static bool take_keys(struct finding *finding, struct text access_key, struct text secret,
                      struct text token)
{
    struct aws_credentials *out = finding->out;
    if (!copy_printable(access_key, out->access_key, sizeof out->access_key) ||
        !copy_printable(secret, out->secret, sizeof out->secret) ||
        !copy_printable(token, out->token, sizeof out->token))
        return error_set(finding->err, ERROR_INVALID,
                         "a key or the session token is too long, or is not plain ASCII");
    return (out->access_key[0] && out->secret[0]) ||
           error_set(finding->err, ERROR_INVALID, "the %s is missing",
                     out->secret[0] ? "access key id" : "secret access key");
}

/* By the issuer's clock, since ours may be wrong. */
static void take_expiry(struct finding *finding, struct text expiration)
{
    char date[64];
    int64_t end;
    int64_t now = text_copy(web_call_header(&finding->call, "Date"), date, sizeof date)
                      ? curl_getdate(date, NULL)
                      : -1;
    if (now < 0)
        now = clock_wall_ms() / 1000;
    if (iso_date_parse(expiration, &end))
        finding->out->lifetime_ms = end > now ? (uint64_t)(end - now) * SECOND_MS : 1;
}

/* Asks for finding->url. Only the code of a refusal is told, as the rest may quote a token. */
static bool ask(struct finding *finding)
{
    struct web_call *call = &finding->call;
    if (finding->url.failed || finding->request.failed)
        return error_no_memory(finding->err);
    call->url = finding->url.data;
    if (!web_call_make(call, finding->err))
        return false;
    if (call->status == 200)
        return true;
    char code[64];
    xml_find(buffer_text(&call->body), "Code", code, sizeof code);
    bool may_pass = call->status >= 500 || call->status == 429 || strstr(code, "Throttling") ||
                    strstr(code, "IDPCommunication");
    return error_set(finding->err, may_pass ? ERROR_UPSTREAM : ERROR_INVALID, "it answered %d%s%s",
                     call->status, code[0] ? " " : "", code);
}

static void start_url(struct finding *finding, struct text server, const char *path)
{
    while (text_ends_with(server, TEXT("/")))
        server.length--;
    finding->url.length = 0;
    buffer_printf(&finding->url, "%.*s%s", TEXT_ARGS(server), path);
}

static bool read_token(struct finding *finding, struct text path)
{
    char *name = strndup(path.data, path.length);
    bool ok =
        name ? secret_read_file(name, &finding->file, finding->err) : error_no_memory(finding->err);
    free(name);
    return ok;
}

static bool take_from_xml(struct finding *finding)
{
    struct text reply = buffer_text(&finding->call.body);
    struct aws_credentials found;
    char expiration[64];
    xml_find(reply, "AccessKeyId", found.access_key, sizeof found.access_key);
    xml_find(reply, "SecretAccessKey", found.secret, sizeof found.secret);
    xml_find(reply, "SessionToken", found.token, sizeof found.token);
    xml_find(reply, "Expiration", expiration, sizeof expiration);
    take_expiry(finding, text_of(expiration));
    bool ok =
        take_keys(finding, text_of(found.access_key), text_of(found.secret), text_of(found.token));
    explicit_bzero(&found, sizeof found);
    return ok;
}

static void add_field(struct buffer *form, const char *name, struct text value)
{
    if (value.length == 0)
        return;
    buffer_printf(form, "&%s=", name);
    buffer_append_url_part(form, value);
}

static bool ask_sts(struct finding *finding, struct text token_file, struct text role,
                    struct text session)
{
    finding->out->source = "the web identity";
    if (!read_token(finding, token_file))
        return false;
    const char *endpoint = aws_variable("AWS_ENDPOINT_URL_STS");
    const char *region = finding->search->region;
    if (endpoint || (endpoint = aws_variable("AWS_ENDPOINT_URL"))) {
        start_url(finding, text_of(endpoint), "/");
        finding->call.ca_file = finding->search->ca_file;
    } else {
        buffer_printf(&finding->url, "https://sts.%s.%s/", region, aws_domain(region));
    }
    struct buffer *form = &finding->request;
    buffer_append_text(form, TEXT("Action=AssumeRoleWithWebIdentity&Version=2011-06-15"));
    add_field(form, "RoleArn", role);
    add_field(form, "RoleSessionName", session.data ? session : TEXT("nearshard"));
    add_field(form, "WebIdentityToken", buffer_text(&finding->file));
    finding->call.form = form->data;
    finding->call.shuns_proxies = false;
    return (ask(finding) && take_from_xml(finding)) || error_wrap(finding->err, "STS");
}

static bool take_from_json(struct finding *finding)
{
    struct text body = buffer_text(&finding->call.body);
    json_t *reply = json_tree_parse(body, 0, ERROR_UPSTREAM, finding->err);
    if (!reply)
        return finding->err->kind == ERROR_UPSTREAM &&
               error_set(finding->err, ERROR_UPSTREAM, "its reply is not JSON");
    take_expiry(finding, json_text_at(reply, "Expiration"));
    bool ok = take_keys(finding, json_text_at(reply, "AccessKeyId"),
                        json_text_at(reply, "SecretAccessKey"), json_text_at(reply, "Token"));
    json_decref(reply);
    return ok;
}

static bool send_header(struct finding *finding, const char *name, struct text value)
{
    if (!is_printable(value))
        return error_set(finding->err, ERROR_INVALID, "its token is not one line of plain ASCII");
    finding->request.length = 0;
    buffer_printf(&finding->request, "%s: %.*s", name, TEXT_ARGS(value));
    finding->call.headers = buffer_text(&finding->request);
    return true;
}

static bool is_agent_or_loopback(const char *host)
{
    static const char *const known[] = {"localhost", "[::1]", ECS_AGENT, "169.254.170.23",
                                        "[fd00:ec2::23]"};
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (strcasecmp(host, known[i]) == 0)
            return true;
    uint8_t address[4];
    return inet_pton(AF_INET, host, address) == 1 && address[0] == 127;
}

bool aws_container_url_is_allowed(const char *url)
{
    CURLU *parsed = curl_url();
    char *host = NULL;
    bool ok = parsed && curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK &&
              curl_url_get(parsed, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
              (strncasecmp(url, "https:", 6) == 0 || is_agent_or_loopback(host));
    curl_free(host);
    curl_url_cleanup(parsed);
    return ok;
}

static bool ask_container(struct finding *finding, const char *server, const char *path)
{
    finding->out->source = "the container's endpoint";
    buffer_printf(&finding->url, "%s%s", server, path);
    if (!aws_container_url_is_allowed(buffer_text(&finding->url).data))
        return error_set(finding->err, ERROR_INVALID,
                         "its URL must be https, or lead to loopback or the agent of ECS or EKS");
    struct text file = text_of(aws_variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"));
    if (file.data && !read_token(finding, file))
        return false;
    struct text token = file.data ? buffer_text(&finding->file)
                                  : text_of(aws_variable("AWS_CONTAINER_AUTHORIZATION_TOKEN"));
    return (!token.data || send_header(finding, "Authorization", token)) && ask(finding) &&
           take_from_json(finding);
}

/* IMDSv2: a session, then the role's name, then its keys. */
static bool ask_instance(struct finding *finding)
{
    finding->out->source = "the instance's metadata";
    const char *named = aws_variable("AWS_EC2_METADATA_SERVICE_ENDPOINT");
    struct text server = text_of(named ? named : INSTANCE_ENDPOINT);
    struct web_call *call = &finding->call;
    start_url(finding, server, "/latest/api/token");
    call->method = "PUT";
    call->headers = TEXT("X-aws-ec2-metadata-token-ttl-seconds: 60\nContent-Length: 0");
    if (!ask(finding) ||
        !send_header(finding, "X-aws-ec2-metadata-token", text_trim(buffer_text(&call->body))))
        return false;
    call->method = NULL;
    start_url(finding, server, "/latest/meta-data/iam/security-credentials/");
    if (!ask(finding))
        return error_wrap(finding->err, "ask for the instance's role");
    buffer_append_url_part(&finding->url, text_trim(buffer_text(&call->body)));
    return ask(finding) && take_from_json(finding);
}

/* Leaves the source NULL if the profile has no credentials. */
static bool try_profile(struct finding *finding, const struct aws_profile *profile)
{
    if (profile->identity_file.data)
        return ask_sts(finding, profile->identity_file, profile->role, profile->role_session);
    bool has_keys = profile->access_key.data || profile->secret.data;
    /* Keys beside a role are only for assuming it. */
    if (profile->foreign_source.data && (!has_keys || profile->role.data))
        return error_set(finding->err, ERROR_INVALID,
                         "the AWS profile '%s' uses %s, which is not supported; use another, or "
                         "the variables from 'aws configure export-credentials --format env'",
                         profile->name, profile->foreign_source.data);
    if (!has_keys)
        return !finding->search->profile ||
               error_set(finding->err, ERROR_INVALID, "the AWS profile '%s' has no credentials",
                         profile->name);
    finding->out->source = "the shared credentials file";
    return take_keys(finding, profile->access_key, profile->secret, profile->token);
}

static bool try_files(struct finding *finding)
{
    struct aws_profile profile = {0};
    bool ok = aws_profile_read(&profile, finding->search->profile, finding->err) &&
              try_profile(finding, &profile);
    aws_profile_free(&profile);
    return ok;
}

static struct text variable(const char *name)
{
    return text_of(aws_variable(name));
}

static bool try_environment(struct finding *finding)
{
    struct text access_key = variable("AWS_ACCESS_KEY_ID");
    struct text secret = variable("AWS_SECRET_ACCESS_KEY");
    if (access_key.data || secret.data) {
        finding->out->source = "the environment";
        return take_keys(finding, access_key, secret, variable("AWS_SESSION_TOKEN"));
    }
    struct text token_file = variable("AWS_WEB_IDENTITY_TOKEN_FILE");
    return !token_file.data || ask_sts(finding, token_file, variable("AWS_ROLE_ARN"),
                                       variable("AWS_ROLE_SESSION_NAME"));
}

static bool try_container(struct finding *finding)
{
    const char *path = aws_variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    const char *url = aws_variable("AWS_CONTAINER_CREDENTIALS_FULL_URI");
    if (path)
        return ask_container(finding, "http://" ECS_AGENT, path);
    return !url || ask_container(finding, url, "");
}

static bool try_instance(struct finding *finding)
{
    if (!finding->search->asks_instance)
        return true;
    if (text_equals_nocase(variable("AWS_EC2_METADATA_DISABLED"), TEXT("true")))
        return error_set(finding->err, ERROR_INVALID,
                         "instance metadata is asked for, but AWS_EC2_METADATA_DISABLED is true");
    return ask_instance(finding);
}

bool aws_credentials_find(const struct aws_search *search, struct aws_credentials *out,
                          struct error *err)
{
    static bool (*const sources[])(struct finding *) = {try_environment, try_files, try_container,
                                                        try_instance};
    *out = (struct aws_credentials){0};
    struct finding finding = {.search = search,
                              .out = out,
                              .err = err,
                              .call = {.shuns_proxies = true,
                                       .connect_ms = CONNECT_MS,
                                       .stall_ms = STALL_MS,
                                       .body_max = REPLY_MAX,
                                       .cancel = search->cancel}};
    bool ok = !search->profile || try_files(&finding);
    for (size_t i = 0; ok && !out->source && i < COUNT_OF(sources); i++)
        ok = sources[i](&finding);
    web_call_free(&finding.call);
    buffer_free(&finding.url);
    secret_free(&finding.request);
    secret_free(&finding.file);
    return ok || (out->source && error_wrap(err, "credentials from %s", out->source));
}
