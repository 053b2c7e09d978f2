#include "shard/loader/http_client.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/confinement.h"
#include "base/list.h"
#include "base/reply_head.h"
#include "base/secret.h"
#include "base/web_call.h"
#include "shard/loader/byteranges.h"
#include "shard/loader/fork_gate.h"
#include "shard/loader/http_service.h"

#define REDIRECTS_MAX 10
#define DISCARD_MAX MIB /* Of the body of an error or a redirect. */
#define CONNECT_MS (10 * SECOND_MS)
#define IDLE_CONNECTIONS 8L /* For each request in flight: it may go to any node of a cluster. */
/* Small enough to stay in a core's cache between the kernel's copy and ours. */
#define RECEIVE_BUFFER_SIZE (256L * 1024)

struct channel {
    struct list link;
    CURLM *multi;
    CURL *easy;
};

struct http_client {
    const struct loader_options *options;
    pthread_mutex_t lock; /* Guards the rest. Taken inside the fork gate. */
    struct list idle;
    pid_t process;
};

/* One request and its reply. */
struct exchange {
    struct http_get *get;
    CURL *easy;
    struct error *err;
    long status;  /* 0 until the head has been examined. */
    bool refused; /* By us; `err` says why. */
    bool has_whole_head;
    uint64_t body_end; /* The offset after the last byte that the head promised. */
    struct byteranges parts;
    struct confinement confinement;
    uint64_t active_ms;
    char complaint[1024]; /* The start of a body that is not the file. */
    size_t complaint_length, discarded;
    char detail[CURL_ERROR_SIZE];
};

static struct text header(const struct exchange *exchange, const char *name)
{
    struct curl_header *found;
    if (curl_easy_header(exchange->easy, name, 0, CURLH_HEADER, -1, &found) != CURLHE_OK)
        return (struct text){0};
    return text_trim(text_of(found->value));
}

struct text http_get_header(const struct http_get *get, const char *name)
{
    return header(get->exchange, name);
}

static int64_t date_header(const struct exchange *exchange, const char *name)
{
    char date[64];
    /* Unlike strptime(), this does not depend on the locale of the program that we are in. */
    return text_copy(header(exchange, name), date, sizeof date) ? curl_getdate(date, NULL) : -1;
}

static void read_reply_headers(const struct exchange *exchange, struct http_reply *reply)
{
    reply->status = exchange->status;
    text_copy(header(exchange, "ETag"), reply->version.etag, sizeof reply->version.etag);
    text_copy(header(exchange, "Last-Modified"), reply->version.modified,
              sizeof reply->version.modified);
    text_copy(header(exchange, "Nearshard-File-ETag"), reply->file_etag, sizeof reply->file_etag);
    text_copy(header(exchange, "Nearshard-Release"), reply->release, sizeof reply->release);
    if (!text_to_u64(header(exchange, "Nearshard-Object-Hash"), &reply->object_hash))
        reply->object_hash = 0;
    struct text server = header(exchange, "Server");
    reply->from_node = text_skip(&server, TEXT("nearshard"));
    int64_t modified = date_header(exchange, "Last-Modified");
    reply->just_modified = modified >= 0 && modified == date_header(exchange, "Date");
    curl_off_t seconds = 0;
    curl_easy_getinfo(exchange->easy, CURLINFO_RETRY_AFTER, &seconds);
    reply->retry_after_ms = seconds > 0 ? min_u64((uint64_t)seconds, 3600) * SECOND_MS : 0;
}

static bool refuse_whole_file(struct exchange *exchange)
{
    exchange->get->reply.hopeless = true;
    return error_set(exchange->err, ERROR_UPSTREAM,
                     "the server ignores Range requests; put a nearshard node before it, or "
                     "download the file first");
}

