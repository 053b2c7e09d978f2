#include "server/rollout/coverage.h"

#include "base/json_read.h"
#include "base/json_text.h"
#include "base/log.h"
#include "cache/disk/format.h"
#include "config/settings.h"
#include "server/rollout/keeper/census.h"

#define RANGES_MAX 100
#define CHECKING_WAIT_MS (20 * SECOND_MS)
#define CHECKING_POLL_MS 100

static struct outcomes *ask_for_room(struct node *node, const struct plan *plan, bool is_dry_run,
                                     struct error *err)
{
    json_t *arguments = json_pack("{so sb}", "plan", plan_to_json(plan), "dry_run", is_dry_run);
    struct outcomes *outcomes =
        arguments ? operation_call_all(node, keeper_reserve, arguments, err) : NULL;
    json_decref(arguments);
    if (!outcomes)
        error_no_memory(err);
    return outcomes;
}

/* What went wrong at the member, or in asking it; or ERROR_NONE. */
static struct error failure_of(const struct outcome *outcome)
{
    struct error failure = {0};
    const char *message = json_string_at(outcome->result, "error");
    json_int_t kind = json_integer_value(json_object_get(outcome->result, "error_kind"));
    if (!outcome->result)
        error_set(&failure, ERROR_UPSTREAM, "%s", outcome->failure.message);
    else if (message)
        error_set(&failure,
                  kind > ERROR_NONE && kind <= ERROR_LOOP ? (enum error_kind)kind : ERROR_SYSTEM,
                  "%s", message);
    return failure;
}

/* Takes over `entry`, and adds the fields of the member's result that are for operators. */
static json_t *with_result(json_t *entry, const struct outcome *outcome)
{
    if (outcome->result && json_object_update(entry, outcome->result) != 0) {
        json_decref(entry);
        return NULL;
    }
    json_object_del(entry, "error_kind");
    json_object_del(entry, "marks");
    return entry;
}

json_t *coverage_estimate(struct node *node, const struct plan *plan, struct error *err)
{
    struct outcomes *outcomes = ask_for_room(node, plan, true, err);
    json_t *nodes = json_array();
    bool ok = outcomes != NULL;
    bool fits = true;
    for (size_t i = 0; ok && i < outcomes->count; i++) {
        const struct outcome *outcome = &outcomes->items[i];
        struct error failure = failure_of(outcome);
        json_t *entry = json_pack("{ss sb so}", "node", outcome->id, "fits", false, "error",
                                  failure_to_json(&failure));
        ok = json_array_append_new(nodes, with_result(entry, outcome)) == 0;
        fits &= failure.kind == ERROR_NONE;
    }
    json_t *estimate =
        ok ? json_pack("{sb sI si sO}", "fits", fits, "bytes", (json_int_t)plan->bytes, "copies",
                       (int)census_copies(node, plan), "nodes", nodes)
           : NULL;
    json_decref(nodes);
    outcomes_free(outcomes);
    if (!estimate)
        error_no_memory(err);
    return estimate;
}

/* Names the first member that refuses, and how many others do. */
static bool all_agree(const struct outcomes *outcomes, struct error *err)
{
    size_t refusals = 0;
    for (size_t i = outcomes->count; i-- > 0;) {
        struct error failure = failure_of(&outcomes->items[i]);
        if (failure.kind == ERROR_NONE)
            continue;
        *err = failure;
        error_wrap(err, "node %s", outcomes->items[i].id);
        refusals++;
    }
    if (refusals > 1)
        error_wrap(err, "%zu of %zu nodes refuse, such as", refusals, outcomes->count);
    return refusals == 0;
}

bool coverage_reserve(struct node *node, const struct plan *plan, struct error *err)
{
    struct outcomes *outcomes = ask_for_room(node, plan, false, err);
    bool ok = outcomes && all_agree(outcomes, err);
    outcomes_free(outcomes);
    if (!ok)
        coverage_cancel(node, plan);
    return ok;
}

void coverage_cancel(struct node *node, const struct plan *plan)
{
    struct error ignored; /* A reservation that is missed expires. */
    json_t *arguments = plan_id_to_arguments(&plan->terms.id);
    if (arguments)
        outcomes_free(operation_call_all(node, keeper_cancel, arguments, &ignored));
    json_decref(arguments);
}

/* The first ranges of some of a plan's blocks, with neighbours joined. */
struct range_list {
    size_t count;
    struct {
        uint32_t file;
        uint64_t offset, end;
    } items[RANGES_MAX];
};

static void add_ranges(struct range_list *list, const struct plan *plan, struct plan_block block)
{
    for (struct chunk_run run; chunk_run_take(&block.chunks, BLOCK_CHUNK_COUNT, &run);) {
        uint64_t offset = block.block * BLOCK_SIZE + run.offset;
        uint64_t end = min_u64(block.block * BLOCK_SIZE + run.end, plan->files[block.file].size);
        size_t last = list->count - 1;
        if (list->count == 0 || list->items[last].file != block.file ||
            list->items[last].end != offset) {
            if (list->count == RANGES_MAX)
                return;
            last = list->count++;
            list->items[last].file = block.file;
            list->items[last].offset = offset;
        }
        list->items[last].end = end;
    }
}

