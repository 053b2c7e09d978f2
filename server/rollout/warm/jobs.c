/* The supervisor: a thread for each running job that falls to this node. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "config/settings.h"
#include "server/cluster/cluster.h"
#include "server/rollout/warm/driver.h"
#include "server/rollout/warm/parts.h"

#define TICK_MS 200

struct run {
    struct list link;
    struct jobs *jobs;
    struct document *job;
    pthread_t thread;
    atomic_bool stop, has_ended;
    struct hashing_progress progress;
};

bool jobs_is_in_charge(const struct jobs *jobs, const struct document *job, bool only_if_gone)
{
    if (!jobs->node->cluster)
        return true;
    struct view *view = cluster_view(jobs->node->cluster);
    const struct member *chosen = NULL;
    for (size_t i = 0; i < view->count; i++) {
        const struct member *member = view->entries[i].member;
        bool is_first = text_equals(text_of(member->id), text_of(job_string(job, "node")));
        if (member_is_up(member)
                ? is_first || !chosen
                : is_first && only_if_gone && view->entries[i].standing < STANDING_LEAVING)
            chosen = member;
    }
    bool is_self = chosen && chosen->is_self;
    view_release(view);
    return is_self;
}

void jobs_nudge(struct jobs *jobs)
{
    pthread_mutex_lock(&jobs->lock);
    jobs->has_news = true;
    pthread_cond_signal(&jobs->changed);
    pthread_mutex_unlock(&jobs->lock);
}

/* Under the lock, or on the supervisor's thread, which alone changes the list. */
static struct run *find_run(struct jobs *jobs, const char *id)
{
    LIST_EACH (link, &jobs->runs)
        if (strcmp(CONTAINER_OF(link, struct run, link)->job->name, id) == 0)
            return CONTAINER_OF(link, struct run, link);
    return NULL;
}

void jobs_read_progress(struct jobs *jobs, const char *id, uint64_t *done, uint64_t *total)
{
    pthread_mutex_lock(&jobs->lock);
    const struct run *run = find_run(jobs, id);
    *done = run ? run->progress.done : 0;
    *total = run ? run->progress.total : 0;
    pthread_mutex_unlock(&jobs->lock);
}

static void *drive(void *state)
{
    struct run *run = state;
    struct workplace place = run->jobs->place;
    place.stop = &run->stop;
    char id[TRACE_ID_MAX + 1];
    struct trace trace = {.id = document_request_id(DOCUMENT_JOB, run->job->name, id)};
    place.trace = &trace;
    pthread_mutex_lock(&run->jobs->admission);
    pthread_mutex_unlock(&run->jobs->admission);
    drive_job(&place, run->job, &run->progress);
    run->has_ended = true;
    jobs_nudge(run->jobs);
    return NULL;
}

/* A failure is tried again at the next tick. */
static void begin_run(struct jobs *jobs, struct document *job)
{
    struct run *run = calloc(1, sizeof *run);
    if (!run)
        return;
    run->jobs = jobs;
    run->job = document_retain(job);
    struct error err;
    if (!thread_start(&run->thread, "warm-job", drive, run, &err)) {
        log_warn("job %s has to wait: %s", job->name, err.message);
        document_release(job);
        free(run);
        return;
    }
    pthread_mutex_lock(&jobs->lock);
    list_append(&jobs->runs, &run->link);
    pthread_mutex_unlock(&jobs->lock);
}

static void finish_run(struct jobs *jobs, struct run *run)
{
    pthread_join(run->thread, NULL);
    pthread_mutex_lock(&jobs->lock);
    list_remove(&run->link);
    pthread_mutex_unlock(&jobs->lock);
    document_release(run->job);
    free(run);
}

static bool is_to_drive(const struct jobs *jobs, const struct document *job)
{
    return job_state(job) == JOB_RUNNING && jobs_is_in_charge(jobs, job, false);
}

