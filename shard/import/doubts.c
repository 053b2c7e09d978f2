/* Notices rows that can be read, but probably not as their author meant. Such a table would fail
 * only at look-ups, or never. */
#include "shard/import/importer.h"

/* As a spreadsheet writes a long id, 1.23457E+18, and R a round one, 1e+05. */
static bool has_exponent(struct text key)
{
    return key.length > 1 && memchr(key.data + 1, '+', key.length - 1) && number_is_valid(key);
}

static bool is_quoted(struct text key)
{
    static const char *const pairs[][2] = {
        {"\"", "\""}, {"'", "'"}, {"b'", "'"}, {"=\"", "\""}, {"\xe2\x80\x9c", "\xe2\x80\x9d"}};
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        struct text rest = key, close = text_of(pairs[i][1]);
        if (text_skip(&rest, text_of(pairs[i][0])) && rest.length > close.length &&
            text_ends_with(rest, close))
            return true;
    }
    return false;
}

static bool names_a_total(struct text key)
{
    return text_equals_nocase(key, TEXT("total")) || text_equals_nocase(key, TEXT("grand total"));
}

/* What follows the last `separator`, if that is a number; or else an empty text. */
static struct text number_after(struct text key, char separator)
{
    const char *at = memrchr(key.data, separator, key.length);
    if (!at)
        return TEXT("");
    struct text last = text_trim((struct text){at + 1, (size_t)(key.data + key.length - at - 1)});
    return number_is_valid(last) ? last : TEXT("");
}

static bool ends_in_fraction(struct text key)
{
    for (const char *separator = " \t,;|:="; *separator; separator++) {
        struct text last = number_after(key, *separator);
        if (memchr(last.data, '.', last.length) || memchr(last.data, ',', last.length))
            return true;
    }
    return false;
}

/* Whoever names the keys' column has looked at it, and is only told. */
static bool doubt_key(struct importer *importer, uint64_t line, struct text key, const char *cause)
{
    const char *place = importer->keys ? "the key list: line" : "line";
    if (!importer->options->key_column)
        return error_set(importer->err, ERROR_INVALID,
                         "%s %" PRIu64 ": the key '%.*s' %s; mend that, or name the column with "
                         "--key-column to take its keys as they are",
                         place, line, SHOWN(key), cause);
    importer_note(importer, "%s %" PRIu64 ": the key '%.*s' %s", place, line, SHOWN(key), cause);
    importer->doubts.trusts_keys = true;
    return true;
}

static bool judge_keys(struct importer *importer)
{
    const struct doubts *doubts = &importer->doubts;
    struct text key = {doubts->first_key, doubts->first_length};
    if (doubts->trusts_keys)
        return true;
    if (doubts->quoted == importer->rows && !importer->options->no_quotes)
        return doubt_key(importer, doubts->first_key_line, key, "is in quotes, as the next are");
    if (doubts->with_fraction > importer->rows / 2)
        return doubt_key(importer, doubts->first_key_line, key,
                         "seems to run into a value, behind another separator than the rest");
    if (importer->keys && doubts->with_count == importer->rows)
        importer_note(importer, "the keys are whole lines, with the number at their end: %.*s",
                      SHOWN(key));
    return true;
}

static bool judge_numbers(struct importer *importer)
{
    const struct doubts *doubts = &importer->doubts;
    if (!doubts->seems_split || doubts->is_not_split || importer->width % 2 != 0 ||
        importer->options->decimal == '.')
        return true;
    importer->line = doubts->seems_split;
    return importer_fail(importer,
                         "the values seem split at decimal commas, as -0,05 into -0 and 05; save "
                         "them with semicolons between, or give --decimal point");
}

void doubts_see_number(struct importer *importer, struct text text)
{
    struct doubts *doubts = &importer->doubts;
    bool is_second = importer->count % 2 == 1;
    if (!number_is_integer(text) || (is_second && text.data[0] == '-'))
        doubts->is_not_split = true;
    else if (!doubts->seems_split &&
             (is_second ? text.length > 1 && text.data[0] == '0' : text_equals(text, TEXT("-0"))))
        doubts->seems_split = importer->line;
}

bool doubts_see_row(struct importer *importer, struct text key, uint64_t line)
{
    struct doubts *doubts = &importer->doubts;
    if (!doubts->trusts_keys && has_exponent(key) &&
        !doubt_key(importer, line, key, "looks like an id that was saved as a float"))
        return false;
    doubts->ends_in_total = !importer->keys && names_a_total(key);
    if (importer->rows > SAMPLE_LINES)
        return true;
    if (importer->rows == 1) {
        doubts->first_key_line = line;
        memcpy(doubts->first_key, key.data, doubts->first_length = (size_t)shown_length(key));
    }
    doubts->quoted += is_quoted(key);
    doubts->with_fraction += ends_in_fraction(key);
    doubts->with_count += number_after(key, ' ').length + number_after(key, ',').length > 0;
    return importer->rows < SAMPLE_LINES || (judge_keys(importer) && judge_numbers(importer));
}

bool doubts_end(struct importer *importer)
{
    if (importer->doubts.ends_in_total && !importer->doubts.trusts_keys &&
        !doubt_key(importer, importer->line, TEXT("Total"), "seems to be a spreadsheet's sums"))
        return false;
    return importer->rows == 0 || importer->rows >= SAMPLE_LINES ||
           (judge_keys(importer) && judge_numbers(importer));
}
