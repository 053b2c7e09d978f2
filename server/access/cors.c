#include "server/access/cors.h"

#include "cache/cache.h"
#include "cache/origin/origin.h"
#include "server/rollout/plan.h"
#include "server/rollout/registry.h"

#define PREFLIGHT_LIFETIME "3600"

/* From the strictest. */
enum verdict {
    CORS_OFF,
    CORS_OTHER_SITES,
    CORS_THIS_SITE,
    CORS_ANY_SITE,
};

static bool is_site(const char *text)
{
    const char *host = strstr(text, "://");
    return strcmp(text, "*") == 0 ||
           (host && host > text && host[3] && !strpbrk(host + 3, "/*?#@, "));
}

bool cors_check_settings(const struct settings *settings, struct error *err)
{
    for (size_t i = 0; i < settings->origin.count; i++) {
        const struct origin_settings *origin = &settings->origin.items[i];
        for (size_t j = 0; j < origin->cors_site.count; j++)
            if (!is_site(origin->cors_site.items[j]))
                return error_set(err, ERROR_INVALID,
                                 "--origin-cors-site: %s: '%s' is neither * nor one site, such as "
                                 "https://app.example, with no path or final slash",
                                 origin->name, origin->cors_site.items[j]);
    }
    return true;
}

bool cors_is_used(const struct settings *settings)
{
    for (size_t i = 0; i < settings->origin.count; i++)
        if (settings->origin.items[i].cors_site.count > 0)
            return true;
    return false;
}

static enum verdict judge_origin(const struct origin *origin, struct text site)
{
    if (!origin || origin->settings->cors_site.count == 0)
        return CORS_OFF;
    const struct string_list *sites = &origin->settings->cors_site;
    enum verdict verdict = CORS_OTHER_SITES;
    for (size_t i = 0; i < sites->count; i++) {
        if (strcmp(sites->items[i], "*") == 0)
            return CORS_ANY_SITE;
        if (text_equals_nocase(text_of(sites->items[i]), site))
            verdict = CORS_THIS_SITE;
    }
    return verdict;
}

static enum verdict judge_release(struct node *node, struct text name, struct text site)
{
    struct document *release = registry_resolve(node->registry, name);
    enum verdict verdict = release && release->source_count > 0 ? CORS_ANY_SITE : CORS_OFF;
    for (size_t i = 0; release && i < release->source_count; i++) {
        const struct object *object = release->sources[i]->object;
        enum verdict own = judge_origin(object ? version_origin(object->version) : NULL, site);
        verdict = own < verdict ? own : verdict;
    }
    document_release(release);
    return verdict;
}

static bool answer_preflight(struct request *request)
{
    if (!text_equals(request->method_name, TEXT("OPTIONS")) ||
        !request_header(request, TEXT("access-control-request-method")).data)
        return false;
    struct text headers = request_header(request, TEXT("access-control-request-headers"));
    if (headers.length > 0)
        reply_header(request, TEXT("access-control-allow-headers"), headers);
    reply_header(request, TEXT("access-control-allow-methods"), TEXT("GET, HEAD, POST"));
    reply_header(request, TEXT("access-control-max-age"), TEXT(PREFLIGHT_LIFETIME));
    reply_header(request, TEXT("vary"), TEXT("Access-Control-Request-Headers"));
    reply_send(request, 204, TEXT(""));
    return true;
}

bool cors_apply(struct node *node, struct request *request, struct text target, bool names_release)
{
    struct text site = request_header(request, TEXT("origin"));
    struct text name = TEXT("");
    names_release = names_release || text_skip(&target, TEXT("releases/"));
    text_split(&target, '/', &name);
    enum verdict verdict = names_release ? judge_release(node, name, site)
                                         : judge_origin(cache_origin(node->cache, name), site);
    /* A cache before the node keeps one reply for all, so these go to requests from no site too. */
    if (verdict == CORS_OTHER_SITES || verdict == CORS_THIS_SITE)
        reply_header(request, TEXT("vary"), TEXT("Origin"));
    if (verdict >= CORS_THIS_SITE) {
        reply_header(request, TEXT("access-control-allow-origin"),
                     verdict == CORS_ANY_SITE ? TEXT("*") : site);
        reply_header(request, TEXT("access-control-expose-headers"), TEXT("*"));
    }
    reply_keep_headers(request);
    return verdict >= CORS_THIS_SITE && answer_preflight(request);
}
