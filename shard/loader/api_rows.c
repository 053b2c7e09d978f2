/* The row client's public functions: they check their arguments and keep objects alive. */
#include <stdlib.h>

#include "base/clock.h"
#include "shard/client/fetch.h"
#include "shard/client/table_url.h"
#include "shard/loader/api_status.h"

#define TIMEOUT_MS (10 * SECOND_MS)
#define FAILOVER_MS (2 * SECOND_MS)

struct nearshard_client {
    atomic_size_t holders;
    struct loader_options options;
    uint64_t failover_ms, discovers;
    struct client_nodes nodes;
    struct buffer path, tensor; /* Of the URL, decoded. */
    struct http_client *http;   /* NULL until it is open. */
};

struct nearshard_lookup {
    struct client_lookup lookup;
};

struct nearshard_request {
    nearshard_client *owner;
    struct cancel cancel;
    uint64_t timeout_ms;
    size_t count;
    struct client_lookup *lookups[CLIENT_LOOKUPS_MAX];
};

struct nearshard_reply {
    struct buffer body;
    char release[RELEASE_NAME_SIZE], etag[VALIDATOR_SIZE];
    size_t count;
    struct client_rows rows[];
};

nearshard_client *nearshard_client_new(void)
{
    nearshard_client *client = api_allocate(sizeof *client);
    if (!client)
        return NULL;
    atomic_init(&client->holders, 1);
    loader_options_init(&client->options);
    client->options.timeout_ms = TIMEOUT_MS;
    client->failover_ms = FAILOVER_MS;
    client->discovers = 1;
    if (client_nodes_init(&client->nodes))
        return client;
    nearshard_client_free(client);
    error_no_memory(&last_error);
    return NULL;
}

/* With `path` NULL the URL may name only the node, and comes after the others. */
static bool give_node(nearshard_client *client, const char *url, struct buffer *path)
{
    struct buffer server = {0}, rest = {0};
    bool ok = table_url_split(url, &server, &rest, &last_error);
    if (ok && (rest.length > 0) != (path != NULL))
        ok = error_set(&last_error, ERROR_INVALID,
                       path ? "the URL names no table; give one like " TABLE_URL_EXAMPLE
                            : "a node's URL has no path, as in http://127.0.0.1:8470");
    ok = ok && client_nodes_give(&client->nodes, buffer_text(&server), path != NULL, &last_error);
    buffer_free(&server);
    if (ok && path) {
        buffer_free(path);
        *path = rest;
    } else {
        buffer_free(&rest);
    }
    return ok;
}

static bool set_option(nearshard_client *client, const char *name, const char *value)
{
    static const char *const shared[] = {"timeout_ms", "retries",     "header",     "token",
                                         "token_file", "client_cert", "client_key", "ca_file"};
    for (size_t i = 0; i < COUNT_OF(shared); i++)
        if (strcmp(name, shared[i]) == 0)
            return loader_options_set(&client->options, name, value, &last_error);
    if (strcmp(name, "node") == 0)
        return give_node(client, value, NULL);
    if (strcmp(name, "failover_ms") == 0)
        return option_number(name, value, 1, DAY_MS, &client->failover_ms, &last_error);
    if (strcmp(name, "discover") == 0)
        return option_number(name, value, 0, 1, &client->discovers, &last_error);
    return error_set(&last_error, ERROR_INVALID,
                     "there is no option '%s'; the options are node, discover, timeout_ms, "
                     "failover_ms, retries, header, token, token_file, client_cert, client_key "
                     "and ca_file",
                     name);
}

nearshard_status nearshard_client_set(nearshard_client *client, const char *option,
                                      const char *value)
{
    return api_status(
        api_require(client && option && value, "the client, option or value is NULL") &&
        api_require(!client->http, "set options before opening the client") &&
        set_option(client, option, value));
}

nearshard_status nearshard_client_open(nearshard_client *client, const char *url)
{
    if (!api_require(client && url, "the client or URL is NULL") ||
        !api_require(!client->http, "the client is open already") ||
        !loader_options_find_credentials(&client->options, &last_error) ||
        !give_node(client, url, &client->path))
        return api_failure();
    buffer_free(&client->tensor);
    table_url_append_decoded(&client->tensor, table_url_parameter(url, "tensor"));
    if (client->tensor.failed)
        return api_status(error_no_memory(&last_error));
    client->http = http_client_create(&client->options, &last_error);
    return api_status(client->http);
}

