#include "shard/client/fetch.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"

#define BACKOFF_FIRST_MS 50
#define BACKOFF_MAX_MS (2 * SECOND_MS)
#define DISCOVERY_STALL_MS SECOND_MS /* A request waits for it. */
#define COLD_READ_MS 500             /* A healthy node may be silent for this long. */
#define NEVER UINT64_MAX

/* What this request has met at one node. */
struct standing {
    uint64_t ready_at, tries, failures;
};

struct attempts {
    struct http_get get;
    struct client_fetch *fetch;
    struct node_list *list;
    uint64_t deadline;
    uint64_t silences; /* Tries that timed out, at whichever node. */
    struct reply_head head;
    struct standing standings[NODES_MAX];
};

static bool too_large(struct error *err)
{
    return error_set(err, ERROR_DAMAGED, "the reply is over 2 GiB");
}

static bool take_head(struct http_get *get, struct error *err)
{
    struct attempts *attempts = CONTAINER_OF(get, struct attempts, get);
    struct reply_head *head = &attempts->head;
    text_copy(http_get_header(get, "Nearshard-Dtype"), head->dtype, sizeof head->dtype);
    text_copy(http_get_header(get, "Nearshard-Shape"), head->shape, sizeof head->shape);
    uint64_t length = 0;
    if (text_to_u64(http_get_header(get, "Content-Length"), &length) && length > CLIENT_REPLY_MAX)
        return too_large(err);
    /* With the room made at once, the rows are copied only here. */
    struct buffer *body = &attempts->fetch->body;
    buffer_free(body);
    bool ok = buffer_extend(body, min_u64(length, CLIENT_REPLY_MAX)) != NULL;
    body->length = 0;
    return ok || error_no_memory(err);
}

static bool take_bytes(struct http_get *get, const uint8_t *bytes, size_t length, struct error *err)
{
    struct buffer *body = &CONTAINER_OF(get, struct attempts, get)->fetch->body;
    if (body->length + length > CLIENT_REPLY_MAX)
        return too_large(err);
    buffer_append(body, bytes, length);
    return !body->failed || error_no_memory(err);
}

/* The first node that is ready and not avoided; or else the one that is ready soonest. */
static size_t choose(const struct attempts *attempts, uint64_t now)
{
    size_t soonest = 0;
    for (size_t i = 0; i < attempts->list->count; i++) {
        uint64_t ready_at = attempts->standings[i].ready_at;
        if (ready_at <= now && !client_node_is_avoided(&attempts->list->items[i], now))
            return i;
        if (ready_at < attempts->standings[soonest].ready_at)
            soonest = i;
    }
    return soonest;
}

/* The request may be a slow one at any node, so each silence doubles the wait for all of them. An
 * untried node is left some time. */
static uint64_t patience_ms(const struct attempts *attempts, size_t node, uint64_t now)
{
    uint64_t left = attempts->deadline - min_u64(now, attempts->deadline);
    uint64_t usual = attempts->fetch->failover_ms << min_u64(attempts->silences, 20);
    uint64_t sparing = min_u64(usual, max_u64(left / 2, COLD_READ_MS));
    uint64_t patience = NEVER;
    for (size_t i = 0; i < attempts->list->count; i++)
        if (i != node && attempts->standings[i].ready_at != NEVER)
            patience = min_u64(patience, attempts->standings[i].tries ? usual : sparing);
    return patience;
}

/* A shape comes with a tensor's first byte. An empty tensor has none, so it is asked for whole. */
static bool get_reply(struct http_client *http, struct http_get *get, struct error *err)
{
    if (!http_client_get(http, get, err))
        return false;
    if (get->reply.status != 416)
        return true;
    get->end = 0;
    return http_client_get(http, get, err);
}

static bool try_node(struct attempts *attempts, size_t node, struct error *err)
{
    struct client_fetch *fetch = attempts->fetch;
    const struct client_message *message = fetch->message;
    struct buffer url = {0};
    buffer_append_text(&url, text_of(attempts->list->items[node].server));
    buffer_append_text(&url, buffer_text(&message->target));
    attempts->get = (struct http_get){.url = url.data,
                                      .trusted = true,
                                      .condition = message->type,
                                      .body = message->body,
                                      .end = message->form == REPLY_SHAPE,
                                      .stall_ms = patience_ms(attempts, node, clock_ms()),
                                      .deadline = attempts->deadline,
                                      .cancel = fetch->cancel,
                                      .check = take_head,
                                      .put = take_bytes};
    attempts->standings[node].tries++;
    bool ok = (!url.failed || error_no_memory(err)) &&
              get_reply(fetch->http, &attempts->get, err) &&
              client_reply_parse(message->form, &attempts->head, &fetch->body, fetch->lookups,
                                 fetch->count, fetch->rows, err);
    free(attempts->get.redirected);
    buffer_free(&url);
    return ok;
}

