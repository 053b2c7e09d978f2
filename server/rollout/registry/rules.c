/* What a write may do. It is judged against all documents at once, so rules that span two of them
 * hold under any race. */
#include "base/json_read.h"
#include "config/settings.h"
#include "server/rollout/alias.h"
#include "server/rollout/registry/state.h"

static bool check_settings(const struct settings *settings, const struct registry_write *write,
                           struct error *err)
{
    bool is_cluster = settings_name_a_cluster(settings);
    if (write->kind == DOCUMENT_ALIAS)
        return alias_check_settings(settings, err);
    if (write->kind == DOCUMENT_RELEASE && !is_cluster && settings->disk.count == 0)
        return error_set(err, ERROR_INVALID,
                         "a release is kept on disk, and this node has none; give it a --disk");
    return true;
}

static bool check_name_is_free(const struct document *known, const struct registry_write *write,
                               struct error *err)
{
    if (!known || known->kind == write->kind || (known->is_deleted && !known->digest[0]))
        return true;
    return error_set(err, ERROR_INVALID,
                     "%s %s, and releases and aliases share their names; choose another",
                     known->name,
                     known->kind == DOCUMENT_ALIAS ? "is an alias"
                     : known->is_deleted           ? "was a release"
                                                   : "is a release");
}

static bool check_revision(const struct document *live, const struct registry_write *write,
                           struct error *err)
{
    const char *kind = document_kind_name(write->kind);
    if ((live ? live->revision : 0) != write->expected)
        return error_set(err, ERROR_CHANGED, "%s %s %s", kind, write->name,
                         !live                  ? "was deleted meanwhile"
                         : write->expected == 0 ? "exists already"
                                                : "was changed meanwhile");
    return live || !write->is_deletion ||
           error_set(err, ERROR_NOT_FOUND, "there is no %s %s", kind, write->name);
}

static bool check_room(const struct documents *documents, struct error *err)
{
    size_t count = 0;
    for (size_t i = 0; i < documents->count; i++)
        count += !documents->items[i]->is_deleted;
    return count < REGISTRY_DOCUMENTS_MAX ||
           error_set(err, ERROR_LIMIT,
                     "there are %d releases, aliases and jobs, which is the limit; drop some",
                     REGISTRY_DOCUMENTS_MAX);
}

static bool check_drop(const struct documents *documents, const struct registry_write *write,
                       struct error *err)
{
    const struct document *alias = alias_pointing_to(documents, write->name, false);
    if (alias)
        return error_set(err, ERROR_INVALID,
                         "alias %s points to release %s; switch or delete the alias first",
                         alias->name, write->name);
    alias = write->spares_previous ? alias_pointing_to(documents, write->name, true) : NULL;
    return !alias || error_set(err, ERROR_INVALID, "alias %s can roll back to release %s",
                               alias->name, write->name);
}

static bool check_release(const struct document *live, const struct registry_write *write,
                          struct error *err)
{
    if (live && live->is_complete)
        return error_set(err, ERROR_INVALID,
                         "release %s exists, and a name cannot be redefined; choose another",
                         write->name);
    return write->plan || error_set(err, ERROR_INVALID, "a release needs files");
}

static bool check_alias(const struct documents *documents, const struct registry_write *write,
                        struct error *err)
{
    const char *name = json_string_at(write->fields, ALIAS_TARGET);
    return alias_check_target(documents, text_of(name), err) != NULL;
}

static bool check(const struct documents *documents, const struct registry_write *write,
                  struct error *err)
{
    struct text name = text_of(write->name);
    const struct document *live = documents_find(documents, write->kind, name);
    if (!check_name_is_free(documents_slot(documents, write->kind, name), write, err) ||
        !check_revision(live, write, err) || (!live && !check_room(documents, err)))
        return false;
    if (write->is_deletion)
        return write->kind != DOCUMENT_RELEASE || check_drop(documents, write, err);
    return write->kind == DOCUMENT_RELEASE ? check_release(live, write, err)
           : write->kind == DOCUMENT_ALIAS ? check_alias(documents, write, err)
                                           : true;
}

/* Clients and caches may keep a release's files for ever, so its digest outlives it. */
static bool complete(struct document *draft, const struct plan *plan, struct error *err)
{
    char digest[RELEASE_DIGEST_SIZE];
    if (!release_digest(plan, digest, err))
        return false;
    if (draft->digest[0] && strcmp(draft->digest, digest) != 0)
        return error_set(err, ERROR_INVALID,
                         "%s was the name of a release with other bytes, and a name cannot be "
                         "redefined; choose another",
                         draft->name);
    memcpy(draft->digest, digest, sizeof digest);
    draft->is_complete = true;
    draft->completed_ms = clock_wall_ms();
    return true;
}

static bool fill_in(struct document *draft, const struct document *known,
                    const struct registry_write *write, struct error *err)
{
    /* The clock orders this after earlier states that a wiped node and etcd have both lost. */
    int64_t now = clock_wall_ms();
    draft->revision = max_u64((uint64_t)now, known ? known->revision + 1 : 1);
    draft->created_ms = known && !known->is_deleted ? known->created_ms : now;
    draft->is_deleted = write->is_deletion;
    if (known)
        memcpy(draft->digest, known->digest, sizeof draft->digest);
    draft->fields =
        write->fields && !write->is_deletion ? json_deep_copy(write->fields) : json_object();
    if (!draft->fields)
        return error_no_memory(err);
    if (write->is_deletion || !write->plan)
        return true;
    return document_set_plan(draft, write->plan, err) &&
           (write->kind != DOCUMENT_RELEASE || !write->is_complete ||
            complete(draft, write->plan, err));
}

struct document *rules_apply(const struct settings *settings, const struct documents *documents,
                             const struct registry_write *write, struct error *err)
{
    struct text name = text_of(write->name);
    if (!document_check_name(name, err) || !check_settings(settings, write, err) ||
        !check(documents, write, err))
        return NULL;
    struct document *draft = document_create(write->kind, write->name, err);
    if (draft && fill_in(draft, documents_slot(documents, write->kind, name), write, err) &&
        document_make_head(draft, err))
        return draft;
    document_release(draft);
    return NULL;
}
