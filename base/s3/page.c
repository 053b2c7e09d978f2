#include "base/s3/page.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/s3/xml.h"

/* Some stores count keys and common prefixes apart. */
#define ENTRIES_MAX ((size_t)2 * S3_PAGE_KEYS)

struct parse {
    struct s3_page *page;
    struct s3_entry entry; /* The one being read. */
    bool is_listing, is_encoded, is_truncated, has_size, out_of_memory;
    const char *flaw;
};

static bool is(const char *name, const char *expected)
{
    return strcmp(name, expected) == 0;
}

static void free_entry(struct s3_entry *entry)
{
    buffer_free(&entry->key);
    buffer_free(&entry->etag);
    *entry = (struct s3_entry){0};
}

static void take_field(struct parse *parse, const char *name, struct text value)
{
    struct s3_entry *entry = &parse->entry;
    if (is(name, "Key")) {
        buffer_append_text(&entry->key, value);
    } else if (is(name, "Size")) {
        parse->has_size = text_to_u64(value, &entry->size);
    } else if (is(name, "LastModified")) {
        iso_date_parse(value, &entry->modified);
    } else if (is(name, "ETag") && value.length > 0) {
        buffer_printf(&entry->etag, value.data[0] == '"' ? "%s" : "\"%s\"", value.data);
    }
}

static void end_entry(struct parse *parse, bool is_key)
{
    struct s3_page *page = parse->page;
    parse->out_of_memory |= parse->entry.key.failed || parse->entry.etag.failed;
    if (parse->entry.key.length == 0 || (is_key && !parse->has_size)) {
        parse->flaw = "an entry lacks its key or its size";
    } else if (page->count == ENTRIES_MAX) {
        parse->flaw = "a page has more entries than were asked for";
    } else {
        page->entries[page->count++] = parse->entry;
        parse->entry = (struct s3_entry){0};
    }
    free_entry(&parse->entry);
    parse->has_size = false;
}

static void take_part(struct parse *parse, const char *name, struct text value)
{
    if (is(name, "Contents") || is(name, "CommonPrefixes"))
        end_entry(parse, is(name, "Contents"));
    else if (is(name, "IsTruncated"))
        parse->is_truncated = text_equals_nocase(text_trim(value), TEXT("true"));
    else if (is(name, "EncodingType"))
        parse->is_encoded = text_equals_nocase(text_trim(value), TEXT("url"));
    else if (is(name, "NextContinuationToken"))
        buffer_append_text(&parse->page->next, value);
}

static void visit(void *context, const struct xml_element *element)
{
    struct parse *parse = context;
    if (element->depth == 0)
        parse->is_listing = is(element->name, "ListBucketResult");
    else if (element->depth == 1)
        take_part(parse, element->name, element->value);
    else if (is(element->parent, "Contents"))
        take_field(parse, element->name, element->value);
    else if (is(element->parent, "CommonPrefixes") && is(element->name, "Prefix"))
        take_field(parse, "Key", element->value);
}

/* S3 writes a space as '+'. */
static bool decode_key(struct buffer *key)
{
    for (char *plus = key->data; (plus = strchr(plus, '+'));)
        *plus = ' ';
    struct text decoded;
    if (!text_percent_decode(buffer_text(key), key->data, &decoded))
        return false;
    key->length = decoded.length;
    key->data[key->length] = '\0';
    return true;
}

static int compare_entries(const void *a, const void *b)
{
    const struct buffer *left = &((const struct s3_entry *)a)->key;
    const struct buffer *right = &((const struct s3_entry *)b)->key;
    int order = memcmp(left->data, right->data, min_u64(left->length, right->length));
    return order ? order : (left->length > right->length) - (left->length < right->length);
}

bool s3_page_parse(struct s3_page *page, struct text document, struct error *err)
{
    struct parse parse = {.page = page};
    if (!(page->entries = calloc(ENTRIES_MAX, sizeof *page->entries)))
        return error_no_memory(err);
    bool ok = xml_walk(document, visit, &parse, err);
    free_entry(&parse.entry);
    if (!ok)
        return false;
    if (parse.out_of_memory || page->next.failed)
        return error_no_memory(err);
    for (size_t i = 0; parse.is_encoded && i < page->count; i++)
        if (!decode_key(&page->entries[i].key))
            parse.flaw = "a key has a broken escape";
    if (!parse.is_truncated)
        page->next.length = 0;
    else if (page->next.length == 0)
        parse.flaw = "it has more pages but no token for the next, as if it lacked ListObjectsV2";
    if (!parse.is_listing)
        parse.flaw = "it is no ListBucketResult; check the endpoint and the addressing style";
    qsort(page->entries, page->count, sizeof *page->entries, compare_entries);
    return !parse.flaw ||
           error_set(err, ERROR_UPSTREAM, "the listing is malformed: %s", parse.flaw);
}

void s3_page_free(struct s3_page *page)
{
    for (size_t i = 0; i < page->count; i++)
        free_entry(&page->entries[i]);
    free(page->entries);
    buffer_free(&page->next);
    *page = (struct s3_page){0};
}