/* What any node would say is the answer: the request or the table is at fault. */
static bool is_final(const struct http_reply *reply, struct error *err)
{
    if (reply->status < 400 || !reply->hopeless)
        return err->kind == ERROR_CANCELLED || err->kind == ERROR_OVERLOAD;
    if (err->kind == ERROR_UPSTREAM)
        err->kind = reply->status == 422 ? ERROR_DAMAGED : ERROR_INVALID;
    return true;
}

static void note_failure(struct attempts *attempts, size_t node, struct error *err)
{
    struct client_fetch *fetch = attempts->fetch;
    const struct http_reply *reply = &attempts->get.reply;
    struct standing *standing = &attempts->standings[node];
    struct client_node *failed = &attempts->list->items[node];
    attempts->silences += err->kind == ERROR_TIMEOUT;
    fetch->is_overloaded = reply->status == 503 || reply->status == 429;
    uint64_t wait =
        min_u64((uint64_t)BACKOFF_FIRST_MS << min_u64(standing->tries - 1, 20), BACKOFF_MAX_MS);
    wait = max_u64(wait, reply->retry_after_ms);
    wait += clock_ns() / 1000 % (wait / 8); /* Clients that failed together return apart. */
    bool is_out = reply->hopeless || err->kind == ERROR_DAMAGED ||
                  (!reply->retry_after_ms && standing->failures++ >= fetch->retries);
    standing->ready_at = is_out ? NEVER : clock_ms() + wait;
    /* A 502 or 504 is the origin's failure, which other tables need not share. */
    if (reply->status != 502 && reply->status != 504)
        client_node_avoid(failed, fetch->is_overloaded ? wait : 0);
    const char *password_end = strrchr(failed->server, '@');
    error_wrap(err, "%s", password_end ? password_end + 1 : failed->server);
}

static bool give_up(const struct attempts *attempts, uint64_t ready_at, struct error *err)
{
    if (ready_at == NEVER)
        return false;
    err->kind = ERROR_TIMEOUT;
    return error_wrap(err, "no rows within %" PRIu64 " ms", attempts->fetch->timeout_ms);
}

static void note_success(struct attempts *attempts, size_t node)
{
    struct client_fetch *fetch = attempts->fetch;
    struct client_node *answered = &attempts->list->items[node];
    client_node_trust(answered);
    fetch->reply = attempts->get.reply;
    uint64_t now = clock_ms();
    if (fetch->discovers && now < attempts->deadline)
        client_nodes_discover(fetch->nodes, fetch->http, answered->server,
                              min_u64(attempts->deadline - now, DISCOVERY_STALL_MS), fetch->cancel);
}

static bool try_nodes(struct attempts *attempts, struct error *err)
{
    for (bool is_first = true;; is_first = false) {
        uint64_t now = clock_ms();
        size_t node = choose(attempts, now);
        uint64_t ready_at = max_u64(attempts->standings[node].ready_at, now);
        if (!is_first && ready_at >= attempts->deadline)
            return give_up(attempts, ready_at, err);
        attempts->fetch->is_overloaded = false;
        if (!cancel_pause(attempts->fetch->cancel, ready_at - now, err) ||
            !cancel_check(attempts->fetch->cancel, err))
            return false;
        if (try_node(attempts, node, err)) {
            note_success(attempts, node);
            return true;
        }
        if (is_final(&attempts->get.reply, err)) {
            client_node_trust(&attempts->list->items[node]);
            return false;
        }
        note_failure(attempts, node, err);
    }
}

bool client_fetch_run(struct client_fetch *fetch, struct error *err)
{
    struct attempts attempts = {.fetch = fetch,
                                .list = client_nodes_list(fetch->nodes),
                                .deadline = clock_ms() + fetch->timeout_ms};
    bool ok = try_nodes(&attempts, err);
    ref_release(&attempts.list->ref);
    return ok;
}
