#include "server/hub/guard.h"

#include "base/metrics.h"
#include "base/secret.h"
#include "cache/cache.h"
#include "cache/origin/origin.h"
#include "server/access/tokens.h"
#include "server/hub/clearance.h"
#include "server/hub/entitlements.h"
#include "server/rollout/release.h"
#include "server/routes/s3_error.h"

struct guard {
    struct node *node;
    struct request *request;
    enum guarded kind;
    struct wake wake;
    struct text rest; /* These three only before a route. */
    route_handler *handler;
    const struct settings *settings;

    /* For one repository at a time. */
    struct clearance *current;
    enum {
        STEP_BEGIN,
        STEP_IS_PUBLIC,
        STEP_IS_ENTITLED,
    } step;
    struct resolve *openness;
    struct entitlement entitlement;
};

/* What the request names. Whatever is malformed or unknown is left for the route to report. */

static bool want_sources(struct request *request, const struct document *release)
{
    for (size_t i = 0; release && i < release->source_count; i++) {
        const struct plan_file *file = release->sources[i];
        struct origin *origin = file->object ? version_origin(file->object->version) : NULL;
        /* A hub that is no longer in the settings is shown nobody's token. */
        if (origin && !origin->is_retired && !clearance_want(request, origin, file->origin_path))
            return false;
    }
    return true;
}

static bool want_release(struct guard *guard, struct text name)
{
    struct document *release = registry_resolve(guard->node->registry, name);
    bool ok = want_sources(guard->request, release);
    document_release(release);
    return ok;
}

/* A NULL origin stands for the releases. */
static bool want_listed(struct guard *guard, struct origin *origin)
{
    struct text rest = guard->request->query, name, prefix;
    struct error ignored;
    bool ok = true;
    while (ok &&
           route_next_parameter(guard->request, &rest, &name, &prefix, &ignored) == FLOW_DATA) {
        if (!text_equals(name, TEXT("prefix")))
            continue;
        if (origin)
            ok = clearance_want(guard->request, origin, prefix);
        else if (text_split(&prefix, '/', &name) && prefix.data)
            ok = want_release(guard, name);
    }
    return ok;
}

static bool want_named(struct guard *guard, struct request *request)
{
    struct text rest = guard->rest, first = TEXT(""), path;
    struct error ignored;
    if (guard->kind == GUARDED_RELEASE)
        return !route_decode_path(request, rest, &first, &ignored) || want_release(guard, first);
    text_split(&rest, '/', &first);
    if (!route_decode_path(request, first, &first, &ignored))
        return true;
    struct origin *origin = cache_origin(guard->node->cache, first);
    if (origin ? !hub_decides_access(origin->settings) : !text_equals(first, TEXT("releases")))
        return true;
    if (rest.length == 0)
        return want_listed(guard, origin);
    if (origin)
        return !hub_decode_path(request, rest, &path, &ignored) ||
               clearance_want(request, origin, path);
    text_split(&rest, '/', &first);
    return !route_decode_path(request, first, &first, &ignored) || want_release(guard, first);
}

/* Judging */

static void leave_repository(void *state)
{
    struct guard *guard = state;
    resolve_close(guard->openness);
    entitlement_close(&guard->entitlement);
    guard->openness = NULL;
    guard->step = STEP_BEGIN;
}

static void begin(struct guard *guard)
{
    struct text token = bearer_token(request_header(guard->request, TEXT("authorization")));
    struct error ignored;
    bool has_token = token.data && token_check(token, &ignored);
    guard->entitlement = (struct entitlement){.table = guard->node->entitlements,
                                              .hub = guard->current->origin->settings,
                                              .name = guard->current->name,
                                              .token = has_token ? token : (struct text){0},
                                              .wake = guard->wake,
                                              .trace = &guard->request->trace};
    guard->step =
        has_token && entitlement_is_known(&guard->entitlement) ? STEP_IS_ENTITLED : STEP_IS_PUBLIC;
}

