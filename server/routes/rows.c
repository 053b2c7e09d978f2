/* A row request is one look-up or several. They go through each step together, so all that they
 * wait for is fetched at once, and they write straight into the reply's memory. Each step returns
 * FLOW_END when the next may run. A small hit never waits. */
#include "server/routes/rows.h"

#include "config/settings.h"
#include "server/hub/clearance.h"
#include "server/hub/guard.h"
#include "server/routes/row_options.h"
#include "server/routes/table_request.h"
#include "server/tables/lookup.h"
#include "server/tables/lookup_json.h"
#include "server/tables/rows_json.h"

#define MISSING_SUFFIX ".missing"

struct rows {
    struct table_request table;
    enum flow (*step)(struct rows *rows, struct error *err); /* NULL once answered. */
    bool is_many;                                            /* The URL names no file. */
    struct row_options options;
    struct span parsed;  /* Holds what came as JSON. */
    struct guard *guard; /* For the repositories of a hub that it names. */

    struct lookup *lookups;
    size_t count;
    /* Each look-up's result, followed by its missing positions if the reply lists them. */
    struct array_layout *arrays;
    size_t array_count;
    struct span body;
    struct offload *offload;
};

static struct node *node_of(const struct rows *rows)
{
    return rows->table.model.node;
}

static bool blame(const struct rows *rows, const struct lookup *lookup, struct error *err)
{
    struct text name = lookup->spec.name;
    return rows->is_many &&
           error_wrap(err, "look-up '%.*s'", (int)min_u64(name.length, 60), name.data);
}

/* Moves every look-up along, and goes on to `next` once all are done. */
static enum flow step_all(struct rows *rows, enum flow (*step)(struct lookup *, struct error *),
                          enum flow (*next)(struct rows *, struct error *), struct error *err)
{
    bool waits = false;
    for (size_t i = 0; i < rows->count; i++) {
        enum flow flow = step(&rows->lookups[i], err);
        if (flow == FLOW_ERROR) {
            blame(rows, &rows->lookups[i], err);
            return flow;
        }
        waits = waits || flow == FLOW_WAIT;
    }
    if (waits)
        return FLOW_WAIT;
    rows->step = next;
    return FLOW_END;
}

static enum flow send_rows(struct rows *rows, struct error *err)
{
    (void)err;
    struct table_request *table = &rows->table;
    const struct lookup *first = rows->lookups;
    uint64_t tier = TIER_RAM, missing = 0;
    bool has_keys = false;
    for (const struct lookup *lookup = first; lookup < first + rows->count; lookup++) {
        tier = max_u64(tier, max_u64(lookup->tier, header_tier(lookup->found.holder)));
        missing += lookup->missing_count;
        has_keys = has_keys || !lookup->spec.ids;
    }
    reply_header(table->request, TEXT("content-type"),
                 rows->options.encoding == ENCODING_JSON ? TEXT("application/json")
                                                         : TEXT("application/octet-stream"));
    table_reply_validators(table, first->found.holder, (enum tier)tier);
    if (!rows->is_many)
        table_reply_layout(table, first->found.holder, first->result.dtype, first->result.shape,
                           first->result.rank);
    char digits[20];
    if (has_keys)
        reply_header(table->request, TEXT("nearshard-missing"), text_from_u64(missing, digits));
    /* The reply may be slow to leave, and needs none of their memory. */
    for (size_t i = 0; i < rows->count; i++)
        lookup_close(&rows->lookups[i]);
    if (rows->body.length > 0)
        reply_span(table->request, 200, span_take(&rows->body, SIZE_MAX));
    else
        reply_send(table->request, 200, TEXT(""));
    rows->step = NULL;
    return FLOW_END;
}

static enum flow await_json(struct rows *rows, struct error *err)
{
    enum flow flow = offload_poll(rows->offload, &rows->body, err);
    if (flow == FLOW_END)
        rows->step = send_rows;
    return flow;
}

static enum flow start_json(struct rows *rows, struct error *err)
{
    rows->offload = rows_json_start(node_of(rows), rows->table.model.options.wake, rows->arrays,
                                    rows->array_count, rows->body, err);
    ref_release(span_take(&rows->body, SIZE_MAX).owner);
    rows->step = await_json;
    return rows->offload ? FLOW_END : FLOW_ERROR;
}

