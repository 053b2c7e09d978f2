/* A manifest is an exact list: it brings no shards, and nothing is excluded from it. */
#include "cache/origin/origin.h"
#include "server/node.h"
#include "server/rollout/warm/selection.h"

#define MANIFEST_FORMAT 1

struct entry {
    const char *path, *source, *sha256;
    json_int_t size, line;
};

/* Unknown keys are ignored, but one of these would be a check that is silently not made. */
static bool check_spelling(const json_t *value, struct error *err)
{
    static const char *const slips[] = {"SHA256",    "Sha256",   "sha-256", "SHA-256",
                                        "sha256sum", "checksum", "hash"};
    for (size_t i = 0; i < COUNT_OF(slips); i++)
        if (json_object_get(value, slips[i]) && !json_object_get(value, "sha256"))
            return error_set(err, ERROR_INVALID, "write \"sha256\" for \"%s\"", slips[i]);
    return true;
}

static bool read_entry(json_t *value, struct entry *entry, struct error *err)
{
    *entry = (struct entry){.path = json_string_value(value), .size = -1};
    json_t *sha256 = NULL;
    json_error_t why;
    if (!entry->path && json_unpack_ex(value, &why, 0, "{ss s?s s?o s?I s?I}", "path", &entry->path,
                                       "source", &entry->source, "sha256", &sha256, "size",
                                       &entry->size, "line", &entry->line) != 0)
        return error_set(err, ERROR_INVALID,
                         "write {\"path\": text, \"sha256\": text, \"size\": number} (%s)",
                         why.text);
    if (sha256 && !json_is_null(sha256))
        entry->sha256 = json_is_string(sha256) ? json_string_value(sha256) : "";
    while (strncmp(entry->path, "./", 2) == 0)
        entry->path += 2;
    return check_spelling(value, err);
}

/* The length of the folder that all paths share, for entries that are whole ORIGIN/PATHs. */
static size_t common_folder(json_t *files)
{
    struct text common = {0};
    struct entry entry;
    struct error later;
    for (size_t i = 0; i < json_array_size(files); i++) {
        if (!read_entry(json_array_get(files, i), &entry, &later) || entry.source)
            continue;
        if (!common.data)
            common = folder_of(text_of(entry.path));
        while (strncmp(entry.path, common.data, common.length) != 0)
            common = folder_of((struct text){common.data, common.length - 1});
    }
    return common.length;
}

static struct selected *add_under(struct selection *selection, const struct named *prefix,
                                  const char *path, struct error *err)
{
    struct buffer source = {0};
    buffer_printf(&source, "%.*s%s", TEXT_ARGS(prefix->path), path);
    struct selected *file = NULL;
    if (path[0] == '/')
        error_set(err, ERROR_INVALID, "%s is absolute; make the list inside the folder", path);
    else if (source.failed)
        error_no_memory(err);
    else
        file = selection_add(selection, prefix->origin, buffer_text(&source), text_of(path), err);
    buffer_free(&source);
    return file;
}

static struct selected *add_named(struct selection *selection, const struct entry *entry,
                                  size_t common, struct error *err)
{
    struct named named;
    const char *source = entry->source ? entry->source : entry->path;
    if (named_parse(selection->place->node->cache, source, &named, err))
        return selection_add(selection, named.origin, named.path,
                             text_of(entry->path + (entry->source ? 0 : common)), err);
    if (err->kind == ERROR_NOT_FOUND)
        error_set(err, ERROR_NOT_FOUND,
                  "%s does not start with an origin's name; give the prefix that the files lie "
                  "under too, as in 'warm models/llama/ --manifest FILE'",
                  source);
    return NULL;
}

static bool add_entry(struct selection *selection, const struct entry *entry,
                      const struct named *prefix, size_t common, struct error *err)
{
    struct selected *file = prefix ? add_under(selection, prefix, entry->path, err)
                                   : add_named(selection, entry, common, err);
    if (!file)
        return false;
    file->line = entry->line > 0 ? (size_t)entry->line : 0;
    file->size = entry->size < 0 ? SIZE_UNKNOWN : (uint64_t)entry->size;
    file->has_sha256 = entry->sha256 != NULL;
    struct text digits = text_trim(text_of(entry->sha256));
    text_skip(&digits, TEXT("sha256:"));
    return !file->has_sha256 || hex_decode(digits, file->sha256, PLAN_SHA256_SIZE) ||
           error_set(err, ERROR_INVALID, "the SHA-256 of %s must have 64 hex digits", entry->path);
}

bool selection_add_manifest(struct selection *selection, const struct named *prefix,
                            struct error *err)
{
    json_t *manifest = selection->wish->manifest;
    json_t *files = json_object_get(manifest, "files");
    json_int_t format = json_integer_value(json_object_get(manifest, "nearshard_manifest"));
    if (format > MANIFEST_FORMAT)
        return error_set(err, ERROR_INVALID, "the manifest has format %lld; upgrade this node",
                         format);
    if (format != MANIFEST_FORMAT || !json_is_array(files))
        return error_set(err, ERROR_INVALID,
                         "a JSON manifest is {\"nearshard_manifest\": 1, \"files\": [...]}");
    if (json_array_size(files) == 0)
        return error_set(err, ERROR_INVALID, "the manifest lists no files");
    size_t common = prefix ? 0 : common_folder(files);
    for (size_t i = 0; i < json_array_size(files); i++) {
        struct entry entry;
        if (!read_entry(json_array_get(files, i), &entry, err) ||
            !add_entry(selection, &entry, prefix, common, err))
            return entry.line > 0 ? error_wrap(err, "manifest line %lld", entry.line)
                                  : error_wrap(err, "manifest file %zu", i + 1);
    }
    return true;
}
