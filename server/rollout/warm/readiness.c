/* The settings of pre-staging, and what /readyz waits for. */
#include "cache/origin/origin.h"
#include "server/rollout/keeper.h"
#include "server/rollout/warm/parts.h"

#define KEPT_WARM "keep-warm"

static bool check_target(const struct settings *settings, const char *target, struct error *err)
{
    struct text path = text_of(target);
    struct text name;
    text_split(&path, '/', &name);
    const struct origin_settings *origin = NULL;
    for (size_t i = 0; i < settings->origin.count; i++)
        if (text_equals(name, text_of(settings->origin.items[i].name)))
            origin = &settings->origin.items[i];
    if (!origin)
        return error_set(err, ERROR_INVALID, "write ORIGIN/PATH, with a name from --origin");
    bool is_prefix = path.length == 0 || text_ends_with(path, TEXT("/"));
    if (is_prefix && origin->kind == ORIGIN_HTTP)
        return error_set(err, ERROR_INVALID,
                         "plain HTTP cannot list a prefix; name the files or an index file");
    return path.length == 0 ||
           origin_check_path((struct text){path.data, path.length - is_prefix}, err);
}

static bool check_condition(const struct settings *settings, const char *condition,
                            struct error *err)
{
    struct text name = text_of(condition);
    if (text_skip(&name, TEXT("releases/")))
        return document_check_name(name, err);
    if (strcmp(condition, KEPT_WARM) != 0)
        return error_set(err, ERROR_INVALID, "write " KEPT_WARM " or releases/NAME");
    return settings->keep_warm.count > 0 ||
           error_set(err, ERROR_INVALID, "there is no --keep-warm to wait for");
}

bool jobs_check_settings(const struct settings *settings, struct error *err)
{
    for (size_t i = 0; i < settings->keep_warm.count; i++)
        if (!check_target(settings, settings->keep_warm.items[i], err))
            return error_wrap(err, "--keep-warm %s", settings->keep_warm.items[i]);
    for (size_t i = 0; i < settings->ready_after.count; i++)
        if (!check_condition(settings, settings->ready_after.items[i], err))
            return error_wrap(err, "--ready-after %s", settings->ready_after.items[i]);
    return settings->keep_warm.count + settings->ready_after.count == 0 ||
           settings->disk.count > 0 ||
           error_set(err, ERROR_INVALID, "--keep-warm and --ready-after need a --disk");
}

static bool holds_share(struct node *node, const struct document *document)
{
    return document && document->plan && keeper_holds(node->keeper, &document->plan->terms.id);
}

static bool has_release(struct node *node, struct text name)
{
    struct document *release = registry_resolve(node->registry, name);
    bool has = holds_share(node, release) && release->is_complete;
    document_release(release);
    return has;
}

const char *readiness_awaited(struct node *node, const struct documents *documents)
{
    const struct string_list *conditions = &node->settings->ready_after;
    const struct string_list *targets = &node->settings->keep_warm;
    for (size_t i = 0; i < conditions->count; i++) {
        struct text name = text_of(conditions->items[i]);
        bool is_release = text_skip(&name, TEXT("releases/"));
        if (is_release && !has_release(node, name))
            return conditions->items[i];
        for (size_t j = 0; !is_release && j < targets->count; j++)
            if (!holds_share(node, job_serving(documents, targets->items[j])))
                return targets->items[j];
    }
    return NULL;
}
