#include "server/status/rollouts.h"

#include <stdlib.h>

#include "base/json_build.h"
#include "base/json_read.h"
#include "server/cluster/cluster.h"
#include "server/rollout/alias.h"
#include "server/rollout/coverage.h"
#include "server/rollout/keeper/census.h"
#include "server/rollout/keeper/holding.h"
#include "server/rollout/warm/job.h"
#include "server/status/activity.h"
#include "server/status/hottest.h"

/* Choosing */

/* A document's place in a list: what is in use comes first, and then the newest. */
struct rank {
    bool is_in_use;
    int64_t created_ms;
};

static bool outranks(struct rank a, struct rank b)
{
    return a.is_in_use != b.is_in_use ? a.is_in_use : a.created_ms > b.created_ms;
}

static void offer(const struct document **best, struct rank *ranks, size_t *count, size_t most,
                  const struct document *document, bool is_in_use)
{
    struct rank rank = {is_in_use, document->created_ms};
    size_t at = *count;
    *count += *count < most;
    for (; at > 0 && outranks(rank, ranks[at - 1]); at--) {
        if (at < most) {
            best[at] = best[at - 1];
            ranks[at] = ranks[at - 1];
        }
    }
    if (at < most) {
        best[at] = document;
        ranks[at] = rank;
    }
}

/* A map costs time and memory by the block, so all of them together get what one plan may have. */
static size_t count_affordable(const struct rollouts *rollouts)
{
    uint64_t blocks = 0;
    for (size_t i = 0; i < rollouts->release_count; i++) {
        const struct plan *plan = rollouts->releases[i]->plan;
        blocks += plan->bytes / BLOCK_SIZE + plan->held_count;
        if (i > 0 && blocks > PLAN_BLOCKS_MAX)
            return i;
    }
    return rollouts->release_count;
}

void rollouts_choose(struct node *node, struct rollouts *rollouts)
{
    struct documents *documents = registry_documents(node->registry);
    *rollouts = (struct rollouts){.documents = documents};
    struct rank job_ranks[JOBS_SHOWN];
    struct rank release_ranks[RELEASES_SHOWN];
    for (size_t i = 0; i < documents->count; i++) {
        const struct document *item = documents->items[i];
        if (job_state(item) != JOB_UNKNOWN) {
            offer(rollouts->jobs, job_ranks, &rollouts->job_count, JOBS_SHOWN, item,
                  job_state(item) == JOB_RUNNING);
        } else if (item->kind == DOCUMENT_RELEASE && !item->is_deleted) {
            rollouts->all_releases++;
            offer(rollouts->releases, release_ranks, &rollouts->release_count, RELEASES_SHOWN, item,
                  !item->is_complete || alias_pointing_to(documents, item->name, false));
        }
    }
    rollouts->release_count = count_affordable(rollouts);
}

void rollouts_free(struct rollouts *rollouts)
{
    documents_release(rollouts->documents);
}

/* Asking */

static const char *plan_name(const struct plan *plan, char out[static KEY_HEX_SIZE])
{
    hex_encode(&plan->terms.id, sizeof plan->terms.id, out);
    return out;
}

/* NULL unless it is running. */
static const struct plan *plan_of_job(const struct rollouts *rollouts, const struct document *job)
{
    if (job_state(job) != JOB_RUNNING)
        return NULL;
    const struct document *release =
        documents_find(rollouts->documents, DOCUMENT_RELEASE, text_of(job_string(job, "release")));
    return job->plan ? job->plan : release ? release->plan : NULL;
}

/* Each plan's id, and whether its marks are wanted. */
json_t *rollouts_question(const struct rollouts *rollouts)
{
    char name[KEY_HEX_SIZE];
    json_t *question = json_object();
    for (size_t i = 0; i < rollouts->job_count; i++) {
        const struct plan *plan = plan_of_job(rollouts, rollouts->jobs[i]);
        if (plan)
            json_put(&question, plan_name(plan, name), json_false());
    }
    for (size_t i = 0; i < rollouts->release_count; i++)
        json_put(&question, plan_name(rollouts->releases[i]->plan, name), json_true());
    return question;
}

json_t *rollouts_here(struct node *node, json_t *question, struct error *err)
{
    json_t *reports = json_object();
    for (void *at = json_object_iter(question); reports && at;
         at = json_object_iter_next(question, at)) {
        const char *id = json_object_iter_key(at);
        json_t *arguments = json_pack("{ss}", "id", id);
        json_t *report = arguments ? keeper_report(node, arguments, err) : NULL;
        json_decref(arguments);
        if (!json_is_true(json_object_iter_value(at)))
            json_object_del(report, "marks");
        json_put(&reports, id, report);
    }
    return reports;
}

/* Borrowed; NULL if the member did not answer. */
static json_t *report_in(const struct outcome *outcome, const struct plan *plan)
{
    char name[KEY_HEX_SIZE];
    return json_object_get(json_object_get(outcome->result, "plans"), plan_name(plan, name));
}

