#include "shard/loader/hub_revision.h"

#include <stdlib.h>

#define PAGES_MAX 10000
#define BACKOFF_FIRST_MS 100
#define BACKOFF_MAX_MS (10 * SECOND_MS)

struct asking {
    struct http_get get;
    struct http_client *client;
    const struct loader_options *options;
    const struct cancel *cancel;
    const char *endpoint;
    size_t received; /* In earlier documents. */
    struct buffer body, link;
};

static bool put_body(struct http_get *get, const uint8_t *bytes, size_t length, struct error *err)
{
    struct asking *asking = CONTAINER_OF(get, struct asking, get);
    if (asking->received + asking->body.length + length > HUB_DOCUMENT_MAX)
        return error_set(err, ERROR_LIMIT, "the Hub's listing takes over 64 MiB");
    buffer_append(&asking->body, bytes, length);
    return !asking->body.failed || error_no_memory(err);
}

static bool try_once(struct asking *asking, const char *url, struct error *err)
{
    asking->body.length = asking->link.length = 0;
    asking->get = (struct http_get){.url = url,
                                    .trusted = true,
                                    .stall_ms = asking->options->timeout_ms,
                                    .cancel = asking->cancel,
                                    .put = put_body,
                                    .link = &asking->link};
    bool ok = http_client_get(asking->client, &asking->get, err);
    free(asking->get.redirected);
    return ok && (!asking->link.failed || error_no_memory(err));
}

static bool back_off(const struct asking *asking, uint64_t failures, struct error *err)
{
    const struct http_reply *reply = &asking->get.reply;
    if (reply->hopeless || (err->kind != ERROR_UPSTREAM && err->kind != ERROR_TIMEOUT) ||
        failures >= asking->options->retries)
        return false;
    uint64_t wait = min_u64((uint64_t)BACKOFF_FIRST_MS << min_u64(failures, 20), BACKOFF_MAX_MS);
    return cancel_pause(asking->cancel, max_u64(wait, min_u64(reply->retry_after_ms, MINUTE_MS)),
                        err);
}

/* Only the query is taken from a Link, so the token goes nowhere but to the endpoint. */
static bool ask(struct asking *asking, struct hub_name name, struct error *err)
{
    struct buffer url = {0};
    buffer_printf(&url, "%s/", asking->endpoint);
    hub_name_append_target(&url, &name);
    asking->received += asking->body.length;
    bool ok = !url.failed || error_no_memory(err);
    for (uint64_t failures = 0; ok && !try_once(asking, url.data, err); failures++)
        ok = back_off(asking, failures, err);
    buffer_free(&url);
    return ok;
}

static bool find_commit(struct asking *asking, const struct hub_name *name,
                        struct hub_revision *revision, struct error *err)
{
    if (hub_is_commit(name->revision))
        return text_copy(name->revision, revision->commit, sizeof revision->commit);
    return ask(asking, hub_name_of_description(name), err) &&
           hub_description_commit(buffer_text(&asking->body), revision->commit, err);
}

static bool read_pages(struct asking *asking, struct hub_name page, struct hub_tree *tree,
                       struct error *err)
{
    for (int count = 0; page.query.data; count++) {
        if (count == PAGES_MAX)
            return error_set(err, ERROR_LIMIT, "the Hub's listing has over %d pages", PAGES_MAX);
        if (!ask(asking, page, err) || !hub_tree_add(tree, buffer_text(&asking->body), err))
            return false;
        page.query = hub_next_query(buffer_text(&asking->link));
    }
    hub_tree_sort(tree);
    return true;
}

bool hub_revision_fetch(struct hub_revision *revision, const char *endpoint,
                        const struct hub_name *name, const struct loader_options *options,
                        const struct cancel *cancel, struct error *err)
{
    struct asking asking = {.client = http_client_create(options, err),
                            .options = options,
                            .cancel = cancel,
                            .endpoint = endpoint};
    bool ok = asking.client && find_commit(&asking, name, revision, err);
    struct hub_name tree = hub_name_of_tree(name);
    tree.revision = text_of(revision->commit);
    ok = ok && read_pages(&asking, tree, &revision->tree, err);
    http_client_destroy(asking.client);
    buffer_free(&asking.body);
    buffer_free(&asking.link);
    if (!ok) {
        hub_tree_free(&revision->tree);
        *revision = (struct hub_revision){0};
    }
    return ok;
}
