#include "server/routes/router.h"

#include "cache/cache.h"
#include "server/access/access.h"
#include "server/access/cors.h"
#include "server/admin/routes.h"
#include "server/cluster/routes.h"
#include "server/hub/api.h"
#include "server/hub/guard.h"
#include "server/peer/routes.h"
#include "server/routes/health.h"
#include "server/routes/metrics.h"
#include "server/routes/object.h"
#include "server/routes/resolve_release.h"
#include "server/routes/rows.h"
#include "server/routes/s3_error.h"
#include "server/routes/tensors.h"
#include "server/status/page.h"

enum route_flag {
    ON_DATA = 1 << 0,
    ON_ADMIN = 1 << 1,
    READS = 1 << 2, /* GET and HEAD */
    POSTS = 1 << 3,
    S3_ERRORS = 1 << 4,
    /* On the admin listener, every route without one of these needs the admin token. */
    NO_TOKEN = 1 << 5,
    METRICS_TOKEN = 1 << 6,
    FOR_PAGES = 1 << 7, /* It names an origin or a release, which may allow CORS. */
    FOR_PEERS = 1 << 8,
};

struct route {
    struct text path; /* A prefix if it ends in '/'. */
    unsigned flags;
    route_handler *handler; /* NULL where nothing is served. */
};

#define PATH(literal)                \
    {                                \
        literal, sizeof(literal) - 1 \
    }

/* The first match wins, and the last row matches all. */
static const struct route routes[] = {
    {PATH("/v1/peer/health"), ON_DATA | POSTS | FOR_PEERS, route_peer_health},
    {PATH("/v1/peer/look-up"), ON_DATA | POSTS | FOR_PEERS, route_peer_look_up},
    {PATH("/v1/peer/read"), ON_DATA | POSTS | FOR_PEERS, route_peer_read},
    {PATH("/v1/peer/pull"), ON_DATA | POSTS | FOR_PEERS, route_peer_pull},
    {PATH(OPERATION_PEER_PATH), ON_DATA | POSTS | FOR_PEERS, route_peer_operation},
    {PATH("/v1/ring"), ON_DATA | ON_ADMIN | READS, route_ring},
    {PATH("/v1/ring/"), ON_DATA | ON_ADMIN | READS, route_ring},
    {PATH("/v1/resolve/"), ON_DATA | ON_ADMIN | READS | FOR_PAGES, resolve_release_route},
    {PATH("/v1/rows/"), ON_DATA | READS | POSTS | FOR_PAGES, rows_route},
    {PATH("/v1/tensors/"), ON_DATA | READS | FOR_PAGES, tensors_route},
    {PATH("/v1/"), ON_ADMIN | READS | POSTS, route_operation},
    {PATH("/v1/"), ON_DATA | ON_ADMIN, NULL},
    {PATH("/healthz"), ON_DATA | ON_ADMIN | READS | NO_TOKEN, healthz_route},
    {PATH("/readyz"), ON_DATA | ON_ADMIN | READS | NO_TOKEN, readyz_route},
    {PATH("/metrics"), ON_ADMIN | READS | METRICS_TOKEN, metrics_route},
    {PATH("/"), ON_DATA | READS | S3_ERRORS | FOR_PAGES, object_route},
};

/* Apart, because on a data listener this path is the list of buckets. */
static const struct route status_page = {PATH("/"), ON_ADMIN | READS | NO_TOKEN, status_page_route};

static bool matches(const struct route *route, struct text path)
{
    size_t length = route->path.length;
    bool is_prefix = route->path.data[length - 1] == '/';
    return (is_prefix ? path.length >= length : path.length == length) &&
           memcmp(path.data, route->path.data, length) == 0 &&
           (route->handler != route_operation || is_operation_path(path));
}

static const struct route *find_route(struct text path, struct text *rest)
{
    const struct route *route = routes;
    while (route < routes + COUNT_OF(routes) - 1 && !matches(route, path))
        route++;
    *rest = path;
    text_skip(rest, route->path);
    return route;
}

static void end_refusal(struct request *request, const struct route *route, int status,
                        const char *why)
{
    if (route->flags & S3_ERRORS)
        reply_end_s3_error(request, status, NULL, why);
    else
        reply_end_problem(request, status, why);
}

