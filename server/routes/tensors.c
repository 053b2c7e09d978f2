/* Without options this route lists a model. With them it streams a tensor or a slice, and sends
 * the status once the first bytes are ready. Each step returns FLOW_END when the next may run. */
#include "server/routes/tensors.h"

#include <inttypes.h>

#include "base/log.h"
#include "server/routes/conditions.h"
#include "server/routes/ranges.h"
#include "server/routes/table_request.h"
#include "server/tables/listing.h"
#include "server/tables/slice_converter.h"
#include "shard/compute/compute.h"

enum slice_option {
    SLICE_TENSOR,
    SLICE_DTYPE,
    SLICE_DIM,
    SLICE_START,
    SLICE_STOP,
    SLICE_PART,
    SLICE_PARTS,
    SLICE_OPTION_COUNT
};

static const char *const option_names[] = {"tensor", "dtype", "dim",  "start",
                                           "stop",   "part",  "parts"};
static const struct table_options options = {
    option_names, SLICE_OPTION_COUNT, NULL,
    "the options are tensor, dtype, dim, and either start and stop or part and parts"};

struct tensors {
    struct table_request table;
    enum flow (*step)(struct tensors *tensors, struct error *err); /* NULL once answered. */
    bool is_listing;
    struct offload *listing;

    struct text given[SLICE_OPTION_COUNT];
    uint64_t numbers[SLICE_OPTION_COUNT]; /* 0 where not given. */
    int64_t dim;
    struct located_tensor found;
    struct slice slice;
    const struct dtype *dtype; /* That was asked for; or NULL. */
    uint64_t size;             /* Of the slice, as it is sent. */
    struct byte_range range;   /* Of that. */
    bool is_partial;
    struct slice_reader *reader;
    struct slice_converter converter;
    struct producer producer;
};

static enum flow answered(struct tensors *tensors)
{
    tensors->step = NULL;
    return FLOW_END;
}

static enum flow send_listing(struct tensors *tensors, struct error *err)
{
    struct table_request *table = &tensors->table;
    struct span body;
    enum flow flow = offload_poll(tensors->listing, &body, err);
    if (flow != FLOW_END)
        return flow;
    reply_header(table->request, TEXT("content-type"), TEXT("application/json"));
    table_reply_validators(table, table->model.head, TIER_RAM);
    reply_span(table->request, 200, body);
    return answered(tensors);
}

static enum flow open_model(struct tensors *tensors, struct error *err)
{
    struct table_request *table = &tensors->table;
    enum flow flow = model_open_all(&table->model, err);
    if (flow != FLOW_END)
        return flow;
    struct key key = listing_key(&table->model);
    int unmet = table_request_precondition(table, &key, &TEXT("list"), 1, NULL);
    if (unmet) {
        table_reply_unmet(table, unmet, table->model.head);
        return answered(tensors);
    }
    tensors->listing = listing_start(&table->model, err);
    tensors->step = send_listing;
    return tensors->listing ? FLOW_END : FLOW_ERROR;
}

static bool converts(const struct tensors *tensors)
{
    return tensors->dtype && tensors->dtype != tensors->found.tensor->dtype;
}

static enum flow pull(struct producer *producer, size_t limit, struct span *out)
{
    struct tensors *tensors = CONTAINER_OF(producer, struct tensors, producer);
    struct error err;
    enum flow flow = converts(tensors) ? slice_converter_next(&tensors->converter, tensors->reader,
                                                              limit, out, &err)
                                       : slice_reader_next(tensors->reader, limit, out, &err);
    if (flow == FLOW_ERROR)
        log_for(&tensors->table.request->trace, LOG_WARN, "aborted tensor '%.200s' of %.*s: %s",
                tensors->found.tensor->name.data, TEXT_ARGS(tensors->table.model.target.path),
                err.message);
    return flow;
}

