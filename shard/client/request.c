#include "shard/client/request.h"

#include <math.h>
#include <stdlib.h>

#include "shard/format/json.h"
#include "shard/loader/options.h"

#define JSON_TYPE "Content-Type: application/json"

static const char *const option_names[CLIENT_OPTION_COUNT] = {"tensor", "dtype", "pool", "missing"};

/* JSON would carry another text in the place of one that is not. */
static bool is_utf8(struct text text)
{
    for (size_t length; text.length > 0; text.data += length, text.length -= length)
        if ((length = (uint8_t)text.data[0] < 0x80 ? 1 : text_utf8_length(text)) == 0)
            return false;
    return true;
}

/* The node judges the values, so that this library need not change when it learns more. */
bool client_lookup_set(struct client_lookup *lookup, const char *option, const char *value,
                       struct error *err)
{
    size_t i = 0;
    while (i < CLIENT_OPTION_COUNT && strcmp(option, option_names[i]) != 0)
        i++;
    if (i == CLIENT_OPTION_COUNT)
        return error_set(err, ERROR_INVALID,
                         "a look-up has no option '%s'; it has tensor, dtype, pool and missing",
                         option);
    if (!is_utf8(text_of(value)))
        return error_set(err, ERROR_INVALID, "the value of %s is not UTF-8", option);
    return option_text(&lookup->options[i], value, err);
}

static bool may_select(const struct client_lookup *lookup, size_t count, struct error *err)
{
    if (lookup->selector != SELECT_NOTHING)
        return error_set(err, ERROR_INVALID, "the look-up has its ids or keys already");
    return count <= CLIENT_IDS_MAX ||
           error_set(err, ERROR_INVALID, "a look-up takes at most %d ids or keys, not %zu",
                     CLIENT_IDS_MAX, count);
}

/* A buffer that ran out of memory is emptied. */
static bool is_whole(struct buffer *buffer, struct error *err)
{
    if (!buffer->failed)
        return true;
    buffer_free(buffer);
    return error_no_memory(err);
}

static bool end_selection(struct client_lookup *lookup, enum client_selector selector, size_t count,
                          struct error *err)
{
    if (!is_whole(&lookup->selection, err))
        return false;
    lookup->selector = selector;
    lookup->count = count;
    return true;
}

bool client_lookup_numbers(struct client_lookup *lookup, enum client_selector selector,
                           const uint64_t *numbers, size_t count, struct error *err)
{
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "ids are sent as they lie");
    if (!may_select(lookup, count, err))
        return false;
    buffer_append(&lookup->selection, numbers, count * sizeof *numbers);
    return end_selection(lookup, selector, count, err);
}

bool client_lookup_keys(struct client_lookup *lookup, const char *const *keys,
                        const size_t *lengths, size_t count, struct error *err)
{
    if (!may_select(lookup, count, err))
        return false;
    struct buffer *out = &lookup->selection;
    buffer_append_text(out, TEXT("["));
    for (size_t i = 0; i < count; i++) {
        struct text key = lengths ? (struct text){keys[i], lengths[i]} : text_of(keys[i]);
        if (!key.data || !is_utf8(key)) {
            buffer_free(out);
            return error_set(err, ERROR_INVALID, "keys[%zu] is not UTF-8 text", i);
        }
        buffer_append(out, ",", i > 0);
        json_write_string(out, key);
    }
    buffer_append_text(out, TEXT("]"));
    return end_selection(lookup, SELECT_TEXT_KEYS, count, err);
}

static void write_numbers(struct buffer *out, const uint64_t *numbers, size_t count)
{
    buffer_append_text(out, TEXT("["));
    json_write_u64s(out, numbers, count);
    buffer_append_text(out, TEXT("]"));
}

bool client_lookup_bags(struct client_lookup *lookup, const uint64_t *offsets, size_t count,
                        const float *weights, struct error *err)
{
    if (lookup->selector == SELECT_NOTHING || lookup->bags.length > 0)
        return error_set(err, ERROR_INVALID, "give the bags once, after the ids or keys");
    if (count > CLIENT_IDS_MAX)
        return error_set(err, ERROR_INVALID, "a look-up takes at most %d bags", CLIENT_IDS_MAX);
    for (size_t i = 0; weights && i < lookup->count; i++)
        if (!isfinite(weights[i]))
            return error_set(err, ERROR_INVALID, "weights[%zu] is not a finite number", i);
    struct buffer *out = &lookup->bags;
    buffer_append_text(out, TEXT(",\"offsets\":"));
    write_numbers(out, offsets, count);
    if (weights) {
        buffer_append_text(out, TEXT(",\"weights\":["));
        for (size_t i = 0; i < lookup->count; i++) {
            buffer_append(out, ",", i > 0);
            json_write_real(out, weights[i], true);
        }
        buffer_append_text(out, TEXT("]"));
    }
    lookup->bag_count = count;
    return is_whole(out, err);
}

void client_lookup_free(struct client_lookup *lookup)
{
    buffer_free(&lookup->path);
    for (size_t i = 0; i < CLIENT_OPTION_COUNT; i++)
        free(lookup->options[i]);
    buffer_free(&lookup->selection);
    buffer_free(&lookup->bags);
}

bool client_lookup_lists_missing(const struct client_lookup *lookup)
{
    return lookup->selector != SELECT_IDS &&
           text_equals(text_of(lookup->options[CLIENT_MISSING]), TEXT("zero"));
}

