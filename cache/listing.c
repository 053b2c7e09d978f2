#include "cache/listing.h"

#include <stdlib.h>

#include "base/clock.h"
#include "cache/origin/origin.h"

/* Of the bytes that both have. */
static int compare_start(struct text a, struct text b)
{
    size_t length = min_u64(a.length, b.length);
    return length > 0 ? memcmp(a.data, b.data, length) : 0;
}

static bool sorts_after(struct text a, struct text b)
{
    int order = compare_start(a, b);
    return order > 0 || (order == 0 && a.length > b.length);
}

struct text listing_group_of(const struct listing *listing, struct text path)
{
    struct text rest = path;
    struct text delimiter = listing->delimiter;
    if (delimiter.length == 0 || !text_skip(&rest, listing->prefix) || rest.length == 0)
        return (struct text){0};
    const char *found = memmem(rest.data, rest.length, delimiter.data, delimiter.length);
    return found ? (struct text){path.data, (size_t)(found - path.data) + delimiter.length}
                 : (struct text){0};
}

bool listing_wants(const struct listing *listing, struct text path, bool or_longer)
{
    if (compare_start(path, listing->prefix) != 0 ||
        (!or_longer && path.length < listing->prefix.length))
        return false;
    struct text group = listing_group_of(listing, path);
    if (group.length > 0)
        return sorts_after(group, listing->after);
    return or_longer ? compare_start(path, listing->after) >= 0 : sorts_after(path, listing->after);
}

void listing_note_skipped(struct listing *listing, struct text path)
{
    if (listing->skipped.length == 0)
        buffer_append_text(&listing->skipped, path);
}

static bool append(struct listing *listing, struct listing_entry entry)
{
    if (!listing->entries)
        listing->entries = calloc(listing_limit(listing), sizeof *listing->entries);
    char *copy = listing->entries ? malloc(entry.path.length + entry.etag.length + 2) : NULL;
    if (!copy)
        return false;
    char *etag = copy + entry.path.length + 1;
    text_copy(entry.path, copy, entry.path.length + 1);
    text_copy(entry.etag, etag, entry.etag.length + 1);
    entry.path.data = copy;
    entry.etag.data = etag;
    listing->entries[listing->count++] = entry;
    return true;
}

bool listing_add(struct listing *listing, const struct listing_entry *entry)
{
    if (listing->failed)
        return false;
    struct text group = listing_group_of(listing, entry->path);
    struct listing_entry taken = group.length > 0 ? (struct listing_entry){.path = group} : *entry;
    taken.is_group = group.length > 0;
    if (!listing_wants(listing, entry->path, false) ||
        text_equals(taken.path, buffer_text(&listing->last)))
        return true;
    if (listing->count == listing_limit(listing)) {
        listing->has_more = true;
        return false;
    }
    listing->last.length = 0;
    buffer_append_text(&listing->last, taken.path);
    struct error unservable;
    if (taken.is_group || origin_check_path(taken.path, &unservable))
        listing->failed = !append(listing, taken);
    /* Consoles make an empty key with a final slash to show a folder. Nobody misses it. */
    else if (taken.size > 0 || !text_ends_with(taken.path, TEXT("/")))
        listing_note_skipped(listing, taken.path);
    listing->failed |= listing->last.failed;
    return !listing->failed;
}

bool listing_add_object(struct listing *listing, struct text path, const struct object *object)
{
    struct listing_entry entry = {
        .path = path, .size = version_size(object->version), .etag = object->headers[OBJECT_ETAG]};
    if (!http_date_parse(object->headers[OBJECT_LAST_MODIFIED], &entry.modified))
        entry.modified = 0;
    return listing_add(listing, &entry);
}

void listing_free(struct listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        free((char *)listing->entries[i].path.data);
    free(listing->entries);
    listing->entries = NULL;
    listing->count = 0;
    buffer_free(&listing->last);
    buffer_free(&listing->skipped);
}
