#include "server/routes/route.h"

#include <jansson.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/json_text.h"
#include "base/json_tree.h"
#include "base/log.h"
#include "cache/cache.h"
#include "cache/origin/origin.h"
#include "server/access/access.h"
#include "server/access/tokens.h"
#include "server/hub/clearance.h"
#include "server/routes/conditions.h"
#include "server/status/hottest.h"

static bool decode(struct request *request, struct text text, bool plus_is_space,
                   struct text *decoded, struct error *err)
{
    *decoded = text.data ? text : TEXT("");
    if (!memchr(decoded->data, '%', text.length) &&
        !(plus_is_space && memchr(decoded->data, '+', text.length)))
        return true;
    char *copy = request_alloc(request, text.length);
    if (!copy)
        return error_no_memory(err);
    for (size_t i = 0; i < text.length; i++)
        copy[i] = (char)(plus_is_space && decoded->data[i] == '+' ? ' ' : decoded->data[i]);
    return text_percent_decode((struct text){copy, text.length}, copy, decoded) ||
           error_set(err, ERROR_INVALID,
                     "the URL has a '%%' without two hex digits after it; write '%%' as %%25");
}

bool route_decode_path(struct request *request, struct text text, struct text *decoded,
                       struct error *err)
{
    return decode(request, text, false, decoded, err);
}

bool route_target(struct node *node, struct request *request, struct text rest,
                  struct origin **origin, struct text *path, struct error *err)
{
    struct text name = TEXT("");
    text_split(&rest, '/', &name);
    if (!decode(request, name, false, &name, err))
        return false;
    *origin = cache_origin(node->cache, name);
    if (!*origin)
        return error_set(err, ERROR_NOT_FOUND,
                         "there is no origin named '%.*s'; a path is ORIGIN/PATH, with a name "
                         "that the node was given as --origin NAME=URL",
                         (int)min_u64(name.length, 100), name.data);
    if (!access_admit(node->access, request, *origin, err))
        return false;
    if ((*origin)->settings->kind != ORIGIN_HUB)
        return decode(request, rest, false, path, err);
    return hub_decode_path(request, rest, path, err) &&
           clearance_check(request, *origin, *path, err);
}

enum flow route_next_parameter(struct request *request, struct text *rest, struct text *name,
                               struct text *value, struct error *err)
{
    for (struct text pair; text_split(rest, '&', &pair);) {
        if (pair.length == 0)
            continue;
        text_split(&pair, '=', name);
        return decode(request, *name, true, name, err) && decode(request, pair, true, value, err)
                   ? FLOW_DATA
                   : FLOW_ERROR;
    }
    return FLOW_END;
}

struct resolve_options route_resolve_options(struct request *request, void (*wake)(void *),
                                             void *state)
{
    struct text cache_control = request_header(request, TEXT("cache-control"));
    return (struct resolve_options){
        .wake = {request->loop, wake, state},
        .reach = REACH_ANYWHERE,
        .age_limit = cache_control.data ? freshness_request_limit(cache_control) : INT64_MAX,
        .via = request_header(request, TEXT("via")),
        .trace = &request->trace,
    };
}

int route_precondition(const struct request *request, struct text etag, struct text last_modified)
{
    struct conditions conditions = {
        .if_match = request_header(request, TEXT("if-match")),
        .if_unmodified_since = request_header(request, TEXT("if-unmodified-since")),
        .if_none_match = request_header(request, TEXT("if-none-match")),
        .if_modified_since = request_header(request, TEXT("if-modified-since")),
        .is_get_or_head = request->method == METHOD_GET || request->method == METHOD_HEAD,
    };
    return conditions_evaluate(&conditions, etag, last_modified);
}

enum flow route_await_size(struct version *version, struct reader **reader,
                           const struct read_options *options, struct error *err)
{
    while (version_size(version) == SIZE_UNKNOWN) {
        if (!*reader)
            *reader = reader_open(version, 0, SIZE_UNKNOWN, options, err);
        struct span unwanted;
        enum flow flow = *reader ? reader_next(*reader, BLOCK_SIZE, &unwanted, err) : FLOW_ERROR;
        if (flow != FLOW_DATA)
            return flow;
        ref_release(unwanted.owner);
    }
    return FLOW_END;
}

void reply_note_object(struct request *request, const struct object *object)
{
    reply_note_source(request, version_origin(object->version)->name, object->path,
                      object->headers[OBJECT_ETAG]);
}

