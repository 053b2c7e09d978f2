#include "server/rollout/warm/job.h"

#include "base/clock.h"
#include "base/json_text.h"
#include "base/log.h"

enum {
    WRITE_TRIES = 8,
    NODES_KEPT = 200, /* With a finished job, whose fields are limited. */
};

static const char *const state_names[] = {"running", "done", "failed", "cancelled"};

static const json_t *field_of(const struct document *job, const char *field)
{
    return job ? json_object_get(job->fields, field) : NULL;
}

const char *job_string(const struct document *job, const char *field)
{
    return json_string_value(field_of(job, field));
}

uint64_t job_number(const struct document *job, const char *field)
{
    return (uint64_t)json_integer_value(field_of(job, field));
}

bool job_flag(const struct document *job, const char *field)
{
    return json_is_true(field_of(job, field));
}

enum job_state job_state(const struct document *job)
{
    if (!job || job->kind != DOCUMENT_JOB || job->is_deleted ||
        job_number(job, "format") != JOB_FORMAT)
        return JOB_UNKNOWN;
    enum job_state state = JOB_RUNNING;
    while (state < JOB_UNKNOWN &&
           !text_equals(text_of(state_names[state]), text_of(job_string(job, "state"))))
        state++;
    return state;
}

struct document *job_serving(const struct documents *documents, const char *target)
{
    struct document *latest = NULL;
    for (size_t i = 0; i < documents->count; i++) {
        struct document *job = documents->items[i];
        if (job_state(job) == JOB_DONE &&
            text_equals(text_of(job_string(job, "keep_warm")), text_of(target)) &&
            job_number(job, "turn") > job_number(latest, "turn"))
            latest = job;
    }
    return latest;
}

struct document *job_own_release(struct node *node, const struct document *job)
{
    const char *name = job_string(job, "release");
    struct document *release =
        name ? registry_find(node->registry, DOCUMENT_RELEASE, text_of(name)) : NULL;
    if (text_equals(text_of(job_string(release, "job")), text_of(job->name)))
        return release;
    document_release(release);
    return NULL;
}

json_t *job_nodes(const json_t *coverage_report)
{
    json_t *nodes = json_deep_copy(json_object_get(coverage_report, "nodes"));
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        json_object_del(json_array_get(nodes, i), "missing");
        json_object_del(json_array_get(nodes, i), "ring");
        json_object_del(json_array_get(nodes, i), "handing_over_bytes");
    }
    return nodes;
}

/* One attempt at changing a running job. ERROR_CHANGED brings another. */
typedef bool job_change(struct node *node, const struct document *job, const void *how,
                        struct error *err);

static bool change_job(struct node *node, const char *id, job_change *change, const void *how,
                       struct error *err)
{
    for (int tries = 1;; tries++) {
        struct document *job = registry_find(node->registry, DOCUMENT_JOB, text_of(id));
        bool ok = job_state(job) != JOB_RUNNING || change(node, job, how, err);
        document_release(job);
        if (ok || err->kind != ERROR_CHANGED || tries == WRITE_TRIES)
            return ok;
    }
}

/* Takes over `changes`, which may be NULL for a lack of memory. */
static bool rewrite(struct node *node, const struct document *job, json_t *changes,
                    struct plan *plan, struct error *err)
{
    struct registry_write write = {.kind = DOCUMENT_JOB,
                                   .name = job->name,
                                   .expected = job->revision,
                                   .fields = json_deep_copy(job->fields),
                                   .plan = plan};
    bool ok = (json_object_update(write.fields, changes) == 0 || error_no_memory(err)) &&
              registry_write(node->registry, &write, NULL, err);
    json_decref(write.fields);
    json_decref(changes);
    return ok;
}

static bool delete_document(struct node *node, const struct document *document, struct error *err)
{
    struct registry_write write = {.kind = document->kind,
                                   .name = document->name,
                                   .expected = document->revision,
                                   .is_deletion = true};
    return registry_write(node->registry, &write, NULL, err);
}