static json_t *ranges_to_json(const struct range_list *list, const struct plan *plan)
{
    json_t *ranges = json_array();
    for (size_t i = 0; i < list->count; i++) {
        json_t *range =
            json_pack("{so sI sI}", "path", json_from_text(plan->files[list->items[i].file].path),
                      "offset", (json_int_t)list->items[i].offset, "length",
                      (json_int_t)(list->items[i].end - list->items[i].offset));
        if (json_array_append_new(ranges, range) != 0) {
            json_decref(ranges);
            return NULL;
        }
    }
    return ranges;
}

static json_t *node_to_json(const struct census *census, const struct plan *plan,
                            const struct outcome *outcome)
{
    struct range_list missing = {0};
    struct text marks = json_text_at(outcome->result, "marks");
    enum mark mark;
    for (size_t next = 0; marks_take(&marks, census->count, &next, &mark);)
        if (mark == MARK_WANTED)
            add_ranges(&missing, plan, census->blocks[next - 1]);
    struct error failure = failure_of(outcome);
    return with_result(json_pack("{ss ss sn si si si so so}", "node", outcome->id, "state",
                                 "unreachable", "ring", "bytes", 0, "verified_bytes", 0,
                                 "handing_over_bytes", 0, "missing", ranges_to_json(&missing, plan),
                                 "error", failure_to_json(&failure)),
                       outcome);
}

static json_t *nodes_to_json(const struct census *census, const struct plan *plan)
{
    json_t *nodes = json_array();
    for (size_t i = 0; i < census->reports->count; i++) {
        if (json_array_append_new(nodes, node_to_json(census, plan, &census->reports->items[i]))) {
            json_decref(nodes);
            return NULL;
        }
    }
    return nodes;
}

static bool is_lasting(enum error_kind kind)
{
    return kind == ERROR_CHANGED || kind == ERROR_NOT_FOUND || kind == ERROR_FORBIDDEN ||
           kind == ERROR_LIMIT || kind == ERROR_INVALID;
}

static void find_failure(const struct outcomes *reports, struct coverage *out)
{
    for (size_t i = 0; i < reports->count && !out->is_stuck; i++) {
        struct error failure = failure_of(&reports->items[i]);
        out->is_stuck = is_lasting(failure.kind);
        if (out->is_stuck || (failure.kind != ERROR_NONE && out->failure.kind == ERROR_NONE)) {
            out->failure = failure;
            error_wrap(&out->failure, "node %s", reports->items[i].id);
        }
    }
}

static bool is_any_checking(const struct outcomes *reports)
{
    for (size_t i = 0; i < reports->count; i++) {
        const json_t *state = json_object_get(reports->items[i].result, "state");
        if (text_equals(text_of(json_string_value(state)), TEXT("checking")))
            return true;
    }
    return false;
}

bool coverage_judge(const struct census *census, const struct plan *plan, struct coverage *out)
{
    *out = (struct coverage){
        .state = COVERAGE_COMPLETE, .copies = census->copies, .survives_one_loss = true};
    struct range_list short_of_copies = {0};
    struct range_list missing = {0};
    for (size_t i = 0; i < census->count; i++) {
        uint64_t bytes = plan_block_bytes(plan, &census->blocks[i]);
        if (census->owners[i] < census->copies)
            out->state = COVERAGE_PARTIAL;
        if (census->holders[i] < census->copies) {
            out->short_bytes += bytes;
            add_ranges(&short_of_copies, plan, census->blocks[i]);
        }
        if (census->holders[i] == 0) {
            out->missing_bytes += bytes;
            add_ranges(&missing, plan, census->blocks[i]);
        }
        out->survives_one_loss &= census->holders[i] >= 2;
    }
    out->is_checking = is_any_checking(census->reports);
    if (out->state != COVERAGE_COMPLETE)
        find_failure(census->reports, out);
    out->report = json_pack(
        "{sb sI si sI sI sb sb so so so so}", "complete", out->state == COVERAGE_COMPLETE, "bytes",
        (json_int_t)plan->bytes, "copies", (int)out->copies, "short_bytes",
        (json_int_t)out->short_bytes, "missing_bytes", (json_int_t)out->missing_bytes,
        "survives_one_loss", out->survives_one_loss, "checking", out->is_checking, "short",
        ranges_to_json(&short_of_copies, plan), "missing", ranges_to_json(&missing, plan), "error",
        failure_to_json(&out->failure), "nodes", nodes_to_json(census, plan));
    return out->report != NULL;
}

bool coverage_check(struct node *node, const struct plan *plan, struct coverage *out,
                    struct error *err)
{
    struct census census;
    *out = (struct coverage){.state = COVERAGE_PARTIAL};
    bool ok = census_take(node, plan, &census, err) &&
              (coverage_judge(&census, plan, out) || error_no_memory(err));
    census_free(&census);
    return ok;
}

bool coverage_await(struct node *node, const struct plan *plan, bool may_lack_copies,
                    struct coverage *out, struct error *err)
{
    uint64_t deadline = clock_ms() + min_u64(node->settings->warm_timeout, CHECKING_WAIT_MS);
    for (bool is_first = true; coverage_check(node, plan, out, err); is_first = false) {
        uint64_t lacking = may_lack_copies ? out->missing_bytes : out->short_bytes;
        if (lacking == 0 || !out->is_checking || node->stopping || clock_ms() >= deadline)
            return true;
        json_decref(out->report);
        if (is_first)
            log_info("a command waits for a release to be read back after a node's start");
        clock_sleep_ms(CHECKING_POLL_MS);
    }
    return false;
}
