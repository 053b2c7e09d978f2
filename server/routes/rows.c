/* A row request takes its ids, finds the tensor, gathers the rows straight into the reply's memory
 * and sends it. Each step returns FLOW_END when the next may run. A hit never waits. */
#include "server/routes/rows.h"

#include <inttypes.h>
#include <stdlib.h>

#include "cache/cache.h"
#include "cache/gather.h"
#include "config/settings.h"
#include "server/routes/table_request.h"
#include "server/tables/row_ids.h"
#include "shard/format/encode.h"
#include "shard/slice.h"

#define JSON_NUMBER_SIZE 16 /* Roughly. */

enum row_option {
    ROW_TENSOR,
    ROW_IDS,
    ROW_FORMAT,
    ROW_OPTION_COUNT
};

static const char *const option_names[] = {"tensor", "ids",  "format",  "key",     "keys",   "by",
                                           "dtype",  "pool", "missing", "offsets", "weights"};
static const struct table_options options = {option_names, ROW_OPTION_COUNT, COUNT_OF(option_names),
                                             "the options are tensor, ids and format"};

struct rows {
    struct table_request table;
    enum flow (*step)(struct rows *rows, struct error *err); /* NULL once answered. */
    struct text name;
    enum encoding encoding;
    struct row_ids ids;
    struct span parsed_ids; /* Holds those that came as JSON. */

    struct located_tensor found;
    struct array_layout layout;
    struct span body;
    struct gather *gather;
    enum tier tier;
    struct offload *offload;
};

struct json_rows {
    struct offload offload;
    struct array_layout layout;
    struct span bytes;
    uint64_t limit;
};

static bool reply_too_large(uint64_t limit, struct error *err)
{
    return error_set(err, ERROR_LIMIT,
                     "the reply would be over the limit of %" PRIu64
                     " bytes; ask for fewer rows, or raise --max-reply-size",
                     limit);
}

static enum flow send_rows(struct rows *rows, struct error *err)
{
    (void)err;
    struct table_request *table = &rows->table;
    reply_header(table->request, TEXT("content-type"),
                 rows->encoding == ENCODING_JSON ? TEXT("application/json")
                                                 : TEXT("application/octet-stream"));
    table_reply_validators(table, rows->found.holder, rows->tier);
    table_reply_layout(table, rows->found.holder, rows->layout.dtype, rows->layout.shape,
                       rows->layout.rank);
    if (rows->body.length > 0)
        reply_span(table->request, 200, rows->body);
    else
        reply_send(table->request, 200, TEXT(""));
    rows->body = (struct span){0};
    rows->step = NULL;
    return FLOW_END;
}

static bool write_json(struct offload *offload, struct buffer *out, struct error *err)
{
    struct json_rows *work = CONTAINER_OF(offload, struct json_rows, offload);
    bool fits = encode_json(out, &work->layout, work->bytes.data, work->limit);
    return fits || reply_too_large(work->limit, err);
}

/* An estimate. An empty dimension still takes brackets. */
static uint64_t json_size(const struct json_rows *work)
{
    uint64_t size = JSON_NUMBER_SIZE;
    for (size_t i = 0; i < work->layout.rank && work->layout.shape[i] > 0; i++)
        if (__builtin_mul_overflow(size, work->layout.shape[i], &size))
            return work->limit;
    return min_u64(size, work->limit);
}

static void free_json_work(struct offload *offload)
{
    struct json_rows *work = CONTAINER_OF(offload, struct json_rows, offload);
    ref_release(work->bytes.owner);
    free(work);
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
    struct model *model = &rows->table.model;
    struct json_rows *work = malloc(sizeof *work);
    if (!work) {
        error_no_memory(err);
        return FLOW_ERROR;
    }
    *work = (struct json_rows){.offload = {.produce = write_json, .destroy = free_json_work},
                               .layout = rows->layout,
                               .bytes = rows->body,
                               .limit = model->node->settings->max_reply_size};
    rows->body = (struct span){0};
    rows->offload = &work->offload;
    rows->step = await_json;
    offload_start(rows->offload, model->node, model->options.wake, json_size(work),
                  PRIORITY_URGENT);
    return FLOW_END;
}

