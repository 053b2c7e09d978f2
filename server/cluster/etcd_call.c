#include "server/cluster/etcd_call.h"

#include <openssl/evp.h>
#include <stdlib.h>

#include "base/json_read.h"
#include "base/json_tree.h"

json_t *etcd_bytes(struct text bytes)
{
    char *encoded = malloc(4 * divide_up(bytes.length, 3) + 1);
    if (!encoded)
        return NULL;
    EVP_EncodeBlock((uint8_t *)encoded, (const uint8_t *)bytes.data, (int)bytes.length);
    json_t *value = json_string(encoded);
    free(encoded);
    return value;
}

bool etcd_read_bytes(const json_t *value, struct buffer *out)
{
    struct text encoded = {json_string_value(value), json_string_length(value)};
    size_t length = encoded.length / 4 * 3;
    char *bytes = length > 0 && encoded.length % 4 == 0 ? buffer_extend(out, length) : NULL;
    if (!bytes || EVP_DecodeBlock((uint8_t *)bytes, (const uint8_t *)encoded.data,
                                  (int)encoded.length) != (int)length)
        return false;
    out->length -= text_ends_with(encoded, TEXT("=")) + text_ends_with(encoded, TEXT("=="));
    out->data[out->length] = '\0';
    return true;
}

uint64_t etcd_read_number(const json_t *value)
{
    uint64_t number;
    return text_to_u64(text_of(json_string_value(value)), &number) ? number : 0;
}

/* Returns the message for the caller to release, or NULL. */
static json_t *parse(struct text line, int status, struct error *err)
{
    json_t *root = json_tree_parse(line, 0, ERROR_UPSTREAM, NULL);
    json_t *complaint = json_object_get(root, "error");
    json_t *message = NULL;
    if (status == 200 && json_is_object(root) && !complaint) {
        json_t *result = json_object_get(root, "result");
        message = json_incref(result ? result : root);
    } else {
        const char *reason =
            json_string_at(json_is_object(complaint) ? complaint : root, "message");
        error_set(err, ERROR_UPSTREAM, "it answered %d: %.300s", status,
                  reason ? reason : "is this the client port of etcd 3.4 or later?");
    }
    json_decref(root);
    return message;
}

static void dispatch(struct etcd_call *call, json_t *message, const struct error *failure)
{
    if (!message || !call->is_stream)
        etcd_call_stop(call);
    if (message)
        call->on_message(call, message);
    else
        call->on_failure(call, failure);
    json_decref(message);
}

/* Takes one line a turn, since a callback may stop the call. */
static void deliver_line(struct task *task)
{
    struct etcd_call *call = CONTAINER_OF(task, struct etcd_call, deliver);
    struct text rest = buffer_text(&call->received), line;
    if (!text_split(&rest, '\n', &line) || !rest.data)
        return;
    struct error err;
    json_t *message = parse(line, transfer_status(&call->transfer), &err);
    memmove(call->received.data, rest.data, rest.length + 1);
    call->received.length = rest.length;
    loop_post(call->client->loop, &call->deliver);
    dispatch(call, message, &err);
}

static enum transfer_verdict on_body(struct transfer *transfer, const uint8_t *data, size_t length)
{
    struct etcd_call *call = CONTAINER_OF(transfer, struct etcd_call, transfer);
    if (call->received.length + length > ETCD_MESSAGE_MAX)
        return TRANSFER_STOP;
    buffer_append(&call->received, data, length);
    if (call->is_stream)
        loop_post(call->client->loop, &call->deliver);
    return call->received.failed ? TRANSFER_STOP : TRANSFER_CONTINUE;
}

static void on_done(struct transfer *transfer, const struct error *failure)
{
    struct etcd_call *call = CONTAINER_OF(transfer, struct etcd_call, transfer);
    struct error err;
    json_t *message = NULL;
    if (failure)
        err = *failure;
    else if (call->is_stream)
        error_set(&err, ERROR_UPSTREAM, "it ended the watch");
    else
        message = parse(buffer_text(&call->received), transfer_status(transfer), &err);
    dispatch(call, message, &err);
}

static bool send_request(struct etcd_call *call, const char *url, const char *body,
                         struct error *err)
{
    const struct etcd_client *client = call->client;
    struct transfer *transfer = &call->transfer;
    if (!dial_url(client->dialer, url, text_of(body), transfer, client->transfers, err))
        return false;
    /* A server that is cut off from its cluster must say so, not go on with old keys. */
    transfer_add_header(transfer, "Grpc-Metadata-Hasleader: true");
    curl_easy_setopt(transfer->easy,
                     call->is_stream ? CURLOPT_CONNECTTIMEOUT_MS : CURLOPT_TIMEOUT_MS,
                     (long)client->timeout_ms);
    return transfer_start(transfer, err);
}

bool etcd_call_start(struct etcd_call *call, const struct etcd_client *client, const char *endpoint,
                     const char *method, json_t *request, struct error *err)
{
    call->client = client;
    call->transfer.on_body = on_body;
    call->transfer.on_done = on_done;
    call->deliver.run = deliver_line;
    struct buffer url = {0};
    buffer_printf(&url, "%s/v3/%s", endpoint, method);
    char *body = json_tree_dump(request, JSON_COMPACT);
    bool ok = body && !url.failed ? send_request(call, url.data, body, err) : error_no_memory(err);
    free(body);
    buffer_free(&url);
    json_decref(request);
    if (!ok)
        etcd_call_stop(call);
    return ok;
}

void etcd_call_stop(struct etcd_call *call)
{
    if (!call->client)
        return;
    loop_cancel(call->client->loop, &call->deliver);
    transfer_close(&call->transfer);
    buffer_free(&call->received);
    call->received = (struct buffer){0};
    call->client = NULL;
}
