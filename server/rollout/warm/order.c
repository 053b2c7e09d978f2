/* From an operator's order to a job: what is refused here has changed nothing. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/json_tree.h"
#include "base/log.h"
#include "cache/origin/origin.h"
#include "server/admin/operation.h"
#include "server/cluster/cluster.h"
#include "server/rollout/coverage.h"
#include "server/rollout/warm/parts.h"

enum {
    RELEASE_COPIES = 2,
    TARGETS_SHOWN = 8,
    ID_DIGITS = 12,
};

struct draft {
    struct node *node;
    const struct order *order;
    struct selection selection;
    char request[KEY_HEX_SIZE]; /* Stands for what was named. */
    struct document *existing;  /* The release that has the name already. */
    struct plan *plan;          /* Beside a complete release, what confirms it. */

    /* The job's id comes first, so that the look-ups carry it. */
    char id[ID_DIGITS + 1];
    char request_id[TRACE_ID_MAX + 1];
    struct trace trace;
    struct workplace place;
};

static void free_draft(struct draft *draft)
{
    plan_release(draft->plan);
    document_release(draft->existing);
    selection_free(&draft->selection);
}

static bool name_request(struct draft *draft, struct error *err)
{
    const struct wish *wish = &draft->order->wish;
    json_t *named =
        json_pack("[O?O?O?O?]", wish->targets, wish->include, wish->exclude, wish->manifest);
    char *text = json_tree_dump(named, JSON_COMPACT | JSON_SORT_KEYS);
    struct key key;
    bool ok = text && key_derive(&key, (struct text[]){text_of(text)}, 1);
    if (ok)
        hex_encode(&key, sizeof key, draft->request);
    free(text);
    json_decref(named);
    return ok || error_no_memory(err);
}

static bool is_same_request(const struct draft *draft)
{
    return text_equals(text_of(job_string(draft->existing, "request")), text_of(draft->request));
}

static bool check_paths(const struct plan *plan, struct error *err)
{
    for (size_t i = 0; i < plan->file_count; i++) {
        struct text folder = plan->files[i].path;
        while (folder_of(folder).length > 0) {
            folder.length = folder_of(folder).length - 1;
            if (plan_find(plan, folder))
                return error_set(err, ERROR_INVALID,
                                 "%.*s would be both a file and a folder in the release",
                                 TEXT_ARGS(folder));
        }
    }
    return true;
}

static bool check_digest(const struct draft *draft, const struct plan *plan, struct error *err)
{
    const json_t *stated = json_object_get(draft->order->wish.manifest, "digest");
    struct text digits = text_of(json_string_value(stated));
    char digest[RELEASE_DIGEST_SIZE];
    if (!digits.data)
        return true;
    text_skip(&digits, TEXT("sha256:"));
    return (release_digest(plan, digest, err) &&
            text_equals_nocase(digits, text_of(digest + strlen("sha256:")))) ||
           error_set(err, ERROR_INVALID,
                     "the manifest's digest is not that of its files; if the list was edited on "
                     "purpose, remove the digest");
}

static struct plan_terms terms_of(const struct draft *draft)
{
    const struct order *order = draft->order;
    bool pins = order->wish.release != NULL;
    uint64_t usual = max_u64(draft->node->settings->replicas, pins ? RELEASE_COPIES : 1);
    return (struct plan_terms){.copies = (unsigned)(order->copies ? order->copies : usual),
                               .is_pinned = pins,
                               .rate = order->rate};
}

static void warn_of_too_few_nodes(struct draft *draft)
{
    struct view *view = draft->node->cluster ? cluster_view(draft->node->cluster) : NULL;
    size_t nodes = view ? ring_size(view->current.ring) : 1;
    view_release(view);
    if (draft->order->copies > nodes)
        selection_warn(&draft->selection,
                       "%" PRIu64
                       " copies were asked for, but a node holds only one, so there will "
                       "be %zu until more nodes join",
                       draft->order->copies, nodes);
}

static bool draft_new(struct draft *draft, struct error *err)
{
    struct plan_terms terms = terms_of(draft);
    warn_of_too_few_nodes(draft);
    if (!selection_gather(&draft->selection, err) || !selection_freeze(&draft->selection, err) ||
        !selection_add_openness(&draft->selection, err))
        return false;
    draft->plan = selection_plan(&draft->selection, &terms, NULL, err);
    return draft->plan && (!terms.is_pinned || (check_paths(draft->plan, err) &&
                                                check_digest(draft, draft->plan, err)));
}