static enum flow read_rows(struct rows *rows, struct error *err)
{
    bool is_json = rows->options.encoding == ENCODING_JSON;
    return step_all(rows, lookup_read, is_json ? start_json : send_rows, err);
}

static bool lists_missing(const struct rows *rows, const struct lookup *lookup)
{
    enum encoding encoding = rows->options.encoding;
    return lookup->spec.zero_missing &&
           (encoding == ENCODING_SAFETENSORS || encoding == ENCODING_JSON);
}

/* The arrays of several look-ups have their names already. */
static void describe_arrays(struct rows *rows)
{
    struct array_layout *array = rows->arrays;
    for (const struct lookup *lookup = rows->lookups; lookup < rows->lookups + rows->count;
         lookup++) {
        struct text name = rows->is_many ? array->name : lookup->found.tensor->name;
        *array = lookup->result;
        array++->name = name;
        if (!lists_missing(rows, lookup))
            continue;
        *array = (struct array_layout){.name = rows->is_many ? array->name : TEXT("missing"),
                                       .dtype = dtype_by_name(TEXT("I64")),
                                       .rank = 1,
                                       .shape = {lookup->missing_count},
                                       .size = lookup->missing_count * sizeof(int64_t)};
        array++;
    }
}

static uint8_t *allocate_reply(struct rows *rows, struct error *err)
{
    struct node *node = node_of(rows);
    struct buffer prefix = {0};
    uint64_t length =
        encode_prefix(&prefix, rows->options.encoding, rows->arrays, rows->array_count);
    uint8_t *body = NULL;
    if (prefix.failed)
        error_no_memory(err);
    else if (length > node->settings->max_reply_size)
        rows_too_large("the reply", node->settings->max_reply_size, err);
    else
        body = cache_alloc_span(node->cache, length, &rows->body, err);
    if (body)
        memcpy(body, buffer_text(&prefix).data, prefix.length);
    buffer_free(&prefix);
    return body;
}

static enum flow start_reading(struct rows *rows, struct error *err)
{
    describe_arrays(rows);
    uint8_t *body = allocate_reply(rows, err);
    if (!body)
        return FLOW_ERROR;
    const struct array_layout *array = rows->arrays;
    for (struct lookup *lookup = rows->lookups; lookup < rows->lookups + rows->count; lookup++) {
        if (!lookup_start_reading(lookup, body + array++->offset, rows->body.owner, err))
            return FLOW_ERROR;
        if (lists_missing(rows, lookup))
            lookup_write_missing(lookup, body + array++->offset);
    }
    rows->step = read_rows;
    return FLOW_END;
}

static enum flow resolve_keys(struct rows *rows, struct error *err)
{
    return step_all(rows, lookup_resolve, start_reading, err);
}

static bool check_encoding(const struct rows *rows, const struct lookup *lookup, struct error *err)
{
    struct text name = lookup->found.tensor->name;
    if (!encoding_check(rows->options.encoding, lookup->result.dtype, err))
        return error_wrap(err, "tensor '%s'", name.data);
    bool clashes = !rows->is_many && rows->options.encoding == ENCODING_SAFETENSORS &&
                   lookup->spec.zero_missing && text_equals(name, TEXT("missing"));
    return !clashes || error_set(err, ERROR_INVALID,
                                 "the table has the name of the list of missing keys; use another "
                                 "format");
}

static bool plan(struct rows *rows, struct error *err)
{
    uint64_t limit = node_of(rows)->settings->max_reply_size, written = 0, read = 0;
    for (struct lookup *lookup = rows->lookups; lookup < rows->lookups + rows->count; lookup++) {
        if (!lookup_plan(lookup, err) || !check_encoding(rows, lookup, err))
            return blame(rows, lookup, err);
        if (lookup->result.size > limit - written)
            return rows_too_large("the reply", limit, err);
        if (lookup->read_size > limit - read)
            return rows_too_large("the rows to pool or convert", limit, err);
        written += lookup->result.size;
        read += lookup->read_size;
    }
    return true;
}

