#include "server/rollout/warm/driver.h"

#include <stdlib.h>

#include "base/json_read.h"
#include "base/log.h"
#include "config/units.h"
#include "server/hot/hot_rows.h"
#include "server/rollout/coverage.h"

enum {
    FIRST_PAUSE_MS = 10,
    LONGEST_PAUSE_MS = 500,
    HASH_TRIES = 4,
    SETBACKS_MAX = 32,
};

struct drive {
    const struct workplace *place;
    struct node *node;
    const struct document *job;
    struct hashing_progress *progress;
    json_t *nodes; /* As last reported. */
};

static bool pause_for(const struct drive *drive, uint64_t ms, struct error *err)
{
    for (uint64_t end = clock_ms() + ms; !*drive->place->stop && clock_ms() < end;)
        clock_sleep_ms(min_u64(ms, 50));
    return !*drive->place->stop || error_set(err, ERROR_CANCELLED, "the work was stopped");
}

static bool is_in_state(const json_t *node, const char *state)
{
    return text_equals(json_text_at(node, "state"), text_of(state));
}

struct tally {
    uint64_t verified;
    size_t complete, unreachable;
    const json_t *laggard; /* The first node that is unreachable, or else not complete. */
};

static struct tally count_nodes(const json_t *nodes)
{
    struct tally tally = {0};
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        tally.verified += json_u64_at(node, "verified_bytes");
        if (is_in_state(node, "complete"))
            tally.complete++;
        else if ((is_in_state(node, "unreachable") && tally.unreachable++ == 0) || !tally.laggard)
            tally.laggard = node;
    }
    return tally;
}

static bool give_up(const struct coverage *coverage, const struct tally *tally, uint64_t waited,
                    struct error *err)
{
    const char *id = json_string_at(tally->laggard, "node");
    const char *cause = json_string_at(tally->laggard, "error");
    const json_t *first_short = json_array_get(json_object_get(coverage->report, "short"), 0);
    const char *path = json_string_at(first_short, "path");
    if (!tally->unreachable && coverage->failure.kind != ERROR_NONE)
        *err = coverage->failure;
    else if (id)
        error_set(err, ERROR_TIMEOUT, "node %s has not verified its share of %s: %s", id,
                  path ? path : "the files", cause ? cause : "it is still waiting for bytes");
    else
        error_set(err, ERROR_TIMEOUT, "the members do not agree on the ring");
    char time[UNIT_TEXT_SIZE];
    return error_wrap(err, "no progress for %s", duration_describe(waited, time));
}

/* Under a low rate, which the nodes share, a healthy job shows nothing until each has had a block.
 */
static uint64_t patience_ms(const struct drive *drive)
{
    struct document *job =
        registry_find(drive->node->registry, DOCUMENT_JOB, text_of(drive->job->name));
    uint64_t rate = job_number(job, "rate");
    document_release(job);
    uint64_t step = (json_array_size(drive->nodes) + 1) * BLOCK_SIZE;
    return job_number(drive->job, "timeout_ms") + (rate ? step * SECOND_MS / rate : 0);
}

/* The release that the job makes or repeats, for the caller to release; or NULL. */
static struct document *find_release(const struct drive *drive, struct error *err)
{
    const char *name = job_string(drive->job, "release");
    struct document *release =
        job_flag(drive->job, "repeats")
            ? registry_find(drive->node->registry, DOCUMENT_RELEASE, text_of(name))
            : job_own_release(drive->node, drive->job);
    if (!release)
        error_set(err, ERROR_NOT_FOUND, "release %s was dropped", name);
    return release;
}

static bool is_dropped(const struct drive *drive, struct error *err)
{
    if (!job_string(drive->job, "release"))
        return false;
    struct document *release = find_release(drive, err);
    document_release(release);
    return !release;
}

/* A member that is down must not keep a kept-warm path at an old version for ever, nor a first
 * start from becoming ready. It fetches its share when it returns. */
static bool can_do_without(const struct drive *drive, const struct tally *tally, bool has_waited)
{
    return job_string(drive->job, "keep_warm") && tally->unreachable > 0 &&
           tally->complete + tally->unreachable == json_array_size(drive->nodes) &&
           (has_waited || job_number(drive->job, "turn") == 1);
}

struct watch {
    uint64_t verified, progressed_at;
    unsigned setbacks;
};

/* A node that has restarted verifies its share again, and that is progress; but not for ever. */
static void note_progress(struct watch *watch, uint64_t verified)
{
    if (verified > watch->verified)
        watch->progressed_at = clock_ms();
    if (verified >= watch->verified || watch->setbacks++ < SETBACKS_MAX)
        watch->verified = verified;
}

static enum flow judge(struct drive *drive, const struct coverage *coverage, struct watch *watch,
                       struct error *err)
{
    struct tally tally = count_nodes(drive->nodes);
    note_progress(watch, tally.verified);
    uint64_t waited = clock_ms() - watch->progressed_at;
    bool has_waited = waited >= patience_ms(drive);
    if (coverage->state == COVERAGE_COMPLETE || can_do_without(drive, &tally, has_waited))
        return FLOW_END;
    if (is_dropped(drive, err))
        return FLOW_ERROR;
    /* A member that is restarting may have what the origin has lost. */
    if (coverage->is_stuck && tally.unreachable == 0) {
        *err = coverage->failure;
        return FLOW_ERROR;
    }
    return !has_waited || give_up(coverage, &tally, waited, err) ? FLOW_WAIT : FLOW_ERROR;
}

