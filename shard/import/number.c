#include "shard/import/number.h"

#include <fenv.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/macros.h"

#define TYPOGRAPHIC_MINUS "\xe2\x88\x92"
#define MANTISSA_FULL 1000000000000000000U /* From here on, another digit may not fit. */
#define EXPONENT_FAR 100000000             /* Beyond what any line's digits can make up for. */
#define POWER_EXACT 22                     /* A double holds 10^22 exactly. */
/* More than the error of an estimate, in a double's last place: it is rounded at most five times.
 */
#define ESTIMATE_ERROR 16
#define DIGITS_DECISIVE 160 /* More than the halfway point of any two floats has. */

struct decimal {
    struct text digits; /* With the mark among them. */
    uint64_t mantissa;  /* The leading digits. */
    int64_t scale;      /* The power of ten that the mantissa takes. */
    int64_t last_place; /* And that of the last of all the digits. */
};

struct precision precision_of(const struct dtype *dtype)
{
    if (dtype && dtype->codec == CODEC_F16)
        return (struct precision){11, -14};
    return (struct precision){dtype && dtype->codec == CODEC_BF16 ? 8 : 24, -126};
}

/* True for a minus. */
static bool take_sign(struct text *text)
{
    if (text->length > 0 && (uint8_t)text->data[0] >= 0x80)
        return text_skip(text, TEXT(TYPOGRAPHIC_MINUS));
    bool minus = text->length > 0 && text->data[0] == '-';
    size_t length = minus || (text->length > 0 && text->data[0] == '+');
    *text = (struct text){text->data + length, text->length - length};
    return minus;
}

static bool parse_exponent(struct text text, int64_t *exponent)
{
    bool minus = take_sign(&text);
    for (size_t i = 0; i < text.length; i++) {
        if (!is_digit(text.data[i]))
            return false;
        if (*exponent < EXPONENT_FAR)
            *exponent = *exponent * 10 + (text.data[i] - '0');
    }
    *exponent = minus ? -*exponent : *exponent;
    return text.length > 0;
}

static bool parse_decimal(struct text text, char mark, struct decimal *out)
{
    const char *at = text.data, *end = at + text.length, *fraction = NULL;
    uint64_t mantissa = 0;
    int64_t left_out = 0, exponent = 0;
    for (; at < end; at++) {
        if (!is_digit(*at)) {
            if (*at != mark || fraction)
                break;
            fraction = at + 1;
        } else if (mantissa < MANTISSA_FULL) {
            mantissa = mantissa * 10 + (uint64_t)(*at - '0');
        } else {
            left_out++;
        }
    }
    size_t length = (size_t)(at - text.data);
    if (length == (fraction != NULL))
        return false;
    if (at < end && ((*at != 'e' && *at != 'E') ||
                     !parse_exponent((struct text){at + 1, (size_t)(end - at - 1)}, &exponent)))
        return false;
    exponent -= fraction ? at - fraction : 0;
    *out = (struct decimal){{text.data, length}, mantissa, exponent + left_out, exponent};
    return true;
}

static uint64_t bits_of(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* False where its small error could change how it rounds. */
static bool estimate(const struct decimal *decimal, struct precision precision, double *value)
{
    static const double powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                    1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    *value = (double)decimal->mantissa;
    if (decimal->mantissa == 0)
        return true;
    uint64_t left = (uint64_t)llabs(decimal->scale);
    if (left > 3 * POWER_EXACT)
        return false;
    for (uint64_t step; left > 0; left -= step) {
        step = min_u64(left, POWER_EXACT);
        *value = decimal->scale < 0 ? *value / powers[step] : *value * powers[step];
    }
    uint64_t bits = bits_of(*value);
    int below_normal = precision.least_exponent - ((int)(bits >> 52) - 1023);
    int lost = 53 - precision.digits + (below_normal > 0 ? below_normal : 0);
    if (lost > 52)
        return false;
    uint64_t half = (uint64_t)1 << (lost - 1);
    return (bits & (2 * half - 1)) + ESTIMATE_ERROR - half > 2 * ESTIMATE_ERROR;
}

/* Of the doubles on either side, the odd one: a second rounding then goes the right way. */
static double round_to_odd(const struct decimal *decimal)
{
    char plain[DIGITS_DECISIVE + 32];
    size_t length = 0;
    int64_t place = decimal->last_place;
    bool more = false;
    for (size_t i = 0; i < decimal->digits.length; i++) {
        char c = decimal->digits.data[i];
        if (!is_digit(c) || (c == '0' && length == 0))
            continue;
        if (length < DIGITS_DECISIVE) {
            plain[length++] = c;
        } else {
            more |= c != '0';
            place++;
        }
    }
    snprintf(plain + length, sizeof plain - length, "%de%lld", more, (long long)place - 1);
    int mode = fegetround();
    fesetround(FE_DOWNWARD);
    double below = strtod(plain, NULL);
    fesetround(FE_UPWARD);
    double above = strtod(plain, NULL);
    fesetround(mode);
    return bits_of(below) & 1 ? below : above;
}

bool number_parse(struct text text, char mark, struct precision precision, double *value)
{
    bool minus = take_sign(&text);
    struct decimal decimal;
    if (parse_decimal(text, mark, &decimal)) {
        if (!estimate(&decimal, precision, value))
            *value = round_to_odd(&decimal);
    } else if (text_equals_nocase(text, TEXT("inf")) ||
               text_equals_nocase(text, TEXT("infinity"))) {
        *value = INFINITY;
    } else {
        *value = NAN;
        return text_equals_nocase(text, TEXT("nan"));
    }
    /* Without a branch, which random signs would mispredict. */
    uint64_t bits = bits_of(*value) | (uint64_t)minus << 63;
    memcpy(value, &bits, sizeof bits);
    return true;
}

bool number_is_valid(struct text text)
{
    double value;
    return number_parse(text, memchr(text.data, ',', text.length) ? ',' : '.', precision_of(NULL),
                        &value);
}

bool number_is_integer(struct text text)
{
    text_skip(&text, TEXT("-"));
    for (size_t i = 0; i < text.length; i++)
        if (!is_digit(text.data[i]))
            return false;
    return text.length > 0;
}

bool number_begins(struct text text)
{
    take_sign(&text);
    text_skip(&text, TEXT("."));
    return text.length > 0 && is_digit(text.data[0]);
}
