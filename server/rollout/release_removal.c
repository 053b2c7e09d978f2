/* The admin API for dropping and pruning releases. docs/rollout.md has the routes. */
#include <stdlib.h>

#include "base/log.h"
#include "server/admin/operation.h"
#include "server/rollout/alias.h"

static bool drop(struct node *node, const struct document *release, bool spares_previous,
                 json_t *missed, struct error *err)
{
    struct registry_write write = {.kind = DOCUMENT_RELEASE,
                                   .name = release->name,
                                   .expected = release->revision,
                                   .is_deletion = true,
                                   .spares_previous = spares_previous,
                                   .missed = missed};
    if (!registry_write(node->registry, &write, NULL, err))
        return false;
    log_info("release %s was dropped", release->name);
    return true;
}

json_t *release_drop_post(struct node *node, json_t *arguments, struct error *err)
{
    const char *name;
    if (!operation_unpack(arguments, err, "{s:s !}", "name", &name) ||
        !registry_refresh(node->registry, err))
        return NULL;
    struct document *release = release_open(node->registry, text_of(name), err);
    json_t *missed = json_array(), *reply = NULL;
    if (release && strcmp(release->name, name) != 0)
        error_set(err, ERROR_INVALID, "%s is an alias; 'nearshard alias %s --delete' removes it",
                  name, name);
    else if (release && drop(node, release, false, missed, err))
        reply = json_pack("{s:s, s:O}", "dropped", name, "missed", missed);
    json_decref(missed);
    document_release(release);
    return reply;
}

struct pruning {
    json_int_t keep;
    const char *prefix;
    int is_dry_run;
    json_t *dropped, *kept, *spared;
};

static int newest_first(const void *left, const void *right)
{
    const struct document *a = *(struct document *const *)left;
    const struct document *b = *(struct document *const *)right;
    return a->created_ms != b->created_ms ? (a->created_ms < b->created_ms ? 1 : -1)
                                          : strcmp(b->name, a->name);
}

/* The caller frees the result; NULL if memory runs out. */
static struct document **list_candidates(const struct documents *documents, const char *prefix,
                                         size_t *count)
{
    struct document **releases = calloc(documents->count + 1, sizeof(struct document *));
    *count = 0;
    for (size_t i = 0; releases && i < documents->count; i++) {
        struct text name = text_of(documents->items[i]->name);
        if (documents->items[i]->is_complete && text_skip(&name, text_of(prefix)))
            releases[(*count)++] = documents->items[i];
    }
    if (releases)
        qsort(releases, *count, sizeof(struct document *), newest_first);
    return releases;
}

/* The list on which the release belongs; NULL on failure. An alias may have come to it since the
 * documents were read, which the write then finds. */
static json_t *prune_one(struct node *node, const struct documents *documents,
                         const struct document *release, const struct pruning *pruning,
                         struct error *err)
{
    if (alias_pointing_to(documents, release->name, false) ||
        alias_pointing_to(documents, release->name, true))
        return pruning->spared;
    struct error failure;
    if (pruning->is_dry_run || drop(node, release, true, NULL, &failure))
        return pruning->dropped;
    if (failure.kind == ERROR_INVALID)
        return pruning->spared;
    *err = failure;
    error_wrap(err, "after dropping %zu, release %s", json_array_size(pruning->dropped),
               release->name);
    return NULL;
}

static bool prune(struct node *node, const struct pruning *pruning, struct error *err)
{
    struct documents *documents = registry_documents(node->registry);
    size_t count;
    struct document **releases = list_candidates(documents, pruning->prefix, &count);
    bool ok = releases != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        json_t *list = i < (size_t)pruning->keep
                           ? pruning->kept
                           : prune_one(node, documents, releases[i], pruning, err);
        ok = json_array_append_new(list, json_string(releases[i]->name)) == 0;
    }
    free(releases);
    documents_release(documents);
    return ok;
}

json_t *prune_post(struct node *node, json_t *arguments, struct error *err)
{
    struct pruning pruning = {.prefix = ""};
    if (!operation_unpack(arguments, err, "{s:I, s?s, s?b !}", "keep", &pruning.keep, "prefix",
                          &pruning.prefix, "dry_run", &pruning.is_dry_run))
        return NULL;
    if (pruning.keep < 0) {
        error_set(err, ERROR_INVALID, "keep is a number of releases, so it cannot be negative");
        return NULL;
    }
    json_t *reply = json_pack("{s:b, s:[], s:[], s:[]}", "dry_run", pruning.is_dry_run, "dropped",
                              "kept", "spared");
    pruning.dropped = json_object_get(reply, "dropped");
    pruning.kept = json_object_get(reply, "kept");
    pruning.spared = json_object_get(reply, "spared");
    if (reply && registry_refresh(node->registry, err) && prune(node, &pruning, err))
        return reply;
    json_decref(reply);
    return NULL;
}
