#include "server/hub/tree_page.h"

#include <stdlib.h>

#include "base/json_scan.h"

#define VALUE_DEPTH_MAX 32

struct filter {
    const struct tree_question *question;
    struct text paths[TREE_PATHS_MAX]; /* Sorted. */
    size_t path_count;
};

static int compare_paths(const void *a, const void *b)
{
    return text_compare(*(const struct text *)a, *(const struct text *)b);
}

static void open_filter(struct filter *filter, const struct tree_question *question)
{
    filter->question = question;
    filter->path_count = 0;
    for (struct text rest = question->paths;
         rest.length > 0 && filter->path_count < TREE_PATHS_MAX;)
        text_split(&rest, '\0', &filter->paths[filter->path_count++]);
    qsort(filter->paths, filter->path_count, sizeof *filter->paths, compare_paths);
}

static bool is_asked_for(const struct filter *filter, struct text path)
{
    const struct tree_question *question = filter->question;
    if (question->paths.data)
        return bsearch(&path, filter->paths, filter->path_count, sizeof path, compare_paths);
    if (question->folder.length > 0 &&
        !(text_skip(&path, question->folder) && text_skip(&path, TEXT("/"))))
        return false;
    return question->is_recursive || !memchr(path.data, '/', path.length);
}

/* Appends the entry, and returns whether it is asked for. */
static bool copy_entry(struct json_scan *scan, const struct filter *filter, struct buffer *out)
{
    bool is_match = false;
    buffer_append_text(out, TEXT("{"));
    size_t first_member = out->length;
    for (bool more = json_scan_enter(scan, '{'); more; more = json_scan_next(scan, '}')) {
        const char *start = scan->at;
        struct text key, path;
        if (!json_scan_key(scan, &key))
            break;
        bool is_xet = text_skip(&(struct text){key.data, key.length}, TEXT("xet"));
        if (text_equals(key, TEXT("path")))
            is_match = json_scan_string(scan, &path) && path.length && is_asked_for(filter, path);
        else
            json_scan_skip(scan, VALUE_DEPTH_MAX);
        if (is_xet)
            continue;
        buffer_append(out, ",", out->length > first_member);
        buffer_append(out, start, (size_t)(scan->at - start));
    }
    buffer_append_text(out, TEXT("}"));
    return is_match;
}

bool tree_page_write(struct text listing, const struct tree_question *question, struct buffer *out,
                     uint64_t *matches, struct error *err)
{
    struct filter filter;
    open_filter(&filter, question);
    struct json_scan scan;
    json_scan_open(&scan, listing, ERROR_UPSTREAM, err);
    buffer_append_text(out, TEXT("["));
    *matches = 0;
    for (bool more = json_scan_enter(&scan, '['); more; more = json_scan_next(&scan, ']')) {
        size_t before = out->length;
        buffer_append(out, ",", *matches > question->skip);
        bool is_on_page = *matches >= question->skip && *matches - question->skip < question->limit;
        bool is_match = copy_entry(&scan, &filter, out);
        *matches += is_match;
        if (!is_match || !is_on_page)
            out->length = before;
    }
    buffer_append_text(out, TEXT("]"));
    if (!json_scan_close(&scan))
        return error_wrap(err, "the Hub's listing is malformed");
    return !out->failed || error_no_memory(err);
}