static bool refuse_other(const struct draft *draft, const char *path, const char *difference,
                         struct error *err)
{
    return error_set(err, ERROR_INVALID,
                     "release %s cannot be redefined, and %s %s; choose another name",
                     draft->existing->name, path, difference);
}

static bool compare_lists(const struct draft *draft, struct error *err)
{
    const struct selection *selection = &draft->selection;
    const struct plan *plan = draft->existing->plan;
    for (size_t i = 0; i < selection->count; i++) {
        const struct selected *file = &selection->files[i];
        const struct plan_file *kept = plan_find(plan, text_of(file->path));
        if (!kept)
            return refuse_other(draft, file->path, "is not in it", err);
        if (file->has_sha256 && memcmp(file->sha256, kept->sha256, PLAN_SHA256_SIZE) != 0)
            return refuse_other(draft, file->path, "has another SHA-256 in it", err);
    }
    for (size_t i = 0; i < plan->file_count; i++)
        if (i == selection->count ||
            strcmp(selection->files[i].path, plan->files[i].path.data) != 0)
            return refuse_other(draft, plan->files[i].path.data, "is in it too", err);
    return true;
}

static bool lacks_sha256(struct selected *file, const void *plan)
{
    (void)plan;
    return !file->has_sha256;
}

/* A file that was only uploaded again has a new version and the same bytes. Hashing will tell. */
static bool is_in_doubt(struct selected *file, const void *plan)
{
    const struct plan_file *kept = plan_find(plan, text_of(file->path));
    file->has_sha256 = true;
    memcpy(file->sha256, kept->sha256, PLAN_SHA256_SIZE);
    return !kept->object || kept->object->version != file->object->version;
}

static bool compare_versions(struct draft *draft, struct error *err)
{
    struct selection *selection = &draft->selection;
    const struct plan *plan = draft->existing->plan;
    selection_filter(selection, lacks_sha256, plan);
    if (!selection_freeze(selection, err))
        return false;
    for (size_t i = 0; i < selection->count; i++) {
        const struct selected *file = &selection->files[i];
        if (version_size(file->object->version) != plan_find(plan, text_of(file->path))->size)
            return refuse_other(draft, file->path, "has another size in it", err);
    }
    selection_filter(selection, is_in_doubt, plan);
    return true;
}

/* A plan with a new id makes the owners read their shares back, and it shares the release's pins.
 * Beside the release's own versions it has those in doubt, which alone are hashed. */
static bool plan_confirmation(struct draft *draft, struct error *err)
{
    const struct plan *kept = draft->existing->plan;
    struct selection *doubts = &draft->selection;
    for (size_t i = 0; i < doubts->count; i++) {
        char *path;
        if (asprintf(&path, "%s (new version)", doubts->files[i].path) < 0)
            return error_no_memory(err);
        free(doubts->files[i].path);
        doubts->files[i].path = path;
    }
    struct plan_terms terms = terms_of(draft);
    terms.copies = kept->terms.copies;
    draft->plan = selection_plan(doubts, &terms, kept, err);
    return draft->plan != NULL;
}

static bool drops_all(struct selected *file, const void *context)
{
    (void)file;
    (void)context;
    return false;
}

static bool draft_repeat(struct draft *draft, struct error *err)
{
    const struct document *release = draft->existing;
    if (draft->order->copies && draft->order->copies != release->plan->terms.copies)
        return refuse_other(draft, "its number of copies", "is another", err);
    if (!release->is_complete)
        return is_same_request(draft) ||
               error_set(err, ERROR_INVALID,
                         "release %s is being warmed from other targets; choose another name, or "
                         "cancel job %s",
                         release->name, job_string(release, "job"));
    if (selection_gather(&draft->selection, err) && compare_lists(draft, err) &&
        check_digest(draft, release->plan, err) && compare_versions(draft, err))
        return plan_confirmation(draft, err);
    if ((err->kind != ERROR_UPSTREAM && err->kind != ERROR_TIMEOUT) || !is_same_request(draft))
        return false;
    selection_warn(&draft->selection,
                   "release %s was made from the same targets, but whether they have changed since "
                   "is not known: %s",
                   release->name, err->message);
    selection_filter(&draft->selection, drops_all, NULL);
    return plan_confirmation(draft, err);
}