void nearshard_client_free(nearshard_client *client)
{
    if (!client || atomic_fetch_sub(&client->holders, 1) > 1)
        return;
    http_client_destroy(client->http);
    client_nodes_free(&client->nodes);
    loader_options_free(&client->options);
    buffer_free(&client->path);
    buffer_free(&client->tensor);
    free(client);
}

nearshard_request *nearshard_request_new(nearshard_client *client)
{
    if (!api_require(client && client->http, "the client is not open"))
        return NULL;
    nearshard_request *request = api_allocate(sizeof *request);
    if (!request)
        return NULL;
    atomic_fetch_add(&client->holders, 1);
    request->owner = client;
    request->timeout_ms = client->options.timeout_ms;
    return request;
}

nearshard_status nearshard_request_set(nearshard_request *request, const char *option,
                                       const char *value)
{
    return api_status(
        api_require(request && option && value, "the request, option or value is NULL") &&
        api_require(strcmp(option, "timeout_ms") == 0, "a request's only option is timeout_ms") &&
        option_number(option, value, 1, DAY_MS, &request->timeout_ms, &last_error));
}

static bool locate(struct client_lookup *lookup, const nearshard_client *client, const char *path)
{
    buffer_append_text(&lookup->path, buffer_text(&client->path));
    if (path) {
        buffer_append(&lookup->path, "/", !text_ends_with(buffer_text(&client->path), TEXT("/")));
        buffer_append_text(&lookup->path, text_of(path));
    }
    if (lookup->path.failed)
        return error_no_memory(&last_error);
    /* libcurl would resolve these, and so leave the client's folder. */
    for (struct text rest = buffer_text(&lookup->path), part; text_split(&rest, '/', &part);)
        if (text_equals(part, TEXT("..")))
            return api_require(false, "a table's path may not have a '..' part");
    return path || client->tensor.length == 0 ||
           client_lookup_set(lookup, "tensor", client->tensor.data, &last_error);
}

nearshard_status nearshard_request_add(nearshard_request *request, const char *path,
                                       nearshard_lookup **lookup)
{
    if (!api_require(request && lookup, "the request or look-up is NULL"))
        return api_failure();
    *lookup = NULL;
    if (request->count == CLIENT_LOOKUPS_MAX)
        return api_status(error_set(&last_error, ERROR_INVALID, "a request has at most %d look-ups",
                                    CLIENT_LOOKUPS_MAX));
    nearshard_lookup *added = api_allocate(sizeof *added);
    if (!added)
        return api_failure();
    if (!locate(&added->lookup, request->owner, path)) {
        client_lookup_free(&added->lookup);
        free(added);
        return api_failure();
    }
    request->lookups[request->count++] = &added->lookup;
    *lookup = added;
    return NEARSHARD_OK;
}

nearshard_status nearshard_lookup_set(nearshard_lookup *lookup, const char *option,
                                      const char *value)
{
    return api_status(
        api_require(lookup && option && value, "the look-up, option or value is NULL") &&
        client_lookup_set(&lookup->lookup, option, value, &last_error));
}

static bool has_list(const nearshard_lookup *lookup, const void *list, size_t count)
{
    return api_require(lookup && (list || count == 0), "the look-up or its list is NULL");
}

nearshard_status nearshard_lookup_ids(nearshard_lookup *lookup, const uint64_t *ids, size_t count)
{
    return api_status(has_list(lookup, ids, count) &&
                      client_lookup_numbers(&lookup->lookup, SELECT_IDS, ids, count, &last_error));
}

nearshard_status nearshard_lookup_integer_keys(nearshard_lookup *lookup, const uint64_t *keys,
                                               size_t count)
{
    return api_status(
        has_list(lookup, keys, count) &&
        client_lookup_numbers(&lookup->lookup, SELECT_INTEGER_KEYS, keys, count, &last_error));
}

nearshard_status nearshard_lookup_keys(nearshard_lookup *lookup, const char *const *keys,
                                       const size_t *lengths, size_t count)
{
    return api_status(has_list(lookup, keys, count) &&
                      client_lookup_keys(&lookup->lookup, keys, lengths, count, &last_error));
}

nearshard_status nearshard_lookup_bags(nearshard_lookup *lookup, const uint64_t *offsets,
                                       size_t count, const float *weights)
{
    return api_status(has_list(lookup, offsets, count) &&
                      client_lookup_bags(&lookup->lookup, offsets, count, weights, &last_error));
}

