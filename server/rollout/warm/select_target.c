/* Objects and prefixes, and the shards that belong to an index or a split GGUF. */
#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>

#include "cache/origin/origin.h"
#include "server/rollout/warm/selection.h"
#include "server/tables/header.h"

#define PART_ENDING "-00001-of-00002.gguf"
#define PART_ENDING_LENGTH (sizeof PART_ENDING - 1)

struct index_errand {
    struct errand errand;
    struct target target;
    struct header *header;
    struct object *object; /* Keeps the parsed file alive. */
    const struct tensor_file *file;
};

static enum flow poll_index(struct errand *errand, struct error *err)
{
    struct index_errand *index = CONTAINER_OF(errand, struct index_errand, errand);
    struct resolve_options options = {
        .wake = errand->wake, .trace = errand->place->trace, .age_limit = AGE_LIMIT_CONFIRMED};
    if (!index->header)
        index->header =
            header_open(errand->place->node, &index->target, index->target.path, &options, err);
    enum flow flow = index->header ? header_poll(index->header, err) : FLOW_ERROR;
    if (flow == FLOW_END) {
        index->object =
            object_retain((struct object *)resolve_object(header_resolve(index->header)));
        index->file = header_file(index->header);
    }
    return flow;
}

static void close_index(struct errand *errand)
{
    header_close(CONTAINER_OF(errand, struct index_errand, errand)->header);
}

/* As in model.safetensors.index.json, pytorch_model.bin.index.json and their fp16 variants. */
static bool is_index(const char *path)
{
    return text_ends_with(text_of(path), TEXT(".json")) &&
           strstr(path + folder_of(text_of(path)).length, ".index.");
}

static bool list_index(struct selection *selection, struct selected *file, struct buffer *shards,
                       struct error *err)
{
    struct index_errand index = {.errand = {.poll = poll_index, .close = close_index},
                                 .target = {.origin = file->origin, .path = text_of(file->source)}};
    if (!errand_run(&index.errand, selection->place, err))
        return err->kind == ERROR_DAMAGED &&
               error_wrap(err, "it is named like an index of shards; to warm it as it is, list it "
                               "in a --manifest");
    file->object = index.object;
    for (size_t i = 0; i < index.file->shard_count; i++) {
        tensor_file_shard_path(index.file, index.target.path, i, shards);
        buffer_append(shards, "", 1);
    }
    return true;
}

/* 0 unless the name is that of a part of a split GGUF. */
static uint64_t count_parts(struct text path)
{
    if (path.length < PART_ENDING_LENGTH)
        return 0;
    const char *ending = path.data + path.length - PART_ENDING_LENGTH;
    for (size_t i = 0; i < PART_ENDING_LENGTH; i++)
        if (isdigit(PART_ENDING[i]) ? !isdigit((unsigned char)ending[i])
                                    : ending[i] != PART_ENDING[i])
            return 0;
    return strtoul(ending + strlen("-00001-of-"), NULL, 10);
}

/* Appends the paths of the file's shards, if it has any, each with its NUL. */
static bool list_shards(struct selection *selection, struct selected *file, struct buffer *shards,
                        struct error *err)
{
    if (is_index(file->source) && !list_index(selection, file, shards, err))
        return false;
    struct text path = text_of(file->source);
    for (uint64_t part = 1, parts = count_parts(path); part <= parts; part++)
        buffer_printf(shards, "%.*s-%05" PRIu64 "-of-%05" PRIu64 ".gguf%c",
                      (int)(path.length - PART_ENDING_LENGTH), path.data, part, parts, 0);
    return !shards->failed || error_no_memory(err);
}

static const char *next_path(const struct buffer *paths, const char *path)
{
    size_t offset = path ? (size_t)(path - paths->data) + strlen(path) + 1 : 0;
    return offset < paths->length ? paths->data + offset : NULL;
}

static bool add_object(struct selection *selection, const struct named *target, struct error *err)
{
    size_t base = folder_of(target->path).length;
    struct selected *file = selection_add(selection, target->origin, target->path,
                                          text_of(target->path.data + base), err);
    struct buffer shards = {0};
    bool ok = file && list_shards(selection, file, &shards, err);
    for (const char *shard = NULL; ok && (shard = next_path(&shards, shard));)
        ok = selection_add(selection, target->origin, text_of(shard), text_of(shard + base), err);
    buffer_free(&shards);
    return ok;
}

