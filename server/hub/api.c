/* Descriptions and refs are passed on as they are cached. Listings are all cut from the one that
 * the origin keeps of a whole commit, so however a client spells its question, a warmed repository
 * can answer it. */
#include "server/hub/api.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/hub_tree.h"
#include "cache/cache.h"
#include "cache/gather.h"
#include "cache/origin/origin.h"
#include "server/hub/clearance.h"
#include "server/hub/denial.h"
#include "server/hub/guard.h"
#include "server/hub/tree_page.h"
#include "server/tables/offload.h"

/* Ten times the Hub's, because llama.cpp reads only the first page. */
#define PAGE_ENTRIES 10000
#define VERSIONS_TRIED_MAX 3
#define PATHS_INFO "/paths-info/"

struct cut {
    struct offload offload;
    struct span listing;
    struct tree_question question;
    uint64_t matches;
    char texts[];
};

struct call {
    struct node *node;
    struct request *request;
    struct origin *origin;
    struct hub_name name; /* A tree's branch gives way to its commit. */
    char commit[HUB_COMMIT_LENGTH + 1];
    struct tree_question question;
    struct buffer paths;
    bool is_expanded;
    int versions_tried;

    struct resolve *resolve;
    struct span document;
    struct gather *gather;
    struct cut *cut;
};

bool is_hub_api_path(const struct node *node, struct text rest)
{
    struct text name;
    if (!text_split(&rest, '/', &name) || !text_skip(&rest, TEXT("api/")))
        return false;
    const struct origin *origin = cache_origin(node->cache, name);
    return origin && origin->settings->kind == ORIGIN_HUB;
}

/* The question */

static bool is_yes(struct text value)
{
    return text_equals_nocase(value, TEXT("true")) || text_equals(value, TEXT("1"));
}

static bool take_parameter(struct call *call, struct text name, struct text value,
                           struct error *err)
{
    struct tree_question *question = &call->question;
    if (text_equals(name, TEXT("recursive")))
        question->is_recursive = is_yes(value);
    else if (text_equals(name, TEXT("expand")))
        call->is_expanded = is_yes(value);
    else if (text_equals(name, TEXT("cursor")))
        return text_to_u64(value, &question->skip) ||
               error_set(err, ERROR_INVALID, "the cursor is not one that nearshard gave out");
    else if (text_equals(name, TEXT("limit")))
        return (text_to_u64(value, &question->limit) && question->limit > 0 &&
                question->limit <= PAGE_ENTRIES) ||
               error_set(err, ERROR_INVALID, "the limit is from 1 to %d", PAGE_ENTRIES);
    return true;
}

static bool read_tree_question(struct call *call, struct error *err)
{
    struct text rest = call->request->query, name, value, *folder = &call->question.folder;
    enum flow flow;
    call->question.limit = PAGE_ENTRIES;
    while ((flow = route_next_parameter(call->request, &rest, &name, &value, err)) == FLOW_DATA)
        if (!take_parameter(call, name, value, err))
            return false;
    if (flow == FLOW_ERROR || !route_decode_path(call->request, call->name.path, folder, err))
        return false;
    folder->length -= text_ends_with(*folder, TEXT("/"));
    return true;
}

static bool read_paths(struct call *call, struct error *err)
{
    struct text rest = call->request->body, name, value;
    enum flow flow;
    size_t count = 0;
    if (text_skip(&(struct text){rest.data, rest.length}, TEXT("{")))
        return error_set(err, ERROR_INVALID, "send the paths as a form: paths=A&paths=B");
    while ((flow = route_next_parameter(call->request, &rest, &name, &value, err)) == FLOW_DATA) {
        if (!text_equals(name, TEXT("paths")))
            continue;
        if (++count > TREE_PATHS_MAX || value.length > OBJECT_PATH_MAX)
            return error_set(err, ERROR_LIMIT, "ask for at most %d paths of up to %d bytes",
                             TREE_PATHS_MAX, OBJECT_PATH_MAX);
        buffer_append_text(&call->paths, value);
        buffer_append(&call->paths, "", 1);
    }
    call->question =
        (struct tree_question){.paths = buffer_text(&call->paths), .limit = TREE_PATHS_MAX};
    return flow == FLOW_END && (!call->paths.failed || error_no_memory(err));
}