static int check_preconditions(struct rows *rows)
{
    const struct lookup *first = rows->lookups;
    struct text form[] = {encoding_name(rows->options.encoding), {0}, {0}};
    if (!rows->is_many) {
        lookup_form(first, &form[1], &form[2]);
        return table_request_precondition(&rows->table,
                                          version_key(header_version(first->found.holder)), form,
                                          COUNT_OF(form), first->found.holder);
    }
    struct key key = {0};
    for (const struct lookup *lookup = first; lookup < first + rows->count; lookup++) {
        lookup_form(lookup, &form[1], &form[2]);
        table_key_mix(&key, version_key(header_version(lookup->found.holder)), sizeof key);
        table_key_mix(&key, form[1].data, form[1].length);
        table_key_mix(&key, form[2].data, form[2].length);
    }
    return table_request_precondition(&rows->table, &key, form, 1, NULL);
}

static enum flow judge(struct rows *rows, struct error *err)
{
    int unmet = check_preconditions(rows);
    /* Ids that were meant for another version are not the client's mistake. */
    if (unmet != 412 && !plan(rows, err))
        return FLOW_ERROR;
    if (unmet)
        table_reply_unmet(&rows->table, unmet, rows->lookups->found.holder);
    rows->step = unmet ? NULL : resolve_keys;
    return FLOW_END;
}

static enum flow find_tensors(struct rows *rows, struct error *err)
{
    return step_all(rows, lookup_find, judge, err);
}

static bool add_array_name(struct rows *rows, struct text name, struct error *err)
{
    for (size_t i = 0; i < rows->array_count; i++)
        if (text_equals(name, rows->arrays[i].name))
            return error_set(err, ERROR_INVALID, "the reply would have two tensors named '%.*s'",
                             (int)min_u64(name.length, 60), name.data);
    rows->arrays[rows->array_count++].name = name;
    return true;
}

static bool name_arrays(struct rows *rows, const struct lookup *lookup, struct error *err)
{
    struct text name = lookup->spec.name;
    if (name.length == 0 || name.length > LOOKUP_NAME_MAX || memchr(name.data, '\0', name.length) ||
        text_equals(name, TEXT("__metadata__")))
        return error_set(err, ERROR_INVALID,
                         "it needs a \"name\" for its tensor in the reply, of 1 to %d bytes",
                         LOOKUP_NAME_MAX);
    if (!add_array_name(rows, name, err))
        return false;
    if (!lists_missing(rows, lookup))
        return true;
    char *longer = request_alloc(rows->table.request, name.length + sizeof MISSING_SUFFIX);
    if (!longer)
        return error_no_memory(err);
    memcpy(mempcpy(longer, name.data, name.length), MISSING_SUFFIX, sizeof MISSING_SUFFIX);
    return add_array_name(rows, text_of(longer), err);
}

/* Look-ups in one file share a model, so that they read one version of it. */
static bool choose_model(struct rows *rows, struct lookup *lookup, struct error *err)
{
    struct text path = lookup->spec.path;
    if (path.length == 0)
        return error_set(err, ERROR_INVALID, "it needs the \"path\" of its table's file");
    for (const struct lookup *other = rows->lookups; other < lookup; other++) {
        if (text_equals(path, other->spec.path) && model_can_share(path)) {
            lookup->model = other->model;
            return true;
        }
    }
    lookup->model = request_alloc(rows->table.request, sizeof *lookup->model);
    if (!lookup->model)
        return error_no_memory(err);
    *lookup->model = rows->table.model; /* Never opened; it lends its release. */
    lookup->model->target.path = path;
    return true;
}

static bool add_lookup(struct rows *rows, const struct lookup_fields *fields, struct error *err)
{
    struct lookup *lookup = &rows->lookups[rows->count];
    if (!lookup_spec_make(fields, &lookup->spec, err))
        return false;
    if (!rows->is_many) {
        lookup->model = &rows->table.model;
        rows->array_count = 1 + lists_missing(rows, lookup);
    } else if (!name_arrays(rows, lookup, err) || !choose_model(rows, lookup, err)) {
        return false;
    }
    rows->count++;
    return true;
}

