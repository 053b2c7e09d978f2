#include "server/s3/list_page.h"

#include <inttypes.h>
#include <stdlib.h>

#include "server/rollout/document.h"
#include "server/s3/xml.h"

/* A key of the bucket `releases` starts with a name. */
#define KEY_MAX (DOCUMENT_NAME_MAX + 1 + OBJECT_PATH_MAX)

const char *const list_parameter_names[LIST_PARAMETER_COUNT] = {
    [LIST_TYPE] = "list-type",          [LIST_PREFIX] = "prefix",
    [LIST_DELIMITER] = "delimiter",     [LIST_MAX_KEYS] = "max-keys",
    [LIST_ENCODING] = "encoding-type",  [LIST_MARKER] = "marker",
    [LIST_START_AFTER] = "start-after", [LIST_TOKEN] = "continuation-token",
};

/* Returns the room that is left, which is enough for the decoded token. */
static char *copy_parameters(struct list_page *page, const struct text *given, struct error *err)
{
    size_t size = given[LIST_TOKEN].length / 2 + 1;
    for (size_t i = 0; i < LIST_PARAMETER_COUNT; i++) {
        size += given[i].length;
        if (given[i].length > (size_t)KEY_MAX * (i == LIST_TOKEN ? 2 : 1)) {
            error_set(err, ERROR_INVALID, "%s is longer than any key", list_parameter_names[i]);
            return NULL;
        }
    }
    char *cursor = page->memory = malloc(size);
    if (!cursor) {
        error_no_memory(err);
        return NULL;
    }
    for (size_t i = 0; i < LIST_PARAMETER_COUNT; i++) {
        if (!given[i].data)
            continue;
        page->given[i] = (struct text){cursor, given[i].length};
        cursor = mempcpy(cursor, given[i].data, given[i].length);
    }
    return cursor;
}

bool list_page_open(struct list_page *page, const struct text given[static LIST_PARAMETER_COUNT],
                    struct error *err)
{
    char *room = copy_parameters(page, given, err);
    if (!room)
        return false;
    const struct text *own = page->given;
    page->is_version_2 = text_equals(own[LIST_TYPE], TEXT("2"));
    if (own[LIST_TYPE].data && !page->is_version_2 && !text_equals(own[LIST_TYPE], TEXT("1")))
        return error_set(err, ERROR_INVALID, "list-type must be 2, or be left out");
    if (own[LIST_ENCODING].length > 0 && !text_equals(own[LIST_ENCODING], TEXT("url")))
        return error_set(err, ERROR_INVALID, "encoding-type must be url, or be left out");
    page->max_keys = LISTING_PAGE;
    if (own[LIST_MAX_KEYS].data && !text_to_u64(own[LIST_MAX_KEYS], &page->max_keys))
        return error_set(err, ERROR_INVALID, "max-keys must be a number, from 0");
    page->max_keys = min_u64(page->max_keys, LISTING_PAGE);

    /* A token is the last key in hex, so any node can go on from it. */
    struct text after = own[page->is_version_2 ? LIST_START_AFTER : LIST_MARKER];
    if (page->is_version_2 && own[LIST_TOKEN].length > 0) {
        after = (struct text){room, own[LIST_TOKEN].length / 2};
        if (!hex_decode(own[LIST_TOKEN], room, after.length))
            return error_set(err, ERROR_INVALID,
                             "this continuation-token is not from nearshard; start the listing "
                             "again");
    }
    page->listing = (struct listing){.prefix = own[LIST_PREFIX],
                                     .after = after,
                                     .delimiter = own[LIST_DELIMITER],
                                     .limit = page->max_keys};
    return true;
}

static void write_position(const struct list_page *page, enum xml_style style, struct buffer *out)
{
    const struct listing *listing = &page->listing;
    buffer_printf(out, "<IsTruncated>%s</IsTruncated>", listing->has_more ? "true" : "false");
    if (!page->is_version_2) {
        xml_element(out, "Marker", page->given[LIST_MARKER], style);
        if (listing->has_more)
            xml_element(out, "NextMarker", buffer_text(&listing->last), style);
        return;
    }
    buffer_printf(out, "<KeyCount>%zu</KeyCount>", listing->count);
    if (page->given[LIST_START_AFTER].length > 0)
        xml_element(out, "StartAfter", page->given[LIST_START_AFTER], style);
    if (page->given[LIST_TOKEN].data)
        xml_element(out, "ContinuationToken", page->given[LIST_TOKEN], XML_EXACT);
    if (!listing->has_more)
        return;
    buffer_append_text(out, TEXT("<NextContinuationToken>"));
    char *digits = buffer_extend(out, 2 * listing->last.length);
    if (digits)
        hex_encode(listing->last.data, listing->last.length, digits);
    buffer_append_text(out, TEXT("</NextContinuationToken>"));
}

static void write_object(const struct listing_entry *entry, enum xml_style style, int64_t now,
                         struct buffer *out)
{
    buffer_append_text(out, TEXT("<Contents>"));
    xml_element(out, "Key", entry->path, style);
    /* s5cmd leaves out, without a word, what is dated after its listing began. */
    xml_time(out, "LastModified", entry->modified > now ? 0 : entry->modified);
    if (entry->etag.length > 0)
        xml_element(out, "ETag", entry->etag, XML_READABLE);
    buffer_printf(out, "<Size>%" PRIu64 "</Size><StorageClass>STANDARD</StorageClass></Contents>",
                  entry->size);
}

void list_page_write(const struct list_page *page, struct text bucket, int64_t now,
                     struct buffer *out)
{
    const struct listing *listing = &page->listing;
    enum xml_style style = page->given[LIST_ENCODING].length > 0 ? XML_URL : XML_EXACT;
    buffer_append_text(out, TEXT(XML_DECLARATION "<ListBucketResult " XML_S3_NAMESPACE ">"));
    xml_element(out, "Name", bucket, XML_EXACT);
    xml_element(out, "Prefix", listing->prefix, style);
    if (listing->delimiter.length > 0)
        xml_element(out, "Delimiter", listing->delimiter, style);
    if (style == XML_URL)
        xml_element(out, "EncodingType", TEXT("url"), XML_EXACT);
    buffer_printf(out, "<MaxKeys>%" PRIu64 "</MaxKeys>", page->max_keys);
    write_position(page, style, out);
    for (size_t i = 0; i < listing->count; i++)
        if (!listing->entries[i].is_group)
            write_object(&listing->entries[i], style, now, out);
    for (size_t i = 0; i < listing->count; i++) {
        if (!listing->entries[i].is_group)
            continue;
        buffer_append_text(out, TEXT("<CommonPrefixes>"));
        xml_element(out, "Prefix", listing->entries[i].path, style);
        buffer_append_text(out, TEXT("</CommonPrefixes>"));
    }
    buffer_append_text(out, TEXT("</ListBucketResult>\n"));
}

void list_page_free(struct list_page *page)
{
    listing_free(&page->listing);
    free(page->memory);
    page->memory = NULL;
}
