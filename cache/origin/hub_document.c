/* A document of the API has no ranges and no validator to trust. So it is fetched whole, with all
 * its pages, and its content names its version. */
#include <stdlib.h>

#include "cache/origin/errands.h"
#include "cache/origin/hub.h"
#include "cache/origin/hub_parts.h"
#include "cache/parts.h"

#define PAGES_MAX 4096

struct document {
    struct errand errand;
    struct lookup *lookup; /* What it is for: this, or a fill. */
    struct fill *fill;
    struct hub_name name;

    struct buffer page_name; /* For a later page than the first. */
    unsigned pages;
    int64_t born; /* Wall-clock; as in struct freshness. */
    struct buffer content;
    size_t page_start; /* What comes before this is of earlier pages. */
    uint64_t charged;
    char validator[1 + KEY_HEX_SIZE];
};

static struct document *document_of(struct errand *errand)
{
    return CONTAINER_OF(errand, struct document, errand);
}

static struct budget *budget_of(const struct document *document)
{
    return &document->errand.http->origin->cache->budget;
}

static enum priority priority(struct errand *errand)
{
    (void)errand;
    return PRIORITY_URGENT;
}

static void prepare(struct errand *errand, struct transfer *transfer)
{
    struct document *document = document_of(errand);
    document->content.length = document->page_start;
    if (document->pages == 0)
        document->born = clock_wall_ms();
    if (document->lookup && document->lookup->age_limit <= 0)
        transfer_add_header(transfer, "Cache-Control: no-cache");
    errand_accept_encodings(transfer);
}

static bool has_strayed(struct errand *errand)
{
    if (!errand_is_redirected(errand) || document_of(errand)->name.kind != HUB_AUTH_CHECK)
        return !errand->is_at_own_server;
    char *url = NULL;
    curl_easy_getinfo(errand_transfer(errand)->easy, CURLINFO_EFFECTIVE_URL, &url);
    return !hub_url_is_auth_check(errand->http->origin->settings->endpoint, url);
}

static enum verdict head(struct errand *errand, const struct http_reply *reply)
{
    if (reply->status != 200)
        return errand_fail(errand, VERDICT_RETRY, ERROR_UPSTREAM, "it answered %d unasked",
                           reply->status);
    /* A login page, say, must not pass for the Hub's word that a repository is public. */
    if (has_strayed(errand))
        return errand_fail(errand, VERDICT_REFUSED, ERROR_UPSTREAM,
                           "it redirected a call of its API to another server or page");
    uint64_t age;
    if (document_of(errand)->pages == 0 &&
        text_to_u64(transfer_header(errand_transfer(errand), "age", 0), &age))
        document_of(errand)->born -= (int64_t)(min_u64(age, UINT32_MAX) * SECOND_MS);
    return VERDICT_GO_ON;
}

static enum verdict body(struct errand *errand, const uint8_t *data, size_t length)
{
    struct document *document = document_of(errand);
    if (document->content.length + length > HUB_DOCUMENT_MAX)
        return errand_fail(errand, VERDICT_REFUSED, ERROR_LIMIT, "it is over the limit of 64 MiB");
    buffer_append(&document->content, data, length);
    uint64_t more = max_u64(document->content.length, document->charged) - document->charged;
    if (document->content.failed ||
        !budget_reserve(budget_of(document), RAM_REPLIES, more, OVERDRAFT_MOST))
        return errand_fail(errand, VERDICT_REFUSED, ERROR_OVERLOAD,
                           "there is no room for it; retry, or raise --ram");
    document->charged += more;
    return VERDICT_GO_ON;
}

/* Makes one list of the pages so far, "[a", and the new one, "[b]". Leaves it open. */
static bool merge_page(struct document *document)
{
    struct buffer *content = &document->content;
    size_t start = document->page_start;
    struct text all = buffer_text(content);
    struct text page = text_trim((struct text){all.data + start, all.length - start});
    if (!text_skip(&page, TEXT("[")) || !text_ends_with(page, TEXT("]")))
        return false;
    page = text_trim((struct text){page.data, page.length - 1});
    if (start == 0 || (start > 1 && page.length > 0)) {
        content->data[start] = start == 0 ? '[' : ',';
        start++;
    }
    memmove(content->data + start, page.data, page.length);
    document->page_start = content->length = start + page.length;
    return true;
}

/* Only the link's query is used, so it cannot lead to another server or repository. */
static enum verdict turn_page(struct document *document, struct text query)
{
    struct errand *errand = &document->errand;
    struct hub_name next = document->name;
    next.query = query;
    if (++document->pages == PAGES_MAX)
        return errand_fail(errand, VERDICT_REFUSED, ERROR_LIMIT, "it has over %d pages", PAGES_MAX);
    struct buffer name = {0};
    hub_name_append(&name, &next);
    if (name.failed)
        return errand_fail(errand, VERDICT_REFUSED, ERROR_OVERLOAD, "out of memory");
    buffer_free(&document->page_name);
    document->page_name = name;
    errand->path = buffer_text(&name);
    if (!hub_name_parse(errand->path, &next, &errand->error))
        return errand_fail(errand, VERDICT_REFUSED, ERROR_UPSTREAM,
                           "its next page's link is malformed");
    return VERDICT_AGAIN;
}

