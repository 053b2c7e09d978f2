#include "server/routes/ranges.h"

size_t ranges_bound(struct text header)
{
    size_t bound = 1;
    for (size_t i = 0; i < header.length; i++)
        bound += header.data[i] == ',';
    return bound;
}

/* Any number of digits is valid, and what passes 64 bits lies beyond every object. */
static bool parse_position(struct text digits, uint64_t *position)
{
    if (text_to_u64(digits, position))
        return true;
    *position = UINT64_MAX;
    for (size_t i = 0; i < digits.length; i++)
        if (digits.data[i] < '0' || digits.data[i] > '9')
            return false;
    return digits.length > 0;
}

/* RANGES_IGNORED is for a suffix of an empty object, which counts as satisfiable although no
 * Content-Range can express it. */
static enum range_verdict parse_range(struct text spec, uint64_t size, struct byte_range *range)
{
    struct text first_digits;
    uint64_t first;
    uint64_t last = UINT64_MAX;
    text_split(&spec, '-', &first_digits);
    if (!spec.data || (spec.length > 0 && !parse_position(spec, &last)))
        return RANGES_MALFORMED;
    if (first_digits.length == 0 && spec.length > 0) {
        uint64_t length = min_u64(last, size);
        *range = (struct byte_range){size - length, length};
        return last == 0 ? RANGES_UNSATISFIABLE : size == 0 ? RANGES_IGNORED : RANGES_SELECTED;
    }
    if (!parse_position(first_digits, &first) || last < first)
        return RANGES_MALFORMED;
    if (first >= size)
        return RANGES_UNSATISFIABLE;
    *range = (struct byte_range){first, min_u64(last, size - 1) - first + 1};
    return RANGES_SELECTED;
}

enum range_verdict ranges_parse(struct text header, uint64_t size, struct byte_range *ranges,
                                size_t capacity, size_t *count)
{
    *count = 0;
    struct text unit;
    if (!text_split(&header, '=', &unit) || !text_equals_nocase(unit, TEXT("bytes")))
        return RANGES_IGNORED;
    size_t listed = 0;
    uint64_t unclaimed = size;
    bool ignored = false;
    for (struct text spec; text_split(&header, ',', &spec);) {
        spec = text_trim(spec);
        if (spec.length == 0)
            continue;
        if (++listed > capacity)
            return RANGES_TOO_MANY;
        enum range_verdict verdict = parse_range(spec, size, &ranges[*count]);
        if (verdict == RANGES_MALFORMED)
            return verdict;
        ignored |= verdict == RANGES_IGNORED;
        if (verdict == RANGES_SELECTED)
            ignored |= __builtin_sub_overflow(unclaimed, ranges[(*count)++].length, &unclaimed);
    }
    if (listed == 0)
        return RANGES_MALFORMED;
    return ignored ? RANGES_IGNORED : *count > 0 ? RANGES_SELECTED : RANGES_UNSATISFIABLE;
}

struct text content_range_format(const struct byte_range *range, uint64_t size,
                                 char out[static CONTENT_RANGE_SIZE])
{
    char digits[20];
    char *at = text_put(out, TEXT("bytes "));
    if (range) {
        at = text_put(at, text_from_u64(range->offset, digits));
        *at++ = '-';
        at = text_put(at, text_from_u64(range->offset + range->length - 1, digits));
    } else {
        *at++ = '*';
    }
    *at++ = '/';
    at = text_put(at, text_from_u64(size, digits));
    return (struct text){out, (size_t)(at - out)};
}