/* Before the bytes of a reply, or of one of its parts. */
static bool accept_range(struct exchange *exchange, struct content_range range)
{
    struct http_get *get = exchange->get;
    get->reply.version.size = range.size;
    if (get->check && !get->check(get, exchange->err))
        return false;
    if (get->reply.had_parts && range.first > get->start && get->skip(get, range.first))
        get->start = range.first;
    exchange->body_end = range.end;
    if (range.first == get->start && range.end <= get->end)
        return true;
    if (exchange->status == 200)
        return refuse_whole_file(exchange);
    return error_set(exchange->err, ERROR_UPSTREAM,
                     "asked for bytes %" PRIu64 "-%" PRIu64 ", but the server sent %" PRIu64
                     "-%" PRIu64,
                     get->start, get->end - 1, range.first, range.end - 1);
}

static bool check_single_range(struct exchange *exchange)
{
    uint64_t length;
    bool has_length = text_to_u64(header(exchange, "Content-Length"), &length);
    if (exchange->status == 200)
        return has_length ? accept_range(exchange, (struct content_range){0, length, length})
                          : refuse_whole_file(exchange);
    struct text text = header(exchange, "Content-Range");
    struct content_range range;
    if (!content_range_parse(text, &range) || (has_length && length != range.end - range.first))
        return error_set(exchange->err, ERROR_UPSTREAM,
                         "the server sent the Content-Range '%.*s' with the length '%.*s'",
                         TEXT_ARGS(text), TEXT_ARGS(header(exchange, "Content-Length")));
    return accept_range(exchange, range);
}

static bool carries_file(const struct exchange *exchange)
{
    return exchange->status == 200 || exchange->status == 206;
}

static bool examine_head(struct exchange *exchange)
{
    curl_easy_getinfo(exchange->easy, CURLINFO_RESPONSE_CODE, &exchange->status);
    read_reply_headers(exchange, &exchange->get->reply);
    if (!carries_file(exchange))
        return true;
    if (exchange->get->link)
        buffer_append_text(exchange->get->link, header(exchange, "Link"));
    struct text encoding = header(exchange, "Content-Encoding");
    if (encoding.length && !text_equals_nocase(encoding, TEXT("identity"))) {
        exchange->get->reply.hopeless = true;
        return error_set(exchange->err, ERROR_UPSTREAM,
                         "the server sends the file as '%.*s'; turn its compression off, or put a "
                         "nearshard node before it",
                         TEXT_ARGS(encoding));
    }
    exchange->body_end = UINT64_MAX;
    exchange->get->reply.had_parts =
        exchange->get->ranges && exchange->status == 206 &&
        byteranges_start(&exchange->parts, header(exchange, "Content-Type"));
    if (exchange->get->end == 0)
        return !exchange->get->check || exchange->get->check(exchange->get, exchange->err);
    return exchange->get->reply.had_parts || check_single_range(exchange);
}

static bool take_bytes(struct exchange *exchange, const char *bytes, size_t length)
{
    struct http_get *get = exchange->get;
    if (length > exchange->body_end - get->start)
        return error_set(exchange->err, ERROR_DAMAGED, "the server sent more than the range");
    if (!get->put(get, (const uint8_t *)bytes, length, exchange->err))
        return false;
    get->start += length;
    return true;
}

static bool refuse_parts(struct exchange *exchange)
{
    return error_set(exchange->err, ERROR_DAMAGED, "the server's multipart reply is malformed");
}

static bool take_body(struct exchange *exchange, struct text input)
{
    if (!exchange->get->reply.had_parts)
        return take_bytes(exchange, input.data, input.length);
    for (bool ok = true; ok;) {
        struct text bytes;
        switch (byteranges_next(&exchange->parts, &input, &bytes)) {
        case BYTERANGES_MORE:
            return true;
        case BYTERANGES_PART:
            ok = accept_range(exchange, exchange->parts.part);
            break;
        case BYTERANGES_BYTES:
            ok = take_bytes(exchange, bytes.data, bytes.length);
            break;
        case BYTERANGES_MALFORMED:
            ok = refuse_parts(exchange);
        }
    }
    return false;
}