/* The origin asks this without credentials, and keeps a yes like any object. */
static enum flow poll_openness(struct guard *guard, struct error *err)
{
    if (!guard->openness) {
        const struct hub_name *name = &guard->current->name;
        struct resolve_options options =
            route_resolve_options(guard->request, guard->wake.call, guard->wake.state);
        struct buffer path = {0};
        hub_name_append(&path, &(struct hub_name){.kind = HUB_AUTH_CHECK,
                                                  .type = name->type,
                                                  .repository = name->repository});
        if (path.failed)
            error_no_memory(err);
        else
            guard->openness =
                resolve_open(guard->current->origin, buffer_text(&path), &options, err);
        buffer_free(&path);
    }
    return guard->openness ? resolve_poll(guard->openness, err) : FLOW_ERROR;
}

static enum flow judge(struct guard *guard, struct denial *denial)
{
    if (guard->step == STEP_BEGIN)
        begin(guard);
    if (guard->step == STEP_IS_PUBLIC) {
        struct error err;
        enum flow flow = poll_openness(guard, &err);
        if (flow != FLOW_ERROR)
            return flow;
        reply_make_private(guard->request);
        bool is_refusal = denial_from_error(denial, &err);
        /* Clients read the Hub's bare 401 in this way, but only at the root of a host. */
        if (is_refusal && denial->status == 401 && !denial->code[0])
            text_copy(TEXT("RepoNotFound"), denial->code, sizeof denial->code);
        if (!is_refusal || !guard->entitlement.token.data)
            return FLOW_ERROR;
        guard->step = STEP_IS_ENTITLED;
    }
    reply_make_private(guard->request);
    return entitlement_poll(&guard->entitlement, denial);
}

static void refuse(const struct guard *guard, const struct denial *denial)
{
    metric_add(METRIC_DENIALS_DATA, denial->status < 500);
    if (guard->kind == GUARDED_DOCUMENT) {
        reply_denial_json(guard->request, denial);
        return;
    }
    reply_begin_denial(guard->request, denial);
    if (guard->kind == GUARDED_OBJECT)
        reply_end_s3_error(guard->request, denial->status, NULL, denial->message);
    else
        reply_end_problem(guard->request, denial->status, denial->message);
}

struct guard *guard_open(struct node *node, struct request *request, enum guarded kind,
                         struct wake wake)
{
    struct guard *guard = request_alloc(request, sizeof *guard);
    if (guard)
        *guard = (struct guard){node, request, kind, wake, .current = request->clearances};
    return guard;
}

enum flow guard_poll(struct guard *guard)
{
    for (; guard->current; guard->current = guard->current->next) {
        struct denial denial;
        enum flow flow = judge(guard, &denial);
        if (flow == FLOW_WAIT)
            return flow;
        leave_repository(guard);
        if (flow == FLOW_ERROR) {
            refuse(guard, &denial);
            return flow;
        }
        guard->current->is_granted = true;
    }
    return FLOW_END;
}

void guard_close(struct guard *guard)
{
    if (guard)
        leave_repository(guard);
}

static void advance(void *state)
{
    struct guard *guard = state;
    if (guard_poll(guard) != FLOW_END)
        return;
    if (guard->settings == guard->node->settings) {
        guard->handler(guard->node, guard->request, guard->rest);
        return;
    }
    /* After a reload, the request may name another hub than the one that has answered. */
    guard->request->clearances = NULL;
    hub_guard(guard->node, guard->request, guard->rest, guard->kind, guard->handler);
}

void hub_guard(struct node *node, struct request *request, struct text rest, enum guarded kind,
               route_handler *handler)
{
    struct guard start = {
        node, request, kind, .rest = rest, .handler = handler, .settings = node->settings};
    bool ok = want_named(&start, request);
    if (ok && !request->clearances) {
        handler(node, request, rest);
        return;
    }
    struct guard *guard = ok ? request_alloc(request, sizeof *guard) : NULL;
    if (!guard) {
        refuse(&start, &(struct denial){.status = 503, .message = "out of memory"});
        return;
    }
    *guard = start;
    guard->wake = (struct wake){request->loop, advance, guard};
    guard->current = request->clearances;
    request_on_close(request, leave_repository, guard);
    advance(guard);
}