static bool choose_id(struct draft *draft, struct error *err)
{
    struct key random;
    if (!key_random(&random))
        return error_set(err, ERROR_SYSTEM, "there are no random numbers for the job's id");
    hex_encode(&random, ID_DIGITS / 2, draft->id);
    draft->trace.id = document_request_id(DOCUMENT_JOB, draft->id, draft->request_id);
    draft->place.trace = &draft->trace;
    return true;
}

static bool prepare(struct draft *draft, struct jobs *jobs, const struct order *order,
                    struct error *err)
{
    struct node *node = jobs->node;
    const char *name = order->wish.release;
    *draft =
        (struct draft){node, order, .selection = {.place = &draft->place, .wish = &order->wish},
                       .place = jobs->place};
    if (!choose_id(draft, err))
        return false;
    if (!name)
        return draft_new(draft, err);
    if (!document_check_name(text_of(name), err) || !name_request(draft, err) ||
        !registry_refresh(node->registry, err))
        return false;
    draft->existing = registry_find(node->registry, DOCUMENT_RELEASE, text_of(name));
    if (draft->existing)
        return draft_repeat(draft, err);
    if (!draft_new(draft, err))
        return false;
    struct registry_write write = {DOCUMENT_RELEASE, name, .plan = draft->plan};
    return registry_check(node->registry, &write, err);
}

static const struct plan *shown_plan(const struct draft *draft)
{
    return draft->existing ? draft->existing->plan : draft->plan;
}

static json_t *warnings_of(const struct selection *selection)
{
    return selection->warnings ? json_deep_copy(selection->warnings) : json_array();
}

static json_t *list_files(const struct plan *plan)
{
    json_t *files = json_array();
    for (size_t i = 0; i < plan->file_count; i++) {
        const struct plan_file *file = &plan->files[i];
        json_t *source =
            json_sprintf("%.*s/%.*s", TEXT_ARGS(file->origin), TEXT_ARGS(plan_file_source(file)));
        if (json_array_append_new(files, json_pack("{ss so sI sI}", "path", file->path.data,
                                                   "source", source, "size", (json_int_t)file->size,
                                                   "bytes", (json_int_t)file->bytes)) != 0) {
            json_decref(files);
            return NULL;
        }
    }
    return files;
}

json_t *order_estimate(struct jobs *jobs, const struct order *order, struct error *err)
{
    struct draft draft;
    json_t *report = prepare(&draft, jobs, order, err)
                         ? coverage_estimate(jobs->node, shown_plan(&draft), err)
                         : NULL;
    if (report && draft.existing && draft.selection.count > 0)
        selection_warn(&draft.selection,
                       "%s has a new version; the warm fails unless its bytes are the same",
                       draft.selection.files[0].source);
    if (report &&
        json_object_update_new(report, json_pack("{ss? sb so so}", "release", order->wish.release,
                                                 "repeats", draft.existing != NULL, "warnings",
                                                 warnings_of(&draft.selection), "files",
                                                 list_files(shown_plan(&draft)))) != 0) {
        json_decref(report);
        report = NULL;
        error_no_memory(err);
    }
    free_draft(&draft);
    return report;
}

static json_t *shown_targets(const struct wish *wish)
{
    json_t *shown = json_array();
    for (size_t i = 0; i < json_array_size(wish->targets) && i < TARGETS_SHOWN; i++)
        json_array_append_new(shown, json_deep_copy(json_array_get(wish->targets, i)));
    return shown;
}

json_t *order_fields(const struct order *order, const struct selection *selection,
                     const struct plan *plan)
{
    return json_pack("{si ss so ss? ss sI sI sI si sI sI so}", "format", JOB_FORMAT, "state",
                     "running", "targets", shown_targets(&order->wish), "release",
                     order->wish.release, "node", operation_node_id(selection->place->node),
                     "started_ms", (json_int_t)clock_wall_ms(), "files",
                     (json_int_t)plan->file_count, "bytes", (json_int_t)plan->bytes, "copies",
                     (int)plan->terms.copies, "rate", (json_int_t)order->rate, "timeout_ms",
                     (json_int_t)order->timeout_ms, "warnings", warnings_of(selection));
}

