#include "config/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"

struct scale {
    const char *names; /* Separated by spaces. The first is the one that we write. */
    uint64_t factor;
};

/* Each list starts with the scales that we write, largest first, down to a factor of 1. */
static const struct scale count_scales[] = {{"", 1}, {0}};
static const struct scale size_scales[] = {
    {"TiB Ti T", TIB},
    {"GiB Gi G", GIB},
    {"MiB Mi M", MIB},
    {"KiB Ki K", KIB},
    {"B byte bytes ", 1},
    {"KB", 1000},
    {"MB", 1000000},
    {"GB", 1000000000},
    {"TB", 1000000000000},
    {"PiB Pi P", KIB *TIB},
    {0},
};
static const struct scale duration_scales[] = {
    {"d day days", DAY_MS},
    {"h hr hrs hour hours", HOUR_MS},
    {"m min mins minute minutes", MINUTE_MS},
    {"s sec secs second seconds", SECOND_MS},
    {"ms msec millisecond milliseconds", 1},
    {"w week weeks", 7 * DAY_MS},
    {0},
};

static const struct {
    const struct scale *scales;
    const char *form;
} units[] = {
    [UNIT_COUNT] = {count_scales, "a whole number"},
    [UNIT_SIZE] = {size_scales, "a size such as 512MiB or 1.5GB"},
    [UNIT_DURATION] = {duration_scales, "a duration with a unit, such as 250ms, 30s or 5m"},
};

/* A decimal number, as digits / divisor. */
struct number {
    uint64_t digits, divisor;
};

static bool starts_with_digit(struct text text)
{
    return text.length > 0 && isdigit((unsigned char)text.data[0]);
}

static bool take_number(struct text *text, struct number *number)
{
    *number = (struct number){0, 1};
    bool in_fraction = text_skip(text, TEXT("."));
    while (starts_with_digit(*text)) {
        if (__builtin_mul_overflow(number->digits, 10, &number->digits) ||
            __builtin_add_overflow(number->digits, text->data[0] - '0', &number->digits) ||
            __builtin_mul_overflow(number->divisor, in_fraction ? 10 : 1, &number->divisor))
            return false;
        *text = (struct text){text->data + 1, text->length - 1};
        if (!in_fraction && text_skip(text, TEXT(".")))
            in_fraction = true;
        else if (!text_skip(text, TEXT("_")) && !starts_with_digit(*text))
            return true;
    }
    return false;
}

static struct text take_word(struct text *text)
{
    text_skip(text, TEXT("\xc2\xa0")); /* The no-break space of text copied from a page. */
    *text = text_trim(*text);
    struct text word = {text->data, 0};
    while (word.length < text->length && isalpha((unsigned char)word.data[word.length]))
        word.length++;
    *text = text_trim((struct text){text->data + word.length, text->length - word.length});
    return word;
}

static uint64_t factor_of(enum unit unit, struct text word)
{
    for (const struct scale *scale = units[unit].scales; scale->names; scale++) {
        struct text name;
        for (struct text names = text_of(scale->names); text_split(&names, ' ', &name);)
            if (text_equals_nocase(name, word))
                return scale->factor;
    }
    return 0;
}

/* Adds a number and its unit to *sum, which stops growing at UINT64_MAX. */
static bool take_term(enum unit unit, struct text *text, uint64_t *sum)
{
    struct number number;
    if (!take_number(text, &number))
        return false;
    struct text word = take_word(text);
    uint64_t factor = number.digits == 0 && word.length == 0 ? 1 : factor_of(unit, word);
    if (factor == 0 || (factor == 1 && number.digits % number.divisor != 0))
        return false;
    unsigned __int128 total = (unsigned __int128)number.digits * factor / number.divisor + *sum;
    *sum = total > UINT64_MAX ? UINT64_MAX : (uint64_t)total;
    return true;
}

bool unit_parse(enum unit unit, struct text text, uint64_t least, uint64_t most, uint64_t *out,
                struct error *err)
{
    text = text_trim(text);
    struct text rest = text;
    uint64_t value = 0;
    bool ok = take_term(unit, &rest, &value);
    while (ok && rest.length > 0)
        ok = unit == UNIT_DURATION && take_term(unit, &rest, &value);
    int shown = (int)min_u64(text.length, 64);
    if (!ok)
        return error_set(err, ERROR_INVALID, "'%.*s' is not %s", shown, shown ? text.data : "",
                         units[unit].form);
    char limit[UNIT_TEXT_SIZE];
    if (value < least)
        return error_set(err, ERROR_INVALID, "'%.*s' is too small; the least is %s", shown,
                         text.data, unit_format(unit, least, limit));
    if (value > most || value == UINT64_MAX)
        return error_set(err, ERROR_INVALID, "'%.*s' is too large; the most is %s", shown,
                         text.data, unit_format(unit, min_u64(most, UINT64_MAX - 1), limit));
    *out = value;
    return true;
}

const char *unit_format(enum unit unit, uint64_t value, char out[static UNIT_TEXT_SIZE])
{
    const struct scale *scale = units[unit].scales;
    while (value % scale->factor != 0)
        scale++;
    int name_length = value == 0 ? 0 : (int)strcspn(scale->names, " ");
    snprintf(out, UNIT_TEXT_SIZE, "%" PRIu64 "%.*s", value / scale->factor, name_length,
             scale->names);
    return out;
}

const char *size_describe(uint64_t bytes, char out[static UNIT_TEXT_SIZE])
{
    const struct scale *scale = size_scales;
    while (scale->factor > max_u64(bytes, 1))
        scale++;
    snprintf(out, UNIT_TEXT_SIZE, "%.*f %.*s", scale->factor > 1,
             (double)bytes / (double)scale->factor, (int)strcspn(scale->names, " "), scale->names);
    return out;
}

const char *duration_describe(uint64_t ms, char out[static UNIT_TEXT_SIZE])
{
    if (ms < SECOND_MS)
        snprintf(out, UNIT_TEXT_SIZE, "%" PRIu64 " ms", ms);
    else if (ms < MINUTE_MS)
        snprintf(out, UNIT_TEXT_SIZE, "%.1f s", (double)ms / SECOND_MS);
    else if (ms < HOUR_MS)
        snprintf(out, UNIT_TEXT_SIZE, "%" PRIu64 " min %" PRIu64 " s", ms / MINUTE_MS,
                 ms % MINUTE_MS / SECOND_MS);
    else
        snprintf(out, UNIT_TEXT_SIZE, "%" PRIu64 " h %" PRIu64 " min", ms / HOUR_MS,
                 ms % HOUR_MS / MINUTE_MS);
    return out;
}

const char *latency_describe(double ms, char out[static UNIT_TEXT_SIZE])
{
    if (ms >= 10)
        return duration_describe((uint64_t)(ms + 0.5), out);
    if (ms >= 1)
        snprintf(out, UNIT_TEXT_SIZE, "%.1f ms", ms);
    else
        snprintf(out, UNIT_TEXT_SIZE, "%.0f us", ms * 1000);
    return out;
}
