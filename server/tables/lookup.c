#include "server/tables/lookup.h"

#include <endian.h>
#include <inttypes.h>

#include "base/metrics.h"
#include "shard/compute/compute.h"
#include "shard/slice.h"

#define KEY_SHOWN 100 /* Bytes, in a message. */

enum flow lookup_find(struct lookup *lookup, struct error *err)
{
    if (lookup->found.tensor)
        return FLOW_END;
    struct located_tensor found;
    enum flow flow = model_find(lookup->model, lookup->spec.tensor, &found, err);
    if (flow == FLOW_END)
        lookup->found = found;
    return flow;
}

static bool check_ids(const struct lookup *lookup, struct error *err)
{
    const struct lookup_spec *spec = &lookup->spec;
    if (key_index_present(header_file(lookup->found.holder)))
        return error_set(err, ERROR_INVALID,
                         "this table is packed with keys, and ids are row positions; send "
                         "{\"keys\": [...]}, key=a&key=b, or a binary body with by=key");
    for (size_t i = 0; i < spec->count; i++)
        if (spec->ids[i] >= lookup->table.row_count)
            return error_set(err, ERROR_INVALID,
                             "id %" PRIu64 " (ids[%zu]) is out of range: tensor '%.200s' has "
                             "%" PRIu64 " rows, counted from 0",
                             spec->ids[i], i, lookup->found.tensor->name.data,
                             lookup->table.row_count);
    return true;
}

static uint64_t saturated_product(uint64_t a, uint64_t b)
{
    uint64_t product;
    return __builtin_mul_overflow(a, b, &product) ? UINT64_MAX : product;
}

static const struct dtype *result_dtype(const struct lookup *lookup)
{
    if (lookup->spec.dtype)
        return lookup->spec.dtype;
    return lookup->spec.pooling ? dtype_by_name(TEXT("F32")) : lookup->found.tensor->dtype;
}

static bool computes(const struct lookup *lookup)
{
    return lookup->spec.pooling || lookup->result.dtype != lookup->found.tensor->dtype;
}

void lookup_form(const struct lookup *lookup, struct text *dtype, struct text *pooling)
{
    const struct dtype *result = result_dtype(lookup);
    *dtype = text_of(result == lookup->found.tensor->dtype ? "" : result->name);
    *pooling = pooling_name(lookup->spec.pooling);
}

bool lookup_plan(struct lookup *lookup, struct error *err)
{
    const struct lookup_spec *spec = &lookup->spec;
    const struct tensor *tensor = lookup->found.tensor;
    struct array_layout *result = &lookup->result;
    result->dtype = result_dtype(lookup);
    if (!slice_row_size(tensor, &lookup->table.row_size, err) ||
        (computes(lookup) && !compute_check_source(tensor->dtype, err)))
        return error_wrap(err, "tensor '%s'", tensor->name.data);
    lookup->table.offset = tensor->offset;
    lookup->table.row_count = tensor->shape[0];
    lookup->read_size = saturated_product(lookup->table.row_size, spec->count);

    result->rank = tensor->rank;
    memcpy(result->shape, tensor->shape, tensor->rank * sizeof *tensor->shape);
    result->shape[0] = spec->pooling ? spec->bag_count : spec->count;
    result->size = lookup->read_size;
    if (computes(lookup)) {
        uint64_t elements = saturated_product(lookup->table.row_size / tensor->dtype->block_bytes,
                                              tensor->dtype->block_elements);
        result->size = saturated_product(elements, result->shape[0] * result->dtype->block_bytes);
    }
    return spec->ids ? check_ids(lookup, err)
                     : model_key_index(&lookup->found, &lookup->index, err);
}

static struct read_options read_options(const struct lookup *lookup)
{
    return model_read_options(lookup->model, PRIORITY_URGENT);
}

static bool start_search(struct lookup *lookup, struct error *err)
{
    struct cache *cache = lookup->model->node->cache;
    size_t count = lookup->spec.count;
    lookup->rows =
        (void *)cache_alloc_span(cache, 2 * count * sizeof(uint64_t), &lookup->memory, err);
    if (!lookup->rows)
        return false;
    lookup->present = lookup->rows + count;
    struct read_options options = read_options(lookup);
    lookup->search = key_search_rows(cache, header_version(lookup->found.holder), &lookup->index,
                                     lookup->spec.keys, lookup->rows, &options, err);
    return lookup->search != NULL;
}

static bool refuse_missing(const struct lookup *lookup, struct error *err)
{
    struct key_list keys = lookup->spec.keys;
    char digits[20];
    size_t at = 0;
    struct text key = key_list_take(&keys, digits);
    for (; lookup->rows[at] != ROW_MISSING; at++)
        key = key_list_take(&keys, digits);
    return error_set(err, ERROR_NOT_FOUND,
                     "the table has no key '%.*s' (keys[%zu]; %zu of %zu are missing); with "
                     "missing=zero, such a key gives a row of zeros",
                     (int)min_u64(key.length, KEY_SHOWN), key.data, at, lookup->missing_count,
                     lookup->spec.count);
}

