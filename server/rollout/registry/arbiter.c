/* Under PREFIX/registry/, `serial` has a random value, `heads/SLOT` has each head, and
 * `plans/SLOT/KEY/N` has the parts of its plan. Parts are stored first, and the transaction that
 * stores the head deletes that slot's other plans, so a write that was cut short leaves no harm. */
#include "server/rollout/registry/arbiter.h"

#include <inttypes.h>
#include <stdlib.h>

#include "server/rollout/registry/etcd_session.h"

#define PART_SIZE (512 * KIB) /* etcd takes requests of up to 1.5 MiB, unless told otherwise. */
#define HEADS_PER_PAGE 200
#define WORK_TIMEOUT_MS (10 * SECOND_MS)

struct arbiter {
    struct plan_source source;
    struct registry *registry;
    struct etcd_session *session;
    struct text root;

    uint64_t serial_revision; /* As last seen; 0 while there is no serial. */
    struct key serial;
    bool is_synchronised; /* At that serial, with a copy of this summary. */
    struct key summary;
};

enum area {
    HEADS,
    PLANS
};

/* The key of the document's head, or what its plans' keys start with, followed by `rest`. */
static json_t *key_of(const struct arbiter *arbiter, enum area area,
                      const struct document *document, const char *rest)
{
    struct buffer key = {0};
    buffer_printf(&key, "%.*s/registry/%s/", TEXT_ARGS(arbiter->root),
                  area == HEADS ? "heads" : "plans");
    document_append_slot(document, &key);
    buffer_append_text(&key, text_of(rest));
    json_t *value = key.failed ? NULL : etcd_bytes(buffer_text(&key));
    buffer_free(&key);
    return value;
}

static json_t *fixed_key(const struct arbiter *arbiter, const char *name)
{
    struct buffer key = {0};
    buffer_printf(&key, "%.*s/registry/%s", TEXT_ARGS(arbiter->root), name);
    json_t *value = key.failed ? NULL : etcd_bytes(buffer_text(&key));
    buffer_free(&key);
    return value;
}

/* '/' and '0' are neighbours, so KEY/ and KEY0 enclose all parts of a plan. */
static json_t *plan_key(const struct arbiter *arbiter, const struct document *document,
                        const char *rest)
{
    char digits[KEY_HEX_SIZE], tail[KEY_HEX_SIZE + 32];
    hex_encode(&document->plan_key, sizeof document->plan_key, digits);
    snprintf(tail, sizeof tail, "/%s%s", digits, rest);
    return key_of(arbiter, PLANS, document, tail);
}

static json_t *part_key(const struct arbiter *arbiter, const struct document *document,
                        uint64_t offset)
{
    char number[24];
    snprintf(number, sizeof number, "/%" PRIu64, offset / PART_SIZE);
    return plan_key(arbiter, document, number);
}

static json_t *call(struct arbiter *arbiter, const char *method, json_t *request,
                    uint64_t timeout_ms, struct error *err)
{
    if (!arbiter->registry->node->stopping)
        return etcd_session_call(arbiter->session, method, request, timeout_ms, err);
    json_decref(request);
    error_set(err, ERROR_CANCELLED, "the node is stopping");
    return NULL;
}

static uint64_t work_timeout(const struct arbiter *arbiter)
{
    return max_u64(WORK_TIMEOUT_MS, arbiter->registry->node->settings->peer_timeout);
}

static json_t *first_pair(json_t *reply)
{
    return json_array_get(json_object_get(reply, "kvs"), 0);
}

static bool read_serial(struct arbiter *arbiter, struct error *err)
{
    json_t *reply =
        call(arbiter, "kv/range", json_pack("{s:o}", "key", fixed_key(arbiter, "serial")),
             arbiter->registry->node->settings->peer_timeout, err);
    if (!reply)
        return false;
    /* The value tells a restored etcd, whose revisions repeat, from the one before. */
    struct buffer value = {0};
    struct key serial = {0};
    if (etcd_read_bytes(json_object_get(first_pair(reply), "value"), &value))
        hex_decode(buffer_text(&value), &serial, sizeof serial);
    arbiter->is_synchronised &= key_equals(&serial, &arbiter->serial);
    arbiter->serial = serial;
    arbiter->serial_revision = etcd_read_number(json_object_get(first_pair(reply), "mod_revision"));
    buffer_free(&value);
    json_decref(reply);
    return true;
}