/* The members of a JSON object, without its braces. */
static void write_selection(struct buffer *out, const struct client_lookup *lookup)
{
    const struct buffer *selection = &lookup->selection;
    buffer_append_text(out, lookup->selector == SELECT_IDS ? TEXT("\"ids\":") : TEXT("\"keys\":"));
    if (lookup->selector == SELECT_TEXT_KEYS)
        buffer_append_text(out, buffer_text(selection));
    else
        write_numbers(out, (const uint64_t *)(const void *)selection->data, lookup->count);
    buffer_append_text(out, buffer_text(&lookup->bags));
}

static void write_target(struct buffer *out, struct text route, struct text path, struct text query)
{
    buffer_append_text(out, route);
    buffer_append_url_path(out, path);
    buffer_append_text(out, query);
}

static void write_parameter(struct buffer *out, const struct client_lookup *lookup,
                            enum client_option option)
{
    if (!lookup->options[option])
        return;
    buffer_printf(out, "&%s=", option_names[option]);
    buffer_append_url_path(out, text_of(lookup->options[option]));
}

static void write_one(struct client_message *message, const struct client_lookup *lookup)
{
    message->form = client_lookup_lists_missing(lookup) ? REPLY_ONE_TABLE : REPLY_RAW;
    write_target(&message->target, TEXT("/v1/rows/"), buffer_text(&lookup->path),
                 message->form == REPLY_RAW ? TEXT("?format=raw") : TEXT("?format=safetensors"));
    for (enum client_option option = 0; option < CLIENT_OPTION_COUNT; option++)
        write_parameter(&message->target, lookup, option);
    if (lookup->selector != SELECT_TEXT_KEYS && lookup->bags.length == 0) {
        if (lookup->selector == SELECT_INTEGER_KEYS)
            buffer_append_text(&message->target, TEXT("&by=key"));
        message->type = "Content-Type: application/octet-stream";
        message->body = buffer_text(&lookup->selection);
        return;
    }
    buffer_append_text(&message->json, TEXT("{"));
    write_selection(&message->json, lookup);
    buffer_append_text(&message->json, TEXT("}"));
}

/* Takes "ORIGIN" or "releases/NAME" off the path. */
static struct text take_root(struct text *path)
{
    struct text root = *path, part;
    text_skip(path, TEXT("releases/"));
    text_split(path, '/', &part);
    root.length = (size_t)(part.data + part.length - root.data);
    return root;
}

static bool write_several(struct client_message *message,
                          const struct client_lookup *const *lookups, size_t count,
                          struct error *err)
{
    struct buffer *out = &message->json;
    struct text first = buffer_text(&lookups[0]->path), root = take_root(&first);
    message->form = REPLY_TABLES;
    write_target(&message->target, TEXT("/v1/rows/"), root, TEXT(""));
    for (size_t i = 0; i < count; i++) {
        struct text path = buffer_text(&lookups[i]->path);
        if (!text_equals(take_root(&path), root) || !is_utf8(path))
            return error_set(err, ERROR_INVALID,
                             "the tables of a request must have UTF-8 paths within one origin or "
                             "release, and %s has not",
                             lookups[i]->path.data);
        buffer_printf(out, "%s{\"name\":\"%zu\",\"path\":", i == 0 ? "{\"lookups\":[" : ",", i);
        json_write_string(out, path);
        for (size_t option = 0; option < CLIENT_OPTION_COUNT; option++) {
            if (lookups[i]->options[option]) {
                buffer_printf(out, ",\"%s\":", option_names[option]);
                json_write_string(out, text_of(lookups[i]->options[option]));
            }
        }
        buffer_append_text(out, TEXT(","));
        write_selection(out, lookups[i]);
        buffer_append_text(out, TEXT("}"));
    }
    buffer_append_text(out, TEXT("]}"));
    return true;
}

static bool names_a_file(const struct client_lookup *lookup, struct error *err)
{
    struct text path = buffer_text(&lookup->path);
    take_root(&path);
    return (path.length > 0 && !text_ends_with(path, TEXT("/"))) ||
           error_set(
               err, ERROR_INVALID,
               "'%s' is not a file on a node; a table is named as in ORIGIN/table.safetensors",
               lookup->path.data);
}

bool client_message_for_rows(struct client_message *message,
                             const struct client_lookup *const *lookups, size_t count,
                             struct error *err)
{
    if (count == 0)
        return error_set(err, ERROR_INVALID, "the request has no look-up");
    for (size_t i = 0; i < count; i++) {
        if (lookups[i]->selector == SELECT_NOTHING)
            return error_set(err, ERROR_INVALID, "look-up %zu was given neither ids nor keys", i);
        if (!names_a_file(lookups[i], err))
            return false;
    }
    if (count == 1)
        write_one(message, lookups[0]);
    else if (!write_several(message, lookups, count, err))
        return false;
    if (!message->type) {
        message->type = JSON_TYPE;
        message->body = buffer_text(&message->json);
    }
    return (!message->target.failed && !message->json.failed) || error_no_memory(err);
}

/* The one part of a tensor is the whole of it, and can be asked for without its name. */
bool client_message_for_shape(struct client_message *message, const struct client_lookup *lookup,
                              struct error *err)
{
    message->form = REPLY_SHAPE;
    write_target(&message->target, TEXT("/v1/tensors/"), buffer_text(&lookup->path),
                 TEXT("?dim=0&part=0&parts=1"));
    write_parameter(&message->target, lookup, CLIENT_TENSOR);
    return names_a_file(lookup, err) && (!message->target.failed || error_no_memory(err));
}

void client_message_free(struct client_message *message)
{
    buffer_free(&message->target);
    buffer_free(&message->json);
}
