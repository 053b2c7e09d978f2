#include "config/report.h"

#include <ctype.h>
#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/json_text.h"
#include "base/json_tree.h"
#include "config/units.h"
#include "config/value.h"

/* jansson takes NULL for any value and fails in turn, so a failure is noted once, here. */
struct report {
    bool sizes_as_text, failed;
};

static void set(struct report *report, json_t *map, const char *key, json_t *value)
{
    report->failed |= json_object_set_new(map, key, value) != 0;
}

static void push(struct report *report, json_t *list, json_t *value)
{
    report->failed |= json_array_append_new(list, value) != 0;
}

static json_t *report_string(const char *string)
{
    return json_from_text(text_of(string));
}

/* Unlike json_sprintf(), this takes what is not UTF-8. */
PRINTF_LIKE(1, 2) static json_t *report_printf(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *string;
    int length = vasprintf(&string, format, args);
    va_end(args);
    if (length < 0)
        return NULL;
    json_t *value = report_string(string);
    free(string);
    return value;
}

static json_t *report_url(const char *url)
{
    if (!url)
        return json_null();
    const char *authority = strstr(url, "://") + 3;
    const char *at = memrchr(authority, '@', strcspn(authority, "/"));
    return at ? report_printf("%.*s***%s", (int)(authority - url), url, at) : report_string(url);
}

static json_t *report_size(const struct report *report, uint64_t size)
{
    char text[UNIT_TEXT_SIZE];
    return report->sizes_as_text ? json_string(unit_format(UNIT_SIZE, size, text))
                                 : json_integer((json_int_t)size);
}

static json_t *report_strings(struct report *report, const struct string_list *strings,
                              enum setting_type type)
{
    json_t *list = json_array();
    for (size_t i = 0; i < strings->count; i++) {
        const char *item = strings->items[i];
        push(report, list,
             type == SETTING_HEADERS ? report_printf("%.*s: ***", (int)strcspn(item, ":"), item)
             : type == SETTING_URLS  ? report_url(item)
                                     : report_string(item));
    }
    return list;
}

static json_t *report_addresses(struct report *report, const struct address_list *addresses)
{
    json_t *list = json_array();
    for (size_t i = 0; i < addresses->count; i++) {
        const struct address *address = &addresses->items[i];
        push(report, list,
             report_printf(strchr(address->host, ':') ? "[%s]:%d" : "%s:%d", address->host,
                           address->port));
    }
    return list;
}

static json_t *report_disks(struct report *report, const struct disk_list *disks)
{
    json_t *list = json_array();
    for (size_t i = 0; i < disks->count; i++) {
        json_t *disk = json_object();
        uint64_t size = disks->items[i].size;
        set(report, disk, "path", report_string(disks->items[i].path));
        set(report, disk, "size", size ? report_size(report, size) : json_null());
        if (disks->items[i].is_capacity)
            set(report, disk, "class", json_string(disk_class_name(&disks->items[i])));
        if (disks->items[i].daily_writes != 0)
            set(report, disk, "daily_writes", report_size(report, disks->items[i].daily_writes));
        push(report, list, disk);
    }
    return list;
}

static json_t *report_peers(struct report *report, const struct peer_list *peers)
{
    json_t *map = json_object();
    for (size_t i = 0; i < peers->count; i++)
        set(report, map, peers->items[i].id, report_url(peers->items[i].url));
    return map;
}

