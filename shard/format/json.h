/* JSON that is written piece by piece, as base/json_scan.h reads it. For one thread at a time. */
#ifndef SHARD_FORMAT_JSON_H
#define SHARD_FORMAT_JSON_H

#include "base/json_scan.h"
#include "base/json_string.h"

/* With enough digits to read back exactly as a float, if `single`, or else as a double. JSON lacks
 * non-finite numbers, so they become the strings "NaN", "Infinity" and "-Infinity". */
void json_write_real(struct buffer *out, double value, bool single);
/* The numbers with commas between, and no brackets. */
void json_write_u64s(struct buffer *out, const uint64_t *values, size_t count);

#endif
