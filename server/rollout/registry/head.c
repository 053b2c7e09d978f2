#include "server/rollout/registry/head.h"

#include <stdlib.h>

#include "base/codec.h"
#include "base/json_tree.h"
#include "cache/origin/origin.h"
#include "server/hub/clearance.h"
#include "server/rollout/plan.h"

static struct text identity_of_origin(const struct plan_file *file)
{
    struct decoder in = {file->encoded, false};
    decode_text(&in);
    return decode_text(&in);
}

/* A name stands for two places in a plan that was made while a reload repointed it. */
static bool is_same_source(const struct plan_file *a, const struct plan_file *b)
{
    struct hub_name first, second;
    struct error ignored;
    if (!text_equals(a->origin, b->origin) ||
        !text_equals(identity_of_origin(a), identity_of_origin(b)) || !a->object != !b->object)
        return false;
    return !a->object || version_origin(a->object->version)->settings->kind != ORIGIN_HUB ||
           (hub_name_parse(a->origin_path, &first, &ignored) &&
            hub_name_parse(b->origin_path, &second, &ignored) &&
            is_same_repository(&first, &second));
}

static bool has_source(const struct document *draft, const struct plan_file *file)
{
    for (size_t i = draft->source_count; i > 0; i--)
        if (is_same_source(draft->sources[i - 1], file))
            return true;
    return false;
}

static bool find_sources(struct document *draft, struct error *err)
{
    for (size_t i = 0; i < draft->plan->file_count; i++) {
        const struct plan_file *file = &draft->plan->files[i];
        if (has_source(draft, file))
            continue;
        const struct plan_file **sources =
            reallocarray(draft->sources, draft->source_count + 1, sizeof(struct plan_file *));
        if (!sources)
            return error_no_memory(err);
        draft->sources = sources;
        sources[draft->source_count++] = file;
    }
    return true;
}

bool document_set_plan(struct document *draft, struct plan *plan, struct error *err)
{
    if (plan->encoded.length > DOCUMENT_PLAN_MAX)
        return error_set(err, ERROR_LIMIT,
                         "the list of files and ranges takes more than 64 MiB; split it");
    draft->plan = plan_retain(plan);
    draft->plan_size = plan->encoded.length;
    return (key_derive(&draft->plan_key, &plan->encoded, 1) || error_no_memory(err)) &&
           find_sources(draft, err);
}

bool document_load_plan(struct document *draft, struct cache *cache, struct text encoded,
                        struct error *err)
{
    if (draft->plan_size == 0)
        return true;
    struct key key;
    if (!key_derive(&key, &encoded, 1))
        return error_no_memory(err);
    if (!key_equals(&key, &draft->plan_key))
        return error_set(err, ERROR_DAMAGED, "its plan is not the one that its head names");
    draft->plan = plan_decode(cache, encoded, err);
    return draft->plan && find_sources(draft, err);
}

struct text document_encoded_plan(const struct document *document)
{
    return document->plan ? document->plan->encoded : TEXT("");
}

/* Takes over the string. */
static bool set_head(struct document *draft, char *head, struct error *err)
{
    struct text text = text_of(head);
    draft->head = head;
    if (text.length > HEAD_MAX)
        return error_set(err, ERROR_LIMIT, "the description of %s %s takes more than 64 KiB",
                         document_kind_name(draft->kind), draft->name);
    return (head && key_derive(&draft->key, &text, 1)) || error_no_memory(err);
}

#define HEAD_LAYOUT(fields) "{s:i, s:s, s:s, s:I, s:b, s:I, s:b, s:I, s:s, s:s, s:I, s:" fields "}"

bool document_make_head(struct document *draft, struct error *err)
{
    char plan_key[KEY_HEX_SIZE];
    hex_encode(&draft->plan_key, sizeof draft->plan_key, plan_key);
    json_t *root = json_pack(
        HEAD_LAYOUT("O"), "format", HEAD_FORMAT, "kind", document_kind_name(draft->kind), "name",
        draft->name, "revision", (json_int_t)draft->revision, "deleted", draft->is_deleted,
        "created_ms", (json_int_t)draft->created_ms, "complete", draft->is_complete, "completed_ms",
        (json_int_t)draft->completed_ms, "digest", draft->digest, "plan_key", plan_key, "plan_size",
        (json_int_t)draft->plan_size, "fields", draft->fields);
    char *head = json_tree_dump(root, JSON_COMPACT);
    json_decref(root);
    return set_head(draft, head, err);
}

