#include "base/web_call.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/reply_head.h"
#include "base/secret.h"

#define STALLS_PER_CALL 10

bool header_lines_append(struct curl_slist **list, struct text lines)
{
    for (struct text line; text_split(&lines, '\n', &line);) {
        if (line.length == 0)
            continue;
        char *copy = strndup(line.data, line.length);
        struct curl_slist *longer = copy ? curl_slist_append(*list, copy) : NULL;
        free(copy);
        if (!longer)
            return false;
        *list = longer;
    }
    return true;
}

static size_t on_body(char *bytes, size_t size, size_t count, void *argument)
{
    struct web_call *call = argument;
    if (size * count > call->body_max - call->body.length)
        return 0;
    buffer_append(&call->body, bytes, size * count);
    return call->body.failed ? 0 : size * count;
}

static bool set_options(struct web_call *call)
{
    CURL *easy = call->easy;
    curl_easy_reset(easy);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, call);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, (long)call->connect_ms);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long)(call->stall_ms * STALLS_PER_CALL));
    return !curl_easy_setopt(easy, CURLOPT_URL, call->url) &&
           !curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https") &&
           !curl_easy_setopt(easy, CURLOPT_USERAGENT, "nearshard/" NEARSHARD_VERSION) &&
           !curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, call->method) &&
           !(call->form && curl_easy_setopt(easy, CURLOPT_POSTFIELDS, call->form)) &&
           !(call->shuns_proxies && curl_easy_setopt(easy, CURLOPT_NOPROXY, "*")) &&
           !(call->ca_file && (curl_easy_setopt(easy, CURLOPT_CAINFO, call->ca_file) ||
                               curl_easy_setopt(easy, CURLOPT_CAPATH, NULL)));
}

static bool conclude(struct web_call *call, CURLcode code, const char *detail, struct error *err)
{
    long status = 0;
    curl_easy_getinfo(call->easy, CURLINFO_RESPONSE_CODE, &status);
    call->status = (int)status;
    call->is_hopeless = code == CURLE_WRITE_ERROR || code == CURLE_PEER_FAILED_VERIFICATION ||
                        code == CURLE_SSL_CACERT_BADFILE || code == CURLE_URL_MALFORMAT ||
                        code == CURLE_UNSUPPORTED_PROTOCOL;
    if (call->body.failed)
        return error_no_memory(err);
    if (code == CURLE_WRITE_ERROR)
        return error_set(err, ERROR_UPSTREAM, "the reply is longer than %zu bytes", call->body_max);
    return code == CURLE_OK ||
           error_set(err, code == CURLE_OPERATION_TIMEDOUT ? ERROR_TIMEOUT : ERROR_UPSTREAM, "%s",
                     detail[0] ? detail : curl_easy_strerror(code));
}

static bool run_to_end(struct web_call *call, char detail[static CURL_ERROR_SIZE],
                       struct error *err)
{
    bool has_whole_head;
    reply_head_watch(call->easy, &has_whole_head);
    uint64_t due = clock_ms() + call->stall_ms;
    for (size_t seen = 0; cancel_check(call->cancel, err); seen = call->body.length) {
        int running = 0;
        if (curl_multi_perform(call->multi, &running) != CURLM_OK)
            return error_no_memory(err);
        CURLMsg *message = running ? NULL : curl_multi_info_read(call->multi, &running);
        if (message)
            return conclude(call, reply_head_check(message->data.result, has_whole_head, detail),
                            detail, err);
        if (call->body.length > seen)
            due = clock_ms() + call->stall_ms;
        if (clock_ms() > due)
            return error_set(err, ERROR_TIMEOUT, "it was silent for %" PRIu64 " ms",
                             call->stall_ms);
        curl_multi_poll(call->multi, NULL, 0, CANCEL_POLL_MS, NULL);
    }
    return false;
}

bool web_call_make(struct web_call *call, struct error *err)
{
    secret_free(&call->body);
    call->status = 0;
    call->is_hopeless = false;
    if ((!call->multi && !(call->multi = curl_multi_init())) ||
        (!call->easy && !(call->easy = curl_easy_init())))
        return error_no_memory(err);
    char detail[CURL_ERROR_SIZE] = "";
    struct curl_slist *headers = NULL;
    bool ok = set_options(call) && header_lines_append(&headers, call->headers);
    curl_easy_setopt(call->easy, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(call->easy, CURLOPT_ERRORBUFFER, detail);
    if (ok && curl_multi_add_handle(call->multi, call->easy) == CURLM_OK) {
        ok = run_to_end(call, detail, err);
        curl_multi_remove_handle(call->multi, call->easy);
    } else {
        ok = error_no_memory(err);
    }
    curl_easy_setopt(call->easy, CURLOPT_ERRORBUFFER, NULL);
    curl_easy_setopt(call->easy, CURLOPT_HTTPHEADER, NULL);
    curl_slist_free_all(headers);
    return ok;
}

struct text web_call_header(const struct web_call *call, const char *name)
{
    struct curl_header *found;
    if (curl_easy_header(call->easy, name, 0, CURLH_HEADER, -1, &found) != CURLHE_OK)
        return (struct text){0};
    return text_trim(text_of(found->value));
}

void web_call_free(struct web_call *call)
{
    curl_easy_cleanup(call->easy);
    curl_multi_cleanup(call->multi);
    call->easy = NULL;
    call->multi = NULL;
    secret_free(&call->body);
}
