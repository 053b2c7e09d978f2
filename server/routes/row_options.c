#include "server/routes/row_options.h"

#include <endian.h>

#include "server/routes/table_request.h"

/* Those before QUERY_TENSOR also go with many look-ups. */
enum row_option {
    QUERY_FORMAT,
    QUERY_DTYPE,
    QUERY_POOL,
    QUERY_MISSING,
    QUERY_TENSOR,
    QUERY_IDS,
    QUERY_KEY,
    QUERY_BY,
    QUERY_OFFSETS,
    QUERY_WEIGHTS,
    QUERY_OPTION_COUNT
};

static const char *const names[] = {"format", "dtype", "pool", "missing", "tensor",
                                    "ids",    "key",   "by",   "offsets", "weights"};
static const struct table_options for_one = {
    names, QUERY_OPTION_COUNT, "key",
    "the options are tensor, ids, key, by, format, dtype, pool, offsets, weights and missing"};
static const struct table_options for_many = {
    names, QUERY_TENSOR, NULL,
    "where the URL names no file, the options are format, dtype, pool and missing"};

struct reading {
    struct request *request;
    uint64_t limit;
    struct lookup_fields *fields;
    struct error *err;
};

static void *allocate(const struct reading *reading, enum lookup_field field, size_t count,
                      size_t size)
{
    if (count > reading->limit) {
        lookup_list_too_long(field, reading->limit, reading->err);
        return NULL;
    }
    void *items = request_alloc(reading->request, max_u64(size, 1));
    if (!items)
        error_no_memory(reading->err);
    reading->fields->values[field] = (struct lookup_value){items, count};
    return items;
}

static bool read_list(const struct reading *reading, enum lookup_field field, struct text list)
{
    if (!list.data)
        return true;
    size_t count = list.length > 0;
    for (size_t i = 0; i < list.length; i++)
        count += list.data[i] == ',';
    void *items = allocate(reading, field, count, count * sizeof(uint64_t));
    const char *name = lookup_field_names[field];
    struct text item;
    for (size_t i = 0; items && i < count && text_split(&list, ',', &item); i++)
        if (!(field == FIELD_WEIGHTS ? lookup_parse_weight(text_trim(item), (float *)items + i)
                                     : text_to_u64(text_trim(item), (uint64_t *)items + i)))
            return error_set(reading->err, ERROR_INVALID,
                             "%s[%zu] is '%.*s'; %s are %s, with commas between", name, i,
                             (int)min_u64(item.length, 40), item.data, name,
                             field == FIELD_WEIGHTS ? "finite numbers" : "whole numbers from 0");
    return items != NULL;
}

static bool read_keys(const struct reading *reading)
{
    struct text rest = reading->request->query, name, value;
    struct buffer texts = {0};
    size_t count = 0;
    enum flow flow;
    while ((flow = route_next_parameter(reading->request, &rest, &name, &value, reading->err)) ==
           FLOW_DATA) {
        if (text_equals(name, TEXT("key"))) {
            key_list_append(&texts, value);
            count++;
        }
    }
    void *kept = NULL;
    if (flow == FLOW_END && (!texts.failed || error_no_memory(reading->err)))
        kept = allocate(reading, FIELD_KEYS, count, texts.length);
    if (kept)
        memcpy(kept, buffer_text(&texts).data, texts.length);
    buffer_free(&texts);
    return kept != NULL;
}

static bool read_binary(const struct reading *reading, enum lookup_field field)
{
    struct text body = reading->request->body;
    size_t count = body.length / sizeof(uint64_t);
    if (body.length % sizeof(uint64_t) != 0)
        return error_set(reading->err, ERROR_INVALID,
                         "the body has %zu bytes, but binary %s take 8 each, little-endian; for "
                         "JSON, send Content-Type: application/json",
                         body.length, lookup_field_names[field]);
    uint64_t *numbers = allocate(reading, field, count, body.length);
    for (size_t i = 0; numbers && i < count; i++) {
        memcpy(&numbers[i], body.data + i * sizeof *numbers, sizeof *numbers);
        numbers[i] = le64toh(numbers[i]);
    }
    reading->fields->keys_are_numbers = true;
    return numbers != NULL;
}