static bool await_owners(struct drive *drive, const struct plan *plan, struct error *err)
{
    struct watch watch = {.progressed_at = clock_ms()};
    for (uint64_t pause = FIRST_PAUSE_MS;; pause = min_u64(pause + pause / 4, LONGEST_PAUSE_MS)) {
        struct coverage coverage;
        if (!coverage_check(drive->node, plan, &coverage, err))
            return false;
        json_decref(drive->nodes);
        drive->nodes = job_nodes(coverage.report);
        enum flow flow = judge(drive, &coverage, &watch, err);
        json_decref(coverage.report);
        if (flow != FLOW_WAIT)
            return flow == FLOW_END;
        if (!pause_for(drive, pause, err))
            return false;
    }
}

/* The owners are asked again after hashing, which may take long. Returns the plan's files with
 * their SHA-256 values, for the caller to free; or NULL. */
static struct plan_file *verify(struct drive *drive, const struct plan *plan, bool adds_hashes,
                                struct error *err)
{
    struct plan_file *files = calloc(plan->held_count, sizeof *files);
    if (!files) {
        error_no_memory(err);
        return NULL;
    }
    memcpy(files, plan->files, plan->held_count * sizeof *files);
    bool ok = await_owners(drive, plan, err);
    for (int tries = 1; ok; tries++) {
        if (hash_files(drive->place, files, plan->file_count, adds_hashes, drive->progress, err))
            break;
        ok = err->kind != ERROR_DAMAGED && tries < HASH_TRIES && pause_for(drive, SECOND_MS, err) &&
             await_owners(drive, plan, err);
    }
    if (ok && (drive->progress->total == 0 || await_owners(drive, plan, err)))
        return files;
    free(files);
    return NULL;
}

static bool may_retry(const struct error *err)
{
    return err->kind == ERROR_CHANGED || err->kind == ERROR_UPSTREAM || err->kind == ERROR_TIMEOUT;
}

static bool write_complete(struct drive *drive, struct plan *plan, struct error *err)
{
    uint64_t deadline = clock_ms() + patience_ms(drive);
    for (;;) {
        struct document *release = find_release(drive, err);
        if (!release)
            return false;
        struct registry_write write = {DOCUMENT_RELEASE,  release->name,
                                       release->revision, .fields = release->fields,
                                       .plan = plan,      .is_complete = true};
        bool ok = release->is_complete || registry_write(drive->node->registry, &write, NULL, err);
        document_release(release);
        if (ok || !may_retry(err) || clock_ms() > deadline ||
            !pause_for(drive, LONGEST_PAUSE_MS, err))
            return ok;
    }
}

static bool make_release(struct drive *drive, const struct plan *warming, struct error *err)
{
    struct plan_file *files = verify(drive, warming, true, err);
    struct plan_terms terms = warming->terms;
    terms.rate = 0; /* Repairs are urgent. */
    struct plan *plan =
        files ? plan_create(drive->node->cache, &terms, files, warming->held_count, err) : NULL;
    bool ok = plan && write_complete(drive, plan, err);
    plan_release(plan);
    free(files);
    return ok;
}

static bool warm_own_plan(struct drive *drive, struct error *err)
{
    if (!drive->job->plan)
        return error_set(err, ERROR_DAMAGED, "the job has no plan");
    struct plan_file *files = verify(drive, drive->job->plan, false, err);
    bool ok = files != NULL;
    free(files);
    return ok;
}

/* A job that repeats a release has a plan of its own, with the versions that are in doubt. */
static bool confirm_release(struct drive *drive, const struct document *release, struct error *err)
{
    if (drive->job->plan && !warm_own_plan(drive, err))
        return err->kind == ERROR_DAMAGED &&
               error_wrap(err, "release %s cannot be redefined; choose another name",
                          release->name);
    return await_owners(drive, release->plan, err);
}

static bool work(struct drive *drive, struct error *err)
{
    if (job_flag(drive->job, "cancelling"))
        return error_set(err, ERROR_CANCELLED, "it was cancelled");
    if (!job_string(drive->job, "release"))
        return warm_own_plan(drive, err);
    struct document *release = find_release(drive, err);
    bool ok =
        release && (release->is_complete ? confirm_release(drive, release, err)
                    : job_flag(drive->job, "repeats")
                        ? error_set(err, ERROR_NOT_FOUND, "release %s was dropped", release->name)
                        : make_release(drive, release->plan, err));
    document_release(release);
    return ok;
}

/* The end of a kept-warm job is the switch to its version. */
static void prepare_switch(const struct drive *drive)
{
    const char *target = job_string(drive->job, "keep_warm");
    struct documents *documents = registry_documents(drive->node->registry);
    const struct document *serving = target ? job_serving(documents, target) : NULL;
    if (serving)
        json_decref(hot_rows_carry(drive->node, serving, drive->job));
    documents_release(documents);
}

void drive_job(const struct workplace *place, const struct document *job,
               struct hashing_progress *progress)
{
    struct drive drive = {place, place->node, job, progress, NULL};
    struct error failure;
    struct error err;
    /* Another node may have begun the job, and its release may still be on the way. */
    if (is_dropped(&drive, &err) && pause_for(&drive, SECOND_MS, &err))
        registry_refresh(drive.node->registry, &err);
    bool ok = work(&drive, &failure);
    if (ok)
        prepare_switch(&drive);
    for (bool is_first = true; !*place->stop && !drive.node->stopping; is_first = false) {
        if (job_end(drive.node, job->name, ok ? NULL : &failure, drive.nodes, &err))
            break;
        if (is_first)
            log_warn("job %s cannot record its end yet: %s", job->name, err.message);
        pause_for(&drive, SECOND_MS, &err);
    }
    json_decref(drive.nodes);
}