static bool read_question(struct call *call, struct text rest, struct error *err)
{
    struct text path;
    if (!route_target(call->node, call->request, rest, &call->origin, &path, err) ||
        !hub_name_parse(path, &call->name, err))
        return false;
    if (call->name.kind == HUB_TREE)
        return (call->request->method == METHOD_POST ? read_paths : read_tree_question)(call, err);
    call->name.query = call->request->query;
    if (call->name.kind == HUB_INFO && !call->name.revision.data)
        call->name.revision = TEXT("main");
    return true;
}

/* The answer */

static void advance(void *state);

static void drop_document(struct call *call)
{
    gather_close(call->gather);
    ref_release(call->document.owner);
    resolve_close(call->resolve);
    call->gather = NULL;
    call->document = (struct span){0};
    call->resolve = NULL;
}

static void close_call(void *state)
{
    struct call *call = state;
    drop_document(call);
    offload_close(call->cut ? &call->cut->offload : NULL);
    call->cut = NULL;
    buffer_free(&call->paths);
    call->paths = (struct buffer){0};
}

static enum flow find(struct call *call, struct hub_name name, struct error *err)
{
    if (!call->resolve) {
        struct resolve_options options = route_resolve_options(call->request, advance, call);
        struct buffer path = {0};
        hub_name_append(&path, &name);
        if (path.failed)
            error_no_memory(err);
        else
            call->resolve = resolve_open(call->origin, buffer_text(&path), &options, err);
        buffer_free(&path);
    }
    return call->resolve ? resolve_poll(call->resolve, err) : FLOW_ERROR;
}

static enum flow find_commit(struct call *call, struct error *err)
{
    struct text commit = call->name.revision;
    if (!hub_is_commit(commit)) {
        enum flow flow = find(call, hub_name_of_description(&call->name), err);
        if (flow != FLOW_END)
            return flow;
        commit = resolve_object(call->resolve)->headers[OBJECT_REPO_COMMIT];
    }
    text_copy(commit, call->commit, sizeof call->commit);
    call->name.revision = text_of(call->commit);
    drop_document(call);
    return hub_is_commit(call->name.revision) ||
                   error_set(err, ERROR_UPSTREAM, "the Hub names no commit for the revision")
               ? FLOW_END
               : FLOW_ERROR;
}

/* Each file's last commit is costly for the Hub, so it is asked for just what the client wants. */
static struct hub_name name_of_document(const struct call *call)
{
    struct hub_name name = call->name;
    if (name.kind == HUB_TREE && !call->is_expanded)
        return hub_name_of_tree(&name);
    if (name.kind == HUB_TREE)
        name.query =
            call->question.is_recursive ? TEXT("recursive=true&expand=true") : TEXT("expand=true");
    return name;
}

static bool start_reading(struct call *call, struct version *version, struct error *err)
{
    struct byte_range all = {0, version_size(version)};
    struct read_options options = {.wake = {call->request->loop, advance, call},
                                   .priority = PRIORITY_URGENT,
                                   .trace = &call->request->trace};
    if (all.length == 0 || all.length > HUB_DOCUMENT_MAX)
        return error_set(err, ERROR_UPSTREAM, "the Hub's reply is empty, or over 64 MiB");
    uint8_t *into = cache_alloc_span(call->node->cache, all.length, &call->document, err);
    call->gather = into ? gather_ranges(version, &all, 1, into, &options, err) : NULL;
    return call->gather != NULL;
}

static enum flow read_document(struct call *call, struct error *err)
{
    enum flow flow = find(call, name_of_document(call), err);
    if (flow != FLOW_END)
        return flow;
    if (!call->gather && !start_reading(call, resolve_object(call->resolve)->version, err))
        return FLOW_ERROR;
    return gather_poll(call->gather, err);
}

