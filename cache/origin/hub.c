/* The dialect: what is asked of a hub, with which credentials, and what its replies mean. */
#include "cache/origin/hub.h"

#include <stdlib.h>

#include "base/secret.h"
#include "cache/origin/http.h"
#include "cache/origin/hub_parts.h"
#include "cache/parts.h"

struct freshness hub_freshness(const struct origin *origin, const struct hub_name *name,
                               int64_t born)
{
    const struct settings *settings = origin->cache->settings;
    bool is_pinned = name->kind != HUB_INFO && hub_is_commit(name->revision);
    return (struct freshness){.born = born,
                              .lifetime = is_pinned ? HUB_PINNED_MS : (int64_t)settings->ttl,
                              .if_error = (int64_t)settings->stale_if_error,
                              .storable = true};
}

static void look_up(struct http_origin *http, struct lookup *lookup)
{
    struct hub_name name;
    struct error err;
    if (!hub_name_parse(lookup->path, &name, &err))
        lookup_fail(lookup, &err);
    else if (name.kind == HUB_FILE)
        hub_look_up_file(http, lookup, &name);
    else
        hub_look_up_document(http, lookup);
}

/* A document's errand names no version. */
static bool is_for_file(const struct errand *errand)
{
    return errand->version != NULL;
}

static enum verdict admit(struct errand *errand)
{
    return is_for_file(errand) && !errand_is_hub_head(errand) ? hub_address_admit(errand)
                                                              : VERDICT_GO_ON;
}

static void locate(struct errand *errand, struct buffer *url)
{
    struct buffer path = {0};
    if (is_for_file(errand))
        version_append_name(errand->version, &path);
    else
        buffer_append_text(&path, errand->path);
    struct hub_name name;
    struct error ignored;
    url->failed |= path.failed || !hub_name_parse(buffer_text(&path), &name, &ignored);
    if (!url->failed) {
        buffer_printf(url, "%s/", errand->http->origin->settings->endpoint);
        hub_name_append_target(url, &name);
    }
    buffer_free(&path);
}

static bool authorize(struct errand *errand, struct transfer *transfer, const char *url,
                      struct error *err)
{
    (void)url;
    (void)err;
    const struct buffer *token = &hub_of(errand->http)->token;
    if (token->length > 0)
        transfer_add_header(transfer, "Authorization: Bearer %s", token->data);
    return true;
}

static bool names_other_file(const struct errand *errand)
{
    struct text stated = hub_stated_id(errand), wanted = errand->version->validator;
    return stated.data && !text_equals(stated, (struct text){wanted.data + 1, wanted.length - 1});
}

/* A commit's file cannot change, and a CDN's ETags are its own affair. So bytes count as the
 * version's unless the Hub names another file. Their range and size are still checked. */
static void amend(struct errand *errand, struct http_reply *reply)
{
    if (!is_for_file(errand) || (reply->status != 200 && reply->status != 206))
        return;
    bool is_same = !reply->is_encoded && !names_other_file(errand);
    text_copy(is_same ? errand->version->validator : TEXT(""), reply->validator, VALIDATOR_MAX);
    hub_address_worked(errand);
}

static enum verdict judge_refusal(struct errand *errand, int status)
{
    const struct transfer *transfer = errand_transfer(errand);
    if (errand->start.url)
        return hub_address_refused(errand, status);
    if (!errand->is_at_own_server)
        return errand_fail(errand, VERDICT_REFUSED, ERROR_UPSTREAM,
                           "the server that the Hub redirected to answered %d", status);
    if (status == 400)
        return VERDICT_REFUSED;
    struct hub_refusal refusal = {status, transfer_header(transfer, "x-error-code", 0),
                                  transfer_header(transfer, "x-repo-commit", 0),
                                  transfer_header(transfer, "x-error-message", 0)};
    if (refusal.message.length == 0)
        refusal.message = status >= 404 ? TEXT("Not found") : TEXT("Access is denied");
    hub_refusal_set(&errand->error, &refusal);
    errand->has_own_words = true;
    return VERDICT_REFUSED;
}

static enum verdict judge(struct errand *errand, enum verdict verdict, struct text body)
{
    (void)body;
    int status = transfer_status(errand_transfer(errand));
    if (status == 400 || status == 401 || status == 403 || status == 404 || status == 410)
        return judge_refusal(errand, status);
    if (verdict != VERDICT_FOLLOW)
        return verdict;
    if (is_for_file(errand) && names_other_file(errand))
        return errand_fail(errand, VERDICT_REFUSED, ERROR_CHANGED,
                           "the Hub now has other content at that commit");
    return errand_is_hub_head(errand) ? hub_head_judge_redirect(errand) : verdict;
}

static bool list(struct dialect *dialect, struct listing *listing, struct error *err)
{
    return hub_list(CONTAINER_OF(dialect, struct hub, dialect)->http, listing, err);
}

static bool is_busy(struct http_origin *http)
{
    return !list_is_empty(&hub_of(http)->surveys);
}

static void close_hub(struct dialect *dialect)
{
    struct hub *hub = CONTAINER_OF(dialect, struct hub, dialect);
    pool_destroy(hub->pool);
    hub_trees_free(hub);
    hub_addresses_free(hub);
    secret_free(&hub->token);
    free(hub);
}

struct source *hub_source_open(struct origin *origin, const struct origin_settings *settings,
                               struct error *err)
{
    struct hub *hub = calloc(1, sizeof *hub);
    if (!hub) {
        error_no_memory(err);
        return NULL;
    }
    hub->dialect = (struct dialect){.look_up = look_up,
                                    .fetch_stream = hub_fetch_document,
                                    .admit = admit,
                                    .locate = locate,
                                    .authorize = authorize,
                                    .amend = amend,
                                    .judge = judge,
                                    .is_busy = is_busy,
                                    .stop = hub_surveys_stop,
                                    .list = list,
                                    .close = close_hub};
    list_init(&hub->surveys);
    list_init(&hub->trees);
    list_init(&hub->addresses);
    if (!token_find(settings->hf_token_file, settings->hf_token_variable, &hub->token, err) ||
        !(hub->pool = pool_create("hub", 1, err))) {
        close_hub(&hub->dialect);
        return NULL;
    }
    struct source *source = http_source_open(origin, settings, &hub->dialect, err);
    if (source)
        hub->http = CONTAINER_OF(source, struct http_origin, source);
    return source;
}
