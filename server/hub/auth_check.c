#include "server/hub/auth_check.h"

#include <stdlib.h>

#include "base/secret.h"

bool auth_check_open(struct auth_check *check, const struct origin_settings *hub,
                     const struct hub_name *name, struct text token, const struct trace *trace)
{
    check->hub = hub;
    check->trace = trace_clone(trace);
    buffer_printf(&check->url, "%s/", hub->endpoint);
    hub_name_append_target(&check->url, &(struct hub_name){.kind = HUB_AUTH_CHECK,
                                                           .type = name->type,
                                                           .repository = name->repository});
    buffer_append_text(&check->token, token);
    return !check->url.failed && !check->token.failed;
}

static void fail(struct auth_check *check, const struct error *failure)
{
    struct denial verdict;
    denial_set(&verdict, failure->kind == ERROR_TIMEOUT ? 504 : 502, TEXT(""),
               "the Hub cannot be asked whether this token may read the repository: %s",
               failure->message);
    check->done(check, &verdict);
}

static bool follow(struct auth_check *check)
{
    char *to = NULL;
    curl_easy_getinfo(check->transfer.easy, CURLINFO_REDIRECT_URL, &to);
    if (check->redirects++ >= check->hub->max_redirects ||
        !hub_url_is_auth_check(check->hub->endpoint, to))
        return false;
    check->url.length = 0;
    buffer_append_text(&check->url, text_of(to));
    if (check->url.failed)
        return false;
    transfer_close(&check->transfer);
    auth_check_start(check, check->transfers);
    return true;
}

static void on_done(struct transfer *transfer, const struct error *failure)
{
    struct auth_check *check = CONTAINER_OF(transfer, struct auth_check, transfer);
    int status = transfer_status(transfer);
    bool is_no = status == 401 || status == 403 || status == 404 || status == 410;
    struct denial verdict = {0};
    if (is_no) {
        struct text message = transfer_header(transfer, "X-Error-Message", 0);
        if (message.length == 0)
            message = TEXT("the Hub does not let this token read the repository");
        denial_set(&verdict, status, transfer_header(transfer, "X-Error-Code", 0), "%.*s",
                   TEXT_ARGS(message));
    }
    struct error odd;
    error_set(&odd, ERROR_UPSTREAM, "it answered %d", status);
    if (is_no || (status == 200 && !failure))
        check->done(check, &verdict);
    else if (failure || status / 100 != 3 || !follow(check))
        fail(check, failure ? failure : &odd);
}

static enum transfer_verdict discard(struct transfer *transfer, const uint8_t *data, size_t length)
{
    (void)transfer;
    (void)data;
    (void)length;
    return TRANSFER_CONTINUE;
}

static bool send_question(struct auth_check *check, struct error *err)
{
    const struct origin_settings *hub = check->hub;
    struct transfer *transfer = &check->transfer;
    transfer->on_body = discard;
    transfer->on_done = on_done;
    if (!transfer_open(transfer, check->transfers, check->url.data, err))
        return false;
    curl_easy_setopt(transfer->easy, CURLOPT_CONNECTTIMEOUT_MS, (long)hub->connect_timeout);
    curl_easy_setopt(transfer->easy, CURLOPT_TIMEOUT_MS,
                     (long)(hub->connect_timeout + hub->stall_timeout));
    curl_easy_setopt(transfer->easy, CURLOPT_CAPATH, NULL);
    if (hub->ca_file && curl_easy_setopt(transfer->easy, CURLOPT_CAINFO, hub->ca_file) != CURLE_OK)
        return error_no_memory(err);
    transfer_add_header(transfer, "Authorization: Bearer %s", check->token.data);
    transfer_add_trace(transfer, check->trace);
    return transfer_start(transfer, err);
}

void auth_check_start(struct auth_check *check, struct transfers *transfers)
{
    struct error err;
    check->transfers = transfers;
    if (!send_question(check, &err))
        fail(check, &err);
}

void auth_check_close(struct auth_check *check)
{
    transfer_close(&check->transfer);
    buffer_free(&check->url);
    secret_free(&check->token);
    free(check->trace);
}