static size_t on_body(char *bytes, size_t size, size_t count, void *argument)
{
    struct exchange *exchange = argument;
    size_t length = size * count;
    exchange->active_ms = 0; /* The clock is read once per turn, not once per chunk. */
    exchange->refused =
        (!exchange->status && !examine_head(exchange)) ||
        (carries_file(exchange) && !take_body(exchange, (struct text){bytes, length}));
    if (exchange->refused)
        return 0;
    if (carries_file(exchange))
        return length;
    size_t kept = min_u64(length, sizeof exchange->complaint - 1 - exchange->complaint_length);
    memcpy(exchange->complaint + exchange->complaint_length, bytes, kept);
    exchange->complaint_length += kept;
    exchange->discarded += length - kept;
    return exchange->discarded > DISCARD_MAX ? 0 : length;
}

/* Undoes, in place, the escapes of quotes and backslashes in a JSON string that may be cut off. */
static struct text unquote(char *string)
{
    size_t length = 0;
    for (const char *at = string; *at && *at != '"'; at++) {
        at += at[0] == '\\' && (at[1] == '"' || at[1] == '\\');
        string[length++] = *at;
    }
    return (struct text){string, length};
}

/* The reason in a node's, S3's or a hub's error body, which it may change. */
static struct text find_reason(char *body)
{
    static const char *const openings[] = {"<Message>", "\"detail\":\"", "\"error\":\""};
    for (size_t i = 0; i < COUNT_OF(openings); i++) {
        char *start = strstr(body, openings[i]);
        if (start) {
            start += strlen(openings[i]);
            return start[-1] == '"' ? unquote(start) : (struct text){start, strcspn(start, "<")};
        }
    }
    return (struct text){0};
}

static bool fail_with_status(struct exchange *exchange)
{
    long status = exchange->status;
    exchange->get->reply.hopeless = status < 500 && status != 408 && status != 429;
    enum error_kind kind = status == 404 || status == 410   ? ERROR_NOT_FOUND
                           : status == 401 || status == 403 ? ERROR_FORBIDDEN
                           : status == 412 || status == 416 ? ERROR_CHANGED
                                                            : ERROR_UPSTREAM;
    struct text reason = find_reason(exchange->complaint);
    if (!reason.length && kind == ERROR_NOT_FOUND)
        reason = TEXT("there is no such file");
    return error_set(exchange->err, kind, "the server answered %ld%s%.*s%s", status,
                     reason.length ? ": " : "", TEXT_ARGS(reason),
                     kind == ERROR_FORBIDDEN && !exchange->get->service ? "; " CREDENTIALS_ADVICE
                                                                        : "");
}

static bool fail_with_code(struct exchange *exchange, CURLcode code)
{
    exchange->get->reply.hopeless = true;
    if (!confinement_check(&exchange->confinement, code, "the inward_redirects option",
                           exchange->err))
        return false;
    bool untrusted = code == CURLE_PEER_FAILED_VERIFICATION;
    exchange->get->reply.hopeless = untrusted || code == CURLE_SSL_CACERT_BADFILE ||
                                    code == CURLE_SSL_CERTPROBLEM || code == CURLE_URL_MALFORMAT ||
                                    code == CURLE_UNSUPPORTED_PROTOCOL;
    return error_set(exchange->err,
                     code == CURLE_OPERATION_TIMEDOUT ? ERROR_TIMEOUT : ERROR_UPSTREAM, "%s%s",
                     exchange->detail[0] ? exchange->detail : curl_easy_strerror(code),
                     untrusted ? "; for a private authority, name its CA file" : "");
}

static bool is_redirect(long status)
{
    return (status >= 301 && status <= 303) || status == 307 || status == 308;
}

