/* Looks at each kept-warm target in turn, and begins a job when its files have changed. A job's
 * name follows from the versions, so nodes that notice the same change begin the same job. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/json_read.h"
#include "base/log.h"
#include "config/settings.h"
#include "server/rollout/coverage.h"
#include "server/rollout/warm/parts.h"

enum {
    TICK_MS = 100,
    FIRST_RETRY_MS = 250,
    /* A node that is not in charge still looks, less often, in case the other cannot. */
    STAND_BY_INTERVALS = 10,
    NAME_DIGITS = 12,
};

struct watch {
    uint64_t looked_at, retry_ms;
    struct error failure; /* The last that was logged. */
};

static bool is_for(const struct document *job, const char *target)
{
    return text_equals(text_of(job_string(job, "keep_warm")), text_of(target));
}

static bool is_being_staged(const struct documents *documents, const char *target)
{
    for (size_t i = 0; i < documents->count; i++)
        if (job_state(documents->items[i]) == JOB_RUNNING && is_for(documents->items[i], target))
            return true;
    return false;
}

static bool name_job(const struct selection *selection, const char *target,
                     char name[static DOCUMENT_NAME_MAX + 1], struct error *err)
{
    struct buffer keys = {0};
    for (size_t i = 0; i < selection->count; i++)
        buffer_append_text(&keys, key_text(version_key(selection->files[i].object->version)));
    struct key key;
    bool ok =
        !keys.failed && key_derive(&key, (struct text[]){text_of(target), buffer_text(&keys)}, 2);
    buffer_free(&keys);
    if (ok)
        hex_encode(&key, NAME_DIGITS / 2, stpcpy(name, "keep-"));
    return ok || error_no_memory(err);
}

/* Unlike a reservation, this passes over members that are down. */
static bool check_room(struct node *node, const struct plan *plan, struct error *err)
{
    json_t *estimate = coverage_estimate(node, plan, err);
    const json_t *nodes = json_object_get(estimate, "nodes");
    bool ok = estimate != NULL;
    for (size_t i = 0; ok && i < json_array_size(nodes); i++) {
        const json_t *entry = json_array_get(nodes, i);
        if (json_object_get(entry, "bytes") && !json_is_true(json_object_get(entry, "fits")))
            ok = error_set(err, ERROR_LIMIT, "node %s: %s", json_string_at(entry, "node"),
                           json_string_at(entry, "error"));
    }
    json_decref(estimate);
    return ok;
}

static bool write_job(struct jobs *jobs, const struct order *order,
                      const struct selection *selection, struct registry_write *write,
                      uint64_t turn, struct error *err)
{
    struct node *node = jobs->node;
    struct plan_terms terms = {.copies = (unsigned)node->settings->replicas, .is_pinned = true};
    write->plan = selection_plan(selection, &terms, NULL, err);
    if (!write->plan)
        return false;
    write->fields = order_fields(order, selection, write->plan);
    json_t *more = json_pack("{sO sI}", "keep_warm", json_array_get(order->wish.targets, 0), "turn",
                             (json_int_t)turn);
    bool ok = (json_object_update_new(write->fields, more) == 0 || error_no_memory(err)) &&
              check_room(node, write->plan, err) &&
              (registry_write(node->registry, write, NULL, err) || err->kind == ERROR_CHANGED);
    json_decref(write->fields);
    plan_release(write->plan);
    jobs_nudge(jobs);
    return ok;
}

/* What was frozen counts only if no other job for the target has come in between. */
static bool stage_if_new(struct jobs *jobs, const struct order *order,
                         const struct selection *selection, uint64_t turn, struct error *err)
{
    const char *target = json_string_value(json_array_get(order->wish.targets, 0));
    char name[DOCUMENT_NAME_MAX + 1];
    if (!name_job(selection, target, name, err))
        return false;
    struct documents *documents = registry_documents(jobs->node->registry);
    const struct document *serving = job_serving(documents, target);
    const struct document *namesake = documents_find(documents, DOCUMENT_JOB, text_of(name));
    bool is_due = !(serving && serving == namesake) && job_number(serving, "turn") == turn &&
                  !is_being_staged(documents, target);
    struct registry_write write = {DOCUMENT_JOB, name,
                                   .expected = namesake ? namesake->revision : 0};
    documents_release(documents);
    return !is_due || write_job(jobs, order, selection, &write, turn + 1, err);
}

static bool look_at(struct jobs *jobs, const char *target, uint64_t turn, struct error *err)
{
    struct order order = {.wish.targets = json_pack("[s]", target),
                          .timeout_ms = jobs->node->settings->warm_timeout};
    struct workplace place = jobs->place;
    place.trace = &(struct trace){.id = TEXT("keep-warm")};
    struct selection selection = {.place = &place, .wish = &order.wish};
    bool ok = (order.wish.targets || error_set(err, ERROR_INVALID, "the path is not UTF-8")) &&
              selection_gather(&selection, err) && selection_freeze(&selection, err) &&
              selection_add_openness(&selection, err) &&
              stage_if_new(jobs, &order, &selection, turn, err);
    selection_free(&selection);
    json_decref(order.wish.targets);
    return ok;
}

/* Until a first version is warm, tries come sooner than the interval. */
static void follow(struct jobs *jobs, const char *target, struct watch *watch)
{
    uint64_t interval = jobs->node->settings->keep_warm_interval;
    struct documents *documents = registry_documents(jobs->node->registry);
    const struct document *serving = job_serving(documents, target);
    uint64_t turn = job_number(serving, "turn");
    uint64_t wait = !serving                                  ? watch->retry_ms
                    : jobs_is_in_charge(jobs, serving, false) ? interval
                                                              : interval * STAND_BY_INTERVALS;
    bool is_due = (watch->looked_at == 0 || clock_ms() - watch->looked_at >= wait) &&
                  !is_being_staged(documents, target);
    documents_release(documents);
    if (!is_due)
        return;
    struct error err = {0};
    if (look_at(jobs, target, turn, &err))
        err = (struct error){0};
    else if (!jobs->node->stopping && strcmp(err.message, watch->failure.message) != 0)
        log_warn("cannot keep %s warm: %s", target, err.message);
    *watch = (struct watch){clock_ms(),
                            min_u64(max_u64(2 * watch->retry_ms, FIRST_RETRY_MS), interval), err};
}

void *staging_run(void *state)
{
    struct jobs *jobs = state;
    struct node *node = jobs->node;
    const struct string_list *targets = &node->settings->keep_warm;
    struct watch *watches = NULL;
    for (; !node->stopping; clock_sleep_ms(TICK_MS)) {
        if (!watches)
            watches = calloc(targets->count + 1, sizeof *watches);
        if (!watches || !node_is_ready(node))
            continue;
        asides_offer(jobs);
        sweep_jobs(jobs);
        for (size_t i = 0; i < targets->count && !node->stopping; i++)
            follow(jobs, targets->items[i], &watches[i]);
    }
    free(watches);
    return NULL;
}
