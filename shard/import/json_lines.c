/* Reads JSON Lines: on each line an object with a key and an array of numbers. The first object
 * shows which fields those are. */
#include "shard/format/json.h"
#include "shard/import/importer.h"

/* The best field so far for one purpose. */
struct choice {
    struct buffer name, rival;
    unsigned rank;
    bool tied;
};

struct fields {
    struct choice key, vector;
    size_t count;
    struct buffer key_text;
};

static void offer(struct choice *choice, struct text name, unsigned rank)
{
    if (rank < choice->rank)
        return;
    choice->tied = rank == choice->rank;
    choice->rank = rank;
    struct buffer *kept = choice->tied ? &choice->rival : &choice->name;
    kept->length = 0;
    buffer_append_text(kept, name);
}

/* Takes an array that has only numbers. Python also writes NaN and Infinity there. */
static bool take_numbers(struct json_scan *scan, struct text *array)
{
    if (json_scan_peek(scan) != '[')
        return false;
    const char *end = memchr(scan->at, ']', (size_t)(scan->end - scan->at));
    if (!end)
        return false;
    *array = (struct text){scan->at + 1, (size_t)(end - scan->at - 1)};
    for (const char *other = "\"[{"; *other; other++)
        if (memchr(array->data, *other, array->length))
            return false;
    scan->at = end + 1;
    return true;
}

static bool close_line(struct importer *importer, struct json_scan *scan)
{
    return json_scan_close(scan) ||
           error_wrap(importer->err, "line %" PRIu64 " is not one whole JSON object",
                      importer->line);
}

static bool settle(struct importer *importer, struct choice *choice, const char *given,
                   const char *purpose, const char *flag)
{
    if (given) {
        choice->rank = 0;
        offer(choice, text_of(given), 1);
    }
    if (choice->name.failed || choice->rival.failed)
        return error_no_memory(importer->err);
    if (choice->rank == 0)
        return importer_fail(importer, "no field seems to hold the %s; name one with %s", purpose,
                             flag);
    return !choice->tied ||
           importer_fail(importer, "either '%.*s' or '%.*s' may hold the %s; choose with %s",
                         SHOWN(buffer_text(&choice->name)), SHOWN(buffer_text(&choice->rival)),
                         purpose, flag);
}

static bool choose_fields(struct importer *importer, struct fields *fields, struct text line)
{
    if (line.data[0] == '[')
        return importer_fail(importer, "this is a JSON array, and each line must be an object; "
                                       "jq -c '.[]' makes those from an array of them");
    struct json_scan scan;
    struct text name, array;
    json_scan_open(&scan, line, ERROR_INVALID, importer->err);
    for (bool more = json_scan_enter(&scan, '{'); more && json_scan_key(&scan, &name);
         more = json_scan_next(&scan, '}')) {
        fields->count++;
        char first = json_scan_peek(&scan);
        if (take_numbers(&scan, &array)) {
            offer(&fields->vector, name, 1 + is_vector_name(name));
            continue;
        }
        /* A field with such a name but of the wrong kind must fail, not give way to another. */
        if (is_vector_name(name))
            offer(&fields->vector, name, 2);
        else if ((first != '[' && first != '{') || key_name_rank(name) == 2)
            offer(&fields->key, name, 1 + key_name_rank(name));
        json_scan_skip(&scan, TENSOR_NESTING_MAX);
    }
    const struct import_options *options = importer->options;
    if (!close_line(importer, &scan) ||
        !settle(importer, &fields->vector, options->vector_columns, "vector", "--vector-columns") ||
        (!importer->keys &&
         !settle(importer, &fields->key, options->key_column, "key", "--key-column")))
        return false;
    if (fields->count > 2 && !importer->keys)
        importer_note(
            importer, "the key is '%.*s' and the vector '%.*s'; other fields are left out",
            SHOWN(buffer_text(&fields->key.name)), SHOWN(buffer_text(&fields->vector.name)));
    return true;
}

static bool read_key(struct importer *importer, struct json_scan *scan, struct buffer *key)
{
    bool is_string = json_scan_peek(scan) == '"';
    struct text text = {scan->at, 0};
    if (is_string ? !json_scan_string(scan, &text) : !json_scan_skip(scan, TENSOR_NESTING_MAX))
        return true; /* The scan has the error. */
    text.length = is_string ? text.length : (size_t)(scan->at - text.data);
    if (!is_string && !number_is_integer(text))
        return importer_fail(
            importer,
            "the key %.*s is neither a string nor an integer; --key-column names another field",
            SHOWN(text));
    key->length = 0;
    buffer_append_text(key, text);
    return !key->failed || error_no_memory(importer->err);
}

static bool read_vector(struct importer *importer, struct json_scan *scan, struct text field)
{
    struct text array, number;
    if (!take_numbers(scan, &array))
        return importer_fail(
            importer,
            "'%.*s' is not a whole, flat array of numbers; --vector-columns names another field",
            SHOWN(field));
    while (text_split(&array, ',', &number))
        if (!importer_add_number(importer, text_trim(number)))
            return false;
    return true;
}

static bool check_once(struct importer *importer, const struct choice *field, size_t seen)
{
    return seen == 1 ||
           importer_fail(importer, "the field '%.*s' %s", SHOWN(buffer_text(&field->name)),
                         seen ? "is there twice" : "is missing");
}

static bool read_row(struct importer *importer, struct fields *fields, struct text line)
{
    struct json_scan scan;
    struct text name;
    size_t keys = 0, vectors = 0;
    bool ok = true;
    json_scan_open(&scan, line, ERROR_INVALID, importer->err);
    for (bool more = json_scan_enter(&scan, '{'); more && json_scan_key(&scan, &name);
         more = ok && json_scan_next(&scan, '}')) {
        if (text_equals(name, buffer_text(&fields->vector.name)) && ++vectors)
            ok = read_vector(importer, &scan, buffer_text(&fields->vector.name));
        else if (!importer->keys && text_equals(name, buffer_text(&fields->key.name)) && ++keys)
            ok = read_key(importer, &scan, &fields->key_text);
        else
            json_scan_skip(&scan, TENSOR_NESTING_MAX);
    }
    if (!ok) {
        json_scan_fail(&scan);
        return json_scan_close(&scan);
    }
    return close_line(importer, &scan) && check_once(importer, &fields->vector, vectors) &&
           (importer->keys || check_once(importer, &fields->key, keys)) &&
           importer_end_row(importer, buffer_text(&fields->key_text));
}

bool import_json_lines(struct importer *importer)
{
    struct fields fields = {0};
    struct text line;
    enum flow flow;
    importer->decimal = '.';
    importer->doubts = (struct doubts){.trusts_keys = !importer->keys, .is_not_split = true};
    while ((flow = lines_next_filled(&importer->lines, &line, importer->err)) == FLOW_DATA) {
        importer->line = importer->lines.number;
        text_skip(&line, TEXT(BYTE_ORDER_MARK)); /* Joined files have several. */
        line = text_trim(line);
        if (line.length > 0 && ((importer->rows == 0 && !choose_fields(importer, &fields, line)) ||
                                !read_row(importer, &fields, line)))
            break;
    }
    struct buffer *buffers[] = {&fields.key.name, &fields.key.rival, &fields.vector.name,
                                &fields.vector.rival, &fields.key_text};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_free(buffers[i]);
    return flow == FLOW_END;
}
