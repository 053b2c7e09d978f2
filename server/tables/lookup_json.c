/* The parsed form is the number of look-ups, then every value, aligned, and last a record for each
 * look-up. It has no pointers, because it is moved into the RAM tier's memory. */
#include "server/tables/lookup_json.h"

#include <stdlib.h>

#include "config/settings.h"
#include "shard/format/json.h"

struct record {
    struct extent {
        size_t at, count; /* At 0 if it was not given. */
    } values[FIELD_COUNT];
};

struct work {
    struct offload offload;
    uint64_t limit;
    bool is_many;
    size_t length;
    char json[];
};

struct parser {
    const struct work *work;
    struct json_scan scan;
    struct buffer *out, records;
    size_t items[FIELD_COUNT]; /* In all look-ups together; keys count as ids. */
};

/* The next value as it is written, if it is a number. */
static bool scan_number(struct json_scan *scan, struct text *number)
{
    char first = json_scan_peek(scan);
    const char *start = scan->at;
    bool found = (first == '-' || (first >= '0' && first <= '9')) && json_scan_skip(scan, 0);
    *number = (struct text){start, (size_t)(scan->at - start)};
    return found;
}

static bool is_integer(struct text number)
{
    for (size_t i = 1; i < number.length; i++)
        if (number.data[i] < '0' || number.data[i] > '9')
            return false;
    return true;
}

static bool scan_key(struct json_scan *scan, struct buffer *out)
{
    struct text key;
    if (json_scan_peek(scan) == '"') {
        if (!json_scan_string(scan, &key))
            return false;
    } else if (!scan_number(scan, &key) || !is_integer(key)) {
        return error_set(scan->err, ERROR_INVALID, "expected a string or a whole number");
    }
    key_list_append(out, key);
    return true;
}

static bool scan_item(struct json_scan *scan, enum lookup_field field, struct buffer *out)
{
    if (field == FIELD_KEYS)
        return scan_key(scan, out);
    if (field == FIELD_WEIGHTS) {
        struct text number;
        float weight;
        if (!scan_number(scan, &number) || !lookup_parse_weight(number, &weight))
            return error_set(scan->err, ERROR_INVALID, "expected a number that F32 can hold");
        buffer_append(out, &weight, sizeof weight);
        return true;
    }
    uint64_t number;
    bool found = json_scan_u64(scan, &number);
    buffer_append(out, &number, sizeof number);
    return found;
}

static bool scan_list(struct parser *parser, enum lookup_field field, size_t *count)
{
    struct json_scan *scan = &parser->scan;
    size_t *items = &parser->items[field == FIELD_KEYS ? FIELD_IDS : field];
    for (bool more = json_scan_enter(scan, '['); more; more = json_scan_next(scan, ']')) {
        if (++*items > parser->work->limit)
            return lookup_list_too_long(field, parser->work->limit, scan->err);
        if (!scan_item(scan, field, parser->out))
            return error_wrap(scan->err, "%s[%zu]", lookup_field_names[field], *count);
        ++*count;
    }
    return !scan->failed || error_wrap(scan->err, "%s", lookup_field_names[field]);
}

static void align(struct buffer *out)
{
    buffer_extend(out, round_up(out->length, sizeof(uint64_t)) - out->length);
}

static bool scan_value(struct parser *parser, enum lookup_field field, struct extent *value)
{
    struct text text;
    if (json_scan_peek(&parser->scan) == 'n') /* A null is as good as nothing. */
        return json_scan_skip(&parser->scan, 0);
    align(parser->out);
    value->at = parser->out->length;
    if (field >= FIELD_IDS)
        return scan_list(parser, field, &value->count);
    if (!json_scan_string(&parser->scan, &text))
        return error_wrap(parser->scan.err, "%s", lookup_field_names[field]);
    buffer_append_text(parser->out, text);
    value->count = text.length;
    return true;
}

static bool refuse_member(struct text key, const char *fault, struct error *err)
{
    return error_set(err, ERROR_INVALID, "\"%.*s\" %s", (int)min_u64(key.length, 60), key.data,
                     fault);
}

static bool scan_member(struct parser *parser, struct record *record)
{
    struct error *err = parser->scan.err;
    struct text key;
    if (!json_scan_key(&parser->scan, &key))
        return false;
    for (enum lookup_field field = parser->work->is_many ? FIELD_NAME : FIELD_TENSOR;
         field < FIELD_COUNT; field++)
        if (text_equals(key, text_of(lookup_field_names[field])))
            return record->values[field].at ? refuse_member(key, "is given twice", err)
                                            : scan_value(parser, field, &record->values[field]);
    bool is_misplaced = !parser->work->is_many && text_equals(key, TEXT("lookups"));
    return refuse_member(key, is_misplaced ? "is for a URL that names no file" : "is unknown", err);
}