static nearshard_status send(const nearshard_request *request, const struct client_message *message,
                             nearshard_reply **out)
{
    nearshard_client *client = request->owner;
    nearshard_reply *reply = api_allocate(sizeof *reply + request->count * sizeof reply->rows[0]);
    if (!reply)
        return api_failure();
    struct client_fetch fetch = {.http = client->http,
                                 .nodes = &client->nodes,
                                 .timeout_ms = request->timeout_ms,
                                 .failover_ms = client->failover_ms,
                                 .retries = client->options.retries,
                                 .discovers = client->discovers,
                                 .cancel = &request->cancel,
                                 .message = message,
                                 .lookups = (const struct client_lookup *const *)request->lookups,
                                 .count = request->count,
                                 .rows = reply->rows};
    struct error err;
    bool ok = client_fetch_run(&fetch, &err);
    reply->body = fetch.body;
    if (!ok) {
        nearshard_reply_free(reply);
        last_error = err;
        return fetch.is_overloaded ? NEARSHARD_OVERLOADED : api_failure();
    }
    reply->count = request->count;
    memcpy(reply->release, fetch.reply.release, sizeof reply->release);
    memcpy(reply->etag, fetch.reply.version.etag, sizeof reply->etag);
    *out = reply;
    return NEARSHARD_OK;
}

static nearshard_status ask(const nearshard_request *request, bool for_shape,
                            nearshard_reply **reply)
{
    if (!api_require(request && reply, "the request or reply is NULL"))
        return api_failure();
    *reply = NULL;
    const struct client_lookup *const *lookups =
        (const struct client_lookup *const *)request->lookups;
    struct client_message message = {0};
    bool ok = for_shape ? api_require(request->count == 1, "describe one table at a time") &&
                              client_message_for_shape(&message, lookups[0], &last_error)
                        : client_message_for_rows(&message, lookups, request->count, &last_error);
    nearshard_status status = ok ? send(request, &message, reply) : api_failure();
    client_message_free(&message);
    return status;
}

nearshard_status nearshard_request_fetch(const nearshard_request *request, nearshard_reply **reply)
{
    return ask(request, false, reply);
}

nearshard_status nearshard_request_describe(const nearshard_request *request,
                                            nearshard_reply **reply)
{
    return ask(request, true, reply);
}

void nearshard_request_cancel(nearshard_request *request)
{
    if (request)
        cancel_request(&request->cancel);
}

void nearshard_request_free(nearshard_request *request)
{
    if (!request)
        return;
    for (size_t i = 0; i < request->count; i++) {
        client_lookup_free(request->lookups[i]);
        free(CONTAINER_OF(request->lookups[i], nearshard_lookup, lookup));
    }
    nearshard_client_free(request->owner);
    free(request);
}

static const struct client_rows *rows_of(const nearshard_reply *reply, size_t index)
{
    static const struct client_rows none;
    return reply && index < reply->count ? &reply->rows[index] : &none;
}

const char *nearshard_reply_dtype(const nearshard_reply *reply, size_t index)
{
    const struct dtype *dtype = rows_of(reply, index)->dtype;
    return dtype ? dtype->name : NULL;
}

size_t nearshard_reply_ndim(const nearshard_reply *reply, size_t index)
{
    return rows_of(reply, index)->rank;
}

const uint64_t *nearshard_reply_shape(const nearshard_reply *reply, size_t index)
{
    return rows_of(reply, index)->shape;
}

void *nearshard_reply_data(const nearshard_reply *reply, size_t index)
{
    return rows_of(reply, index)->data;
}

uint64_t nearshard_reply_size(const nearshard_reply *reply, size_t index)
{
    return rows_of(reply, index)->size;
}

size_t nearshard_reply_missing(const nearshard_reply *reply, size_t index,
                               const uint64_t **positions)
{
    if (positions)
        *positions = rows_of(reply, index)->missing;
    return rows_of(reply, index)->missing_count;
}

const char *nearshard_reply_release(const nearshard_reply *reply)
{
    return reply ? reply->release : "";
}

const char *nearshard_reply_etag(const nearshard_reply *reply)
{
    return reply ? reply->etag : "";
}

void nearshard_reply_free(nearshard_reply *reply)
{
    if (reply)
        buffer_free(&reply->body);
    free(reply);
}
