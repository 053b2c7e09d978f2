/* Repositories of a hub. Beside their files a plan holds, as asides, the documents that clients ask
 * for on the way to them, so that those work while the Hub is down. */
#include "base/hub_location.h"
#include "cache/origin/hub.h"
#include "server/hub/clearance.h"
#include "server/rollout/warm/selection.h"

/* The result is borrowed from the selection. On failure it is NULL. */
static const struct object *add_document(struct selection *selection, struct origin *origin,
                                         struct hub_name name, struct error *err)
{
    struct buffer path = {0};
    hub_name_append(&path, &name);
    const struct object *object = NULL;
    if (path.failed)
        error_no_memory(err);
    else
        object = selection_add_aside(selection, origin, buffer_text(&path), err);
    buffer_free(&path);
    return object;
}

/* One that the Hub refuses is left out. */
static bool try_document(struct selection *selection, struct origin *origin,
                         const struct hub_name *within, enum hub_kind kind, struct error *err)
{
    struct hub_name name = {.kind = kind, .type = within->type, .repository = within->repository};
    return add_document(selection, origin, name, err) ||
           hub_refusal_read(err, &(struct hub_refusal){0});
}

/* Replaces the revision with its commit, which the selection keeps alive. */
static bool add_documents(struct selection *selection, struct origin *origin, struct hub_name *name,
                          struct error *err)
{
    const struct object *description =
        add_document(selection, origin, hub_name_of_description(name), err);
    if (!description)
        return false;
    name->revision = description->headers[OBJECT_REPO_COMMIT];
    if (!hub_is_commit(name->revision))
        return error_set(err, ERROR_UPSTREAM, "the Hub names no commit for the revision");
    return add_document(selection, origin, hub_name_of_description(name), err) &&
           add_document(selection, origin, hub_name_of_tree(name), err) &&
           try_document(selection, origin, name, HUB_REFS, err);
}

static bool explain(const struct named *target, struct error *err)
{
    struct error failure = *err;
    struct hub_refusal refusal;
    if (hub_refusal_read(&failure, &refusal))
        error_set(err, failure.kind, "%s%s", failure.message,
                  text_equals(refusal.code, TEXT("RevisionNotFound"))
                      ? " (write a slash in a revision as %2F)"
                      : " (check the name; a private or gated one needs HF_TOKEN on the nodes)");
    return error_wrap(err, "%s/%.*s", target->origin->name.data, TEXT_ARGS(target->path));
}

bool selection_locate(struct selection *selection, struct named *target, struct buffer *path,
                      struct error *err)
{
    struct hub_name name;
    if (target->origin->settings->kind != ORIGIN_HUB || hub_name_parse(target->path, &name, err))
        return true;
    struct buffer spelled = {0};
    bool ok = hub_location_parse(target->path, &spelled, &name, err) &&
              (add_documents(selection, target->origin, &name, err) || explain(target, err));
    if (ok) {
        hub_name_append(path, &name);
        target->path = buffer_text(path);
        target->is_prefix = text_ends_with(target->path, TEXT("/"));
    }
    buffer_free(&spelled);
    return ok && (!path->failed || error_no_memory(err));
}

bool selection_add_openness(struct selection *selection, struct error *err)
{
    const struct origin *last_origin = NULL;
    struct hub_name last = {0}, name;
    for (const struct selected *file = selection->files;
         selection->count > 0 && file < selection->files + selection->count; file++) {
        if (file->origin->settings->kind != ORIGIN_HUB ||
            !hub_name_parse(text_of(file->source), &name, err) ||
            (file->origin == last_origin && is_same_repository(&name, &last)))
            continue;
        if (!try_document(selection, file->origin, &name, HUB_AUTH_CHECK, err))
            return false;
        last_origin = file->origin;
        last = name;
    }
    return true;
}
