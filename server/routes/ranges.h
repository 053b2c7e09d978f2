/* The Range and Content-Range headers, by RFC 9110 section 14. No I/O. */
#ifndef SERVER_ROUTES_RANGES_H
#define SERVER_ROUTES_RANGES_H

#include "cache/gather.h"

#define CONTENT_RANGE_SIZE 72

enum range_verdict {
    RANGES_IGNORED, /* Another unit, or ranges that add up to more than the whole: send it all. */
    RANGES_SELECTED,
    RANGES_UNSATISFIABLE,
    RANGES_MALFORMED,
    RANGES_TOO_MANY,
};

/* No fewer than the ranges that the header lists. */
size_t ranges_bound(struct text header);
/* Writes the ranges that select any bytes, in the header's order and cut to the size. The header
 * may list at most `capacity`. */
enum range_verdict ranges_parse(struct text header, uint64_t size, struct byte_range *ranges,
                                size_t capacity, size_t *count);
/* With NULL for the range, the form for a 416. */
struct text content_range_format(const struct byte_range *range, uint64_t size,
                                 char out[static CONTENT_RANGE_SIZE]);

#endif