static void share_out(struct jobs *jobs, const struct documents *documents)
{
    for (size_t i = 0; i < documents->count; i++)
        if (is_to_drive(jobs, documents->items[i]) && !find_run(jobs, documents->items[i]->name))
            begin_run(jobs, documents->items[i]);
    LIST_EACH (link, &jobs->runs) {
        struct run *run = CONTAINER_OF(link, struct run, link);
        const struct document *job =
            documents_find(documents, DOCUMENT_JOB, text_of(run->job->name));
        /* A kept-warm job can be begun again under its name, with another plan. */
        if (!is_to_drive(jobs, job) ||
            job_flag(job, "cancelling") > job_flag(run->job, "cancelling") ||
            (job->plan && run->job->plan &&
             !key_equals(&job->plan->terms.id, &run->job->plan->terms.id)))
            run->stop = true;
        if (run->has_ended)
            finish_run(jobs, run);
    }
}

static void await_tick(struct jobs *jobs)
{
    uint64_t end = clock_ms() + TICK_MS;
    struct timespec until = {(time_t)(end / SECOND_MS), (long)(end % SECOND_MS * 1000000)};
    pthread_mutex_lock(&jobs->lock);
    if (!jobs->has_news)
        pthread_cond_timedwait(&jobs->changed, &jobs->lock, &until);
    jobs->has_news = false;
    pthread_mutex_unlock(&jobs->lock);
}

static void check_readiness(struct jobs *jobs, const struct documents *documents)
{
    const char *before = jobs->awaited;
    jobs->awaited = before ? readiness_awaited(jobs->node, documents) : NULL;
    if (before && !jobs->awaited)
        log_info("all that /readyz waited for is warm");
}

static void *supervise(void *state)
{
    struct jobs *jobs = state;
    struct node *node = jobs->node;
    for (; !node->stopping; await_tick(jobs)) {
        struct documents *documents = registry_documents(node->registry);
        holds_follow(jobs, documents);
        if (node_is_ready(node)) {
            share_out(jobs, documents);
            check_readiness(jobs, documents);
        }
        documents_release(documents);
    }
    LIST_EACH (link, &jobs->runs)
        CONTAINER_OF(link, struct run, link)->stop = true;
    LIST_EACH (link, &jobs->runs)
        finish_run(jobs, CONTAINER_OF(link, struct run, link));
    return NULL;
}

const char *jobs_awaited(const struct jobs *jobs)
{
    return jobs->awaited;
}

struct jobs *jobs_open(struct node *node, struct error *err)
{
    struct jobs *jobs = calloc(1, sizeof *jobs);
    if (!jobs) {
        error_no_memory(err);
        return NULL;
    }
    struct loop *loop = loop_create("warm", err);
    if (!loop) {
        free(jobs);
        return NULL;
    }
    jobs->node = node;
    jobs->place = (struct workplace){node, loop, &node->stopping, NULL};
    pthread_mutex_init(&jobs->admission, NULL);
    pthread_mutex_init(&jobs->lock, NULL);
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&jobs->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    list_init(&jobs->runs);

    const struct string_list *conditions = &node->settings->ready_after;
    jobs->awaited = conditions->count > 0 ? conditions->items[0] : NULL;
    if (jobs->awaited)
        log_info("/readyz waits for %s", jobs->awaited);
    struct documents *documents = registry_documents(node->registry);
    holds_follow(jobs, documents);
    documents_release(documents);
    return jobs;
}

bool jobs_start(struct jobs *jobs, struct error *err)
{
    jobs->has_supervisor = thread_start(&jobs->supervisor, "warm-jobs", supervise, jobs, err);
    jobs->has_stager =
        jobs->has_supervisor && thread_start(&jobs->stager, "warm-stage", staging_run, jobs, err);
    return jobs->has_stager;
}

void jobs_close(struct jobs *jobs)
{
    if (!jobs)
        return;
    jobs_nudge(jobs);
    if (jobs->has_supervisor)
        pthread_join(jobs->supervisor, NULL);
    if (jobs->has_stager)
        pthread_join(jobs->stager, NULL);
    documents_release(jobs->held);
    loop_destroy(jobs->place.loop);
    pthread_cond_destroy(&jobs->changed);
    pthread_mutex_destroy(&jobs->lock);
    pthread_mutex_destroy(&jobs->admission);
    free(jobs);
}
