#include "server/rollout/alias.h"

#include "config/settings.h"

bool alias_points_to(const struct document *alias, const char *release, bool previously)
{
    return alias->kind == DOCUMENT_ALIAS && !alias->is_deleted &&
           text_equals(text_of(previously ? alias_previous(alias) : alias_target(alias)),
                       text_of(release));
}

const struct document *alias_pointing_to(const struct documents *documents, const char *release,
                                         bool previously)
{
    for (size_t i = 0; i < documents->count; i++)
        if (alias_points_to(documents->items[i], release, previously))
            return documents->items[i];
    return NULL;
}

struct document *alias_check_target(const struct documents *documents, struct text name,
                                    struct error *err)
{
    struct document *release = documents_find(documents, DOCUMENT_RELEASE, name);
    if (release && release->is_complete)
        return release;
    if (release)
        error_set(err, ERROR_INVALID,
                  "release %s is still being warmed, and an alias points only to a complete one",
                  release->name);
    else if (documents_find(documents, DOCUMENT_ALIAS, name))
        error_set(err, ERROR_INVALID,
                  "%.*s is an alias, and an alias points only to a release; 'nearshard release "
                  "resolve' gives its name",
                  TEXT_ARGS(name));
    else
        error_set(err, ERROR_NOT_FOUND,
                  "there is no release '%.*s'; 'nearshard release list' shows them",
                  TEXT_ARGS(name));
    return NULL;
}

bool alias_check_settings(const struct settings *settings, struct error *err)
{
    return !settings_name_a_cluster(settings) || settings->etcd.count > 0 ||
           error_set(
               err, ERROR_INVALID,
               "aliases need etcd in a cluster, so that all nodes agree on each switch; start "
               "the nodes with --etcd, or read releases by their own names");
}