static enum flow await_rows(struct rows *rows, struct error *err)
{
    if (rows->gather) {
        enum flow flow = gather_poll(rows->gather, err);
        if (flow != FLOW_END)
            return flow;
        rows->tier = gather_tier(rows->gather);
        gather_close(rows->gather);
        rows->gather = NULL;
    }
    rows->step = rows->encoding == ENCODING_JSON ? start_json : send_rows;
    return FLOW_END;
}

/* Checks the request against the tensor, and works out what the reply will hold. */
static bool plan_rows(struct rows *rows, struct row_table *table, struct error *err)
{
    const struct tensor *tensor = rows->found.tensor;
    if (!slice_row_size(tensor, &table->row_size, err) ||
        !encoding_check(rows->encoding, tensor->dtype, err))
        return error_wrap(err, "tensor '%s'", tensor->name.data);
    table->offset = tensor->offset;
    table->row_count = tensor->shape[0];
    for (size_t i = 0; i < rows->ids.count; i++)
        if (rows->ids.ids[i] >= table->row_count)
            return error_set(err, ERROR_INVALID,
                             "id %" PRIu64 " (ids[%zu]) is out of range: tensor '%.200s' has "
                             "%" PRIu64 " rows, counted from 0",
                             rows->ids.ids[i], i, tensor->name.data, table->row_count);
    struct array_layout *layout = &rows->layout;
    layout->dtype = tensor->dtype;
    layout->rank = tensor->rank;
    memcpy(layout->shape, tensor->shape, tensor->rank * sizeof *tensor->shape);
    layout->shape[0] = rows->ids.count;
    uint64_t limit = rows->table.model.node->settings->max_reply_size;
    bool overflows = __builtin_mul_overflow(table->row_size, rows->ids.count, &layout->size);
    return (!overflows && layout->size <= limit) || reply_too_large(limit, err);
}

static bool start_gather(struct rows *rows, const struct row_table *table, struct text prefix,
                         struct error *err)
{
    struct node *node = rows->table.model.node;
    uint64_t length = prefix.length + rows->layout.size;
    if (length > node->settings->max_reply_size)
        return reply_too_large(node->settings->max_reply_size, err);
    if (length == 0)
        return true;
    uint8_t *into = cache_alloc_span(node->cache, length, &rows->body, err);
    if (!into)
        return false;
    into = mempcpy(into, prefix.data, prefix.length);
    if (rows->layout.size == 0)
        return true;
    struct read_options reading = table_request_read_options(&rows->table, PRIORITY_URGENT);
    rows->gather = gather_rows(header_version(rows->found.holder), table, rows->ids.ids,
                               rows->ids.count, into, &reading, err);
    return rows->gather != NULL;
}

static enum flow find_tensor(struct rows *rows, struct error *err)
{
    enum flow flow = model_find(&rows->table.model, rows->name, &rows->found, err);
    if (flow != FLOW_END)
        return flow;
    const struct header *holder = rows->found.holder;
    int unmet = table_request_precondition(&rows->table, version_key(header_version(holder)),
                                           encoding_name(rows->encoding), holder);
    struct row_table table;
    /* Ids that were meant for another version are not the client's mistake. */
    if (unmet != 412 && !plan_rows(rows, &table, err))
        return FLOW_ERROR;
    if (unmet) {
        table_reply_unmet(&rows->table, unmet, holder);
        rows->step = NULL;
        return FLOW_END;
    }
    struct buffer prefix = {0};
    encode_prefix(&prefix, rows->encoding, rows->found.tensor->name, &rows->layout);
    bool ok = prefix.failed ? error_no_memory(err)
                            : start_gather(rows, &table, buffer_text(&prefix), err);
    buffer_free(&prefix);
    rows->step = await_rows;
    return ok ? FLOW_END : FLOW_ERROR;
}