static enum verdict complete(struct errand *errand)
{
    struct document *document = document_of(errand);
    if (document->name.kind != HUB_TREE)
        return VERDICT_DONE;
    if (!merge_page(document))
        return errand_fail(errand, VERDICT_RETRY, ERROR_UPSTREAM, "its reply is not a JSON list");
    struct text link;
    for (size_t i = 0; (link = transfer_header(errand_transfer(errand), "link", i)).data; i++) {
        struct text query = hub_next_query(link);
        if (query.data)
            return turn_page(document, query);
    }
    buffer_append_text(&document->content, TEXT("]"));
    return VERDICT_DONE;
}

static bool name_content(struct document *document, struct error *err)
{
    struct key digest;
    struct text content = buffer_text(&document->content);
    if (document->content.failed || !key_derive(&digest, &content, 1))
        return error_no_memory(err);
    document->validator[0] = VALIDATOR_CONTENT;
    hex_encode(&digest, sizeof digest, document->validator + 1);
    return true;
}

static void fill_from(struct fill *fill, const struct buffer *content)
{
    if (!fill)
        return;
    fill_write(fill, 0, (const uint8_t *)content->data, content->length);
    fill_publish(fill, content->length);
    fill_finish(fill);
}

static void offer_from(struct version *version, uint64_t offset, const struct buffer *content)
{
    for (; offset < content->length; offset += BLOCK_SIZE)
        fill_from(fill_offer(version, offset, BLOCK_SIZE, NULL, NULL), content);
}

static bool answer_lookup(struct document *document, struct error *err)
{
    struct lookup *lookup = document->lookup;
    enum hub_kind kind = document->name.kind;
    struct text headers[OBJECT_HEADER_COUNT] = {
        [OBJECT_CONTENT_TYPE] =
            kind == HUB_AUTH_CHECK ? TEXT("text/plain") : TEXT("application/json; charset=utf-8")};
    char commit[HUB_COMMIT_LENGTH + 1];
    if (kind == HUB_INFO && hub_description_commit(buffer_text(&document->content), commit, err))
        headers[OBJECT_REPO_COMMIT] = text_of(commit);

    struct version_spec spec = {.origin = lookup->origin,
                                .path = lookup->path,
                                .validator = text_of(document->validator),
                                .size = document->content.length,
                                .access = ACCESS_STREAM,
                                .generation = lookup->generation};
    struct version *version = version_open(&spec, true, err);
    if (!version)
        return false;
    struct freshness freshness = hub_freshness(lookup->origin, &document->name, document->born);
    struct object *object = object_create(version, &freshness, headers);
    version_release(version);
    if (!object)
        return error_no_memory(err);
    struct piece *first_bytes;
    fill_from(fill_offer(object->version, 0, BLOCK_SIZE, lookup->trace, &first_bytes),
              &document->content);
    offer_from(object->version, BLOCK_SIZE, &document->content);
    lookup_finish(lookup, object, first_bytes);
    return true;
}

static bool answer_fill(struct document *document, struct error *err)
{
    struct version *version = document->fill->version;
    if (!text_equals(version->validator, text_of(document->validator)))
        return error_set(err, ERROR_CHANGED, "origin %s, object %s: it has changed",
                         version->origin->name.data, version->path.data);
    offer_from(version, 0, &document->content);
    fill_from(document->fill, &document->content);
    return true;
}

static void end(struct errand *errand, const struct error *failure)
{
    struct document *document = document_of(errand);
    struct error err;
    budget_release(budget_of(document), RAM_REPLIES, document->charged);
    if (!failure && !(name_content(document, &err) &&
                      (document->lookup ? answer_lookup : answer_fill)(document, &err)))
        failure = &err;
    if (failure && document->lookup && document->lookup->known &&
        document->name.kind == HUB_AUTH_CHECK &&
        hub_refusal_read(failure, &(struct hub_refusal){0}))
        hub_note_closed(errand->http, document->lookup->path);
    if (failure && document->lookup)
        lookup_fail(document->lookup, failure);
    else if (failure)
        errand_fail_fill(document->fill, failure);
    buffer_free(&document->page_name);
    buffer_free(&document->content);
    free(document);
}

/* Takes over the look-up or the fill, which keeps the path alive. */
static bool start(struct http_origin *http, struct text path, struct lookup *lookup,
                  struct fill *fill, struct error *err)
{
    static const struct errand_ops ops = {priority, NULL, prepare, head, body, complete, end};
    struct hub_name name;
    if (!hub_name_parse(path, &name, err))
        return false;
    struct document *document = malloc(sizeof *document);
    if (!document)
        return error_no_memory(err);
    *document = (struct document){.errand = {.ops = &ops,
                                             .http = http,
                                             .path = path,
                                             .trace = lookup ? lookup->trace : fill->trace,
                                             .fails_fast = lookup && lookup->has_fallback,
                                             .is_anonymous = name.kind == HUB_AUTH_CHECK},
                                  .lookup = lookup,
                                  .fill = fill,
                                  .name = name};
    errand_start(&document->errand);
    return true;
}

void hub_look_up_document(struct http_origin *http, struct lookup *lookup)
{
    struct error err;
    if (!start(http, lookup->path, lookup, NULL, &err))
        lookup_fail(lookup, &err);
}

void hub_fetch_document(struct http_origin *http, struct fill *fill)
{
    struct error err;
    if (!start(http, fill->version->path, NULL, fill, &err))
        fill_fail(fill, &err);
}
