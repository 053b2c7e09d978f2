/* POST /v1/purge: gives an object or a prefix a new generation on every member. */
#include "base/json_text.h"
#include "base/log.h"
#include "cache/cache.h"
#include "cache/origin/origin.h"
#include "cache/purges.h"
#include "server/admin/operation.h"

json_t *purge_latest(struct node *node, json_t *arguments, struct error *err)
{
    (void)arguments;
    (void)err;
    return json_pack("{sI}", "generation", (json_int_t)purges_latest(cache_purges(node->cache)));
}

json_t *purge_here(struct node *node, json_t *arguments, struct error *err)
{
    struct purges *purges = cache_purges(node->cache);
    if (!purges_merge(purges, arguments, err))
        return NULL;
    if (purges_save(purges, err))
        return json_object();
    error_wrap(err, "it has purged, but may forget that in a restart");
    return NULL;
}

static bool check_target(const struct node *node, struct text target, struct error *err)
{
    struct text path = target, origin;
    text_split(&path, '/', &origin);
    if (!path.data || origin.length == 0 || text_ends_with(origin, TEXT(":")))
        return error_set(err, ERROR_INVALID,
                         "name an object as ORIGIN/PATH, or a prefix with a final slash, such as "
                         "ORIGIN/ for a whole origin");
    if (!cache_origin(node->cache, origin))
        return error_set(err, ERROR_NOT_FOUND,
                         "there is no origin named '%.*s'; use a name that the node was given as "
                         "--origin NAME=URL. Releases cannot be purged",
                         (int)min_u64(origin.length, 100), origin.data);
    if (text_ends_with(path, TEXT("/*")) || text_equals(path, TEXT("*")))
        return error_set(err, ERROR_INVALID,
                         "there are no wildcards: end with the slash to purge a prefix");
    if (path.length == 0)
        return true;
    path.length -= path.length > 1 && text_ends_with(path, TEXT("/"));
    return origin_check_path(path, err);
}

/* Above that of every purge that a member within reach knows. The clock orders it against the rest.
 * 0 on failure. */
static uint64_t choose_generation(struct node *node, struct error *err)
{
    struct outcomes *outcomes = operation_call_all(node, purge_latest, NULL, err);
    uint64_t generation = outcomes ? (uint64_t)clock_wall_ms() : 0;
    for (size_t i = 0; outcomes && i < outcomes->count; i++) {
        json_t *latest = json_object_get(outcomes->items[i].result, "generation");
        generation = max_u64(generation, (uint64_t)json_integer_value(latest) + 1);
    }
    outcomes_free(outcomes);
    return generation;
}

static json_t *describe_miss(const struct outcome *outcome)
{
    return json_pack("{ss so}", "node", outcome->id, "error",
                     json_from_text(text_of(outcome->failure.message)));
}

static json_t *report(const char *target, uint64_t generation, const struct outcomes *outcomes)
{
    json_t *reached = json_array(), *missed = json_array();
    bool ok = true;
    for (size_t i = 0; ok && i < outcomes->count; i++) {
        const struct outcome *outcome = &outcomes->items[i];
        ok = (outcome->result ? json_array_append_new(reached, json_string(outcome->id))
                              : json_array_append_new(missed, describe_miss(outcome))) == 0;
    }
    log_info("purged %s on %zu of %zu nodes", target, json_array_size(reached), outcomes->count);
    return json_pack("{ss sI so so}", "target", ok ? target : NULL, "generation",
                     (json_int_t)generation, "reached", reached, "missed", missed);
}

json_t *purge_everywhere(struct node *node, json_t *arguments, struct error *err)
{
    const char *target;
    if (!operation_unpack(arguments, err, "{ss!}", "target", &target))
        return NULL;
    target += target[0] == '/';
    struct text name = text_of(target);
    uint64_t generation = check_target(node, name, err) ? choose_generation(node, err) : 0;
    json_t *purge =
        generation ? purge_to_json(name, text_ends_with(name, TEXT("/")), generation) : NULL;
    struct outcomes *outcomes = purge ? operation_call_all(node, purge_here, purge, err) : NULL;
    json_t *result = outcomes ? report(target, generation, outcomes) : NULL;
    outcomes_free(outcomes);
    json_decref(purge);
    return result;
}
