#include "base/hub_tree.h"

#include <stdlib.h>

#include "base/json_scan.h"

#define DEPTH_MAX 64

/* One member of the list, as far as it has been read. */
struct entry {
    struct buffer path;
    char git_id[HUB_CONTENT_ID_MAX + 1], large_id[HUB_CONTENT_ID_MAX + 1];
    uint64_t size;
    bool is_file, is_large, has_size;
};

static void scan_id(struct json_scan *scan, char out[static HUB_CONTENT_ID_MAX + 1])
{
    struct text id;
    if (json_scan_string(scan, &id))
        text_copy(hub_content_id(id), out, HUB_CONTENT_ID_MAX + 1);
}

/* The git id of a large file is only that of a pointer to it. */
static void scan_large(struct json_scan *scan, struct entry *entry)
{
    entry->is_large = true;
    struct text key;
    for (bool more = json_scan_enter(scan, '{'); more && json_scan_key(scan, &key);
         more = json_scan_next(scan, '}')) {
        if (text_equals(key, TEXT("oid")))
            scan_id(scan, entry->large_id);
        else if (text_equals(key, TEXT("size")))
            entry->has_size = json_scan_u64(scan, &entry->size);
        else
            json_scan_skip(scan, DEPTH_MAX);
    }
}

static void scan_entry(struct json_scan *scan, struct entry *entry)
{
    struct text key, value;
    for (bool more = json_scan_enter(scan, '{'); more && json_scan_key(scan, &key);
         more = json_scan_next(scan, '}')) {
        if (text_equals(key, TEXT("type"))) {
            entry->is_file = json_scan_string(scan, &value) && text_equals(value, TEXT("file"));
        } else if (text_equals(key, TEXT("path"))) {
            if (json_scan_string(scan, &value))
                buffer_append_text(&entry->path, value);
        } else if (text_equals(key, TEXT("oid"))) {
            scan_id(scan, entry->git_id);
        } else if (text_equals(key, TEXT("size")) && !entry->has_size) {
            entry->has_size = json_scan_u64(scan, &entry->size);
        } else if (text_equals(key, TEXT("lfs")) && json_scan_peek(scan) == '{') {
            scan_large(scan, entry);
        } else {
            json_scan_skip(scan, DEPTH_MAX);
        }
    }
}

static bool add_file(struct hub_tree *tree, const struct entry *entry, struct error *err)
{
    if (entry->path.failed)
        return error_no_memory(err);
    if (entry->path.length == 0 || !entry->has_size)
        return error_set(err, ERROR_UPSTREAM, "a file lacks its path or size");
    if (tree->count == tree->capacity) {
        size_t capacity = tree->capacity * 2 + 16;
        struct hub_file *files = reallocarray(tree->files, capacity, sizeof *files);
        if (!files)
            return error_no_memory(err);
        tree->files = files;
        tree->capacity = capacity;
    }
    struct text id = text_of(entry->is_large ? entry->large_id : entry->git_id);
    size_t length = entry->path.length;
    char *texts = malloc(length + id.length + 2);
    if (!texts)
        return error_no_memory(err);
    memcpy(mempcpy(texts, entry->path.data, length + 1), id.data, id.length + 1);
    tree->files[tree->count++] =
        (struct hub_file){{texts, length}, {texts + length + 1, id.length}, entry->size};
    return true;
}

bool hub_tree_add(struct hub_tree *tree, struct text json, struct error *err)
{
    struct json_scan scan;
    json_scan_open(&scan, json, ERROR_UPSTREAM, err);
    for (bool more = json_scan_enter(&scan, '['); more; more = json_scan_next(&scan, ']')) {
        struct entry entry = {0};
        scan_entry(&scan, &entry);
        if (!scan.failed && entry.is_file && !add_file(tree, &entry, err))
            json_scan_fail(&scan);
        buffer_free(&entry.path);
    }
    return json_scan_close(&scan) || error_wrap(err, "the Hub's list of files");
}

static int compare_files(const void *a, const void *b)
{
    return text_compare(((const struct hub_file *)a)->path, ((const struct hub_file *)b)->path);
}

void hub_tree_sort(struct hub_tree *tree)
{
    if (tree->count > 0)
        qsort(tree->files, tree->count, sizeof *tree->files, compare_files);
}

size_t hub_tree_seek(const struct hub_tree *tree, struct text path)
{
    size_t low = 0, high = tree->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (text_compare(tree->files[middle].path, path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const struct hub_file *hub_tree_find(const struct hub_tree *tree, struct text path)
{
    size_t at = hub_tree_seek(tree, path);
    return at < tree->count && text_equals(tree->files[at].path, path) ? &tree->files[at] : NULL;
}

void hub_tree_free(struct hub_tree *tree)
{
    for (size_t i = 0; i < tree->count; i++)
        free((void *)tree->files[i].path.data);
    free(tree->files);
    *tree = (struct hub_tree){0};
}

bool hub_description_commit(struct text json, char commit[static HUB_COMMIT_LENGTH + 1],
                            struct error *err)
{
    struct json_scan scan;
    struct text key = {0}, sha = {0};
    json_scan_open(&scan, json, ERROR_UPSTREAM, err);
    bool more = json_scan_enter(&scan, '{');
    while (more && json_scan_key(&scan, &key) && !text_equals(key, TEXT("sha")))
        more = json_scan_skip(&scan, DEPTH_MAX) && json_scan_next(&scan, '}');
    bool is_found = more && json_scan_string(&scan, &sha) && hub_is_commit(sha) &&
                    text_copy(sha, commit, HUB_COMMIT_LENGTH + 1);
    json_scan_close(&scan);
    return is_found || error_set(err, ERROR_UPSTREAM, "the Hub's description names no commit");
}
