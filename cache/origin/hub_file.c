/* Looks a file up in its revision's tree, which answers for all its files and for those that it
 * lacks. Where the tree is slow to come or cannot be had, the Hub is asked about the file alone. */
#include <stdio.h>
#include <stdlib.h>

#include "base/checksum.h"
#include "cache/origin/hub_parts.h"

/* Clients give up after 10 s, and a tree of 100,000 files takes a hundred requests. */
#define TREE_PATIENCE_MS (3 * SECOND_MS)
#define SLOW_FOR_MS (10 * MINUTE_MS)

struct file_lookup {
    struct lookup *lookup;
    struct hub_survey survey;
    struct timer patience;
    struct hub_head head;
    int64_t requested;
};

static uint64_t hash_of(const struct hub_name *name)
{
    return checksum(name->repository.data, name->repository.length, name->type.length);
}

static struct slow_tree *slot_of(const struct file_lookup *file)
{
    return &hub_of(file->survey.http)->slow_trees[hash_of(&file->survey.name) % HUB_SLOW_TREES];
}

/* Its path has the content id where a name has the revision. Placement and purges go by that. */
static struct version *open_version(const struct file_lookup *file, const struct hub_file *found,
                                    const char *commit, struct error *err)
{
    char validator[1 + HUB_CONTENT_ID_MAX + 1];
    snprintf(validator, sizeof validator, "%c%.*s", HUB_VALIDATOR, TEXT_ARGS(found->id));
    struct hub_name name = file->survey.name;
    name.revision = text_of(validator);
    struct buffer path = {0};
    hub_name_append(&path, &name);
    struct version_spec spec = {.origin = file->lookup->origin,
                                .path = buffer_text(&path),
                                .validator = text_of(validator),
                                .size = found->size,
                                .access = ACCESS_RANGES,
                                .generation = file->lookup->generation,
                                .commit = text_of(commit)};
    bool ok = path.failed ? error_no_memory(err) : origin_check_path(spec.path, err);
    if (ok && found->size == SIZE_UNKNOWN)
        ok = error_set(err, ERROR_UPSTREAM, "the Hub states an impossible size");
    struct version *version = ok ? version_open(&spec, true, err) : NULL;
    buffer_free(&path);
    return version;
}

/* NULL, with err filled, on failure. */
static struct object *describe(const struct file_lookup *file, const struct hub_file *found,
                               const char *commit, const struct freshness *freshness,
                               struct error *err)
{
    struct version *version = open_version(file, found, commit, err);
    if (!version)
        return NULL;
    char etag[HUB_CONTENT_ID_MAX + 3];
    snprintf(etag, sizeof etag, "\"%.*s\"", TEXT_ARGS(found->id));
    struct text headers[OBJECT_HEADER_COUNT] = {
        [OBJECT_ETAG] = text_of(etag), [OBJECT_REPO_COMMIT] = text_of(commit)};
    struct object *object = object_create_at(file->lookup->path, version, freshness, headers);
    version_release(version);
    if (!object)
        error_no_memory(err);
    return object;
}

static void conclude(struct file_lookup *file, struct object *object, const struct error *failure)
{
    if (object)
        lookup_finish(file->lookup, object, NULL);
    else
        lookup_fail(file->lookup, failure);
    free(file);
}

static void take_head(struct hub_head *head, const struct error *failure)
{
    struct file_lookup *file = CONTAINER_OF(head, struct file_lookup, head);
    struct error err;
    if (failure) {
        /* With the Hub down, the tree is the only hope, however slow. */
        if (!hub_refusal_read(failure, &(struct hub_refusal){0}))
            slot_of(file)->until = 0;
        conclude(file, NULL, failure);
        return;
    }
    struct hub_file found = {.id = text_of(head->id), .size = head->size};
    struct freshness freshness =
        hub_freshness(file->lookup->origin, &file->survey.name, file->requested);
    conclude(file, describe(file, &found, head->commit, &freshness, &err), &err);
}

