#include "server/rollout/warm/selection.h"

#include <stdarg.h>
#include <stdlib.h>

#include "base/json_text.h"
#include "cache/cache.h"
#include "cache/origin/origin.h"
#include "server/node.h"
#include "server/rollout/warm/job.h"

bool named_parse(struct cache *cache, const char *text, struct named *out, struct error *err)
{
    struct text rest = text_of(text);
    struct text name = {0};
    if (!text || strstr(text, "://"))
        return error_set(err, ERROR_INVALID,
                         "a target is ORIGIN/PATH, such as models/llama/, and not a URL");
    text_skip(&rest, TEXT("/"));
    text_split(&rest, '/', &name);
    out->origin = cache_origin(cache, name);
    out->path = rest.data ? rest : TEXT("");
    out->is_prefix = rest.length == 0 || text_ends_with(rest, TEXT("/"));
    if (!out->origin)
        return error_set(err, ERROR_NOT_FOUND,
                         "there is no origin '%.*s'; a target is ORIGIN/PATH, with a name from "
                         "--origin",
                         TEXT_ARGS(name));
    return rest.length == 0 ||
           origin_check_path((struct text){rest.data, rest.length - out->is_prefix}, err) ||
           error_wrap(err, "%s", text);
}

struct text folder_of(struct text path)
{
    const char *slash = memrchr(path.data, '/', path.length);
    return (struct text){path.data, slash ? (size_t)(slash + 1 - path.data) : 0};
}