/* True for a redirect that is to be followed. */
static bool judge_status(struct exchange *exchange)
{
    struct http_get *get = exchange->get;
    enum s3_advice advice = S3_UNKNOWN;
    if (get->service && get->trusted) {
        struct s3_refusal refusal = {(int)exchange->status,
                                     header(exchange, "x-amz-bucket-region"),
                                     header(exchange, "Date"),
                                     {exchange->complaint, exchange->complaint_length}};
        advice = get->service->judge(get->service, &refusal, &get->mendings, exchange->err);
    }
    if (advice == S3_UNKNOWN)
        return is_redirect(exchange->status) || fail_with_status(exchange);
    get->reply.hopeless = advice == S3_FINAL;
    get->reply.mended = advice == S3_MENDED;
    return false;
}

/* True for the file's bytes, and for a redirect. */
static bool conclude(struct exchange *exchange, CURLcode code)
{
    struct http_get *get = exchange->get;
    if (exchange->refused)
        return false;
    code = reply_head_check(code, exchange->has_whole_head, exchange->detail);
    if (code != CURLE_OK && (!exchange->status || carries_file(exchange)))
        return fail_with_code(exchange, code);
    if (!exchange->status && !examine_head(exchange))
        return false;
    /* Only an empty file has no first byte. */
    if (exchange->status == 416 && get->start == 0 && get->end == 1)
        return !get->check || get->check(get, exchange->err);
    if (!carries_file(exchange))
        return judge_status(exchange);
    if (get->reply.had_parts && !byteranges_finish(&exchange->parts))
        return refuse_parts(exchange);
    if (get->end && get->start < exchange->body_end)
        return error_set(exchange->err, ERROR_UPSTREAM, "the server's reply ended early");
    return true;
}

static bool run_to_end(CURLM *multi, struct exchange *exchange)
{
    for (;;) {
        int running = 0;
        if (curl_multi_perform(multi, &running) != CURLM_OK)
            return error_no_memory(exchange->err);
        CURLMsg *message = running ? NULL : curl_multi_info_read(multi, &running);
        if (message)
            return conclude(exchange, message->data.result);
        uint64_t now = clock_ms();
        if (exchange->active_ms == 0)
            exchange->active_ms = now;
        if (now - exchange->active_ms > exchange->get->stall_ms)
            return error_set(exchange->err, ERROR_TIMEOUT,
                             "the server sent nothing for %" PRIu64 " ms", exchange->get->stall_ms);
        uint64_t deadline = exchange->get->deadline ? exchange->get->deadline : UINT64_MAX;
        if (now >= deadline)
            return error_set(exchange->err, ERROR_TIMEOUT, "the server has not finished its reply");
        if (!cancel_check(exchange->get->cancel, exchange->err))
            return false;
        fork_gate_leave();
        curl_multi_poll(multi, NULL, 0, (int)min_u64(deadline - now, CANCEL_POLL_MS), NULL);
        fork_gate_enter();
    }
}

static bool add_line(struct curl_slist **lines, const char *line)
{
    struct curl_slist *longer = curl_slist_append(*lines, line);
    if (longer)
        *lines = longer;
    return longer != NULL;
}

static bool add_users_headers(const struct loader_options *options, bool send_token,
                              struct curl_slist **lines)
{
    for (size_t i = 0; i < options->header_count; i++) {
        if (!add_line(lines, options->headers[i]))
            return false;
        send_token &=
            strncasecmp(options->headers[i], "Authorization:", strlen("Authorization:")) != 0;
    }
    if (!send_token)
        return true;
    struct buffer line = {0};
    buffer_printf(&line, "Authorization: Bearer %s", options->token.data);
    bool ok = !line.failed && add_line(lines, line.data);
    secret_free(&line);
    return ok;
}