static enum flow send_slice(struct tensors *tensors, struct error *err)
{
    struct table_request *table = &tensors->table;
    struct request *request = table->request;
    enum flow flow = tensors->reader ? slice_reader_poll(tensors->reader, err) : FLOW_END;
    if (flow == FLOW_WAIT || flow == FLOW_ERROR)
        return flow;
    char scratch[CONTENT_RANGE_SIZE];
    if (tensors->is_partial)
        reply_header(request, TEXT("content-range"),
                     content_range_format(&tensors->range, tensors->size, scratch));
    reply_header(request, TEXT("content-type"), TEXT("application/octet-stream"));
    reply_header(request, TEXT("accept-ranges"), TEXT("bytes"));
    table_reply_validators(table, tensors->found.holder,
                           tensors->reader ? slice_reader_tier(tensors->reader) : TIER_RAM);
    table_reply_layout(table, tensors->found.holder,
                       converts(tensors) ? tensors->dtype : tensors->found.tensor->dtype,
                       tensors->slice.shape, tensors->slice.rank);
    /* Without a reader there is no body, so nothing is pulled. */
    tensors->producer.pull = pull;
    reply_stream(request, tensors->is_partial ? 206 : 200, tensors->range.length,
                 &tensors->producer);
    return answered(tensors);
}

static bool cut_slice(struct tensors *tensors, struct error *err)
{
    const struct tensor *tensor = tensors->found.tensor;
    const struct text *given = tensors->given;
    const uint64_t *numbers = tensors->numbers;
    if (given[SLICE_PART].data)
        return slice_part(tensor, tensors->dim, numbers[SLICE_PART], numbers[SLICE_PARTS],
                          &tensors->slice, err);
    if (!given[SLICE_DIM].data && !given[SLICE_START].data && !given[SLICE_STOP].data) {
        slice_whole(tensor, &tensors->slice);
        return true;
    }
    uint64_t stop = numbers[SLICE_STOP];
    return (given[SLICE_STOP].data || slice_dim_length(tensor, tensors->dim, &stop, err)) &&
           slice_range(tensor, tensors->dim, numbers[SLICE_START], stop, &tensors->slice, err);
}

static bool measure(struct tensors *tensors, struct error *err)
{
    const struct dtype *from = tensors->found.tensor->dtype;
    tensors->size = tensors->slice.size;
    if (!converts(tensors))
        return true;
    uint64_t block = (uint64_t)from->block_elements * tensors->dtype->block_bytes;
    if (__builtin_mul_overflow(tensors->size / from->block_bytes, block, &tensors->size) ||
        tensors->size > INT64_MAX)
        return error_set(err, ERROR_LIMIT, "it is too large to convert; ask for a slice");
    return compute_check_source(from, err);
}

/* False if the Range cannot be met. A list of several ranges is ignored, as RFC 9110 allows. */
static bool choose_range(struct tensors *tensors)
{
    struct request *request = tensors->table.request;
    struct text header = request_header(request, TEXT("range"));
    struct text if_range = request_header(request, TEXT("if-range"));
    struct byte_range range;
    size_t count;
    enum range_verdict verdict = RANGES_IGNORED;
    if (header.data && request->method == METHOD_GET &&
        (!if_range.data || if_range_holds(if_range, tensors->table.etag, (struct text){0}, 0)))
        verdict = ranges_parse(header, tensors->size, &range, 1, &count);
    tensors->is_partial = verdict == RANGES_SELECTED;
    tensors->range = tensors->is_partial ? range : (struct byte_range){0, tensors->size};
    return verdict != RANGES_UNSATISFIABLE && verdict != RANGES_MALFORMED;
}

static enum flow refuse_range(struct tensors *tensors)
{
    struct request *request = tensors->table.request;
    char scratch[CONTENT_RANGE_SIZE];
    struct error detail;
    error_set(&detail, ERROR_INVALID,
              "the Range must be like bytes=0-99 and start within the reply's %" PRIu64 " bytes",
              tensors->size);
    reply_begin_error(request, 416, detail.message);
    reply_header(request, TEXT("content-range"),
                 content_range_format(NULL, tensors->size, scratch));
    reply_end_problem(request, 416, detail.message);
    return answered(tensors);
}

static enum flow start_reading(struct tensors *tensors, struct error *err)
{
    struct table_request *table = &tensors->table;
    tensors->step = send_slice;
    if (tensors->range.length == 0 || table->request->method == METHOD_HEAD)
        return FLOW_END;
    bool is_small = tensors->slice.run_count == 1 && tensors->range.length <= CHUNK_SIZE;
    struct read_options reading =
        model_read_options(&table->model, is_small ? PRIORITY_URGENT : PRIORITY_BULK);
    struct byte_range stored = tensors->range;
    if (converts(tensors))
        stored = slice_converter_open(&tensors->converter, table->model.node->cache,
                                      tensors->found.tensor->dtype, tensors->dtype, stored);
    tensors->reader =
        slice_reader_open(table->model.node->cache, header_version(tensors->found.holder),
                          &tensors->slice, stored.offset, stored.length, &reading, err);
    return tensors->reader ? FLOW_END : FLOW_ERROR;
}