/* Jobs */

static json_t *progress_of(const struct plan *plan, const struct outcomes *outcomes)
{
    double bytes = 0, verified = 0;
    for (size_t i = 0; plan && i < outcomes->count; i++) {
        const json_t *report = report_in(&outcomes->items[i], plan);
        bytes += json_real_at(report, "bytes");
        verified += json_real_at(report, "verified_bytes");
    }
    return bytes > 0 ? figure_to_json(verified / bytes) : json_null();
}

static json_t *describe_job(const struct rollouts *rollouts, const struct document *job,
                            const struct outcomes *outcomes)
{
    const json_t *targets = json_object_get(job->fields, "targets");
    return json_pack("{ss ss so ss? sI sI so ss?}", "id", job->name, "state",
                     job_string(job, "state"), "targets",
                     json_is_array(targets) ? json_deep_copy(targets) : json_array(), "release",
                     job_string(job, "release"), "bytes", (json_int_t)job_number(job, "bytes"),
                     "started_ms", (json_int_t)job_number(job, "started_ms"), "progress",
                     job_state(job) == JOB_DONE ? json_real(1)
                                                : progress_of(plan_of_job(rollouts, job), outcomes),
                     "error", job_string(job, "error"));
}

json_t *rollouts_jobs(const struct rollouts *rollouts, const struct outcomes *outcomes)
{
    json_t *jobs = json_array();
    for (size_t i = 0; i < rollouts->job_count; i++)
        json_push(&jobs, describe_job(rollouts, rollouts->jobs[i], outcomes));
    return jobs;
}

/* Releases */

json_t *block_map(const struct census *census, const struct plan *plan)
{
    size_t run = max_u64(divide_up(census->count, MAP_CELLS), 1);
    json_t *shorts = json_array();
    json_t *missings = json_array();
    json_t *files = json_array();
    for (size_t first = 0; first < census->count; first += run) {
        json_int_t short_of_copies = 0, missing = 0;
        for (size_t i = first; i < min_u64(first + run, census->count); i++) {
            short_of_copies += census->holders[i] < census->copies;
            missing += census->holders[i] == 0;
        }
        json_push(&shorts, json_integer(short_of_copies));
        json_push(&missings, json_integer(missing));
        uint32_t file = census->blocks[first].file;
        if (first == 0 || file != census->blocks[first - run].file)
            json_push(&files, json_pack("{sI so}", "cell", (json_int_t)(first / run), "path",
                                        shown_name_to_json(plan->files[file].path)));
    }
    return json_pack("{sI sI so so so}", "blocks", (json_int_t)census->count, "blocks_per_cell",
                     (json_int_t)run, "short", shorts, "missing", missings, "files", files);
}

/* As census_take() does, from answers that are at hand. */
static bool count_copies(struct node *node, const struct plan *plan,
                         const struct outcomes *outcomes, struct census *census)
{
    struct view *view = node->cluster ? cluster_view(node->cluster) : NULL;
    *census = (struct census){.ring = view_ring_digest(view), .copies = census_copies(node, plan)};
    view_release(view);
    census->reports = calloc(1, sizeof *outcomes + outcomes->count * sizeof outcomes->items[0]);
    if (!census->reports)
        return false;
    for (size_t i = 0; i < outcomes->count; i++) {
        struct outcome *report = &census->reports->items[census->reports->count++];
        *report = outcomes->items[i];
        report->result = json_incref(report_in(report, plan));
    }
    return census_count(census, plan);
}

static json_t *describe_release(struct node *node, const struct rollouts *rollouts,
                                const struct document *release, const struct outcomes *outcomes)
{
    const struct plan *plan = release->plan;
    struct census census;
    struct coverage coverage;
    json_t *description = NULL;
    if (count_copies(node, plan, outcomes, &census) && coverage_judge(&census, plan, &coverage)) {
        json_decref(coverage.report);
        description = json_pack(
            "{ss ss so sI sI si sI sI so}", "release", release->name, "state",
            release_state_name(release, coverage.short_bytes), "aliases",
            release_aliases_json(rollouts->documents, release->name, false), "bytes",
            (json_int_t)plan->bytes, "file_count", (json_int_t)plan->file_count, "copies",
            (int)census.copies, "short_bytes", (json_int_t)coverage.short_bytes, "missing_bytes",
            (json_int_t)coverage.missing_bytes, "map", block_map(&census, plan));
    }
    census_free(&census);
    return description;
}

json_t *rollouts_releases(struct node *node, const struct rollouts *rollouts,
                          const struct outcomes *outcomes)
{
    json_t *releases = json_array();
    for (size_t i = 0; i < rollouts->release_count; i++)
        json_push(&releases, describe_release(node, rollouts, rollouts->releases[i], outcomes));
    return releases;
}