static void ask_hub(struct file_lookup *file, bool fails_fast)
{
    file->requested = clock_wall_ms();
    file->head =
        (struct hub_head){.errand = {.http = file->survey.http,
                                     .path = file->lookup->path,
                                     .trace = file->lookup->trace,
                                     .fails_fast = fails_fast || file->lookup->has_fallback},
                          .needs_size = true,
                          .done = take_head};
    hub_head_start(&file->head);
}

static void end_survey(struct file_lookup *file)
{
    timer_stop(&file->patience);
    hub_survey_close(&file->survey);
}

static void note_slow(struct file_lookup *file)
{
    *slot_of(file) = (struct slow_tree){hash_of(&file->survey.name), clock_ms() + SLOW_FOR_MS};
}

/* A description that has not come yet may have a stale one behind it, which is worth the wait. */
static void lose_patience(struct timer *timer)
{
    struct file_lookup *file = CONTAINER_OF(timer, struct file_lookup, patience);
    if (!file->survey.commit[0]) {
        timer_start(timer, TREE_PATIENCE_MS);
        return;
    }
    end_survey(file);
    note_slow(file);
    ask_hub(file, false);
}

/* The API has limits of its own, and a mirror may lack it. */
static void take_failure(struct file_lookup *file, const struct error *failure)
{
    struct hub_refusal refusal = {0};
    hub_refusal_read(failure, &refusal);
    bool is_outage = failure->kind == ERROR_UPSTREAM || failure->kind == ERROR_TIMEOUT;
    if (failure->kind == ERROR_LIMIT)
        note_slow(file);
    if (is_outage || failure->kind == ERROR_LIMIT ||
        (failure->kind == ERROR_NOT_FOUND && refusal.code.length == 0))
        ask_hub(file, is_outage);
    else
        conclude(file, NULL, failure);
}

static void take_survey(struct hub_survey *survey, const struct error *failure)
{
    struct file_lookup *file = CONTAINER_OF(survey, struct file_lookup, survey);
    const struct hub_file *found = failure ? NULL : hub_tree_find(survey->tree, survey->name.path);
    bool is_withheld = found && found->id.length == 0;
    struct object *object = NULL;
    struct error err;
    if (!found)
        hub_refusal_set(&err,
                        &(struct hub_refusal){404, TEXT("EntryNotFound"), text_of(survey->commit),
                                              TEXT("Entry not found")});
    else if (!is_withheld)
        object = describe(file, found, survey->commit, &survey->freshness, &err);
    if (!failure && !is_withheld)
        file->lookup->tier = survey->tier;
    end_survey(file);
    if (failure)
        take_failure(file, failure);
    else if (is_withheld)
        ask_hub(file, false);
    else
        conclude(file, object, &err);
}

/* A purge of files does not name their description. But its generation is the time it was made. */
static int64_t age_limit_of(const struct lookup *lookup)
{
    int64_t now = clock_wall_ms();
    int64_t since_purge = now - (int64_t)min_u64(lookup->generation, (uint64_t)now);
    return since_purge < lookup->age_limit ? since_purge : lookup->age_limit;
}

void hub_look_up_file(struct http_origin *http, struct lookup *lookup, const struct hub_name *name)
{
    struct error err;
    struct file_lookup *file = name->path.length > 0 ? calloc(1, sizeof *file) : NULL;
    if (!file) {
        if (name->path.length > 0)
            error_no_memory(&err);
        else
            error_set(&err, ERROR_NOT_FOUND, "%s is a revision; name a file in it",
                      lookup->path.data);
        lookup_fail(lookup, &err);
        return;
    }
    file->lookup = lookup;
    file->survey = (struct hub_survey){.http = http,
                                       .name = *name,
                                       .via = lookup->via,
                                       .trace = lookup->trace,
                                       .age_limit = age_limit_of(lookup),
                                       .done = take_survey};
    if (slot_of(file)->repository == hash_of(name) && clock_ms() < slot_of(file)->until) {
        ask_hub(file, false);
        return;
    }
    timer_init(&file->patience, http->loop, lose_patience);
    timer_start(&file->patience, TREE_PATIENCE_MS);
    hub_survey_start(&file->survey);
}