static enum flow find_tensor(struct tensors *tensors, struct error *err)
{
    struct table_request *table = &tensors->table;
    enum flow flow = model_find(&table->model, tensors->given[SLICE_TENSOR], &tensors->found, err);
    if (flow != FLOW_END)
        return flow;
    const struct header *holder = tensors->found.holder;
    struct text form[] = {TEXT("raw"), text_of(converts(tensors) ? tensors->dtype->name : "")};
    int unmet = table_request_precondition(table, version_key(header_version(holder)), form,
                                           COUNT_OF(form), holder);
    if (unmet != 412 && !(cut_slice(tensors, err) && measure(tensors, err))) {
        error_wrap(err, "tensor '%s'", tensors->found.tensor->name.data);
        return FLOW_ERROR;
    }
    if (unmet) {
        table_reply_unmet(table, unmet, holder);
        return answered(tensors);
    }
    return choose_range(tensors) ? start_reading(tensors, err) : refuse_range(tensors);
}

static enum flow begin(struct tensors *tensors, struct error *err)
{
    (void)err;
    tensors->step = tensors->is_listing ? open_model : find_tensor;
    return FLOW_END;
}

static bool take_number(struct tensors *tensors, enum slice_option option, struct error *err)
{
    struct text given = tensors->given[option], digits = given;
    bool negative = option == SLICE_DIM && text_skip(&digits, TEXT("-"));
    uint64_t *number = &tensors->numbers[option];
    if (!text_to_u64(digits, number) || *number > INT64_MAX)
        return error_set(err, ERROR_INVALID, "%s is '%.*s', but must be a whole number%s",
                         option_names[option], (int)min_u64(given.length, 40), given.data,
                         option == SLICE_DIM ? "" : " from 0");
    if (option == SLICE_DIM)
        tensors->dim = negative ? -(int64_t)*number : (int64_t)*number;
    return true;
}

static bool take_request(struct tensors *tensors, struct error *err)
{
    struct text *given = tensors->given;
    if (!table_request_options(tensors->table.request, &options, given, err))
        return false;
    if (given[SLICE_DTYPE].data &&
        !compute_target_by_name(given[SLICE_DTYPE], &tensors->dtype, err))
        return false;
    tensors->is_listing = !given[SLICE_TENSOR].data && !tensors->dtype;
    for (enum slice_option option = SLICE_DIM; option < SLICE_OPTION_COUNT; option++) {
        if (!given[option].data)
            continue;
        tensors->is_listing = false;
        if (!take_number(tensors, option, err))
            return false;
    }
    if (!given[SLICE_PART].data != !given[SLICE_PARTS].data)
        return error_set(err, ERROR_INVALID, "part and parts go together, as in part=0&parts=4");
    if (given[SLICE_PART].data && (given[SLICE_START].data || given[SLICE_STOP].data))
        return error_set(err, ERROR_INVALID, "give start and stop, or part and parts, not both");
    return true;
}

static void drop_attempt(struct tensors *tensors)
{
    slice_converter_close(&tensors->converter);
    slice_reader_close(tensors->reader);
    offload_close(tensors->listing);
    tensors->reader = NULL;
    tensors->listing = NULL;
}

static void advance(void *state)
{
    struct tensors *tensors = state;
    struct error err;
    enum flow flow = FLOW_END;
    if (!tensors->step)
        reply_resume(tensors->table.request);
    while (tensors->step && flow != FLOW_WAIT) {
        flow = tensors->step(tensors, &err);
        if (flow == FLOW_ERROR) {
            drop_attempt(tensors);
            tensors->step = table_request_recover(&tensors->table, &err) ? begin : NULL;
        }
    }
}

static void close_tensors(void *state)
{
    struct tensors *tensors = state;
    drop_attempt(tensors);
    table_request_close(&tensors->table);
}

void tensors_route(struct node *node, struct request *request, struct text rest)
{
    struct error err;
    struct tensors *tensors = request_alloc(request, sizeof *tensors);
    if (tensors)
        request_on_close(request, close_tensors, tensors);
    else
        error_no_memory(&err);
    if (!tensors ||
        !table_request_open(&tensors->table, node, request, rest, advance, tensors, &err) ||
        !take_request(tensors, &err)) {
        reply_problem(request, &err);
        return;
    }
    tensors->step = begin;
    advance(tensors);
}
