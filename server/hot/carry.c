/* Before a switch, each member loads from the new plan the rows that it has hot in the old. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "cache/version_state.h"
#include "config/settings.h"
#include "server/admin/operation.h"
#include "server/hot/parts.h"
#include "server/hot/successor.h"
#include "server/rollout/alias.h"
#include "server/rollout/warm/job.h"

struct former_file {
    const struct version *version;
    struct text path;
};

struct carry {
    const struct plan *to;
    struct former_file *replaced; /* Sorted by version. */
    size_t count;
};

static int compare_files(const void *a, const void *b)
{
    uintptr_t left = (uintptr_t)((const struct former_file *)a)->version;
    uintptr_t right = (uintptr_t)((const struct former_file *)b)->version;
    return (left > right) - (left < right);
}

static struct version *version_of(const struct plan_file *file)
{
    return file && file->object ? file->object->version : NULL;
}

static bool list_replaced(struct carry *carry, const struct plan *from, struct error *err)
{
    carry->replaced = calloc(from->file_count + 1, sizeof *carry->replaced);
    if (!carry->replaced)
        return error_no_memory(err);
    for (const struct plan_file *file = from->files; file < from->files + from->file_count; file++)
        if (file->object && version_of(file) != version_of(plan_find(carry->to, file->path)))
            carry->replaced[carry->count++] = (struct former_file){version_of(file), file->path};
    qsort(carry->replaced, carry->count, sizeof *carry->replaced, compare_files);
    return true;
}

static const struct former_file *find_replaced(const struct carry *carry,
                                               const struct version *version)
{
    return bsearch(&(struct former_file){.version = version}, carry->replaced, carry->count,
                   sizeof *carry->replaced, compare_files);
}

static bool is_replaced(const struct version *version, const void *carry)
{
    return find_replaced(carry, version) != NULL;
}

static struct text folder_of(struct text path)
{
    while (path.length > 0 && path.data[path.length - 1] != '/')
        path.length--;
    return path;
}

/* The file in which the index says that the tensor lies, or NULL. */
static const struct plan_file *follow_index(const struct plan *plan, const struct plan_file *index,
                                            const struct loading *loading, struct text tensor)
{
    struct loading_file file = {0};
    struct buffer path = {0};
    struct error ignored;
    if (loading_open_frozen(&file, loading, version_of(index), &ignored)) {
        const struct tensor_file *head = header_file(file.header);
        const struct tensor *entry = tensor_file_find(head, tensor);
        if (entry)
            tensor_file_shard_path(head, index->path, entry->shard, &path);
    }
    loading_close_file(&file);
    const struct plan_file *shard = plan_find(plan, buffer_text(&path));
    buffer_free(&path);
    return shard;
}

/* A tensor may have moved to another shard. */
static const struct plan_file *find_shard(const struct plan *plan, const struct loading *loading,
                                          struct text beside, struct text tensor)
{
    const struct plan_file *shard = NULL;
    for (size_t i = 0; !shard && i < plan->file_count && !loading_is_over(loading); i++) {
        const struct plan_file *file = &plan->files[i];
        if (file->object && text_ends_with(file->path, TEXT(".safetensors.index.json")) &&
            text_equals(folder_of(file->path), folder_of(beside)))
            shard = follow_index(plan, file, loading, tensor);
    }
    return shard;
}

static bool find_successor(void *state, const struct loading *loading, const struct version *former,
                           struct text tensor, struct loading_file *file, struct error *err)
{
    const struct carry *carry = state;
    struct text path = find_replaced(carry, former)->path;
    struct version *namesake = version_of(plan_find(carry->to, path));
    if (namesake && !loading_open_frozen(file, loading, namesake, err))
        return false;
    if (namesake && tensor_file_find(header_file(file->header), tensor))
        return true;
    struct version *shard = version_of(find_shard(carry->to, loading, path, tensor));
    if (!shard)
        return namesake || error_set(err, ERROR_NOT_FOUND, "the file has no successor");
    loading_close_file(file);
    return loading_open_frozen(file, loading, shard, err);
}

/* The versions that a switch is about to replace. */
struct handover {
    struct list link;
    enum document_kind kind;
    char from[DOCUMENT_NAME_MAX + 1], to[DOCUMENT_NAME_MAX + 1];
    uint64_t expires_at; /* The switch may never come. */
    size_t count;
    uint64_t serials[];
};

static void expect_switch(struct hot_rows *hot, const struct document *from,
                          const struct document *to, const struct hot_set *set)
{
    struct handover *handover =
        set->run_count > 0 ? calloc(1, sizeof *handover + set->run_count * sizeof(uint64_t)) : NULL;
    if (!handover)
        return;
    handover->kind = to->kind;
    memcpy(handover->from, from->name, sizeof handover->from);
    memcpy(handover->to, to->name, sizeof handover->to);
    handover->expires_at = clock_ms() + 2 * OPERATION_TIMEOUT_MS;
    for (size_t run = 0; run < set->run_count; run++) {
        size_t at = 0;
        while (at < handover->count && handover->serials[at] != set->runs[run].version->serial)
            at++;
        handover->serials[at] = set->runs[run].version->serial;
        handover->count += at == handover->count;
    }
    pthread_mutex_lock(&hot->lock);
    list_append(&hot->handovers, &handover->link);
    pthread_mutex_unlock(&hot->lock);
}

