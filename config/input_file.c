/* Turns the YAML file into the assignments that flags would make. */
#include <sys/stat.h>
#include <yaml.h>

#include "config/input.h"
#include "config/small_file.h"
#include "config/suggest.h"

#define FILE_SIZE_MAX MIB
#define DEPTH_MAX 16
#define ENTRIES_MAX 4096

struct file {
    struct input *input;
    struct text content;
    yaml_document_t document;
    struct error *err;
};

struct entry {
    const yaml_node_t *key, *value;
};

/* Puts the node's place before the message that is in file->err. */
static bool blame(const struct file *file, const yaml_node_t *node)
{
    return error_wrap(file->err, "%s, line %zu", file->input->file, node->start_mark.line + 1);
}

#define FAIL_AT(file, node, ...) \
    (error_set((file)->err, ERROR_INVALID, __VA_ARGS__), blame(file, node))

static struct text scalar_text(const yaml_node_t *node)
{
    if (!node || node->type != YAML_SCALAR_NODE)
        return (struct text){0};
    return (struct text){(const char *)node->data.scalar.value, node->data.scalar.length};
}

static bool is_null(const yaml_node_t *node)
{
    struct text text = scalar_text(node);
    return text.data && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           (text.length == 0 || text_equals(text, TEXT("~")) ||
            text_equals_nocase(text, TEXT("null")));
}

static bool check_scalar(const struct file *file, const yaml_node_t *node, const char *what)
{
    struct text text = scalar_text(node);
    if (!text.data)
        return FAIL_AT(file, node,
                       "%s takes one value, not a list or a map; put a value that has brackets or "
                       "': ' in quotes",
                       what);
    if (memchr(text.data, '\0', text.length))
        return FAIL_AT(file, node, "%s has a NUL character", what);
    if (text_skip(&text, TEXT("\u201c")) || text_skip(&text, TEXT("\u2018")))
        return FAIL_AT(file, node, "%s is in curly quotes; use straight ones", what);
    return true;
}

static size_t entry_count(const yaml_node_t *map)
{
    return (size_t)(map->data.mapping.pairs.top - map->data.mapping.pairs.start);
}

static struct entry entry_at(struct file *file, const yaml_node_t *map, size_t index)
{
    const yaml_node_pair_t *pair = map->data.mapping.pairs.start + index;
    return (struct entry){yaml_document_get_node(&file->document, pair->key),
                          yaml_document_get_node(&file->document, pair->value)};
}

/* libyaml accepts a repeated key, which would silently hide the first. */
static bool check_keys(struct file *file, const yaml_node_t *map)
{
    if (entry_count(map) > ENTRIES_MAX)
        return FAIL_AT(file, map, "a map has more than %d keys", ENTRIES_MAX);
    for (size_t i = 0; i < entry_count(map); i++) {
        const yaml_node_t *key = entry_at(file, map, i).key;
        if (!check_scalar(file, key, "a key"))
            return false;
        for (size_t j = 0; j < i; j++) {
            const yaml_node_t *earlier = entry_at(file, map, j).key;
            if (text_equals(scalar_text(key), scalar_text(earlier)))
                return FAIL_AT(file, key, "'%.60s' was given on line %zu already",
                               scalar_text(key).data, earlier->start_mark.line + 1);
        }
    }
    return true;
}

static const yaml_node_t *find_value(struct file *file, const yaml_node_t *map, const char *key)
{
    for (size_t i = 0; i < entry_count(map); i++)
        if (names_alike(scalar_text(entry_at(file, map, i).key), text_of(key)))
            return entry_at(file, map, i).value;
    return NULL;
}

/* Adds the scalar, after `prefix` and `joint` if there is a prefix. */
static bool add(struct file *file, struct mention mention, struct text prefix, const char *joint,
                const yaml_node_t *node)
{
    if (!check_scalar(file, node, mention.spec->name))
        return false;
    mention.line = node->start_mark.line + 1;
    struct buffer value = {0};
    if (prefix.data)
        buffer_printf(&value, "%.*s%s", TEXT_ARGS(prefix), joint);
    if (!is_null(node))
        buffer_append_text(&value, scalar_text(node));
    bool ok = value.failed ? error_no_memory(file->err)
                           : input_add(file->input, mention, buffer_text(&value), file->err);
    buffer_free(&value);
    return ok;
}

/* A map with no other keys than these two, as {id: a, url: URL} stands for a=URL. */
static bool read_record(struct file *file, struct mention mention, const yaml_node_t *map,
                        const char *first_key, const char *joint, const char *second_key)
{
    const yaml_node_t *first = find_value(file, map, first_key);
    const yaml_node_t *second = find_value(file, map, second_key);
    if (!first || entry_count(map) != (second ? 2U : 1U))
        return FAIL_AT(file, map, "a %s is written as %s, or as a map with '%s' and '%s'",
                       mention.spec->name, setting_form(mention.spec), first_key, second_key);
    if (!second || is_null(second))
        return add(file, mention, (struct text){0}, "", first);
    return check_scalar(file, first, first_key) &&
           add(file, mention, scalar_text(first), joint, second);
}