/* Takes over the steps, and gives the revision that they made. */
static bool transact(struct arbiter *arbiter, json_t *steps, uint64_t *revision, struct error *err)
{
    json_t *request =
        json_pack("{s:[{s:o, s:s, s:s, s:o}], s:o}", "compare", "key", fixed_key(arbiter, "serial"),
                  "target", "MOD", "result", "EQUAL", "mod_revision",
                  json_sprintf("%" PRIu64, arbiter->serial_revision), "success", steps);
    json_t *reply = call(arbiter, "kv/txn", request, work_timeout(arbiter), err);
    bool ok = reply && (json_is_true(json_object_get(reply, "succeeded")) ||
                        error_set(err, ERROR_CHANGED, "other nodes keep writing to etcd; retry"));
    *revision = etcd_read_number(json_object_get(json_object_get(reply, "header"), "revision"));
    json_decref(reply);
    return ok;
}

static json_t *put(json_t *key, struct text value)
{
    return json_pack("{s:{s:o, s:o}}", "request_put", "key", key, "value", etcd_bytes(value));
}

static json_t *delete_range(json_t *first, json_t *end)
{
    return json_pack("{s:{s:o, s:o}}", "request_delete_range", "key", first, "range_end", end);
}

/* Takes over the step, which stores or deletes the document's head. */
static bool replace_head(struct arbiter *arbiter, const struct document *document, json_t *step,
                         struct error *err)
{
    struct key serial;
    char digits[KEY_HEX_SIZE];
    if (!key_random(&serial)) {
        json_decref(step);
        return error_set(err, ERROR_SYSTEM, "the system gives no random bytes");
    }
    hex_encode(&serial, sizeof serial, digits);
    json_t *steps = json_pack(
        "[o, o, o, o]", step, put(fixed_key(arbiter, "serial"), text_of(digits)),
        delete_range(key_of(arbiter, PLANS, document, "/"), plan_key(arbiter, document, "/")),
        delete_range(plan_key(arbiter, document, "0"), key_of(arbiter, PLANS, document, "0")));
    uint64_t revision;
    arbiter->is_synchronised = false;
    if (!transact(arbiter, steps, &revision, err))
        return false;
    arbiter->serial_revision = revision;
    return true;
}

bool arbiter_commit(struct arbiter *arbiter, const struct document *document, struct error *err)
{
    struct text plan = document_encoded_plan(document);
    for (uint64_t offset = 0, revision; offset < plan.length; offset += PART_SIZE) {
        struct text part = {plan.data + offset, min_u64(plan.length - offset, PART_SIZE)};
        if (!transact(arbiter, json_pack("[o]", put(part_key(arbiter, document, offset), part)),
                      &revision, err))
            return false;
    }
    return replace_head(arbiter, document,
                        put(key_of(arbiter, HEADS, document, ""), text_of(document->head)), err);
}

static bool fetch_plan(struct plan_source *source, const struct document *draft, struct buffer *out,
                       struct error *err)
{
    struct arbiter *arbiter = CONTAINER_OF(source, struct arbiter, source);
    for (uint64_t offset = 0; offset < draft->plan_size; offset += PART_SIZE) {
        json_t *reply =
            call(arbiter, "kv/range", json_pack("{s:o}", "key", part_key(arbiter, draft, offset)),
                 work_timeout(arbiter), err);
        if (!reply)
            return false;
        bool has_part = etcd_read_bytes(json_object_get(first_pair(reply), "value"), out);
        json_decref(reply);
        if (!has_part)
            return error_set(err, ERROR_CHANGED, "a part of its plan is missing");
    }
    return true;
}

/* What one pass over etcd's heads has found. */
struct survey {
    struct documents *ours; /* From before the serial was read, so etcd should have them all. */
    json_t *current;        /* The slots for which etcd has our state, or a later one. */
    struct document *spent; /* One deletion that etcd can forget. */
    struct intake intake;
    struct error failure; /* The first head that could not be read. */
};

static json_t *slot_entry(struct survey *survey, const struct document *document, json_t *value)
{
    struct buffer slot = {0};
    document_append_slot(document, &slot);
    if (value && !slot.failed)
        json_object_set(survey->current, slot.data, value);
    value = slot.failed ? NULL : json_object_get(survey->current, slot.data);
    buffer_free(&slot);
    return value;
}

static void see_head(json_t *pair, struct survey *survey)
{
    struct buffer head = {0}, key = {0};
    struct error err;
    etcd_read_bytes(json_object_get(pair, "value"), &head);
    struct document *draft = intake_add(&survey->intake, buffer_text(&head), &err);
    if (draft) {
        struct document *ours = documents_slot(survey->ours, draft->kind, text_of(draft->name));
        if (!ours || !document_supersedes(ours, draft) || document_contradicts(draft, ours))
            slot_entry(survey, draft, json_true());
        if (!survey->spent && document_is_spent(draft, clock_wall_ms()))
            survey->spent = document_retain(draft);
    } else if (survey->failure.kind == ERROR_NONE) {
        etcd_read_bytes(json_object_get(pair, "key"), &key);
        survey->failure = err;
        error_wrap(&survey->failure, "the key %.*s in etcd", TEXT_ARGS(buffer_text(&key)));
    }
    buffer_free(&head);
    buffer_free(&key);
}