static bool produce_page(struct offload *offload, struct buffer *out, struct error *err)
{
    struct cut *cut = CONTAINER_OF(offload, struct cut, offload);
    struct text listing = {(const char *)cut->listing.data, cut->listing.length};
    return tree_page_write(listing, &cut->question, out, &cut->matches, err);
}

static void destroy_cut(struct offload *offload)
{
    struct cut *cut = CONTAINER_OF(offload, struct cut, offload);
    ref_release(cut->listing.owner);
    free(cut);
}

static bool start_cut(struct call *call, struct error *err)
{
    struct tree_question question = call->question;
    struct text *borrowed = question.paths.data ? &question.paths : &question.folder;
    struct cut *cut = calloc(1, sizeof *cut + borrowed->length);
    if (!cut)
        return error_no_memory(err);
    borrowed->data = memcpy(cut->texts, borrowed->data, borrowed->length);
    cut->question = question;
    cut->listing = span_take(&call->document, SIZE_MAX);
    cut->offload.produce = produce_page;
    cut->offload.destroy = destroy_cut;
    call->cut = cut;
    offload_start(&cut->offload, call->node, (struct wake){call->request->loop, advance, call},
                  cut->listing.length, PRIORITY_BULK);
    return true;
}

/* Clients follow it as it stands, token and all, so it must lead back here. */
static bool add_next_link(const struct call *call, struct error *err)
{
    struct request *request = call->request;
    const struct tree_question *question = &call->question;
    struct text host = request_header(request, TEXT("host"));
    struct text forwarded = request_header(request, TEXT("x-forwarded-proto"));
    bool is_secure = request_is_secure(request) || text_equals_nocase(forwarded, TEXT("https"));
    for (size_t i = 0; i < host.length; i++)
        if (strchr(" \"<>/\\@?#", host.data[i]))
            host.length = 0;
    if (host.length == 0)
        return error_set(err, ERROR_INVALID, "a listing of several pages needs a Host header");
    struct hub_name name = call->name;
    name.query = (struct text){0};
    struct buffer link = {0};
    buffer_printf(&link, "<%s://%.*s/%s/", is_secure ? "https" : "http", TEXT_ARGS(host),
                  call->origin->name.data);
    hub_name_append_target(&link, &name);
    buffer_printf(&link,
                  "?recursive=%s&expand=%s&limit=%" PRIu64 "&cursor=%" PRIu64 ">; rel=\"next\"",
                  question->is_recursive ? "true" : "false", call->is_expanded ? "true" : "false",
                  question->limit, question->skip + question->limit);
    reply_header(request, TEXT("link"), buffer_text(&link));
    bool ok = !link.failed || error_no_memory(err);
    buffer_free(&link);
    return ok;
}

static void send_json(struct call *call, struct span body)
{
    reply_header(call->request, TEXT("content-type"), TEXT("application/json; charset=utf-8"));
    reply_header(call->request, TEXT("cache-control"), TEXT("no-cache"));
    reply_cache_status(call->request, call->resolve, gather_tier(call->gather));
    reply_span(call->request, 200, body);
}

static enum flow send_page(struct call *call, struct error *err)
{
    const struct tree_question *question = &call->question;
    struct span page;
    enum flow flow = offload_poll(&call->cut->offload, &page, err);
    if (flow != FLOW_END)
        return flow;
    uint64_t matches = call->cut->matches;
    bool has_more = matches > question->skip && matches - question->skip > question->limit;
    if (matches == 0 && question->folder.length > 0) {
        struct denial absent;
        denial_set(&absent, 404, TEXT("EntryNotFound"), "%.*s does not exist on \"%s\"",
                   TEXT_ARGS(question->folder), call->commit);
        memcpy(absent.commit, call->commit, sizeof absent.commit);
        reply_denial_json(call->request, &absent);
    } else if (has_more && !add_next_link(call, err)) {
        flow = FLOW_ERROR;
    } else {
        send_json(call, span_take(&page, SIZE_MAX));
    }
    ref_release(page.owner);
    return flow;
}