struct head {
    int format, is_deleted, is_complete;
    const char *kind, *name, *digest, *plan_key;
    json_int_t revision, created_ms, completed_ms, plan_size;
    json_t *fields;
};

static bool unpack(json_t *root, struct head *head, json_error_t *problem)
{
    return json_unpack_ex(root, problem, 0, HEAD_LAYOUT("o"), "format", &head->format, "kind",
                          &head->kind, "name", &head->name, "revision", &head->revision, "deleted",
                          &head->is_deleted, "created_ms", &head->created_ms, "complete",
                          &head->is_complete, "completed_ms", &head->completed_ms, "digest",
                          &head->digest, "plan_key", &head->plan_key, "plan_size", &head->plan_size,
                          "fields", &head->fields) == 0 &&
           head->format == HEAD_FORMAT && head->revision > 0 && head->revision < INT64_MAX / 2 &&
           (uint64_t)head->plan_size <= DOCUMENT_PLAN_MAX && json_is_object(head->fields);
}

static bool fill_in(struct document *draft, const struct head *head)
{
    draft->revision = (uint64_t)head->revision;
    draft->is_deleted = head->is_deleted;
    draft->created_ms = head->created_ms;
    draft->fields = json_incref(head->fields);
    draft->is_complete = head->is_complete;
    draft->completed_ms = head->completed_ms;
    draft->plan_size = (uint64_t)head->plan_size;
    return text_copy(text_of(head->digest), draft->digest, sizeof draft->digest) &&
           hex_decode(text_of(head->plan_key), &draft->plan_key, sizeof draft->plan_key) &&
           (draft->kind != DOCUMENT_RELEASE || draft->is_deleted || draft->plan_size > 0);
}

static struct document *from_json(json_t *root, struct error *err)
{
    struct head head;
    struct error ignored;
    enum document_kind kind = 0;
    json_error_t problem = {0};
    bool ok = unpack(root, &head, &problem) && document_check_name(text_of(head.name), &ignored);
    while (ok && strcmp(head.kind, document_kind_name(kind)) != 0)
        ok = ++kind < DOCUMENT_KIND_COUNT;
    struct document *draft = ok ? document_create(kind, head.name, err) : NULL;
    if (ok && (!draft || fill_in(draft, &head)))
        return draft;
    document_release(draft);
    if (json_error_code(&problem) == json_error_out_of_memory)
        error_no_memory(err);
    else if (json_integer_value(json_object_get(root, "format")) > HEAD_FORMAT)
        error_set(err, ERROR_LIMIT, "a later nearshard wrote it; upgrade this one");
    else
        error_set(err, ERROR_DAMAGED, "it describes no release, alias or job");
    return NULL;
}

struct document *document_from_head(struct text head, struct error *err)
{
    json_t *root = json_tree_parse(head, 0, ERROR_DAMAGED, err);
    if (!root && err->kind == ERROR_OVERLOAD)
        return NULL;
    struct document *draft = from_json(root, err);
    json_decref(root);
    if (draft && !set_head(draft, strndup(head.data, head.length), err)) {
        document_release(draft);
        return NULL;
    }
    return draft;
}

void document_append_slot(const struct document *document, struct buffer *out)
{
    buffer_printf(out, "%s/%s", document->kind == DOCUMENT_JOB ? "jobs" : "names", document->name);
}

bool document_supersedes(const struct document *document, const struct document *known)
{
    if (!known)
        return true;
    /* A node that was cut off may have begun to warm a name that is complete elsewhere. */
    if (!document->digest[0] != !known->digest[0])
        return document->digest[0] != '\0';
    if (document->revision != known->revision)
        return document->revision > known->revision;
    return memcmp(&document->key, &known->key, sizeof known->key) > 0;
}

bool document_contradicts(const struct document *document, const struct document *known)
{
    return known && known->digest[0] && document->digest[0] &&
           strcmp(known->digest, document->digest) != 0;
}

bool document_is_spent(const struct document *document, int64_t wall_ms)
{
    return document->is_deleted && !document->digest[0] &&
           wall_ms - (int64_t)document->revision > DELETION_KEPT_MS;
}