static bool allows(const struct route *route, enum method method)
{
    return method != METHOD_OTHER && (route->flags & (method == METHOD_POST ? POSTS : READS));
}

static void refuse_method(struct request *request, const struct route *route)
{
    const char *allowed = !(route->flags & POSTS) ? "GET, HEAD"
                          : route->flags & READS  ? "GET, HEAD, POST"
                                                  : "POST";
    struct error why;
    error_set(&why, ERROR_INVALID, "this route takes only %s%s", allowed,
              route->flags & S3_ERRORS ? ": nearshard is read-only, so write to the origin itself"
                                       : "");
    reply_header(request, TEXT("allow"), text_of(allowed));
    end_refusal(request, route, 405, why.message);
}

static bool has_been_here(const struct node *node, const struct request *request)
{
    return cache_is_in_via(node->cache, request_header(request, TEXT("via")));
}

static void refuse_loop(struct request *request, const struct route *route)
{
    const char *why = "the request has passed through this node already; check that no origin or "
                      "mirror leads back to it";
    reply_begin_error(request, 508, why);
    end_refusal(request, route, 508, why);
}

static bool may_administer(const struct node *node, struct request *request,
                           const struct route *route, struct error *err)
{
    enum admin_need need = route->flags & NO_TOKEN        ? ADMIN_NEEDS_NO_TOKEN
                           : route->flags & METRICS_TOKEN ? ADMIN_NEEDS_METRICS_TOKEN
                                                          : ADMIN_NEEDS_TOKEN;
    return access_admit_admin(node->access, request, need, err);
}

/* A route that is missing here cannot read a hub's files at all. */
static void call_handler(struct node *node, struct request *request, const struct route *route,
                         struct text rest)
{
    route_handler *handler = route->handler;
    if (!node->entitlements || request_is_admin(request) ||
        !(route->flags & FOR_PAGES || handler == route_ring))
        handler(node, request, rest);
    else
        hub_guard(node, request, rest,
                  handler == object_route            ? GUARDED_OBJECT
                  : handler == resolve_release_route ? GUARDED_RELEASE
                                                     : GUARDED_TABLE,
                  handler);
}

static enum route_kind kind_of(const struct route *route, bool is_admin)
{
    if (is_admin)
        return ROUTE_ADMIN;
    if (route->flags & FOR_PEERS)
        return ROUTE_PEER;
    return route->handler == object_route    ? ROUTE_OBJECT
           : route->handler == rows_route    ? ROUTE_ROWS
           : route->handler == tensors_route ? ROUTE_TENSORS
                                             : ROUTE_OTHER;
}

void router_dispatch(void *context, struct request *request, enum listener_kind listener)
{
    struct text rest;
    const struct route *route = find_route(request->path, &rest);
    bool is_admin = listener == LISTENER_ADMIN;
    if (is_admin && text_equals(request->path, status_page.path))
        route = &status_page;
    struct node *node = context;
    request->route = kind_of(route, is_admin);
    if (node->uses_cors && !is_admin && (route->flags & FOR_PAGES) &&
        cors_apply(node, request, rest, route->handler == resolve_release_route))
        return;
    struct error err;
    if (is_admin && !may_administer(context, request, route, &err))
        reply_problem(request, &err);
    else if (!route->handler)
        reply_problem_status(request, 404,
                             "there is no such route; try /v1/rows/ORIGIN/PATH or "
                             "/v1/tensors/ORIGIN/PATH");
    else if (!(route->flags & (is_admin ? ON_ADMIN : ON_DATA)))
        reply_problem_status(
            request, 404,
            is_admin
                ? "this is the admin listener, which has a status page at /, /metrics, /healthz "
                  "and /readyz; data is served at --listen"
                : "this route is on the admin listener; see --admin-listen");
    else if (has_been_here(context, request))
        refuse_loop(request, route);
    else if (node->entitlements && route->handler == object_route && is_hub_api_path(node, rest))
        hub_api_route(node, request, rest);
    else if (!allows(route, request->method))
        refuse_method(request, route);
    else
        call_handler(node, request, route, rest);
}