static enum flow await_ids(struct rows *rows, struct error *err)
{
    enum flow flow = offload_poll(rows->offload, &rows->parsed_ids, err);
    if (flow != FLOW_END)
        return flow;
    offload_close(rows->offload);
    rows->offload = NULL;
    rows->ids = (struct row_ids){(const uint64_t *)(const void *)rows->parsed_ids.data,
                                 rows->parsed_ids.length / sizeof(uint64_t)};
    rows->step = find_tensor;
    return FLOW_END;
}

static bool body_is_json(const struct request *request)
{
    struct text header = request_header(request, TEXT("content-type")), type = {0};
    text_split(&header, ';', &type);
    if (text_equals_nocase(text_trim(type), TEXT("application/octet-stream")))
        return false;
    if (text_equals_nocase(text_trim(type), TEXT("application/json")))
        return true;
    /* curl and urllib call any body a form. JSON never has a NUL, and every possible id has. */
    return request->body.length == 0 || !memchr(request->body.data, '\0', request->body.length);
}

static bool take_ids(struct rows *rows, struct text list, struct error *err)
{
    struct request *request = rows->table.request;
    struct model *model = &rows->table.model;
    uint64_t limit = model->node->settings->max_ids;
    bool is_post = request->method == METHOD_POST;
    rows->step = find_tensor;
    if (list.data && is_post && request->body.length > 0)
        return error_set(err, ERROR_INVALID, "give ids in the query or in the body, not in both");
    if (list.data)
        return row_ids_from_list(request, list, limit, &rows->ids, err);
    if (!is_post)
        return error_set(err, ERROR_INVALID, "say which rows with ids=3,1,3, or POST the ids");
    if (!body_is_json(request))
        return row_ids_from_binary(request, limit, &rows->ids, err);
    rows->step = await_ids;
    rows->offload = row_ids_from_json(model->node, model->options.wake, request->body, limit, err);
    return rows->offload != NULL;
}

static bool take_request(struct rows *rows, struct error *err)
{
    struct text values[ROW_OPTION_COUNT] = {0};
    if (!table_request_options(rows->table.request, &options, values, err))
        return false;
    rows->name = values[ROW_TENSOR];
    return (!values[ROW_FORMAT].data ||
            encoding_by_name(values[ROW_FORMAT], &rows->encoding, err)) &&
           take_ids(rows, values[ROW_IDS], err);
}

static void drop_attempt(struct rows *rows)
{
    gather_close(rows->gather);
    offload_close(rows->offload);
    ref_release(rows->body.owner);
    rows->gather = NULL;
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
            rows->step = table_request_recover(&rows->table, &err) ? find_tensor : NULL;
        }
    }
}

static void close_rows(void *state)
{
    struct rows *rows = state;
    drop_attempt(rows);
    ref_release(rows->parsed_ids.owner);
    table_request_close(&rows->table);
}

static bool names_a_file(struct text rest, struct error *err)
{
    const char *slash = memchr(rest.data, '/', rest.length);
    return (slash && slash + 1 < rest.data + rest.length) ||
           error_set(err, ERROR_INVALID,
                     "name one file, as in /v1/rows/ORIGIN/table.safetensors; this version does "
                     "not look up several tables at once");
}

void rows_route(struct node *node, struct request *request, struct text rest)
{
    struct error err;
    struct rows *rows = request_alloc(request, sizeof *rows);
    if (rows)
        request_on_close(request, close_rows, rows);
    else
        error_no_memory(&err);
    if (!rows || !names_a_file(rest, &err) ||
        !table_request_open(&rows->table, node, request, rest, advance, rows, &err) ||
        !take_request(rows, &err)) {
        reply_problem(request, &err);
        return;
    }
    advance(rows);
}