static bool scan_lookup(struct parser *parser)
{
    struct json_scan *scan = &parser->scan;
    struct record record = {0};
    for (bool more = json_scan_enter(scan, '{'); more; more = json_scan_next(scan, '}'))
        if (!scan_member(parser, &record))
            return false;
    buffer_append(&parser->records, &record, sizeof record);
    return !scan->failed;
}

static bool scan_lookups(struct parser *parser)
{
    struct json_scan *scan = &parser->scan;
    size_t count = 0;
    for (bool more = json_scan_enter(scan, '['); more; more = json_scan_next(scan, ']')) {
        if (count == LOOKUPS_MAX)
            return error_set(scan->err, ERROR_LIMIT,
                             "a request may have at most %d look-ups; split it", LOOKUPS_MAX);
        if (!scan_lookup(parser))
            return error_wrap(scan->err, "lookups[%zu]", count);
        count++;
    }
    return !scan->failed;
}

static bool scan_many(struct parser *parser)
{
    struct json_scan *scan = &parser->scan;
    struct text key;
    for (bool more = json_scan_enter(scan, '{'); more; more = json_scan_next(scan, '}')) {
        if (!json_scan_key(scan, &key))
            return false;
        if (!text_equals(key, TEXT("lookups")))
            return refuse_member(key, "is unknown", scan->err);
        if (parser->records.length > 0)
            return refuse_member(key, "is given twice", scan->err);
        if (!scan_lookups(parser))
            return false;
    }
    return !scan->failed && (parser->records.length > 0 || parser->records.failed ||
                             error_set(scan->err, ERROR_INVALID, "it has no look-ups"));
}

static bool explain(const struct work *work, struct error *err)
{
    if (err->kind != ERROR_INVALID)
        return false;
    return error_wrap(err, "%s",
                      work->is_many ? "the URL names no file, so the body must be like "
                                      "{\"lookups\": [{\"name\": \"a\", \"path\": \"a.npy\", "
                                      "\"ids\": [3, 1]}]}"
                                    : "the body must be like {\"ids\": [3, 1]} or "
                                      "{\"keys\": [\"a\"]}");
}

static bool parse(struct offload *offload, struct buffer *out, struct error *err)
{
    struct work *work = CONTAINER_OF(offload, struct work, offload);
    struct parser parser = {.work = work, .out = out};
    struct text json = {work->json, work->length};
    text_skip(&json, TEXT("\xef\xbb\xbf"));
    buffer_extend(out, sizeof(uint64_t));
    json_scan_open(&parser.scan, json, ERROR_INVALID, err);
    if (!(work->is_many ? scan_many(&parser) : scan_lookup(&parser)))
        json_scan_fail(&parser.scan);
    bool ok = json_scan_close(&parser.scan) || explain(work, err);
    align(out);
    buffer_append_text(out, buffer_text(&parser.records));
    uint64_t count = parser.records.length / sizeof(struct record);
    out->failed = out->failed || parser.records.failed;
    if (!out->failed)
        memcpy(out->data, &count, sizeof count);
    buffer_free(&parser.records);
    return ok;
}

static void free_work(struct offload *offload)
{
    free(CONTAINER_OF(offload, struct work, offload));
}

struct offload *lookup_json_start(struct node *node, struct wake wake, struct text json,
                                  bool is_many, struct error *err)
{
    struct work *work = malloc(sizeof *work + json.length + 1);
    if (!work) {
        error_no_memory(err);
        return NULL;
    }
    *work = (struct work){
        {.produce = parse, .destroy = free_work}, node->settings->max_ids, is_many, json.length};
    text_copy(json, work->json, json.length + 1);
    offload_start(&work->offload, node, wake, json.length, PRIORITY_URGENT);
    return &work->offload;
}

size_t lookup_json_count(struct span parsed)
{
    return *(const uint64_t *)(const void *)parsed.data;
}

struct lookup_fields lookup_json_fields(struct span parsed, size_t which)
{
    const struct record *end = (const void *)(parsed.data + parsed.length);
    const struct record *record = end - lookup_json_count(parsed) + which;
    struct lookup_fields fields = {0};
    for (size_t i = 0; i < FIELD_COUNT; i++)
        if (record->values[i].at)
            fields.values[i] =
                (struct lookup_value){parsed.data + record->values[i].at, record->values[i].count};
    return fields;
}