static json_t *key_after(json_t *pair)
{
    struct buffer key = {0};
    bool ok = etcd_read_bytes(json_object_get(pair, "key"), &key);
    buffer_append(&key, "", 1);
    json_t *value = ok && !key.failed ? etcd_bytes(buffer_text(&key)) : NULL;
    buffer_free(&key);
    return value;
}

/* Pages may be of different revisions: then the serial has changed too, and the next pass follows.
 */
static bool read_heads(struct arbiter *arbiter, struct survey *survey, struct error *err)
{
    json_t *first = fixed_key(arbiter, "heads/");
    for (bool has_more = true; has_more;) {
        json_t *reply = call(arbiter, "kv/range",
                             json_pack("{s:o, s:o, s:i}", "key", first, "range_end",
                                       fixed_key(arbiter, "heads0"), "limit", HEADS_PER_PAGE),
                             work_timeout(arbiter), err);
        if (!reply)
            return false;
        json_t *pairs = json_object_get(reply, "kvs");
        size_t count = json_array_size(pairs);
        for (size_t i = 0; i < count; i++)
            see_head(json_array_get(pairs, i), survey);
        has_more = count > 0 && json_is_true(json_object_get(reply, "more"));
        first = has_more ? key_after(json_array_get(pairs, count - 1)) : NULL;
        json_decref(reply);
    }
    if (!intake_finish(&survey->intake, arbiter->registry, &arbiter->source, err))
        return error_wrap(err, "etcd");
    *err = survey->failure;
    return survey->failure.kind == ERROR_NONE;
}

/* An etcd that was emptied or restored from a backup must not undo anything. */
static bool restore(struct arbiter *arbiter, struct survey *survey, struct error *err)
{
    for (size_t i = 0; i < survey->ours->count; i++) {
        const struct document *document = survey->ours->items[i];
        if (slot_entry(survey, document, NULL) || document_is_spent(document, clock_wall_ms()))
            continue;
        if (!arbiter_commit(arbiter, document, err))
            return false;
        log_warn("etcd lacked the latest state of %s %s, as if it was emptied or restored; this "
                 "node has written that back",
                 document_kind_name(document->kind), document->name);
    }
    return true;
}

static bool forget(struct arbiter *arbiter, const struct document *spent, struct error *err)
{
    json_t *step =
        json_pack("{s:{s:o}}", "request_delete_range", "key", key_of(arbiter, HEADS, spent, ""));
    return replace_head(arbiter, spent, step, err);
}

static bool reconcile(struct arbiter *arbiter, struct survey *survey, struct error *err)
{
    survey->current = json_object();
    if (!survey->current)
        return error_no_memory(err);
    if (!read_heads(arbiter, survey, err))
        return false;
    arbiter->is_synchronised = true; /* Until something is written. */
    arbiter->summary = survey->ours->summary;
    return (!survey->spent || forget(arbiter, survey->spent, err)) && restore(arbiter, survey, err);
}

bool arbiter_synchronise(struct arbiter *arbiter, struct error *err)
{
    struct survey survey = {.ours = registry_documents(arbiter->registry)};
    bool ok = read_serial(arbiter, err);
    if (ok && !(arbiter->is_synchronised && key_equals(&arbiter->summary, &survey.ours->summary)))
        ok = reconcile(arbiter, &survey, err);
    arbiter->is_synchronised &= ok;
    if (ok)
        registry_mark_whole(arbiter->registry);
    intake_free(&survey.intake);
    document_release(survey.spent);
    json_decref(survey.current);
    documents_release(survey.ours);
    return ok;
}

struct arbiter *arbiter_open(struct registry *registry, struct error *err)
{
    const struct settings *settings = registry->node->settings;
    struct arbiter *arbiter = calloc(1, sizeof *arbiter);
    if (!arbiter) {
        error_no_memory(err);
        return NULL;
    }
    arbiter->source = (struct plan_source){fetch_plan, FROM_ETCD};
    arbiter->registry = registry;
    arbiter->root = text_of(settings->etcd_prefix);
    while (text_ends_with(arbiter->root, TEXT("/")))
        arbiter->root.length--;
    arbiter->session = etcd_session_open(settings, err);
    if (arbiter->session)
        return arbiter;
    free(arbiter);
    return NULL;
}

void arbiter_close(struct arbiter *arbiter)
{
    if (arbiter)
        etcd_session_close(arbiter->session);
    free(arbiter);
}