static json_t *report_field(struct report *report, const struct setting_spec *spec,
                            const void *owner)
{
    const void *field = (const char *)owner + spec->offset;
    char text[UNIT_TEXT_SIZE];
    switch (spec->type) {
    case SETTING_COUNT:
        return json_integer((json_int_t)(*(const uint64_t *)field));
    case SETTING_SIZE:
        return report_size(report, *(const uint64_t *)field);
    case SETTING_DURATION:
        return json_string(unit_format(UNIT_DURATION, *(const uint64_t *)field, text));
    case SETTING_URL:
        return report_url(*(char *const *)field);
    case SETTING_LOG_FORMAT:
        return json_string(log_format_names[*(const enum log_format *)field]);
    case SETTING_LOG_LEVEL:
        return json_string(log_level_names[*(const enum log_level *)field]);
    case SETTING_SWITCH:
        return json_boolean(*(const bool *)field);
    case SETTING_PATHS:
    case SETTING_URLS:
    case SETTING_STRINGS:
    case SETTING_HEADERS:
        return report_strings(report, field, spec->type);
    case SETTING_ADDRESSES:
        return report_addresses(report, field);
    case SETTING_DISKS:
        return report_disks(report, field);
    case SETTING_PEERS:
        return report_peers(report, field);
    default:
        return report_string(*(char *const *)field);
    }
}

static json_t *report_origins(struct report *report, const struct origin_list *origins)
{
    json_t *map = json_object();
    for (size_t i = 0; i < origins->count; i++) {
        const struct origin_settings *origin = &origins->items[i];
        bool is_http = origin->kind == ORIGIN_HTTP;
        json_t *entry = json_object();
        set(report, entry, "url", is_http ? report_url(origin->url) : report_string(origin->url));
        for (const struct setting_spec *spec = setting_specs; spec->name; spec++)
            if (setting_is_for(spec, origin->kind))
                set(report, entry, spec->name, report_field(report, spec, origin));
        set(report, map, origin->name, entry);
    }
    return map;
}

static json_t *report_settings(const struct settings *settings, bool sizes_as_text)
{
    struct report report = {.sizes_as_text = sizes_as_text};
    json_t *map = json_object();
    for (const struct setting_spec *spec = setting_specs; spec->name; spec++)
        if (!spec->per_origin)
            set(&report, map, spec->name,
                spec->type == SETTING_ORIGINS ? report_origins(&report, &settings->origin)
                                              : report_field(&report, spec, settings));
    if (!report.failed)
        return map;
    json_decref(map);
    return NULL;
}

json_t *settings_to_json(const struct settings *settings)
{
    return report_settings(settings, false);
}

static bool needs_no_quotes(const char *string)
{
    struct text text = text_of(string);
    return is_word(text, "./:_-") && (isalnum((unsigned char)string[0]) || string[0] == '/') &&
           !text_ends_with(text, TEXT(":")) && !text_equals_nocase(text, TEXT("null"));
}

/* JSON is also YAML, so it serves for all that is not a plain word. */
static void write_inline(struct buffer *out, const json_t *value)
{
    if (json_is_string(value) && needs_no_quotes(json_string_value(value))) {
        buffer_printf(out, " %s\n", json_string_value(value));
        return;
    }
    char *text = json_tree_dump(value, JSON_ENCODE_ANY);
    out->failed |= !text;
    buffer_printf(out, " %s\n", text ? text : "");
    free(text);
}

/* NOLINTNEXTLINE(misc-no-recursion): three levels deep, down to an origin's settings. */
static void write_map(struct buffer *out, json_t *map, int indent)
{
    for (void *entry = json_object_iter(map); entry; entry = json_object_iter_next(map, entry)) {
        const char *key = json_object_iter_key(entry);
        json_t *value = json_object_iter_value(entry);
        buffer_printf(out, needs_no_quotes(key) ? "%*s%s:" : "%*s\"%s\":", indent, "", key);
        if (json_object_size(value) + json_array_size(value) == 0) {
            write_inline(out, value);
            continue;
        }
        buffer_append_text(out, TEXT("\n"));
        write_map(out, value, indent + 2);
        for (size_t i = 0; i < json_array_size(value); i++) {
            buffer_printf(out, "%*s-", indent + 2, "");
            write_inline(out, json_array_get(value, i));
        }
    }
}

void settings_to_yaml(const struct settings *settings, struct buffer *out)
{
    json_t *map = report_settings(settings, true);
    out->failed |= !map;
    write_map(out, map, 0);
    json_decref(map);
}
