/* /v1/jobs, as docs/warm.md describes it. */
#include <stdlib.h>

#include "config/settings.h"
#include "server/admin/operation.h"
#include "server/rollout/coverage.h"
#include "server/rollout/warm/parts.h"

#define RATE_LEAST (64 * KIB)
#define PATTERNS_MAX 256

static json_t *describe(const struct document *job)
{
    json_t *report = json_pack("{ss}", "id", job->name);
    if (json_object_update_new(report, json_deep_copy(job->fields)) == 0) {
        json_object_del(report, "format");
        return report;
    }
    json_decref(report);
    return NULL;
}

json_t *job_hashing(struct node *node, json_t *arguments, struct error *err)
{
    const char *id;
    if (!operation_unpack(arguments, err, "{ss}", "id", &id))
        return NULL;
    uint64_t done;
    uint64_t total;
    jobs_read_progress(node->jobs, id, &done, &total);
    return json_pack("{sI sI}", "hashed_bytes", (json_int_t)done, "bytes_to_hash",
                     (json_int_t)total);
}

/* Whichever node drives the job knows how far the hashing is. */
static void add_hashing(struct node *node, const struct document *job, json_t *report)
{
    struct error ignored;
    json_t *question = json_pack("{ss}", "id", job->name);
    struct outcomes *outcomes = operation_call_all(node, job_hashing, question, &ignored);
    for (size_t i = 0; outcomes && i < outcomes->count; i++)
        if (json_integer_value(json_object_get(outcomes->items[i].result, "bytes_to_hash")) > 0)
            json_object_update(report, outcomes->items[i].result);
    outcomes_free(outcomes);
    json_decref(question);
}

static void add_progress(struct node *node, const struct document *job, json_t *report)
{
    const char *name = job_string(job, "release");
    struct document *release =
        name ? registry_find(node->registry, DOCUMENT_RELEASE, text_of(name)) : NULL;
    const struct plan *plan = job->plan ? job->plan : release ? release->plan : NULL;
    struct coverage coverage;
    struct error ignored;
    if (plan && coverage_check(node, plan, &coverage, &ignored)) {
        json_object_set_new(report, "nodes", job_nodes(coverage.report));
        json_decref(coverage.report);
        if (coverage.state == COVERAGE_COMPLETE)
            add_hashing(node, job, report);
    }
    document_release(release);
}

/* The caller releases the result. */
static struct document *find_job(struct node *node, const char *id, struct error *err)
{
    struct document *job = registry_find(node->registry, DOCUMENT_JOB, text_of(id));
    if (!job && registry_refresh(node->registry, err))
        job = registry_find(node->registry, DOCUMENT_JOB, text_of(id));
    if (!job)
        error_set(err, ERROR_NOT_FOUND, "there is no job %s; 'nearshard warm --list' shows them",
                  id);
    return job;
}

static json_t *report_on(struct node *node, const char *id, struct error *err)
{
    struct document *job = find_job(node, id, err);
    json_t *report = job ? describe(job) : NULL;
    if (report && job_state(job) == JOB_RUNNING)
        add_progress(node, job, report);
    document_release(job);
    return report;
}

json_t *job_get(struct node *node, json_t *arguments, struct error *err)
{
    const char *id;
    return operation_unpack(arguments, err, "{ss}", "id", &id) ? report_on(node, id, err) : NULL;
}

static int compare_starts(const void *left, const void *right)
{
    uint64_t a = job_number(*(struct document *const *)left, "started_ms");
    uint64_t b = job_number(*(struct document *const *)right, "started_ms");
    return (a > b) - (a < b);
}

json_t *jobs_get(struct node *node, json_t *arguments, struct error *err)
{
    (void)arguments;
    (void)err;
    struct documents *documents = registry_documents(node->registry);
    struct document **jobs = calloc(documents->count + 1, sizeof(struct document *));
    json_t *list = jobs ? json_array() : NULL;
    size_t count = 0;
    for (size_t i = 0; list && i < documents->count; i++)
        if (job_state(documents->items[i]) != JOB_UNKNOWN)
            jobs[count++] = documents->items[i];
    if (list)
        qsort(jobs, count, sizeof(struct document *), compare_starts);
    bool ok = list != NULL;
    for (size_t i = 0; ok && i < count; i++)
        ok = json_array_append_new(list, describe(jobs[i])) == 0;
    free(jobs);
    documents_release(documents);
    json_t *report = ok ? json_pack("{sO}", "jobs", list) : NULL;
    json_decref(list);
    return report;
}