static bool list_headers(const struct loader_options *options, const struct http_get *get,
                         struct curl_slist **lines)
{
    char range[64];
    snprintf(range, sizeof range, "Range: bytes=%" PRIu64 "-%" PRIu64, get->start, get->end - 1);
    bool ok = add_line(lines, "Accept-Encoding: identity") &&
              (!get->end || add_line(lines, get->ranges ? get->ranges : range)) &&
              (!get->body.data || add_line(lines, "Expect:")) &&
              (!get->condition || add_line(lines, get->condition));
    return ok && (!get->trusted ||
                  add_users_headers(options, options->token.length > 0 && !get->service, lines));
}

static bool authorize(struct http_get *get, const char *url, struct curl_slist **lines,
                      struct error *err)
{
    if (!get->service || !get->trusted)
        return true;
    struct buffer added = {0};
    bool ok = get->service->authorize(get->service, url, get->cancel, &added, err) &&
              (header_lines_append(lines, buffer_text(&added)) || error_no_memory(err));
    get->reply.hopeless = !ok && err->kind == ERROR_INVALID;
    secret_free(&added);
    return ok;
}

static bool show_certificate(CURL *easy, const struct loader_options *options, bool trusted)
{
    return !curl_easy_setopt(easy, CURLOPT_SSLCERT, trusted ? options->client_cert : NULL) &&
           !curl_easy_setopt(easy, CURLOPT_SSLKEY, trusted ? options->client_key : NULL);
}

static void set_body(CURL *easy, struct text body)
{
    curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)body.length);
    curl_easy_setopt(easy, CURLOPT_POSTFIELDS, body.data);
    if (!body.data)
        curl_easy_setopt(easy, CURLOPT_HTTPGET, 1L);
}

static bool exchange_once(const struct http_client *client, const struct channel *channel,
                          struct http_get *get, bool *redirect, struct error *err)
{
    CURL *easy = channel->easy;
    struct exchange exchange = {.get = get, .easy = easy, .err = err};
    get->reply = (struct http_reply){0};
    struct curl_slist *lines = NULL;
    const char *url = get->redirected ? get->redirected : get->url;
    if (!authorize(get, url, &lines, err)) {
        curl_slist_free_all(lines);
        return false;
    }
    get->exchange = &exchange;
    set_body(easy, get->body);
    bool is_confined = (get->redirected || get->is_confined) && !client->options->inward_redirects;
    confinement_apply(&exchange.confinement, easy, is_confined ? get->scope : SCOPE_LINK_LOCAL);
    bool ok = list_headers(client->options, get, &lines) &&
              show_certificate(easy, client->options, get->trusted) &&
              !curl_easy_setopt(easy, CURLOPT_URL, url);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, lines);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, &exchange);
    reply_head_watch(easy, &exchange.has_whole_head);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, exchange.detail);
    if (ok && curl_multi_add_handle(channel->multi, easy) == CURLM_OK) {
        ok = run_to_end(channel->multi, &exchange);
        curl_multi_remove_handle(channel->multi, easy);
    } else {
        ok = error_no_memory(err);
    }
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, NULL);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, NULL);
    curl_slist_free_all(lines);
    get->exchange = NULL;
    *redirect = is_redirect(exchange.status);
    return ok;
}

/* We follow redirects ourselves, because libcurl would pass most headers on to any server. */
static bool follow_redirect(CURL *easy, struct http_get *get, int count, struct error *err)
{
    const char *from = get->redirected ? get->redirected : get->url;
    char *to = NULL;
    curl_easy_getinfo(easy, CURLINFO_REDIRECT_URL, &to);
    get->reply.hopeless = true;
    if (!to)
        return error_set(err, ERROR_UPSTREAM, "the server redirects without a usable Location");
    if (count == REDIRECTS_MAX)
        return error_set(err, ERROR_UPSTREAM, "there are over %d redirects", REDIRECTS_MAX);
    if (url_is_secure(from) && !url_is_secure(to))
        return error_set(err, ERROR_UPSTREAM, "the server redirects from https to plain http");
    get->trusted = get->trusted && text_equals_nocase(url_server(from), url_server(to));
    get->scope = confinement_of_reply(easy);
    free(get->redirected);
    get->redirected = strdup(to);
    return get->redirected || error_no_memory(err);
}

