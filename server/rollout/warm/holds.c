/* Which version of a kept-warm name this node serves: that of the last job that was done. */
#include "base/clock.h"
#include "base/hub_name.h"
#include "cache/catalog.h"
#include "config/settings.h"
#include "server/rollout/warm/parts.h"

static const char *served_target(const struct documents *documents, const struct document *job)
{
    const char *target = job_string(job, "keep_warm");
    return target && job->plan && job_serving(documents, target) == job ? target : NULL;
}

/* Whether a repository is public stays the Hub's to say. */
static bool may_be_held(const struct plan_file *file)
{
    struct hub_name name;
    struct error ignored;
    return !file->is_aside ||
           (hub_name_parse(file->origin_path, &name, &ignored) && name.kind != HUB_AUTH_CHECK);
}

/* Its age starts anew, so that caches further on are not told that it is stale. */
static void hold_plan(const struct plan *plan, bool replaces)
{
    for (size_t i = 0; i < plan->held_count; i++) {
        const struct object *frozen = plan->files[i].object;
        if (!frozen || !may_be_held(&plan->files[i]))
            continue;
        struct freshness freshness = frozen->freshness;
        freshness.born = clock_wall_ms();
        struct object *object =
            object_create_at(frozen->path, frozen->version, &freshness, frozen->headers);
        catalog_hold(object ? object : plan->files[i].object, replaces);
        object_release(object);
    }
}

static void let_go(const struct plan *former, const struct plan *next)
{
    for (size_t i = 0; i < former->held_count; i++) {
        const struct plan_file *file = &former->files[i];
        if (file->object && !(next && plan_find(next, file->path)))
            catalog_let_go(file->object);
    }
}

static bool is_same_turn(const struct document *a, const struct document *b)
{
    return a && b && strcmp(a->name, b->name) == 0 &&
           job_number(a, "turn") == job_number(b, "turn");
}

void holds_follow(struct jobs *jobs, struct documents *documents)
{
    struct documents *before = jobs->held;
    bool renews = clock_ms() - jobs->renewed_at >= jobs->node->settings->keep_warm_interval;
    if (before && before == documents && !renews)
        return;
    for (size_t i = 0; before && i < before->count; i++) {
        const char *target = served_target(before, before->items[i]);
        const struct document *next = target ? job_serving(documents, target) : NULL;
        if (target && !is_same_turn(before->items[i], next)) {
            let_go(before->items[i]->plan, next ? next->plan : NULL);
            renews = true; /* Targets may overlap. */
        }
    }
    for (size_t i = 0; i < documents->count; i++) {
        const struct document *job = documents->items[i];
        const char *target = served_target(documents, job);
        bool is_new = target && !(before && is_same_turn(job_serving(before, target), job));
        if (is_new || (target && renews))
            hold_plan(job->plan, is_new);
    }
    jobs->renewed_at = renews ? clock_ms() : jobs->renewed_at;
    ref_retain(&documents->ref);
    jobs->held = documents;
    documents_release(before);
}