void reply_cache_status(struct request *request, const struct resolve *resolve, enum tier tier)
{
    static const char *const tier_names[] = {"ram", "disk", "peer", "origin"};
    const struct freshness *freshness = &resolve_object(resolve)->freshness;
    enum resolution resolution = resolve_resolution(resolve);
    int64_t age = freshness_age(freshness, clock_wall_ms());
    char digits[20];
    /* A lifetime from the settings counts from now: this copy may be older than all of it. */
    bool is_renewed = version_origin(resolve_object(resolve)->version)->settings->cache_control;
    reply_header(request, TEXT("age"),
                 text_from_u64(is_renewed ? 0 : (uint64_t)age / SECOND_MS, digits));
    reply_note_object(request, resolve_object(resolve));

    if (resolution == RESOLVED_FETCHED && tier < resolve_tier(resolve))
        tier = resolve_tier(resolve);
    hottest_note(resolve_object(resolve), reply_is_private(request));
    request->has_tier = true;
    request->tier = resolution == RESOLVED_REVALIDATED && tier < resolve_tier(resolve)
                        ? resolve_tier(resolve)
                        : tier;
    char status[96];
    char *at = text_put(status, resolution == RESOLVED_FETCHED ? TEXT("nearshard; fwd=uri-miss")
                                : resolution == RESOLVED_REVALIDATED ? TEXT("nearshard; fwd=stale")
                                : tier >= TIER_PEER ? TEXT("nearshard; fwd=partial")
                                                    : TEXT("nearshard; hit"));
    if (resolution == RESOLVED_STALE) {
        uint64_t overdue = age > freshness->lifetime ? (uint64_t)(age - freshness->lifetime) : 0;
        at =
            text_put(text_put(at, TEXT("; ttl=-")), text_from_u64(overdue / SECOND_MS + 1, digits));
    }
    at = text_put(text_put(at, TEXT("; detail=")), text_of(tier_names[tier]));
    reply_header(request, TEXT("cache-status"), (struct text){status, (size_t)(at - status)});
}

int route_error_status(const struct error *err)
{
    static const int statuses[] = {
        [ERROR_NONE] = 500,      [ERROR_INVALID] = 400,         [ERROR_FORBIDDEN] = 403,
        [ERROR_NOT_FOUND] = 404, [ERROR_CHANGED] = 412,         [ERROR_LIMIT] = 413,
        [ERROR_DAMAGED] = 422,   [ERROR_UPSTREAM] = 502,        [ERROR_TIMEOUT] = 504,
        [ERROR_LOOP] = 508,      [ERROR_OVERLOAD] = 503,        [ERROR_CANCELLED] = 503,
        [ERROR_SYSTEM] = 500,    [ERROR_UNAUTHENTICATED] = 401,
    };
    return statuses[err->kind];
}

void reply_begin_error(struct request *request, int status, const char *cause)
{
    reply_clear_headers(request);
    if (status == 401)
        reply_header(request, TEXT("www-authenticate"),
                     bearer_token(request_header(request, TEXT("authorization"))).data
                         ? TEXT("Bearer realm=\"nearshard\", error=\"invalid_token\"")
                         : TEXT("Bearer realm=\"nearshard\""));
    if (status == 503)
        reply_header(request, TEXT("retry-after"), TEXT("1"));
    if (status >= 500)
        log_for(&request->trace, LOG_WARN, "%d for %.*s: %s", status,
                (int)min_u64(request->path.length, 1000), request->path.data, cause);
}

void reply_problem(struct request *request, const struct error *err)
{
    reply_problem_status(request, route_error_status(err), err->message);
}

void reply_problem_status(struct request *request, int status, const char *detail)
{
    reply_begin_error(request, status, detail);
    reply_end_problem(request, status, detail);
}

/* Takes over the value's reference. */
static void send_json(struct request *request, int status, struct text type, json_t *value)
{
    char *body = value ? json_tree_dump(value, JSON_COMPACT | JSON_ENCODE_ANY) : NULL;
    json_decref(value);
    if (!body) {
        reply_begin_error(request, 503, "out of memory");
        reply_send(request, 503, TEXT(""));
        return;
    }
    reply_header(request, TEXT("content-type"), type);
    size_t length = strlen(body);
    body[length] = '\n';
    reply_send(request, status, (struct text){body, length + 1});
    free(body);
}

void reply_end_problem(struct request *request, int status, const char *detail)
{
    send_json(request, status, TEXT("application/problem+json"),
              json_pack("{ss ss si so}", "type", "about:blank", "title", status_reason(status),
                        "status", status, "detail", json_from_text(text_of(detail))));
}

void reply_json(struct request *request, int status, json_t *value)
{
    send_json(request, status, TEXT("application/json"), value);
}
