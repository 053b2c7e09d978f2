#include "server/tables/lookup_spec.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "shard/compute/compute.h"

const char *const lookup_field_names[FIELD_COUNT] = {
    "name", "path", "tensor", "dtype", "pool", "missing", "ids", "keys", "offsets", "weights"};

struct text pooling_name(enum pooling pooling)
{
    return text_of(pooling == POOLING_SUM ? "sum" : pooling == POOLING_MEAN ? "mean" : "");
}

bool lookup_parse_weight(struct text text, float *weight)
{
    char digits[64], *end;
    if (text.length == 0 || !text_copy(text, digits, sizeof digits))
        return false;
    *weight = (float)strtod(digits, &end);
    return end == digits + text.length && isfinite(*weight);
}

bool lookup_list_too_long(enum lookup_field field, uint64_t limit, struct error *err)
{
    return error_set(err, ERROR_LIMIT,
                     "a request may have at most %" PRIu64 " %s; split it, or raise --max-ids",
                     limit, field <= FIELD_KEYS ? "ids and keys" : lookup_field_names[field]);
}

static struct text text_at(const struct lookup_fields *fields, enum lookup_field field)
{
    return (struct text){fields->values[field].data, fields->values[field].count};
}

static bool refuse_word(enum lookup_field field, struct text word, const char *choices,
                        struct error *err)
{
    return error_set(err, ERROR_INVALID, "%s is '%.*s', but must be %s", lookup_field_names[field],
                     (int)min_u64(word.length, 40), word.data, choices);
}

static bool take_words(const struct lookup_fields *fields, struct lookup_spec *spec,
                       struct error *err)
{
    struct text dtype = text_at(fields, FIELD_DTYPE), pool = text_at(fields, FIELD_POOL),
                missing = text_at(fields, FIELD_MISSING);
    if (text_equals(pool, TEXT("sum")))
        spec->pooling = POOLING_SUM;
    else if (text_equals(pool, TEXT("mean")))
        spec->pooling = POOLING_MEAN;
    else if (pool.data)
        return refuse_word(FIELD_POOL, pool, "sum or mean", err);
    bool zero = text_equals(missing, TEXT("zero"));
    if (missing.data && !zero && !text_equals(missing, TEXT("error")))
        return refuse_word(FIELD_MISSING, missing, "error or zero", err);
    spec->zero_missing = zero && !spec->ids;
    return !dtype.data || compute_target_by_name(dtype, &spec->dtype, err);
}

static bool take_rows(const struct lookup_fields *fields, struct lookup_spec *spec,
                      struct error *err)
{
    struct lookup_value ids = fields->values[FIELD_IDS], keys = fields->values[FIELD_KEYS];
    if (ids.data && keys.data)
        return error_set(err, ERROR_INVALID, "give ids or keys, not both");
    if (!ids.data && !keys.data)
        return error_set(err, ERROR_INVALID,
                         "there are no ids or keys; say which rows with ids=3,1,3 or key=a&key=b, "
                         "or POST {\"ids\": [3, 1]} or {\"keys\": [\"a\"]}");
    spec->count = ids.count + keys.count;
    spec->ids = ids.data;
    spec->keys = fields->keys_are_numbers
                     ? (struct key_list){.count = keys.count, .numbers = keys.data}
                     : (struct key_list){.count = keys.count, .texts = keys.data};
    return true;
}

static bool check_offsets(const struct lookup_spec *spec, struct error *err)
{
    if (spec->bag_count > 0 ? spec->offsets[0] != 0 : spec->count > 0)
        return error_set(err, ERROR_INVALID,
                         "offsets says where each bag starts, so it must begin with 0");
    for (size_t i = 1; i < spec->bag_count; i++)
        if (spec->offsets[i] < spec->offsets[i - 1] || spec->offsets[i] > spec->count)
            return error_set(err, ERROR_INVALID,
                             "offsets[%zu] is %" PRIu64 ", but must be from the one before it, "
                             "%" PRIu64 ", to the number of ids or keys, %zu",
                             i, spec->offsets[i], spec->offsets[i - 1], spec->count);
    return true;
}

static bool take_bags(const struct lookup_fields *fields, struct lookup_spec *spec,
                      struct error *err)
{
    static const uint64_t one_bag[] = {0};
    struct lookup_value offsets = fields->values[FIELD_OFFSETS],
                        weights = fields->values[FIELD_WEIGHTS];
    if (weights.data && spec->pooling != POOLING_SUM)
        return error_set(err, ERROR_INVALID,
                         "weights need pool=sum; for a weighted mean, divide them by their sum");
    if (spec->pooling == POOLING_NONE)
        return !offsets.data || error_set(err, ERROR_INVALID, "offsets need pool=sum or pool=mean");
    if (weights.data && weights.count != spec->count)
        return error_set(err, ERROR_INVALID, "there are %zu weights for %zu ids or keys",
                         weights.count, spec->count);
    spec->weights = weights.data;
    spec->offsets = offsets.data ? offsets.data : one_bag;
    spec->bag_count = offsets.data ? offsets.count : 1;
    return check_offsets(spec, err);
}

bool lookup_spec_make(const struct lookup_fields *fields, struct lookup_spec *spec,
                      struct error *err)
{
    *spec = (struct lookup_spec){.name = text_at(fields, FIELD_NAME),
                                 .path = text_at(fields, FIELD_PATH),
                                 .tensor = text_at(fields, FIELD_TENSOR)};
    return take_rows(fields, spec, err) && take_words(fields, spec, err) &&
           take_bags(fields, spec, err);
}