static bool count_missing(struct lookup *lookup, struct error *err)
{
    for (size_t i = 0; i < lookup->spec.count; i++)
        lookup->missing_count += lookup->rows[i] == ROW_MISSING;
    metric_add(METRIC_KEYS_FOUND, (int64_t)(lookup->spec.count - lookup->missing_count));
    metric_add(METRIC_KEYS_MISSING, (int64_t)lookup->missing_count);
    return lookup->missing_count == 0 || lookup->spec.zero_missing || refuse_missing(lookup, err);
}

static void note_tier(struct lookup *lookup, enum tier tier)
{
    lookup->tier = (enum tier)max_u64(lookup->tier, tier);
}

enum flow lookup_resolve(struct lookup *lookup, struct error *err)
{
    if (lookup->spec.ids || (lookup->rows && !lookup->search))
        return FLOW_END;
    if (!lookup->rows && !start_search(lookup, err))
        return FLOW_ERROR;
    enum flow flow = key_search_poll(lookup->search, err);
    if (flow != FLOW_END)
        return flow;
    note_tier(lookup, key_search_tier(lookup->search));
    key_search_close(lookup->search);
    lookup->search = NULL;
    return count_missing(lookup, err) ? FLOW_END : FLOW_ERROR;
}

void lookup_write_missing(const struct lookup *lookup, uint8_t *into)
{
    for (size_t i = 0, left = lookup->missing_count; left > 0; i++) {
        if (lookup->rows[i] == ROW_MISSING) {
            uint64_t position = htole64(i);
            into = mempcpy(into, &position, sizeof position);
            left--;
        }
    }
}

bool lookup_start_reading(struct lookup *lookup, uint8_t *into, struct ref *owner,
                          struct error *err)
{
    lookup->into = into;
    if (lookup->spec.pooling) /* For the empty bags. */
        memset(into, 0, lookup->result.size);
    if (lookup->read_size == 0)
        lookup->read_count = lookup->spec.count;
    if (lookup->read_size == 0 || !computes(lookup))
        return true;
    struct row_conversion conversion = {lookup->found.tensor->dtype, lookup->result.dtype,
                                        lookup->table.row_size};
    lookup->compute = row_compute_open(lookup->model->node, lookup->model->options.wake,
                                       &lookup->spec, &conversion, into, owner, err);
    return lookup->compute != NULL;
}

/* Rows that need no computing are one wave, which goes straight to the result. */
static bool start_wave(struct lookup *lookup, struct error *err)
{
    const uint64_t *rows =
        (lookup->spec.ids ? lookup->spec.ids : lookup->rows) + lookup->read_count;
    lookup->wave_count = lookup->spec.count - lookup->read_count;
    lookup->wave =
        lookup->compute ? row_compute_room(lookup->compute, &lookup->wave_count) : lookup->into;
    lookup->present_count = lookup->wave_count;
    if (lookup->missing_count > 0) {
        lookup->present_count = 0;
        for (size_t i = 0; i < lookup->wave_count; i++)
            if (rows[i] != ROW_MISSING)
                lookup->present[lookup->present_count++] = rows[i];
        rows = lookup->present;
    }
    struct read_options options = read_options(lookup);
    lookup->gather = gather_rows(header_version(lookup->found.holder), &lookup->table, rows,
                                 lookup->present_count, lookup->wave, &options, err);
    return lookup->gather != NULL;
}

/* Moves the gathered rows apart, last first, and puts zeros between them. */
static void spread_rows(const struct lookup *lookup)
{
    size_t size = lookup->table.row_size;
    for (size_t to = lookup->wave_count, from = lookup->present_count; to > from;) {
        uint8_t *row = lookup->wave + --to * size;
        if (lookup->rows[lookup->read_count + to] == ROW_MISSING)
            memset(row, 0, size);
        else
            memcpy(row, lookup->wave + --from * size, size);
    }
}

static bool end_wave(struct lookup *lookup, struct error *err)
{
    note_tier(lookup, gather_tier(lookup->gather));
    gather_close(lookup->gather);
    lookup->gather = NULL;
    spread_rows(lookup);
    lookup->read_count += lookup->wave_count;
    return !lookup->compute || row_compute_feed(lookup->compute, lookup->wave_count, err);
}

enum flow lookup_read(struct lookup *lookup, struct error *err)
{
    for (;;) {
        enum flow flow = lookup->compute ? row_compute_poll(lookup->compute, err) : FLOW_END;
        if (flow != FLOW_END || lookup->read_count == lookup->spec.count)
            return flow;
        if (!lookup->gather && !start_wave(lookup, err))
            return FLOW_ERROR;
        flow = gather_poll(lookup->gather, err);
        if (flow != FLOW_END)
            return flow;
        if (!end_wave(lookup, err))
            return FLOW_ERROR;
    }
}

void lookup_close(struct lookup *lookup)
{
    gather_close(lookup->gather);
    row_compute_close(lookup->compute);
    key_search_close(lookup->search);
    ref_release(lookup->memory.owner);
    *lookup = (struct lookup){.spec = lookup->spec, .model = lookup->model};
}
