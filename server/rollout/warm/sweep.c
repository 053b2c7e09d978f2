/* Deletes the jobs that are no longer needed, and what they have left behind. */
#include "config/settings.h"
#include "server/rollout/warm/parts.h"

/* Even if no document has changed, since the members may have. */
#define SWEEP_MS (10 * SECOND_MS)

static bool is_in_settings(const struct settings *settings, const char *target)
{
    for (size_t i = 0; i < settings->keep_warm.count; i++)
        if (strcmp(settings->keep_warm.items[i], target) == 0)
            return true;
    return false;
}

static bool is_history(const struct document *job)
{
    enum job_state state = job_state(job);
    return state != JOB_RUNNING && state != JOB_UNKNOWN && !job->plan;
}

/* The clock is coarse, so names decide between jobs that ended together. */
static bool ended_after(const struct document *a, const struct document *b)
{
    uint64_t first = job_number(a, "finished_ms");
    uint64_t second = job_number(b, "finished_ms");
    return first != second ? first > second : strcmp(a->name, b->name) > 0;
}

static bool is_beyond_history(const struct documents *documents, const struct document *job)
{
    size_t later = 0;
    for (size_t i = 0; i < documents->count; i++)
        later += is_history(documents->items[i]) && ended_after(documents->items[i], job);
    return later >= JOBS_FINISHED_MAX;
}

/* A write of a release that seemed to fail, and ended its job, may have happened after all. */
static bool is_abandoned(const struct documents *documents, const struct document *release)
{
    const char *id =
        release->is_deleted || release->is_complete ? NULL : job_string(release, "job");
    enum job_state state =
        job_state(id ? documents_find(documents, DOCUMENT_JOB, text_of(id)) : NULL);
    return state == JOB_FAILED || state == JOB_CANCELLED;
}

static bool is_obsolete(struct jobs *jobs, const struct documents *documents,
                        const struct document *job)
{
    const char *target = job_string(job, "keep_warm");
    if (job->kind == DOCUMENT_RELEASE)
        return is_abandoned(documents, job) && jobs_is_in_charge(jobs, job, false);
    if (is_history(job))
        return jobs_is_in_charge(jobs, job, false) && is_beyond_history(documents, job);
    if (!target || job_state(job) != JOB_DONE)
        return false;
    if (job_serving(documents, target) != job)
        return jobs_is_in_charge(jobs, job, false);
    return !is_in_settings(jobs->node->settings, target) && jobs_is_in_charge(jobs, job, true);
}

void sweep_jobs(struct jobs *jobs)
{
    struct documents *documents = registry_documents(jobs->node->registry);
    if (!key_equals(&jobs->swept, &documents->summary) || clock_ms() - jobs->swept_at >= SWEEP_MS) {
        for (size_t i = 0; i < documents->count && !jobs->node->stopping; i++)
            if (is_obsolete(jobs, documents, documents->items[i]))
                job_delete(jobs->node, documents->items[i]);
        jobs->swept = documents->summary;
        jobs->swept_at = clock_ms();
    }
    documents_release(documents);
}