static bool write_job(const struct draft *draft, const char *id, struct error *err)
{
    bool makes_release = draft->order->wish.release && !draft->existing;
    struct registry_write write = {
        DOCUMENT_JOB, id,
        .fields = order_fields(draft->order, &draft->selection, shown_plan(draft)),
        .plan = makes_release ? NULL : draft->plan};
    json_t *repeat = draft->existing
                         ? json_pack("{sb ss}", "repeats", true, "digest", draft->existing->digest)
                         : json_object();
    bool ok = (json_object_update_new(write.fields, repeat) == 0 || error_no_memory(err)) &&
              registry_write(draft->node->registry, &write, NULL, err);
    json_decref(write.fields);
    return ok;
}

/* After its job, so that no release is ever left warming with nobody to end it. */
static bool write_release(const struct draft *draft, const char *id, struct error *err)
{
    const struct wish *wish = &draft->order->wish;
    struct registry_write write = {
        DOCUMENT_RELEASE, wish->release, .plan = draft->plan,
        .fields = json_pack("{ss so sb ss ss}", "job", id, "targets", shown_targets(wish),
                            "from_manifest", wish->manifest != NULL, "node",
                            operation_node_id(draft->node), "request", draft->request)};
    bool ok = (write.fields || error_no_memory(err)) &&
              registry_write(draft->node->registry, &write, NULL, err);
    json_decref(write.fields);
    struct error later; /* The driver ends the job if this cannot. */
    if (!ok)
        job_end(draft->node, id, err, NULL, &later);
    return ok;
}

static bool check_running(struct node *node, struct error *err)
{
    struct documents *documents = registry_documents(node->registry);
    size_t running = 0;
    for (size_t i = 0; i < documents->count; i++)
        running += job_state(documents->items[i]) == JOB_RUNNING &&
                   !job_string(documents->items[i], "keep_warm");
    documents_release(documents);
    return running < JOBS_RUNNING_MAX ||
           error_set(err, ERROR_OVERLOAD, "%d jobs are running; wait for one, or cancel it",
                     JOBS_RUNNING_MAX);
}

static bool admit(const struct draft *draft, char *id, struct error *err)
{
    memcpy(id, draft->id, sizeof draft->id);
    if (!check_running(draft->node, err) || !coverage_reserve(draft->node, draft->plan, err))
        return false;
    if (write_job(draft, id, err) &&
        (!draft->order->wish.release || draft->existing || write_release(draft, id, err))) {
        log_info("job %s begins to warm %" PRIu64 " bytes", id, shown_plan(draft)->bytes);
        return true;
    }
    coverage_cancel(draft->node, draft->plan);
    return false;
}

static bool is_name_taken(const struct draft *draft)
{
    const char *name = draft->order->wish.release;
    struct document *release =
        name ? registry_find(draft->node->registry, DOCUMENT_RELEASE, text_of(name)) : NULL;
    document_release(release);
    return release && !draft->existing;
}

static bool start_once(struct jobs *jobs, const struct order *order, char *id, bool *lost_race,
                       struct error *err)
{
    struct draft draft;
    bool ok = prepare(&draft, jobs, order, err);
    if (ok && draft.existing && !draft.existing->is_complete) {
        text_copy(text_of(job_string(draft.existing, "job")), id, DOCUMENT_NAME_MAX + 1);
    } else if (ok) {
        pthread_mutex_lock(&jobs->admission);
        ok = is_name_taken(&draft) ? error_set(err, ERROR_CHANGED, "the name was just taken; retry")
                                   : admit(&draft, id, err);
        pthread_mutex_unlock(&jobs->admission);
        jobs_nudge(jobs);
    }
    *lost_race = !ok && is_name_taken(&draft);
    free_draft(&draft);
    return ok;
}

/* Of two who warm one release at the same moment, the second follows the first. */
bool order_start(struct jobs *jobs, const struct order *order,
                 char id[static DOCUMENT_NAME_MAX + 1], struct error *err)
{
    bool lost_race;
    return start_once(jobs, order, id, &lost_race, err) ||
           (lost_race && start_once(jobs, order, id, &lost_race, err));
}