/* As {path: /mnt, size: 1T, daily_writes: 2T} stands for /mnt:1T:2T/day. */
static bool read_disk(struct file *file, struct mention mention, const yaml_node_t *map)
{
    static const char *const keys[] = {"path", "size", "class", "daily_writes"};
    const yaml_node_t *values[COUNT_OF(keys)];
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        values[i] = find_value(file, map, keys[i]);
        if (values[i] && !check_scalar(file, values[i], keys[i]))
            return false;
        count += values[i] != NULL;
    }
    if (!values[0] || entry_count(map) != count)
        return FAIL_AT(file, map,
                       "a disk is written as %s, or as a map with 'path' and 'size', and perhaps "
                       "'class' and 'daily_writes'",
                       setting_form(mention.spec));
    struct buffer value = {0};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (!values[i] || is_null(values[i]))
            continue;
        struct text part = scalar_text(values[i]);
        bool needs_unit = i + 1 == COUNT_OF(keys) && !text_ends_with(part, TEXT("/day"));
        buffer_printf(&value, "%s%.*s%s", i > 0 ? ":" : "", TEXT_ARGS(part),
                      needs_unit ? "/day" : "");
    }
    mention.line = values[0]->start_mark.line + 1;
    bool ok = value.failed ? error_no_memory(file->err)
                           : input_add(file->input, mention, buffer_text(&value), file->err);
    buffer_free(&value);
    return ok;
}

/* Reading an origin comes back here once, for its own settings, none of which holds origins. */
/* NOLINTBEGIN(misc-no-recursion) */
static bool read_entry(struct file *file, struct entry entry, struct text origin);

static bool read_origin(struct file *file, struct mention mention, const yaml_node_t *name,
                        const yaml_node_t *node)
{
    if (!check_scalar(file, name, "an origin's name"))
        return false;
    if (node->type != YAML_MAPPING_NODE)
        return add(file, mention, scalar_text(name), "=", node);
    if (!check_keys(file, node))
        return false;
    for (size_t i = 0; i < entry_count(node); i++) {
        struct entry entry = entry_at(file, node, i);
        bool ok =
            entry.value == name || (names_alike(scalar_text(entry.key), TEXT("url"))
                                        ? add(file, mention, scalar_text(name), "=", entry.value)
                                        : read_entry(file, entry, scalar_text(name)));
        if (!ok)
            return false;
    }
    return true;
}

static bool read_item(struct file *file, struct mention mention, const yaml_node_t *node)
{
    enum setting_type type = mention.spec->type;
    bool has_names = type == SETTING_ORIGINS || type == SETTING_PEERS || type == SETTING_HEADERS;
    if (node->type != YAML_MAPPING_NODE || (!has_names && type != SETTING_DISKS))
        return add(file, mention, (struct text){0}, "", node);
    if (!check_keys(file, node))
        return false;
    if (type == SETTING_DISKS)
        return read_disk(file, mention, node);
    if (type == SETTING_PEERS && find_value(file, node, "url"))
        return read_record(file, mention, node, "id", "=", "url");
    if (type == SETTING_ORIGINS && find_value(file, node, "url") && find_value(file, node, "name"))
        return read_origin(file, mention, find_value(file, node, "name"), node);
    for (size_t i = 0; i < entry_count(node); i++) {
        struct entry entry = entry_at(file, node, i);
        bool ok = type == SETTING_ORIGINS ? read_origin(file, mention, entry.key, entry.value)
                                          : add(file, mention, scalar_text(entry.key),
                                                type == SETTING_HEADERS ? ": " : "=", entry.value);
        if (!ok)
            return false;
    }
    return true;
}

static bool read_entry(struct file *file, struct entry entry, struct text origin)
{
    enum spelling spelling = origin.data ? SPELL_ORIGIN_KEY : SPELL_KEY;
    struct mention mention = {setting_find(scalar_text(entry.key), spelling, file->err),
                              SOURCE_FILE, entry.key->start_mark.line + 1, origin};
    if (!mention.spec)
        return blame(file, entry.key);
    const yaml_node_t *node = entry.value;
    /* A template that lacked a value must not leave an origin open. */
    if (is_null(node) && setting_is_list(mention.spec) &&
        setting_is_for(mention.spec, ORIGIN_DIRECTORY))
        return FAIL_AT(file, entry.key, "%s has no value; give one, or write []",
                       mention.spec->name);
    if (is_null(node))
        return true;
    if (node->type != YAML_SEQUENCE_NODE || !setting_is_list(mention.spec))
        return read_item(file, mention, node);
    const yaml_node_item_t *item = node->data.sequence.items.start;
    if (item == node->data.sequence.items.top)
        return input_add(file->input, mention, TEXT("none"), file->err);
    for (; item < node->data.sequence.items.top; item++)
        if (!read_item(file, mention, yaml_document_get_node(&file->document, *item)))
            return false;
    return true;
}
/* NOLINTEND(misc-no-recursion) */