static enum flow run_steps(struct call *call, struct error *err)
{
    bool is_tree = call->name.kind == HUB_TREE;
    enum flow flow = is_tree && !call->commit[0] ? find_commit(call, err) : FLOW_END;
    if (flow == FLOW_END && !call->cut)
        flow = read_document(call, err);
    if (flow != FLOW_END)
        return flow;
    if (is_tree)
        return call->cut || start_cut(call, err) ? send_page(call, err) : FLOW_ERROR;
    send_json(call, span_take(&call->document, SIZE_MAX));
    return FLOW_END;
}

static void fail(struct request *request, const struct error *err)
{
    struct denial denial;
    denial_from_read(&denial, err);
    reply_denial_json(request, &denial);
}

static void advance(void *state)
{
    struct call *call = state;
    struct error err;
    enum flow flow = run_steps(call, &err);
    while (flow == FLOW_ERROR && err.kind == ERROR_CHANGED &&
           ++call->versions_tried < VERSIONS_TRIED_MAX) {
        drop_document(call);
        flow = run_steps(call, &err);
    }
    if (flow == FLOW_ERROR)
        fail(call->request, &err);
    if (flow != FLOW_WAIT)
        close_call(call);
}

static void answer(struct node *node, struct request *request, struct text rest)
{
    struct error err;
    struct call *call = request_alloc(request, sizeof *call);
    if (!call) {
        error_no_memory(&err);
        fail(request, &err);
        return;
    }
    call->node = node;
    call->request = request;
    request_on_close(request, close_call, call);
    if (!read_question(call, rest, &err)) {
        fail(request, &err);
    } else if (call->name.kind == HUB_AUTH_CHECK) {
        reply_header(request, TEXT("cache-control"), TEXT("no-cache"));
        reply_send(request, 200, TEXT("OK"));
    } else {
        advance(call);
    }
}

/* What is not served */

static const char *find_word(struct text text, const char *word)
{
    return memmem(text.data, text.length, word, strlen(word));
}

/* paths-info is a POST that only reads, and is answered from the same listing as tree. Absent if
 * this is no such call. */
static struct text as_tree(struct request *request, struct text rest)
{
    const char *word = request->method == METHOD_POST ? find_word(rest, PATHS_INFO) : NULL;
    char *copy = word ? request_alloc(request, rest.length) : NULL;
    if (!copy)
        return (struct text){0};
    const char *after = word + strlen(PATHS_INFO);
    char *end = stpcpy(mempcpy(copy, rest.data, (size_t)(word - rest.data)), "/tree/");
    end = mempcpy(end, after, (size_t)(rest.data + rest.length - after));
    return (struct text){copy, (size_t)(end - copy)};
}

static void refuse(struct request *request, struct text rest, bool is_read)
{
    struct denial denial;
    if (!is_read)
        denial_set(&denial, 405, TEXT(""),
                   "nearshard is a read-only cache of the Hub; unset HF_ENDPOINT to write");
    else if (find_word(rest, "/xet-read-token/"))
        denial_set(&denial, 400, TEXT(""),
                   "nearshard does not serve Xet, but this client remembers a listing from the Hub "
                   "itself; set HF_HUB_DISABLE_XET=1");
    else
        denial_set(&denial, 404, TEXT(""),
                   "nearshard serves only the Hub's API for downloads: a repository's description, "
                   "tree, paths-info, refs and auth-check");
    if (!is_read)
        reply_header(request, TEXT("allow"), TEXT("GET, HEAD"));
    reply_header(request, TEXT("x-error-message"), text_of(denial.message));
    reply_end_problem(request, denial.status, denial.message);
}

void hub_api_route(struct node *node, struct request *request, struct text rest)
{
    bool is_read = request->method == METHOD_GET || request->method == METHOD_HEAD;
    struct text asked = is_read ? rest : as_tree(request, rest), path = asked, origin;
    struct hub_name name;
    struct error ignored;
    if (text_split(&path, '/', &origin) && hub_name_parse(path, &name, &ignored) &&
        (is_read || name.kind == HUB_TREE))
        hub_guard(node, request, asked, GUARDED_DOCUMENT, answer);
    else
        refuse(request, rest, is_read);
}
