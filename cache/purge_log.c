#include "cache/purge_log.h"

#include <stdlib.h>

#include "base/buffer.h"
#include "base/checksum.h"

/* Quotes, star, colon, digits and comma. */
#define JSON_BYTES_PER_ENTRY 21
#define NO_ENTRY SIZE_MAX

struct purge {
    struct text name;
    bool is_prefix;
    uint64_t generation;
    size_t enclosing; /* The longest prefix that covers it, whose generation is lower. */
};

struct purge_log {
    uint64_t digest, latest;
    size_t count;
    struct purge entries[]; /* Sorted, so a prefix comes just before all that it covers. */
};

static size_t common_length(struct text a, struct text b)
{
    size_t length = 0;
    while (length < a.length && length < b.length && a.data[length] == b.data[length])
        length++;
    return length;
}

static bool covers(const struct purge *purge, struct text name)
{
    return text_skip(&name, purge->name) && (purge->is_prefix || name.length == 0);
}

static int compare_names(struct text a, struct text b)
{
    int order = memcmp(a.data, b.data, min_u64(a.length, b.length));
    return order != 0 ? order : (a.length > b.length) - (a.length < b.length);
}

static int compare_purges(const void *left, const void *right)
{
    const struct purge *a = left, *b = right;
    int order = compare_names(a->name, b->name);
    if (order == 0)
        order = b->is_prefix - a->is_prefix;
    return order != 0 ? order : (a->generation < b->generation) - (a->generation > b->generation);
}

/* `last` is the last entry that does not sort after the name. */
static size_t find_cover(const struct purge *entries, size_t last, struct text name)
{
    while (last != NO_ENTRY && !covers(&entries[last], name))
        last = entries[last].enclosing;
    return last;
}

/* Sorts, and drops each purge that a later one covers. Returns how many are left. */
static size_t normalise(struct purge *entries, size_t count)
{
    qsort(entries, count, sizeof *entries, compare_purges);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        struct purge purge = entries[i];
        purge.enclosing = find_cover(entries, kept > 0 ? kept - 1 : NO_ENTRY, purge.name);
        if (purge.enclosing == NO_ENTRY || entries[purge.enclosing].generation < purge.generation)
            entries[kept++] = purge;
    }
    return kept;
}

/* Counts each byte of a name as an escape. */
static size_t cost_of(const struct purge *purge)
{
    return 3 * purge->name.length + JSON_BYTES_PER_ENTRY;
}

/* Joins neighbours that start with `shared` equal bytes, until the log is within its bounds.
 * Returns the new count. */
static size_t fold_alike(struct purge *entries, size_t count, size_t shared, size_t *bytes)
{
    size_t kept = 1;
    for (size_t i = 1; i < count; i++) {
        struct purge *last = &entries[kept - 1];
        if ((kept + count - i > PURGE_LOG_ENTRIES_MAX || *bytes > PURGE_LOG_BYTES_MAX) &&
            common_length(last->name, entries[i].name) >= shared) {
            *bytes -= cost_of(last) + cost_of(&entries[i]);
            *last = (struct purge){.name = {last->name.data, shared},
                                   .is_prefix = true,
                                   .generation = max_u64(last->generation, entries[i].generation)};
            *bytes += cost_of(last);
        } else {
            entries[kept++] = entries[i];
        }
    }
    return kept;
}

static size_t fit_bounds(struct purge *entries, size_t count)
{
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += cost_of(&entries[i]);
    while (count > 1 && (count > PURGE_LOG_ENTRIES_MAX || bytes > PURGE_LOG_BYTES_MAX)) {
        size_t shared = 0;
        for (size_t i = 1; i < count; i++)
            shared = max_u64(shared, common_length(entries[i - 1].name, entries[i].name));
        count = fold_alike(entries, count, shared, &bytes);
    }
    return normalise(entries, count);
}

