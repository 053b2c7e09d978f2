#include "base/json_tree.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/json_scan.h"

struct parser {
    struct json_scan scan;
    size_t flags;
};

static json_t *refuse(struct json_scan *scan, const char *why)
{
    error_set(scan->err, scan->kind, "%s", why);
    json_scan_fail(scan);
    return NULL;
}

static bool lack_memory(struct json_scan *scan)
{
    if (!scan->failed)
        error_no_memory(scan->err);
    return json_scan_fail(scan);
}

static json_t *parse_number(struct json_scan *scan, struct text digits)
{
    /* A program that uses the library may have a locale with a decimal comma. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    char *copy = strndup(digits.data, digits.length);
    json_t *value = NULL;
    if (plain && copy) {
        errno = 0;
        bool is_real = strpbrk(copy, ".eE");
        double real = is_real ? strtod_l(copy, NULL, plain) : 0;
        json_int_t whole = is_real ? 0 : strtoll(copy, NULL, 10);
        value = (is_real ? isinf(real) : errno == ERANGE) ? refuse(scan, "a number is too large")
                : is_real                                 ? json_real(real)
                                                          : json_integer(whole);
    }
    free(copy);
    if (plain)
        freelocale(plain);
    return value;
}

static json_t *parse_string(struct parser *parser)
{
    struct text string;
    if (!json_scan_string(&parser->scan, &string))
        return NULL;
    if (!(parser->flags & JSON_ALLOW_NUL) && memchr(string.data, '\0', string.length))
        return refuse(&parser->scan, "a string has a NUL character");
    return json_stringn_nocheck(string.data, string.length);
}

/* NOLINTBEGIN(misc-no-recursion): bounded by JSON_TREE_DEPTH_MAX. */
static json_t *parse_value(struct parser *parser, unsigned depth);

static void parse_member(struct parser *parser, json_t *object, unsigned depth)
{
    struct json_scan *scan = &parser->scan;
    struct text key;
    if (!json_scan_key(scan, &key))
        return;
    /* The value's strings will take the place of the key. */
    char *name = strndup(key.data, key.length);
    if (!name) {
        lack_memory(scan);
        return;
    }
    if (strlen(name) != key.length) {
        refuse(scan, "a key has a NUL character");
    } else if (parser->flags & JSON_REJECT_DUPLICATES && json_object_get(object, name)) {
        error_set(scan->err, scan->kind, "the key \"%.60s\" is given twice", name);
        json_scan_fail(scan);
    } else if (json_object_set_new_nocheck(object, name, parse_value(parser, depth)) != 0) {
        lack_memory(scan);
    }
    free(name);
}

/* If the scan fails, the result is NULL or incomplete. */
static json_t *parse_value(struct parser *parser, unsigned depth)
{
    struct json_scan *scan = &parser->scan;
    char first = json_scan_peek(scan);
    const char *start = scan->at;
    if (first == '"')
        return parse_string(parser);
    if (first != '{' && first != '[')
        return !json_scan_skip(scan, 0) ? NULL
               : first == 'n'           ? json_null()
               : first == 't' || first == 'f'
                   ? json_boolean(first == 't')
                   : parse_number(scan, (struct text){start, (size_t)(scan->at - start)});
    if (depth == JSON_TREE_DEPTH_MAX)
        return refuse(scan, "values are nested too deeply");
    json_t *value = first == '{' ? json_object() : json_array();
    for (bool more = value && json_scan_enter(scan, first); more;
         more = json_scan_next(scan, first == '{' ? '}' : ']')) {
        if (first == '{')
            parse_member(parser, value, depth + 1);
        else if (json_array_append_new(value, parse_value(parser, depth + 1)) != 0)
            lack_memory(scan);
    }
    return value;
}
/* NOLINTEND(misc-no-recursion) */

json_t *json_tree_parse(struct text text, size_t flags, enum error_kind kind, struct error *err)
{
    struct error ignored;
    err = err ? err : &ignored;
    struct parser parser = {.flags = flags};
    json_scan_open(&parser.scan, text, kind, err);
    json_t *value = parse_value(&parser, 0);
    if (!value)
        lack_memory(&parser.scan);
    if (json_scan_close(&parser.scan))
        return value;
    json_decref(value);
    size_t line = 1;
    for (const char *at = parser.scan.start; at < parser.scan.at; at++)
        line += *at == '\n';
    if (err->kind != ERROR_OVERLOAD)
        error_wrap(err, "line %zu is not valid JSON", line);
    return NULL;
}

static int append(const char *bytes, size_t length, void *buffer)
{
    buffer_append(buffer, bytes, length);
    return 0;
}

char *json_tree_dump(const json_t *value, size_t flags)
{
    struct buffer out = {0};
    if (!value || json_dump_callback(value, append, &out, flags) != 0 || out.failed)
        buffer_free(&out);
    return out.data;
}