static bool check_rate(json_int_t rate, struct error *err)
{
    return rate == 0 || (rate >= (json_int_t)RATE_LEAST && rate <= (json_int_t)TIB) ||
           error_set(err, ERROR_INVALID,
                     "the rate must be from 64KiB to 1TiB a second, or 0 for no limit");
}

static bool check_strings(const json_t *list, const char *name, size_t most, struct error *err)
{
    bool ok = !list || (json_is_array(list) && json_array_size(list) <= most);
    for (size_t i = 0; ok && i < json_array_size(list); i++)
        ok = json_is_string(json_array_get(list, i));
    return ok ||
           error_set(err, ERROR_INVALID, "%s must be an array of at most %zu strings", name, most);
}

static bool check_wish(const struct wish *wish, struct error *err)
{
    if (wish->ids && json_array_size(wish->ids) == 0)
        return error_set(err, ERROR_INVALID, "%s must be an array of at least one row id or key",
                         wish->by_key ? "keys" : "ids");
    if (wish->ids && (wish->release || wish->manifest))
        return error_set(err, ERROR_INVALID,
                         "releases and manifests are made of whole files; warm rows without them");
    if (wish->tensor && !wish->ids)
        return error_set(err, ERROR_INVALID, "a tensor is named only with the ids of its rows");
    if (wish->manifest && json_array_size(wish->include) + json_array_size(wish->exclude) > 0)
        return error_set(err, ERROR_INVALID,
                         "a manifest is an exact list; include or exclude nothing");
    return check_strings(wish->targets, "targets", PLAN_FILES_MAX, err) &&
           check_strings(wish->include, "include", PATTERNS_MAX, err) &&
           check_strings(wish->exclude, "exclude", PATTERNS_MAX, err);
}

static bool read_order(json_t *arguments, struct order *order, int *is_dry_run, struct error *err)
{
    struct wish *wish = &order->wish;
    json_t *keys = NULL;
    json_int_t copies = 0;
    json_int_t rate = 0;
    json_int_t timeout = (json_int_t)order->timeout_ms;
    if (!operation_unpack(arguments, err, "{s?o s?o s?o s?o s?o s?o s?s s?s s?I s?I s?I s?b !}",
                          "targets", &wish->targets, "include", &wish->include, "exclude",
                          &wish->exclude, "manifest", &wish->manifest, "ids", &wish->ids, "keys",
                          &keys, "tensor", &wish->tensor, "release", &wish->release, "copies",
                          &copies, "rate", &rate, "timeout_ms", &timeout, "dry_run", is_dry_run))
        return false;
    if (keys && wish->ids)
        return error_set(err, ERROR_INVALID, "give ids or keys, not both");
    wish->by_key = keys != NULL;
    wish->ids = keys ? keys : wish->ids;
    order->copies = (uint64_t)copies;
    order->rate = (uint64_t)rate;
    order->timeout_ms = (uint64_t)timeout;
    if (order->copies > PLAN_COPIES_MAX || (copies > 0 && !wish->release))
        return error_set(err, ERROR_INVALID, "copies are from 1 to %d, and for a release alone",
                         PLAN_COPIES_MAX);
    if (order->timeout_ms < 100 || order->timeout_ms > DAY_MS)
        return error_set(err, ERROR_INVALID, "the timeout must be from 100 ms to a day");
    return check_rate(rate, err) && check_wish(wish, err);
}

json_t *jobs_post(struct node *node, json_t *arguments, struct error *err)
{
    struct order order = {.timeout_ms = node->settings->warm_timeout};
    int is_dry_run = false;
    char id[DOCUMENT_NAME_MAX + 1];
    if (!read_order(arguments, &order, &is_dry_run, err))
        return NULL;
    if (is_dry_run)
        return order_estimate(node->jobs, &order, err);
    return order_start(node->jobs, &order, id, err) ? report_on(node, id, err) : NULL;
}

static bool has_job(struct node *node, const char *id, struct error *err)
{
    struct document *job = find_job(node, id, err);
    document_release(job);
    return job != NULL;
}

json_t *job_post_cancel(struct node *node, json_t *arguments, struct error *err)
{
    const char *id;
    return operation_unpack(arguments, err, "{ss}", "id", &id) && has_job(node, id, err) &&
                   job_cancel(node, id, err)
               ? report_on(node, id, err)
               : NULL;
}

json_t *job_post_rate(struct node *node, json_t *arguments, struct error *err)
{
    const char *id;
    json_int_t rate;
    return operation_unpack(arguments, err, "{ss sI}", "id", &id, "rate", &rate) &&
                   check_rate(rate, err) && has_job(node, id, err) &&
                   job_set_rate(node, id, (uint64_t)rate, err)
               ? report_on(node, id, err)
               : NULL;
}