void selection_warn(struct selection *selection, const char *format, ...)
{
    char message[sizeof(struct error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (!selection->warnings)
        selection->warnings = json_array();
    if (json_array_size(selection->warnings) < SELECTION_WARNINGS_MAX)
        json_array_append_new(selection->warnings, json_from_text(text_of(message)));
}

static bool make_room(struct selection *selection, struct error *err)
{
    if (selection->count == PLAN_FILES_MAX)
        return error_set(err, ERROR_LIMIT, "a job has at most %d files; warm them in parts",
                         PLAN_FILES_MAX);
    if (selection->count < selection->capacity)
        return true;
    size_t capacity = selection->capacity * 2 + 16;
    struct selected *files = reallocarray(selection->files, capacity, sizeof *files);
    if (!files) {
        error_no_memory(err);
        return false;
    }
    selection->files = files;
    selection->capacity = capacity;
    return true;
}

static void free_file(struct selected *file)
{
    object_release(file->object);
    free(file->ranges);
    free(file->source);
    free(file->path);
}

struct selected *selection_add(struct selection *selection, struct origin *origin,
                               struct text source, struct text relative, struct error *err)
{
    if (!origin_check_path(source, err) || !origin_check_path(relative, err) ||
        !make_room(selection, err))
        return NULL;
    if (!text_is_utf8(source)) {
        error_set(err, ERROR_INVALID, "the name %s/%.*s is not UTF-8; rename or --exclude it",
                  origin->name.data, TEXT_ARGS(source));
        return NULL;
    }
    struct buffer path = {0};
    if (selection->wish->release)
        buffer_append_text(&path, relative);
    else
        buffer_printf(&path, "%s/%.*s", origin->name.data, TEXT_ARGS(source));
    struct selected file = {.path = path.data,
                            .origin = origin,
                            .source = strndup(source.data, source.length),
                            .size = SIZE_UNKNOWN};
    if (path.failed || !file.source) {
        free_file(&file);
        error_no_memory(err);
        return NULL;
    }
    selection->files[selection->count] = file;
    return &selection->files[selection->count++];
}

static bool keep_aside(struct selection *selection, struct selection *single, struct error *err)
{
    struct selected *asides =
        reallocarray(selection->asides, selection->aside_count + 1, sizeof *asides);
    if (!asides)
        return error_no_memory(err);
    selection->asides = asides;
    asides[selection->aside_count++] = single->files[--single->count];
    return true;
}

const struct object *selection_add_aside(struct selection *selection, struct origin *origin,
                                         struct text path, struct error *err)
{
    for (size_t i = 0; i < selection->aside_count; i++)
        if (selection->asides[i].origin == origin &&
            text_equals(text_of(selection->asides[i].source), path))
            return selection->asides[i].object;
    struct selection single = {.place = selection->place, .wish = &(struct wish){0}};
    struct selected *aside = selection_add(&single, origin, path, path, err);
    if (aside)
        aside->is_aside = true;
    bool ok = aside && selection_freeze(&single, err) && keep_aside(selection, &single, err);
    selection_free(&single);
    return ok ? selection->asides[selection->aside_count - 1].object : NULL;
}

static bool add_located(struct selection *selection, const struct named *target, struct error *err)
{
    const struct wish *wish = selection->wish;
    bool is_alone = json_array_size(wish->targets) == 1;
    if (wish->manifest && (!is_alone || !target->is_prefix))
        return error_set(err, ERROR_INVALID,
                         "with a manifest, name only the prefix that its paths start from, "
                         "such as models/llama/");
    if (wish->ids && (!is_alone || target->is_prefix))
        return error_set(err, ERROR_INVALID, "with row ids, name the one file of their table");
    return wish->manifest ? selection_add_manifest(selection, target, err)
           : wish->ids    ? selection_add_rows(selection, target, err)
                          : selection_add_target(selection, target, err);
}

static bool add_targets(struct selection *selection, struct error *err)
{
    const struct wish *wish = selection->wish;
    size_t count = json_array_size(wish->targets);
    if (count == 0)
        return wish->manifest ? selection_add_manifest(selection, NULL, err)
                              : error_set(err, ERROR_INVALID, "name a target or a manifest");
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        struct named target = {0};
        struct buffer path = {0};
        ok = named_parse(selection->place->node->cache,
                         json_string_value(json_array_get(wish->targets, i)), &target, err) &&
             selection_locate(selection, &target, &path, err) &&
             add_located(selection, &target, err);
        buffer_free(&path);
    }
    return ok;
}

static int compare_files(const void *left, const void *right)
{
    const struct selected *a = left;
    const struct selected *b = right;
    int order = strcmp(a->path, b->path);
    return order != 0 ? order : (a->line > b->line) - (a->line < b->line);
}

/* Leaves in `first` what either mention of one path says. */
static bool merge(struct selected *first, struct selected *second, struct error *err)
{
    if (first->origin != second->origin || strcmp(first->source, second->source) != 0)
        return error_set(err, ERROR_INVALID,
                         "%s/%s and %s/%s would both be %s in the release; warm a prefix that "
                         "holds both, or give each its path in a manifest",
                         first->origin->name.data, first->source, second->origin->name.data,
                         second->source, first->path);
    if (first->has_sha256 && second->has_sha256 &&
        memcmp(first->sha256, second->sha256, PLAN_SHA256_SIZE) != 0)
        return error_set(err, ERROR_INVALID, "the manifest gives %s two SHA-256 values",
                         first->source);
    if (second->has_sha256 || second->object) {
        struct selected earlier = *first;
        *first = *second;
        *second = earlier;
    }
    return true;
}

static bool merge_repeats(struct selection *selection, struct error *err)
{
    struct selected *files = selection->files;
    qsort(files, selection->count, sizeof *files, compare_files);
    size_t kept = 1;
    bool ok = true;
    for (size_t i = 1; i < selection->count; i++) {
        if (strcmp(files[kept - 1].path, files[i].path) != 0) {
            files[kept++] = files[i];
            continue;
        }
        ok = ok && merge(&files[kept - 1], &files[i], err);
        free_file(&files[i]);
    }
    selection->count = kept;
    return ok;
}

bool selection_gather(struct selection *selection, struct error *err)
{
    return add_targets(selection, err) && merge_repeats(selection, err);
}

void selection_filter(struct selection *selection, bool (*keeps)(struct selected *, const void *),
                      const void *context)
{
    size_t kept = 0;
    for (size_t i = 0; i < selection->count; i++) {
        if (keeps(&selection->files[i], context))
            selection->files[kept++] = selection->files[i];
        else
            free_file(&selection->files[i]);
    }
    selection->count = kept;
}

struct plan *selection_plan(const struct selection *selection, const struct plan_terms *terms,
                            const struct plan *more, struct error *err)
{
    size_t count = selection->count + (more ? more->held_count : selection->aside_count);
    struct plan_file *files = calloc(count + 1, sizeof *files);
    if (!files) {
        error_no_memory(err);
        return NULL;
    }
    for (size_t i = 0; i < selection->count; i++) {
        const struct selected *file = &selection->files[i];
        files[i] = (struct plan_file){.path = text_of(file->path),
                                      .object = file->object,
                                      .ranges = file->ranges,
                                      .range_count = file->range_count,
                                      .has_sha256 = file->has_sha256};
        memcpy(files[i].sha256, file->sha256, PLAN_SHA256_SIZE);
    }
    for (size_t i = 0; !more && i < selection->aside_count; i++)
        files[selection->count + i] = (struct plan_file){.path = text_of(selection->asides[i].path),
                                                         .object = selection->asides[i].object,
                                                         .is_aside = true};
    for (size_t i = 0; more && i < more->held_count; i++) {
        files[selection->count + i] = more->files[i];
        files[selection->count + i].has_sha256 = false;
    }
    struct plan *plan = plan_create(selection->place->node->cache, terms, files, count, err);
    free(files);
    return plan;
}

void selection_free(struct selection *selection)
{
    for (size_t i = 0; i < selection->count; i++)
        free_file(&selection->files[i]);
    free(selection->files);
    for (size_t i = 0; i < selection->aside_count; i++)
        free_file(&selection->asides[i]);
    free(selection->asides);
    json_decref(selection->warnings);
}