static bool has_switched(struct node *node, const struct handover *handover)
{
    struct documents *documents = registry_documents(node->registry);
    bool has =
        handover->kind == DOCUMENT_JOB
            ? job_state(documents_find(documents, DOCUMENT_JOB, text_of(handover->to))) == JOB_DONE
            : !alias_pointing_to(documents, handover->from, false);
    documents_release(documents);
    return has;
}

void handovers_follow(struct hot_rows *hot)
{
    struct node *node = hot->place.node;
    struct list due;
    list_init(&due);
    pthread_mutex_lock(&hot->lock);
    LIST_EACH (link, &hot->handovers) {
        struct handover *handover = CONTAINER_OF(link, struct handover, link);
        if (node->stopping || clock_ms() > handover->expires_at)
            handover->count = 0;
        if (handover->count == 0 || has_switched(node, handover)) {
            list_remove(link);
            list_append(&due, link);
        }
    }
    pthread_mutex_unlock(&hot->lock);
    for (struct list *link; (link = list_pop(&due));) {
        struct handover *handover = CONTAINER_OF(link, struct handover, link);
        for (size_t i = 0; i < handover->count && !node->stopping; i++)
            cache_demote_rows(node->cache, handover->serials[i]);
        free(handover);
    }
}

static void load_successors(struct loading *loading, const struct document *from,
                            const struct document *to)
{
    struct node *node = loading->place->node;
    struct carry carry = {.to = to->plan};
    struct hot_set set = {0};
    struct error err;
    if (!list_replaced(&carry, from->plan, &err) ||
        !hot_set_take(&set, node->cache, node->settings->hot_rows, is_replaced, &carry, &err))
        loading_note(loading, &err);
    for (size_t i = 0; i < set.run_count && !loading_is_over(loading); i++) {
        if (!successors_load(loading, &set.runs[i], find_successor, &carry, &err)) {
            error_wrap(&err, "%s", version_path(set.runs[i].version).data);
            loading_note(loading, &err);
        }
    }
    if (loading->room > 0 && loading_is_over(loading) && set.run_count > 0)
        loading_note(loading, &(struct error){ERROR_TIMEOUT, "hot_rows_wait ran out"});
    expect_switch(node->hot_rows, from, to, &set);
    hot_set_free(&set);
    free(carry.replaced);
}

/* The old version is still being served, so its rows keep half of the row cache. */
static json_t *carry_here(struct node *node, const struct document *from, const struct document *to,
                          uint64_t wait_ms)
{
    struct loading loading = {.place = &node->hot_rows->place,
                              .deadline = clock_ms() + wait_ms,
                              .room = hot_set_room(node->cache) / 2,
                              .metric = METRIC_HOT_ROWS_CARRIED};
    load_successors(&loading, from, to);
    bool is_complete = loading.failure.kind == ERROR_NONE;
    metric_add(METRIC_HOT_ROWS_FAILURES, !is_complete);
    if (!is_complete)
        log_warn("loaded only %" PRIu64 " hot rows of %s: %s", loading.rows, to->name,
                 loading.failure.message);
    else if (loading.rows > 0)
        log_info("loaded %" PRIu64 " hot rows of %s", loading.rows, to->name);
    return json_pack("{s:I, s:b}", "rows", (json_int_t)loading.rows, "complete", is_complete);
}

json_t *hot_rows_here(struct node *node, json_t *arguments, struct error *err)
{
    const char *from_name, *to_name;
    int are_jobs;
    json_int_t wait_ms;
    if (!operation_unpack(arguments, err, "{s:s, s:s, s:b, s:I}", "from", &from_name, "to",
                          &to_name, "jobs", &are_jobs, "wait_ms", &wait_ms))
        return NULL;
    enum document_kind kind = are_jobs ? DOCUMENT_JOB : DOCUMENT_RELEASE;
    struct document *from = registry_find(node->registry, kind, text_of(from_name));
    struct document *to = registry_find(node->registry, kind, text_of(to_name));
    json_t *reply = NULL;
    if (from && from->plan && to && to->plan)
        reply = carry_here(node, from, to, min_u64((uint64_t)wait_ms, OPERATION_TIMEOUT_MS));
    else
        error_set(err, ERROR_NOT_FOUND, "this node lacks %s or %s", from_name, to_name);
    document_release(from);
    document_release(to);
    return reply;
}

json_t *hot_rows_carry(struct node *node, const struct document *from, const struct document *to)
{
    json_int_t wait_ms = (json_int_t)node->settings->hot_rows_wait, rows = 0;
    if (wait_ms == 0)
        return NULL;
    json_t *arguments = json_pack("{s:s, s:s, s:b, s:I}", "from", from->name, "to", to->name,
                                  "jobs", to->kind == DOCUMENT_JOB, "wait_ms", wait_ms);
    struct error err;
    struct outcomes *outcomes =
        arguments ? operation_call_all(node, hot_rows_here, arguments, &err) : NULL;
    bool is_complete = outcomes != NULL;
    for (size_t i = 0; outcomes && i < outcomes->count; i++) {
        const struct outcome *outcome = &outcomes->items[i];
        rows += json_integer_value(json_object_get(outcome->result, "rows"));
        is_complete &= json_is_true(json_object_get(outcome->result, "complete"));
        if (!outcome->result)
            log_warn("node %s loaded no hot rows of %s: %s", outcome->id, to->name,
                     outcome->failure.message);
    }
    outcomes_free(outcomes);
    json_decref(arguments);
    return json_pack("{s:I, s:b}", "rows", rows, "complete", is_complete);
}