/* Copies the entries and their names. */
static struct purge_log *create(const struct purge *entries, size_t count)
{
    size_t size = sizeof(struct purge_log) + count * sizeof *entries;
    for (size_t i = 0; i < count; i++)
        size += entries[i].name.length;
    struct purge_log *log = malloc(size);
    if (!log)
        return NULL;
    *log = (struct purge_log){.count = count};
    char *cursor = (char *)(log->entries + count);
    for (size_t i = 0; i < count; i++) {
        struct text name = entries[i].name;
        log->entries[i] = entries[i];
        log->entries[i].name.data = cursor;
        cursor = mempcpy(cursor, name.data, name.length);
        log->latest = max_u64(log->latest, entries[i].generation);
        log->digest = checksum(name.data, name.length,
                               log->digest + 2 * entries[i].generation + entries[i].is_prefix);
    }
    return log;
}

/* `names` has room for all the keys. */
static bool read_purges(json_t *others, struct purge *entries, char *names)
{
    const char *key;
    json_t *value;
    json_object_foreach(others, key, value)
    {
        struct text encoded = text_of(key);
        struct purge *purge = entries++;
        purge->is_prefix = text_ends_with(encoded, TEXT("*"));
        purge->generation = (uint64_t)json_integer_value(value);
        encoded.length -= purge->is_prefix;
        if (purge->generation == 0 || purge->generation > GENERATION_MAX ||
            !text_percent_decode(encoded, names, &purge->name))
            return false;
        names += encoded.length;
    }
    return json_is_object(others);
}

struct purge_log *purge_log_merge(const struct purge_log *log, json_t *others, struct error *err)
{
    size_t own = log ? log->count : 0, count = own + json_object_size(others), name_bytes = 1;
    const char *key;
    json_t *value;
    json_object_foreach(others, key, value) name_bytes += strlen(key);
    struct purge *entries = calloc(1, count * sizeof *entries + name_bytes);
    struct purge_log *merged = NULL;
    error_no_memory(err);
    if (entries && !read_purges(others, entries + own, (char *)(entries + count))) {
        error_set(err, ERROR_DAMAGED, "the list of purges is malformed");
    } else if (entries) {
        if (log)
            memcpy(entries, log->entries, own * sizeof *entries);
        merged = create(entries, fit_bounds(entries, normalise(entries, count)));
    }
    free(entries);
    return merged;
}

void purge_log_free(struct purge_log *log)
{
    free(log);
}

static json_t *entries_to_json(const struct purge *entries, size_t count)
{
    json_t *object = json_object();
    struct buffer key = {0};
    for (size_t i = 0; object && i < count; i++) {
        key.length = 0;
        buffer_append_url_path(&key, entries[i].name);
        buffer_append_text(&key, text_of(entries[i].is_prefix ? "*" : ""));
        if (key.failed || json_object_setn_new(object, buffer_text(&key).data, key.length,
                                               json_integer((json_int_t)entries[i].generation))) {
            json_decref(object);
            object = NULL;
        }
    }
    buffer_free(&key);
    return object;
}

json_t *purge_to_json(struct text name, bool is_prefix, uint64_t generation)
{
    return entries_to_json(&(struct purge){name, is_prefix, generation, NO_ENTRY}, 1);
}

json_t *purge_log_to_json(const struct purge_log *log)
{
    return log ? entries_to_json(log->entries, log->count) : json_object();
}

uint64_t purge_log_generation(const struct purge_log *log, struct text name)
{
    size_t low = 0, high = log ? log->count : 0;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (compare_names(log->entries[middle].name, name) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    size_t cover = low > 0 ? find_cover(log->entries, low - 1, name) : NO_ENTRY;
    return cover == NO_ENTRY ? 0 : log->entries[cover].generation;
}

uint64_t purge_log_latest(const struct purge_log *log)
{
    return log ? log->latest : 0;
}

uint64_t purge_log_digest(const struct purge_log *log)
{
    return log ? log->digest : 0;
}