static bool read_document(struct file *file)
{
    const yaml_node_t *root = yaml_document_get_root_node(&file->document);
    if (!root || is_null(root))
        return true;
    if (root->type != YAML_MAPPING_NODE)
        return FAIL_AT(file, root, "expected YAML lines of the form 'key: value'");
    if (!check_keys(file, root))
        return false;
    for (size_t i = 0; i < entry_count(root); i++)
        if (!read_entry(file, entry_at(file, root, i), (struct text){0}))
            return false;
    return true;
}

static size_t line_at(const struct file *file, size_t offset)
{
    size_t line = 1;
    for (size_t i = 0; i < min_u64(offset, file->content.length); i++)
        line += file->content.data[i] == '\n';
    return line;
}

/* Text copied from a page has these. They look right, and YAML takes them for part of a word. */
static bool check_spaces(const struct file *file)
{
    const char *text = file->content.data;
    for (const char *at = text; (at = strstr(at, "\u00a0")); at++)
        if (at == text || strchr(":-\n", at[-1]))
            return error_set(file->err, ERROR_INVALID,
                             "%s, line %zu: a no-break space; type an ordinary one",
                             file->input->file, line_at(file, (size_t)(at - text)));
    return true;
}

static bool report_syntax(const struct file *file, const yaml_parser_t *parser)
{
    if (parser->error == YAML_MEMORY_ERROR)
        return error_no_memory(file->err);
    size_t line = parser->problem_mark.line + 1;
    const char *advice = "indent with spaces, not tabs, and quote a value that has ': ' or starts "
                         "with a symbol";
    const char *fence = strstr(file->content.data, "```");
    if (fence && line_at(file, (size_t)(fence - file->content.data)) == line)
        return error_set(file->err, ERROR_INVALID, "%s, line %zu: a Markdown fence; remove it",
                         file->input->file, line);
    if (parser->error == YAML_READER_ERROR) {
        line = line_at(file, parser->problem_offset);
        advice = "save the file as UTF-8 text";
    }
    return error_set(file->err, ERROR_INVALID, "%s, line %zu: %s; %s", file->input->file, line,
                     parser->problem, advice);
}

/* A first pass, as libyaml's loader is slow on deep nesting and stops at one document. */
static bool check_outline(struct file *file, yaml_parser_t *parser)
{
    int depth = 0;
    int documents = 0;
    for (yaml_event_t event; yaml_parser_parse(parser, &event);) {
        yaml_event_type_t type = event.type;
        size_t line = event.start_mark.line + 1;
        yaml_event_delete(&event);
        if (type == YAML_STREAM_END_EVENT)
            return true;
        documents += type == YAML_DOCUMENT_START_EVENT;
        depth += type == YAML_MAPPING_START_EVENT || type == YAML_SEQUENCE_START_EVENT;
        depth -= type == YAML_MAPPING_END_EVENT || type == YAML_SEQUENCE_END_EVENT;
        if (depth > DEPTH_MAX || (documents > 1 && depth > 0))
            return error_set(file->err, ERROR_INVALID, "%s, line %zu: %s", file->input->file, line,
                             depth > DEPTH_MAX ? "lists and maps are nested too deeply"
                                               : "a second document begins; remove the '---'");
    }
    return report_syntax(file, parser);
}

static bool load(struct file *file, yaml_parser_t *parser)
{
    if (!yaml_parser_load(parser, &file->document))
        return report_syntax(file, parser);
    bool ok = read_document(file);
    yaml_document_delete(&file->document);
    return ok;
}

static bool run_pass(struct file *file, bool (*pass)(struct file *, yaml_parser_t *))
{
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        return error_no_memory(file->err);
    yaml_parser_set_input_string(&parser, (const unsigned char *)file->content.data,
                                 file->content.length);
    bool ok = pass(file, &parser);
    yaml_parser_delete(&parser);
    return ok;
}

bool input_read_file(struct input *input, struct error *err)
{
    /* A pipe would now seem empty, as if every token had been taken away, or never end. */
    struct stat status;
    if (input->is_again && stat(input->file, &status) == 0 && S_ISFIFO(status.st_mode))
        return error_set(err, ERROR_INVALID,
                         "%s is a pipe, so it cannot be read again; keep the settings in a file",
                         input->file);
    struct buffer content = {0};
    bool ok = small_file_read(input->file, FILE_SIZE_MAX, &content, err);
    struct file file = {.input = input, .content = buffer_text(&content), .err = err};
    ok = ok && check_spaces(&file) && run_pass(&file, check_outline) && run_pass(&file, load);
    buffer_free(&content);
    return ok;
}