static bool body_is_json(const struct request *request, bool by_key)
{
    struct text header = request_header(request, TEXT("content-type")), type = {0};
    struct text body = request->body;
    text_split(&header, ';', &type);
    if (text_equals_nocase(text_trim(type), TEXT("application/octet-stream")))
        return false;
    if (body.length == 0 || text_equals_nocase(text_trim(type), TEXT("application/json")))
        return true;
    /* curl and urllib call any body a form. JSON never has a NUL, and every possible position has.
     * A key need not. */
    return !memchr(body.data, '\0', body.length) &&
           (!by_key || memmem(body.data, body.length, "\"keys\"", 6));
}

static bool refuse_ids_by_key(struct error *err)
{
    return error_set(err, ERROR_INVALID, "ids are row positions, so they do not go with by=key");
}

static bool read_rows(const struct reading *reading, const struct text *values,
                      struct row_options *options)
{
    struct request *request = reading->request;
    bool by_key = values[QUERY_BY].data, in_url = values[QUERY_IDS].data || values[QUERY_KEY].data;
    if (by_key && !text_equals(values[QUERY_BY], TEXT("key")))
        return error_set(reading->err, ERROR_INVALID,
                         "by is '%.*s'; use by=key, or leave it out for row positions",
                         (int)min_u64(values[QUERY_BY].length, 40), values[QUERY_BY].data);
    if (by_key && values[QUERY_IDS].data)
        return refuse_ids_by_key(reading->err);
    if (in_url && request->method == METHOD_POST && request->body.length > 0)
        return error_set(reading->err, ERROR_INVALID,
                         "give ids or keys in the query or in the body, not in both");
    if (in_url || request->method != METHOD_POST)
        return read_list(reading, FIELD_IDS, values[QUERY_IDS]) &&
               (!values[QUERY_KEY].data || read_keys(reading));
    options->by_key = by_key;
    options->has_json = body_is_json(request, by_key);
    return options->has_json || read_binary(reading, by_key ? FIELD_KEYS : FIELD_IDS);
}

static bool check_many(const struct request *request, const struct row_options *options,
                       struct error *err)
{
    if (request->method != METHOD_POST)
        return error_set(err, ERROR_INVALID,
                         "name one file, as in /v1/rows/ORIGIN/table.safetensors, or POST "
                         "{\"lookups\": [...]} for several tables");
    if (request_header(request, TEXT("nearshard-if-file-match")).data)
        return error_set(err, ERROR_INVALID,
                         "Nearshard-If-File-Match is for one file; for several, use If-Match");
    return options->encoding == ENCODING_SAFETENSORS ||
           error_set(err, ERROR_INVALID, "several tables come only as format=safetensors");
}

static struct lookup_value value_of(struct text text)
{
    return (struct lookup_value){text.data, text.length};
}

bool row_options_read(struct request *request, bool is_many, uint64_t limit,
                      struct row_options *options, struct error *err)
{
    struct text values[QUERY_OPTION_COUNT] = {0};
    struct lookup_fields *fields = &options->fields;
    *options = (struct row_options){.encoding = is_many ? ENCODING_SAFETENSORS : ENCODING_RAW,
                                    .has_json = is_many};
    if (!table_request_options(request, is_many ? &for_many : &for_one, values, err) ||
        (values[QUERY_FORMAT].data &&
         !encoding_by_name(values[QUERY_FORMAT], &options->encoding, err)))
        return false;
    fields->values[FIELD_TENSOR] = value_of(values[QUERY_TENSOR]);
    fields->values[FIELD_DTYPE] = value_of(values[QUERY_DTYPE]);
    fields->values[FIELD_POOL] = value_of(values[QUERY_POOL]);
    fields->values[FIELD_MISSING] = value_of(values[QUERY_MISSING]);
    if (is_many)
        return check_many(request, options, err);
    struct reading reading = {request, limit, fields, err};
    return read_rows(&reading, values, options) &&
           read_list(&reading, FIELD_OFFSETS, values[QUERY_OFFSETS]) &&
           read_list(&reading, FIELD_WEIGHTS, values[QUERY_WEIGHTS]);
}

bool row_options_merge(const struct row_options *options, bool is_many,
                       struct lookup_fields *fields, struct error *err)
{
    if (options->by_key && fields->values[FIELD_IDS].data)
        return refuse_ids_by_key(err);
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        if (!fields->values[i].data)
            fields->values[i] = options->fields.values[i];
        else if (options->fields.values[i].data && !is_many)
            return error_set(err, ERROR_INVALID, "give %s in the query or in the body, not in both",
                             lookup_field_names[i]);
    }
    return true;
}
