#include "shard/format/json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

void json_write_u64s(struct buffer *out, const uint64_t *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (i > 0)
            buffer_append(out, ",", 1);
        buffer_append_u64(out, values[i]);
    }
}

void json_write_real(struct buffer *out, double value, bool single)
{
    if (!isfinite(value)) {
        json_write_string(out, text_of(isnan(value) ? "NaN"
                                       : value > 0  ? "Infinity"
                                                    : "-Infinity"));
        return;
    }
    char digits[40];
    snprintf(digits, sizeof digits, "%.*g", single ? 7 : 15, value);
    double read_back = strtod(digits, NULL);
    if (single ? (float)read_back != (float)value : read_back != value)
        snprintf(digits, sizeof digits, "%.*g", single ? 9 : 17, value);
    /* A program that uses the library may have set a locale with decimal commas. */
    char *comma = strchr(digits, ',');
    if (comma)
        *comma = '.';
    buffer_append_text(out, text_of(digits));
    /* Otherwise "-0" would be read as an integer and lose its sign. */
    if (!strpbrk(digits, ".e"))
        buffer_append(out, ".0", 2);
}
