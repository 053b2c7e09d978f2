/* Pins keep bytes, but not the names that lead to them, which may be evicted and which a new member
 * never had. So the names of pinned asides are put back from the plans. */
#include "base/clock.h"
#include "cache/catalog.h"
#include "cache/source.h"
#include "config/settings.h"
#include "server/rollout/warm/parts.h"

static void offer(struct object *aside)
{
    struct object *recorded = catalog_load(version_origin(aside->version), aside->path);
    if (!recorded || recorded->freshness.born < aside->freshness.born)
        catalog_offer(aside);
    object_release(recorded);
}

static bool is_served(const struct documents *documents, const struct document *document)
{
    const char *target = job_string(document, "keep_warm");
    return document->plan && !document->is_deleted &&
           (target ? job_serving(documents, target) == document : document->is_complete);
}

void asides_offer(struct jobs *jobs)
{
    struct node *node = jobs->node;
    struct documents *documents = registry_documents(node->registry);
    bool is_due = !key_equals(&documents->summary, &jobs->offered) ||
                  clock_ms() - jobs->offered_at >= node->settings->keep_warm_interval;
    for (size_t i = 0; is_due && cache_store(node->cache) && i < documents->count; i++) {
        if (!is_served(documents, documents->items[i]))
            continue;
        const struct plan *plan = documents->items[i]->plan;
        for (size_t at = plan->file_count; at < plan->held_count; at++)
            if (plan->files[at].object)
                offer(plan->files[at].object);
    }
    jobs->offered = documents->summary;
    jobs->offered_at = is_due ? clock_ms() : jobs->offered_at;
    documents_release(documents);
}