static bool set_trust(CURL *easy, const char *ca_file)
{
    if (!ca_file)
        ca_file = secure_getenv("SSL_CERT_FILE");
    if (ca_file && *ca_file)
        return !curl_easy_setopt(easy, CURLOPT_CAINFO, ca_file) &&
               !curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    /* A folder of certificates is read on demand. The bundle would be parsed whole, by each. */
    char *folder = NULL;
    curl_easy_getinfo(easy, CURLINFO_CAPATH, &folder);
    return !folder || !curl_easy_setopt(easy, CURLOPT_CAINFO, NULL);
}

static void channel_destroy(struct channel *channel)
{
    curl_easy_cleanup(channel->easy);
    curl_multi_cleanup(channel->multi);
    free(channel);
}

static struct channel *channel_create(const struct loader_options *options)
{
    struct channel *channel = calloc(1, sizeof *channel);
    if (!channel)
        return NULL;
    channel->multi = curl_multi_init();
    CURL *easy = channel->easy = curl_easy_init();
    if (!channel->multi || !easy || !set_trust(easy, options->ca_file) ||
        curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https") ||
        curl_easy_setopt(easy, CURLOPT_USERAGENT, "nearshard/" NEARSHARD_VERSION)) {
        channel_destroy(channel);
        return NULL;
    }
    curl_multi_setopt(channel->multi, CURLMOPT_MAXCONNECTS, IDLE_CONNECTIONS);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    /* HTTP/2's small frames cost more, and a connection has only one request anyway. */
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, RECEIVE_BUFFER_SIZE);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_MS);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L); /* Cancelling need not wait for a look-up. */
#endif
    return channel;
}

static struct channel *take_channel(struct http_client *client)
{
    pthread_mutex_lock(&client->lock);
    /* After a fork the connections are the parent's. Even closing them would disturb it. */
    if (client->process != getpid())
        list_init(&client->idle);
    client->process = getpid();
    struct list *link = list_pop(&client->idle);
    pthread_mutex_unlock(&client->lock);
    return link ? CONTAINER_OF(link, struct channel, link) : channel_create(client->options);
}

static bool use_channel(struct http_client *client, struct http_get *get, struct error *err)
{
    struct channel *channel = take_channel(client);
    if (!channel)
        return error_no_memory(err);
    bool ok = true;
    bool redirect = true;
    for (int count = 0; ok && redirect; count++)
        ok = exchange_once(client, channel, get, &redirect, err) &&
             (!redirect || follow_redirect(channel->easy, get, count, err));
    pthread_mutex_lock(&client->lock);
    list_prepend(&client->idle, &channel->link);
    pthread_mutex_unlock(&client->lock);
    return ok;
}

bool http_client_get(struct http_client *client, struct http_get *get, struct error *err)
{
    fork_gate_enter();
    bool ok = use_channel(client, get, err);
    fork_gate_leave();
    return ok;
}

struct http_client *http_client_create(const struct loader_options *options, struct error *err)
{
    struct http_client *client = calloc(1, sizeof *client);
    /* Never undone: the program that we are in may use libcurl too. */
    fork_gate_enter();
    CURLcode code = curl_global_init(CURL_GLOBAL_DEFAULT);
    fork_gate_leave();
    if (!client || code != CURLE_OK) {
        free(client);
        error_no_memory(err);
        return NULL;
    }
    client->options = options;
    client->process = getpid();
    pthread_mutex_init(&client->lock, NULL);
    list_init(&client->idle);
    return client;
}

void http_client_destroy(struct http_client *client)
{
    if (!client)
        return;
    fork_gate_enter();
    for (struct list *link; client->process == getpid() && (link = list_pop(&client->idle));)
        channel_destroy(CONTAINER_OF(link, struct channel, link));
    fork_gate_leave();
    pthread_mutex_destroy(&client->lock);
    free(client);
}
