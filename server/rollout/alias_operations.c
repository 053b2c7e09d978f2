/* The admin API for aliases. docs/rollout.md has the routes. */
#include "base/log.h"
#include "config/units.h"
#include "server/admin/operation.h"
#include "server/hot/hot_rows.h"
#include "server/rollout/alias.h"
#include "server/rollout/coverage.h"

static json_t *describe(const struct document *alias)
{
    return json_pack("{s:s, s:s?, s:s?, s:o}", "alias", alias->name, "release", alias_target(alias),
                     "previous", alias_previous(alias), "switched",
                     release_time_json((int64_t)alias->revision));
}

json_t *aliases_get(struct node *node, json_t *arguments, struct error *err)
{
    (void)arguments;
    if (!alias_check_settings(node->settings, err))
        return NULL;
    struct documents *documents = registry_documents(node->registry);
    json_t *aliases = json_array();
    bool ok = true;
    for (size_t i = 0; ok && i < documents->count; i++)
        if (documents->items[i]->kind == DOCUMENT_ALIAS && !documents->items[i]->is_deleted)
            ok = json_array_append_new(aliases, describe(documents->items[i])) == 0;
    documents_release(documents);
    json_t *reply = ok ? json_pack("{s:O}", "aliases", aliases) : NULL;
    json_decref(aliases);
    return reply;
}

static bool check_coverage(struct node *node, const struct document *release, bool may_lack_copies,
                           struct error *err)
{
    struct coverage coverage;
    if (!release_check_origins(release, err) ||
        !coverage_await(node, release->plan, may_lack_copies, &coverage, err))
        return false;
    json_decref(coverage.report);
    char size[UNIT_TEXT_SIZE];
    uint64_t lacking = may_lack_copies ? coverage.missing_bytes : coverage.short_bytes;
    if (lacking == 0)
        return true;
    if (coverage.is_checking)
        return error_set(err, ERROR_OVERLOAD,
                         "release %s is still being read back after a node's start, with %s to go; "
                         "try again when 'nearshard release show %s' has no node checking",
                         release->name, size_describe(lacking, size), release->name);
    if (coverage.missing_bytes > 0)
        return error_set(err, ERROR_INVALID,
                         "release %s is degraded: no node that answers has verified %s of it; see "
                         "'nearshard release show %s'",
                         release->name, size_describe(coverage.missing_bytes, size), release->name);
    return error_set(
        err, ERROR_INVALID,
        "release %s can be read whole, but is degraded: some of it has too few copies. "
        "Wait for the repair, or add --allow-degraded",
        release->name);
}

/* What the operator asks for. With neither a release nor a deletion it is a rollback. */
struct change {
    const char *alias, *release;
    bool is_deletion, may_lack_copies, is_cold;
};

static json_t *write_alias(struct node *node, const struct change *change,
                           const struct document *alias, const char *target, struct error *err)
{
    const char *previous = alias ? alias_target(alias) : NULL;
    struct registry_write write = {
        .kind = DOCUMENT_ALIAS,
        .name = change->alias,
        .expected = alias ? alias->revision : 0,
        .is_deletion = change->is_deletion,
        .fields = json_pack("{s:s?, s:s?}", ALIAS_TARGET, target, ALIAS_PREVIOUS, previous),
        .missed = json_array(),
    };
    json_t *reply = NULL;
    if (write.fields && write.missed && registry_write(node->registry, &write, NULL, err)) {
        log_info("alias %s went from %s to %s", change->alias, previous ? previous : "nothing",
                 target ? target : "nothing");
        reply = json_pack("{s:s, s:s?, s:s?, s:b, s:O}", "alias", change->alias, "release", target,
                          "previous", previous, "changed", true, "missed", write.missed);
    }
    json_decref(write.fields);
    json_decref(write.missed);
    return reply;
}

static json_t *switch_to(struct node *node, const struct documents *documents,
                         const struct change *change, const struct document *alias,
                         const struct document *release, struct error *err)
{
    const struct document *former =
        alias ? documents_find(documents, DOCUMENT_RELEASE, text_of(alias_target(alias))) : NULL;
    json_t *carried = former && !change->is_cold ? hot_rows_carry(node, former, release) : NULL;
    json_t *reply = write_alias(node, change, alias, release->name, err);
    if (reply && carried)
        json_object_set(reply, "hot_rows", carried);
    json_decref(carried);
    return reply;
}

static json_t *point(struct node *node, const struct documents *documents,
                     const struct change *change, const struct document *alias, struct error *err)
{
    const char *target = change->release ? change->release : alias_previous(alias);
    if (!target) {
        error_set(err, ERROR_INVALID, "alias %s was never switched, so it cannot go back",
                  change->alias);
        return NULL;
    }
    if (change->release && alias && alias_points_to(alias, target, false))
        return json_pack("{s:s, s:s, s:s?, s:b, s:[]}", "alias", alias->name, "release", target,
                         "previous", alias_previous(alias), "changed", false, "missed");
    const struct document *release = alias_check_target(documents, text_of(target), err);
    if (release && check_coverage(node, release, change->may_lack_copies, err))
        return switch_to(node, documents, change, alias, release, err);
    if (!change->release)
        error_wrap(err, "alias %s cannot go back", change->alias);
    return NULL;
}

/* A change that loses a race is refused, not repeated: two rollbacks would undo each other. */
static json_t *apply(struct node *node, const struct change *change, struct error *err)
{
    if (!alias_check_settings(node->settings, err) ||
        !document_check_name(text_of(change->alias), err) || !registry_refresh(node->registry, err))
        return NULL;
    struct documents *documents = registry_documents(node->registry);
    const struct document *alias =
        documents_find(documents, DOCUMENT_ALIAS, text_of(change->alias));
    json_t *reply = NULL;
    if (!alias && !change->release)
        error_set(err, ERROR_NOT_FOUND, "there is no alias %s; 'nearshard alias' lists them",
                  change->alias);
    else if (change->is_deletion)
        reply = write_alias(node, change, alias, NULL, err);
    else
        reply = point(node, documents, change, alias, err);
    documents_release(documents);
    return reply;
}

json_t *alias_post(struct node *node, json_t *arguments, struct error *err)
{
    struct change change = {0};
    int allow_degraded = false, is_cold = false;
    if (!operation_unpack(arguments, err, "{s:s, s:s, s?b, s?b !}", "name", &change.alias,
                          "release", &change.release, "allow_degraded", &allow_degraded, "cold",
                          &is_cold))
        return NULL;
    change.may_lack_copies = allow_degraded;
    change.is_cold = is_cold;
    return apply(node, &change, err);
}

/* The way back must stay open while a node is down. */
json_t *alias_rollback_post(struct node *node, json_t *arguments, struct error *err)
{
    struct change change = {.may_lack_copies = true};
    int is_cold = false;
    if (!operation_unpack(arguments, err, "{s:s, s?b !}", "name", &change.alias, "cold", &is_cold))
        return NULL;
    change.is_cold = is_cold;
    return apply(node, &change, err);
}

json_t *alias_delete_post(struct node *node, json_t *arguments, struct error *err)
{
    struct change change = {.is_deletion = true};
    return operation_unpack(arguments, err, "{s:s !}", "name", &change.alias)
               ? apply(node, &change, err)
               : NULL;
}