/* A pattern may match the relative path, the name, or one of the folders. */
static bool matches(const json_t *pattern, const char *relative)
{
    char bare[OBJECT_PATH_MAX + 1];
    struct text given = text_of(json_string_value(pattern));
    given.length -= text_ends_with(given, TEXT("/"));
    text_copy(given, bare, sizeof bare);
    for (const char *tail = relative; tail; tail = strchr(tail, '/'), tail += tail != NULL)
        if (fnmatch(bare, tail, FNM_LEADING_DIR) == 0)
            return true;
    return false;
}

static bool matches_any(const json_t *patterns, const char *relative)
{
    for (size_t i = 0; i < json_array_size(patterns); i++)
        if (matches(json_array_get(patterns, i), relative))
            return true;
    return false;
}

static bool is_excluded(const struct wish *wish, const char *relative)
{
    return (json_array_size(wish->include) > 0 && !matches_any(wish->include, relative)) ||
           matches_any(wish->exclude, relative);
}

/* A slip in one pattern would otherwise give a model without its weights, and no word of it. */
static void warn_of_idle_patterns(struct selection *selection, const struct named *prefix,
                                  size_t first)
{
    for (size_t i = 0; i < json_array_size(selection->wish->include); i++) {
        const json_t *pattern = json_array_get(selection->wish->include, i);
        size_t at = first;
        while (at < selection->count &&
               !matches(pattern, selection->files[at].source + prefix->path.length))
            at++;
        if (at == selection->count)
            selection_warn(selection, "--include %s brings no file from %s/%.*s",
                           json_string_value(pattern), prefix->origin->name.data,
                           TEXT_ARGS(prefix->path));
    }
}

static bool add_page(struct selection *selection, const struct named *prefix,
                     const struct listing *page, struct buffer *last, struct error *err)
{
    size_t base = prefix->path.length;
    if (page->skipped.length > 0 && !is_excluded(selection->wish, page->skipped.data + base))
        selection_warn(selection,
                       "%s/%s is left out, like all that is not a file, is a link that leads "
                       "out of the origin or nowhere, or has an empty, '.' or '..' part",
                       prefix->origin->name.data, page->skipped.data);
    for (size_t i = 0; i < page->count; i++) {
        const char *path = page->entries[i].path.data;
        if (!is_excluded(selection->wish, path + base) &&
            !selection_add(selection, prefix->origin, text_of(path), text_of(path + base), err))
            return false;
    }
    last->length = 0;
    buffer_append_text(last, buffer_text(&page->last));
    return !last->failed || error_no_memory(err);
}

static bool add_pages(struct selection *selection, const struct named *prefix, struct error *err)
{
    struct buffer last = {0};
    bool ok = true;
    for (bool has_more = true; ok && has_more;) {
        struct listing page = {
            .prefix = prefix->path, .after = buffer_text(&last), .trace = selection->place->trace};
        ok =
            (!*selection->place->stop || error_set(err, ERROR_CANCELLED, "the node is stopping")) &&
            origin_list(prefix->origin, &page, err) &&
            add_page(selection, prefix, &page, &last, err);
        has_more = page.has_more;
        listing_free(&page);
    }
    buffer_free(&last);
    return ok;
}

static int compare_source(const void *source, const void *file)
{
    return strcmp(source, ((const struct selected *)file)->source);
}

/* A prefix is whatever is there, but half a model is worth a word. */
static void warn_of_lost_shards(struct selection *selection, size_t first)
{
    struct selected *files = selection->files + first;
    size_t count = selection->count - first;
    for (size_t i = 0; i < count; i++) {
        struct buffer shards = {0};
        struct error unreadable;
        const char *shard = NULL;
        if (list_shards(selection, &files[i], &shards, &unreadable))
            while ((shard = next_path(&shards, shard)) &&
                   bsearch(shard, files, count, sizeof *files, compare_source)) {
            }
        if (shard)
            selection_warn(selection, "%s/%s needs %s, which is not among the files",
                           files[i].origin->name.data, files[i].source, shard);
        buffer_free(&shards);
    }
}

bool selection_add_target(struct selection *selection, const struct named *target,
                          struct error *err)
{
    if (!target->is_prefix)
        return add_object(selection, target, err);
    size_t first = selection->count;
    if (!add_pages(selection, target, err))
        return false;
    if (selection->count == first)
        return error_set(err, ERROR_NOT_FOUND, "there are no files to warm under %s/%.*s%s",
                         target->origin->name.data, TEXT_ARGS(target->path),
                         json_array_size(selection->wish->include) ? " that --include matches"
                                                                   : "");
    warn_of_idle_patterns(selection, target, first);
    warn_of_lost_shards(selection, first);
    return true;
}
