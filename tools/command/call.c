#include "tools/command/call.h"

#include <jansson.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/json_read.h"
#include "base/json_tree.h"
#include "config/host.h"

#define REPLY_SIZE_MAX (4 * GIB)
#define CONNECT_TIMEOUT_MS (10 * SECOND_MS)
#define DEFAULT_SILENCE_MS (2 * MINUTE_MS)

static size_t on_received(char *data, size_t size, size_t count, void *argument)
{
    struct buffer *reply = argument;
    if (reply->length + size * count > REPLY_SIZE_MAX)
        return CURL_WRITEFUNC_ERROR;
    buffer_append(reply, data, size * count);
    return reply->failed ? CURL_WRITEFUNC_ERROR : size * count;
}

/* A proxy in the environment cannot reach our loopback, and must not see the token. */
static bool is_for_this_machine(const char *url)
{
    CURLU *parsed = curl_url();
    char *host = NULL;
    if (parsed && curl_url_set(parsed, CURLUPART_URL, url, CURLU_GUESS_SCHEME) == CURLUE_OK)
        curl_url_get(parsed, CURLUPART_HOST, &host, 0);
    bool is_local = host && host_is_loopback(text_of(host));
    curl_free(host);
    curl_url_cleanup(parsed);
    return is_local;
}

static bool set_options(struct call *call)
{
    CURL *easy = call->easy;
    uint64_t silence_ms = call->silence_ms ? call->silence_ms : DEFAULT_SILENCE_MS;
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_received);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, &call->reply);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_TIMEOUT_MS);
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, (long)divide_up(silence_ms, SECOND_MS));
    if (call->body.data) {
        curl_easy_setopt(easy, CURLOPT_POSTFIELDS, call->body.data);
        curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)call->body.length);
    }
    return curl_easy_setopt(easy, CURLOPT_URL, call->url) == CURLE_OK &&
           curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https") == CURLE_OK &&
           curl_easy_setopt(easy, CURLOPT_USERAGENT, "nearshard/" NEARSHARD_VERSION) == CURLE_OK &&
           (!is_for_this_machine(call->url) ||
            curl_easy_setopt(easy, CURLOPT_PROXY, "") == CURLE_OK);
}

static bool perform(struct call *call, struct error *err)
{
    char line[256];
    snprintf(line, sizeof line, "Content-Type: %s",
             call->content_type ? call->content_type : "application/json");
    struct curl_slist *headers = call->body.data ? curl_slist_append(NULL, line) : NULL;
    if (call->body.data && !headers)
        return error_no_memory(err);
    char detail[CURL_ERROR_SIZE] = "";
    curl_easy_setopt(call->easy, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(call->easy, CURLOPT_ERRORBUFFER, detail);
    CURLcode result = curl_easy_perform(call->easy);
    curl_easy_setopt(call->easy, CURLOPT_ERRORBUFFER, NULL);
    curl_slist_free_all(headers);

    if (result == CURLE_WRITE_ERROR)
        return error_set(err, ERROR_LIMIT, "the reply is too large to keep in memory");
    if (result != CURLE_OK)
        return error_set(err, result == CURLE_OPERATION_TIMEDOUT ? ERROR_TIMEOUT : ERROR_UPSTREAM,
                         "%s%s", detail[0] ? detail : curl_easy_strerror(result),
                         result == CURLE_COULDNT_CONNECT ? "; is a node running there?" : "");
    return true;
}

static enum error_kind kind_of_status(int status)
{
    static const struct {
        int status;
        enum error_kind kind;
    } kinds[] = {{400, ERROR_INVALID},   {401, ERROR_FORBIDDEN}, {403, ERROR_FORBIDDEN},
                 {404, ERROR_NOT_FOUND}, {412, ERROR_CHANGED},   {413, ERROR_LIMIT},
                 {422, ERROR_DAMAGED},   {503, ERROR_OVERLOAD},  {504, ERROR_TIMEOUT}};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (kinds[i].status == status)
            return kinds[i].kind;
    return ERROR_UPSTREAM;
}

static json_t *parse_reply(const struct call *call)
{
    return json_tree_parse(buffer_text(&call->reply), JSON_ALLOW_NUL, ERROR_UPSTREAM, NULL);
}

static bool report_status(const struct call *call, struct error *err)
{
    json_t *problem = parse_reply(call);
    const char *detail = json_string_at(problem, "detail");
    if (detail && call->status == 401)
        error_set(err, ERROR_FORBIDDEN, "%s (HTTP 401); %s", detail,
                  credentials_advice(call->is_admin));
    else if (detail)
        error_set(err, kind_of_status(call->status), "%s (HTTP %d)", detail, call->status);
    else
        error_set(err, kind_of_status(call->status),
                  "the server answered HTTP %d with no explanation; check that the URL is a "
                  "nearshard node's",
                  call->status);
    json_decref(problem);
    return false;
}

bool call_open(struct call *call, struct error *err)
{
    call_close(call);
    call->easy = curl_easy_init();
    if (!call->easy || !set_options(call))
        return error_no_memory(err);
    return credentials_apply(call->easy, call->is_admin, call->token_file, err);
}

bool call_run(struct call *call, struct error *err)
{
    if (!call_open(call, err) || !perform(call, err))
        return false;
    long status = 0;
    curl_easy_getinfo(call->easy, CURLINFO_RESPONSE_CODE, &status);
    call->status = (int)status;
    return status / 100 == 2 || report_status(call, err);
}

json_t *call_json(struct call *call, struct error *err)
{
    if (!call_run(call, err))
        return NULL;
    json_t *value = parse_reply(call);
    if (!value)
        error_set(err, ERROR_UPSTREAM,
                  "the reply is not JSON; check that the URL is a nearshard node's");
    return value;
}

struct text call_header(const struct call *call, const char *name)
{
    struct curl_header *header;
    if (curl_easy_header(call->easy, name, 0, CURLH_HEADER, -1, &header) != CURLHE_OK)
        return (struct text){0};
    return text_trim(text_of(header->value));
}

void call_close(struct call *call)
{
    curl_easy_cleanup(call->easy);
    buffer_free(&call->reply);
    call->easy = NULL;
    call->status = 0;
}

struct text call_admin_url(const char *admin)
{
    if (!admin)
        admin = getenv("NEARSHARD_ADMIN");
    struct text base = text_of(admin && admin[0] ? admin : "http://127.0.0.1:8471");
    while (text_ends_with(base, TEXT("/")))
        base.length--;
    return base;
}

json_t *call_admin(const char *admin, const char *target, const json_t *body, struct error *err)
{
    struct text base = call_admin_url(admin);
    struct buffer url = {0};
    buffer_printf(&url, "%.*s%s", TEXT_ARGS(base), target);
    char *json = body ? json_tree_dump(body, JSON_COMPACT) : NULL;

    struct call call = {.url = url.data, .body = text_of(json), .is_admin = true};
    json_t *reply = NULL;
    if (url.failed || (body && !json))
        error_no_memory(err);
    else
        reply = call_json(&call, err);
    call_close(&call);
    free(json);
    buffer_free(&url);
    return reply;
}
