/* Decimal numbers, whatever the locale. Private to this folder. */
#ifndef SHARD_IMPORT_NUMBER_H
#define SHARD_IMPORT_NUMBER_H

#include "shard/format/dtype.h"

/* Of the type that a number will be stored as. */
struct precision {
    int digits, least_exponent; /* In bits; of its smallest normal number. */
};

/* For F16 or BF16; otherwise that of F32. */
struct precision precision_of(const struct dtype *dtype);

/* Takes all of `text`: digits with `mark` as the decimal mark, and perhaps a sign and an exponent;
 * or nan, inf or infinity. The result may not be the nearest double, but rounding it to the
 * precision gives what rounding the decimal itself would. Digits always give a finite result. */
bool number_parse(struct text text, char mark, struct precision precision, double *value);

/* With either mark. */
bool number_is_valid(struct text text);
/* Digits alone, perhaps after a minus. */
bool number_is_integer(struct text text);
/* Whether it begins as a number does, however it goes on. */
bool number_begins(struct text text);

static inline bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

#endif