static bool make_room(struct rows *rows, size_t count, struct error *err)
{
    rows->lookups = request_alloc(rows->table.request, count * sizeof *rows->lookups);
    rows->arrays = request_alloc(rows->table.request, 2 * count * sizeof *rows->arrays);
    rows->step = find_tensors;
    return (rows->lookups && rows->arrays) || error_no_memory(err);
}

static enum flow await_clearance(struct rows *rows, struct error *err)
{
    (void)err;
    enum flow flow = guard_poll(rows->guard);
    if (flow == FLOW_WAIT)
        return flow;
    rows->step = flow == FLOW_END ? find_tensors : NULL;
    return FLOW_END;
}

/* The router's guard saw only the URL. */
static bool guard_paths(struct rows *rows, struct error *err)
{
    const struct model *model = &rows->table.model;
    struct request *request = rows->table.request;
    struct origin *origin = model->target.origin;
    if (!rows->is_many || !origin)
        return true;
    for (size_t i = 0; i < rows->count; i++)
        if (!clearance_want(request, origin, rows->lookups[i].spec.path))
            return error_no_memory(err);
    if (!request->clearances)
        return true;
    rows->guard = guard_open(model->node, request, GUARDED_TABLE, model->options.wake);
    rows->step = await_clearance;
    return rows->guard || error_no_memory(err);
}

static bool add_parsed_lookups(struct rows *rows, struct error *err)
{
    size_t count = lookup_json_count(rows->parsed);
    if (!make_room(rows, count, err))
        return false;
    for (size_t i = 0; i < count; i++) {
        struct lookup_fields fields = lookup_json_fields(rows->parsed, i);
        if (!row_options_merge(&rows->options, rows->is_many, &fields, err) ||
            !add_lookup(rows, &fields, err))
            return rows->is_many && error_wrap(err, "lookups[%zu]", i);
    }
    return true;
}

static enum flow await_body(struct rows *rows, struct error *err)
{
    enum flow flow = offload_poll(rows->offload, &rows->parsed, err);
    if (flow != FLOW_END)
        return flow;
    offload_close(rows->offload);
    rows->offload = NULL;
    return add_parsed_lookups(rows, err) && guard_paths(rows, err) ? FLOW_END : FLOW_ERROR;
}

static bool take_request(struct rows *rows, struct error *err)
{
    struct request *request = rows->table.request;
    struct model *model = &rows->table.model;
    rows->is_many = model->target.path.length == 0;
    if (!row_options_read(request, rows->is_many, model->node->settings->max_ids, &rows->options,
                          err))
        return false;
    if (!rows->options.has_json)
        return make_room(rows, 1, err) && add_lookup(rows, &rows->options.fields, err);
    rows->step = await_body;
    rows->offload =
        lookup_json_start(model->node, model->options.wake, request->body, rows->is_many, err);
    return rows->offload != NULL;
}

static void drop_attempt(struct rows *rows)
{
    for (size_t i = 0; i < rows->count; i++)
        lookup_close(&rows->lookups[i]);
    for (size_t i = 0; i < rows->count; i++)
        model_close(rows->lookups[i].model);
    offload_close(rows->offload);
    ref_release(rows->body.owner);
    rows->offload = NULL;
    rows->body = (struct span){0};
}

static void advance(void *state)
{
    struct rows *rows = state;
    struct error err;
    enum flow flow = FLOW_END;
    while (rows->step && flow != FLOW_WAIT) {
        flow = rows->step(rows, &err);
        if (flow == FLOW_ERROR) {
            drop_attempt(rows);
            rows->step = table_request_recover(&rows->table, &err) ? find_tensors : NULL;
        }
    }
}

static void close_rows(void *state)
{
    struct rows *rows = state;
    guard_close(rows->guard);
    drop_attempt(rows);
    ref_release(rows->parsed.owner);
    table_request_close(&rows->table);
}

void rows_route(struct node *node, struct request *request, struct text rest)
{
    struct error err;
    struct rows *rows = request_alloc(request, sizeof *rows);
    if (rows)
        request_on_close(request, close_rows, rows);
    else
        error_no_memory(&err);
    if (!rows || !table_request_open(&rows->table, node, request, rest, advance, rows, &err) ||
        !take_request(rows, &err)) {
        reply_problem(request, &err);
        return;
    }
    advance(rows);
}