void job_delete(struct node *node, const struct document *job)
{
    struct error err;
    if (!delete_document(node, job, &err))
        log_debug("job %s is not deleted yet: %s", job->name, err.message);
}

struct ending {
    const struct error *failure;
    const json_t *nodes;
};

static json_t *final_nodes(const json_t *nodes)
{
    json_t *kept = json_array();
    for (size_t i = 0; i < json_array_size(nodes) && i < NODES_KEPT; i++) {
        json_t *entry = json_deep_copy(json_array_get(nodes, i));
        json_object_del(entry, "error");
        json_array_append_new(kept, entry);
    }
    return kept;
}

/* The release goes first: should this node then die, the job is still there to be ended. */
static bool end(struct node *node, const struct document *job, const void *how, struct error *err)
{
    const struct ending *ending = how;
    struct document *release = job_own_release(node, job);
    enum job_state state = release && release->is_complete ? JOB_DONE
                           : job_flag(job, "cancelling")   ? JOB_CANCELLED
                           : ending->failure               ? JOB_FAILED
                                                           : JOB_DONE;
    json_t *changes = json_pack(
        "{ss sI so so ss*}", "state", state_names[state], "finished_ms",
        (json_int_t)clock_wall_ms(), "nodes", final_nodes(ending->nodes), "error",
        state == JOB_FAILED ? json_from_text(text_of(ending->failure->message)) : json_null(),
        "digest", release && release->is_complete ? release->digest : NULL);
    bool ok = !release || release->is_complete || delete_document(node, release, err);
    document_release(release);
    bool stays_pinned = state == JOB_DONE && job_string(job, "keep_warm");
    ok = ok && rewrite(node, job, json_incref(changes), stays_pinned ? job->plan : NULL, err);
    json_decref(changes);
    if (ok && state == JOB_FAILED)
        log_warn("job %s failed: %s", job->name, ending->failure->message);
    else if (ok)
        log_info("job %s is %s", job->name, state_names[state]);
    return ok;
}

bool job_end(struct node *node, const char *id, const struct error *failure, json_t *nodes,
             struct error *err)
{
    return change_job(node, id, end, &(struct ending){failure, nodes}, err);
}

static bool mark_cancelling(struct node *node, const struct document *job, const void *how,
                            struct error *err)
{
    (void)how;
    return rewrite(node, job, json_pack("{sb}", "cancelling", true), NULL, err);
}

/* With the mark, whoever ends the job first gives the same reason. */
bool job_cancel(struct node *node, const char *id, struct error *err)
{
    struct error failure = {ERROR_CANCELLED, "it was cancelled"};
    return change_job(node, id, mark_cancelling, NULL, err) &&
           job_end(node, id, &failure, NULL, err);
}

static bool pace(struct node *node, const struct document *job, const void *how, struct error *err)
{
    uint64_t rate = *(const uint64_t *)how;
    struct document *release = job_own_release(node, job);
    const struct plan *former = release && !release->is_complete ? release->plan : job->plan;
    struct plan *plan = NULL;
    if (former) {
        struct plan_terms terms = former->terms;
        terms.rate = rate;
        plan = plan_create(node->cache, &terms, former->files, former->held_count, err);
    }
    bool ok = plan || !former;
    if (ok && former != job->plan) {
        struct registry_write write = {DOCUMENT_RELEASE, release->name, release->revision,
                                       .fields = release->fields, .plan = plan};
        ok = registry_write(node->registry, &write, NULL, err);
    }
    ok = ok && rewrite(node, job, json_pack("{sI}", "rate", (json_int_t)rate),
                       job->plan ? plan : NULL, err);
    plan_release(plan);
    document_release(release);
    return ok;
}

bool job_set_rate(struct node *node, const char *id, uint64_t rate, struct error *err)
{
    return change_job(node, id, pace, &rate, err);
}
