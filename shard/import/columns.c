/* Tells the key's column from those of the values, and refuses where that would be a guess. */
#include "shard/import/columns.h"

#include <stdlib.h>

#define NOTED_COLUMNS_MAX 10
#define TELLING_ROWS 5 /* In fewer, a column may have only whole numbers by chance. */

static struct text name_of(const struct layout *layout, size_t column)
{
    return layout->header_line ? layout->header.cells[column] : TEXT("");
}

static bool find_named(const struct layout *layout, struct importer *importer, struct text name,
                       size_t *column)
{
    return column_by_name(name, layout->header.cells, layout->count, column) ||
           importer_fail(importer, "there is no column '%.*s'; give %s number from 1 to %zu",
                         SHOWN(name), layout->header_line ? "a name in the header, or a" : "a",
                         layout->count);
}

static bool choose_given_values(struct layout *layout, struct importer *importer)
{
    struct text rest = text_of(importer->options->vector_columns), name = rest;
    size_t first, last;
    if (column_by_name(name, layout->header.cells, layout->count, &first))
        rest.data = NULL;
    else
        text_split(&rest, ':', &name);
    if (!find_named(layout, importer, name, &first) ||
        !find_named(layout, importer, rest.data ? rest : name, &last))
        return false;
    for (size_t i = min_u64(first, last); i <= max_u64(first, last); i++)
        layout->columns[i].is_value = true;
    if (first == last && layout->columns[first].vectors > 0)
        layout->vector = first;
    return true;
}

static bool find_vector_column(struct layout *layout, struct importer *importer)
{
    for (size_t i = 0; i < layout->count; i++) {
        const struct column *column = &layout->columns[i];
        if (i == layout->key || column->vectors <= column->texts + column->numbers)
            continue;
        if (layout->vector != NO_COLUMN)
            return importer_fail(importer,
                                 "columns %zu and %zu both hold vectors; choose one with "
                                 "--vector-columns",
                                 layout->vector + 1, i + 1);
        layout->vector = i;
        layout->columns[i].is_value = true;
    }
    return true;
}

/* Of the columns that are not for values, the one that ranks highest above 0, if it is alone. */
static size_t best_column(const struct layout *layout,
                          unsigned (*rank_of)(const struct layout *, size_t), bool *tied)
{
    size_t best = NO_COLUMN;
    unsigned best_rank = 0;
    for (size_t i = 0; i < layout->count; i++) {
        unsigned rank = layout->columns[i].is_value ? 0 : rank_of(layout, i);
        if (rank > 0 && rank >= best_rank) {
            *tied = rank == best_rank;
            best = i;
            best_rank = rank;
        }
    }
    return best;
}

static unsigned rank_by_name(const struct layout *layout, size_t column)
{
    return key_name_rank(name_of(layout, column));
}

/* As pandas writes its index. */
static bool is_row_numbers(const struct layout *layout, size_t column)
{
    struct text name = name_of(layout, column);
    const struct column *seen = &layout->columns[column];
    return column == 0 && layout->header_line && seen->fractions + seen->texts == 0 &&
           (name.length == 0 || text_equals(name, TEXT("Unnamed: 0")));
}

/* Beside one column of vectors, any other may be the key. Among columns of numbers, only the first
 * or one of text. */
static unsigned rank_by_content(const struct layout *layout, size_t column)
{
    const struct column *seen = &layout->columns[column];
    if (is_row_numbers(layout, column))
        return 1;
    if (column == 0)
        return seen->fractions > 0 && seen->texts == 0 ? 1 : 2;
    return layout->vector != NO_COLUMN || seen->texts > seen->numbers ? 2 : 0;
}

/* "d" for "d12". Absent for a name that does not end in a number. */
static struct text stem_of(struct text name)
{
    size_t length = name.length;
    while (length > 0 && is_digit(name.data[length - 1]))
        length--;
    return length < name.length ? (struct text){name.data, length} : (struct text){0};
}

static bool are_of_one_series(const struct layout *layout, size_t a, size_t b)
{
    struct text stem = stem_of(name_of(layout, a)), other = stem_of(name_of(layout, b));
    return stem.data && other.data && text_equals_nocase(stem, other);
}

static bool find_key(struct layout *layout, struct importer *importer)
{
    bool tied = false;
    layout->key = best_column(layout, rank_by_name, &tied);
    bool is_named = layout->key != NO_COLUMN;
    if (!is_named)
        layout->key = best_column(layout, rank_by_content, &tied);
    if (tied)
        return importer_fail(importer, "more than one column may hold the keys; choose with "
                                       "--key-column NAME or NUMBER");
    if (layout->key == NO_COLUMN)
        return importer_fail(importer,
                             "no column holds keys; give a list of them with --keys FILE");
    const struct column *key = &layout->columns[layout->key];
    bool in_series = layout->key + 1 < layout->count && layout->vector == NO_COLUMN &&
                     are_of_one_series(layout, layout->key, layout->key + 1);
    if (key->texts > 0 || (key->fractions == 0 && !in_series))
        return true;
    return importer_fail(importer,
                         "column %zu looks like values, or ids that a spreadsheet rounded, not "
                         "like keys; take it as it is with --key-column %zu, or give --keys FILE",
                         layout->key + 1, layout->key + 1);
}

/* A column of numbers that is no part of the vector must not slip into it. */
static bool check_values(const struct layout *layout, struct importer *importer)
{
    size_t first = NO_COLUMN, last = 0, series = NO_COLUMN;
    for (size_t i = 0; i < layout->count; i++) {
        if (!layout->columns[i].is_value)
            continue;
        if (series == NO_COLUMN && first != NO_COLUMN && are_of_one_series(layout, last, i))
            series = i;
        first = min_u64(first, i);
        last = i;
    }
    if (first == NO_COLUMN)
        return importer_fail(importer, "no column holds values; check --delimiter");
    for (size_t i = first; i <= last; i++) {
        struct text name = name_of(layout, i);
        if (!layout->columns[i].is_value)
            return importer_fail(importer,
                                 "there are numbers on both sides of column %zu; say which are "
                                 "the vector with --vector-columns FIRST:LAST",
                                 i + 1);
        if (key_name_rank(name) > 0 ||
            (series != NO_COLUMN && !are_of_one_series(layout, series, i)))
            return importer_fail(importer,
                                 "column %zu, '%.*s', may be no part of the vector; say which "
                                 "are with --vector-columns FIRST:LAST",
                                 i + 1, SHOWN(name));
    }
    return true;
}

/* Text is left out only where a header or an option shows that it has a column of its own. */
static bool find_value_columns(struct layout *layout, struct importer *importer)
{
    bool may_leave_out = layout->header_line || importer->options->key_column;
    for (size_t i = 0; i < layout->count; i++) {
        struct column *column = &layout->columns[i];
        bool in_series = (i > 0 && are_of_one_series(layout, i - 1, i)) ||
                         (i + 1 < layout->count && are_of_one_series(layout, i, i + 1));
        bool is_text = column->texts > 0 && column->numbers == 0 && may_leave_out && !in_series;
        column->is_value = i != layout->key && !is_text && !is_row_numbers(layout, i);
    }
    return check_values(layout, importer);
}

/* As a label, a time or a second id is among fractions. Only a name makes that likely enough to
 * refuse. */
static bool check_whole_numbers(const struct layout *layout, struct importer *importer)
{
    size_t whole = NO_COLUMN, whole_count = 0, others = 0;
    for (size_t i = 0; i < layout->count; i++) {
        const struct column *column = &layout->columns[i];
        if (!column->is_value)
            continue;
        if (column->fractions > 0 || column->numbers == 0) {
            others++;
            continue;
        }
        whole_count++;
        struct text name = name_of(layout, i);
        if (whole == NO_COLUMN && !stem_of(name).data &&
            (name.length > 1 || column->numbers >= TELLING_ROWS))
            whole = i;
    }
    if (whole == NO_COLUMN || whole_count > others)
        return true;
    struct text name = name_of(layout, whole);
    if (name.length > 1)
        return importer_fail(
            importer,
            "column %zu, '%.*s', has whole numbers among fractions, so it may be "
            "no part of the vector; say which are with --vector-columns FIRST:LAST",
            whole + 1, SHOWN(name));
    importer_note(importer,
                  "column %zu has whole numbers among fractions, and is taken as a value; "
                  "--vector-columns can leave it out",
                  whole + 1);
    return true;
}

/* Otherwise a column of prices would do for one of vectors that could not be read. */
static bool check_left_out(const struct layout *layout, struct importer *importer)
{
    if (layout->vector != NO_COLUMN && is_vector_name(name_of(layout, layout->vector)))
        return true;
    for (size_t i = 0; i < layout->count; i++)
        if (i != layout->key && !layout->columns[i].is_value && is_vector_name(name_of(layout, i)))
            return importer_fail(importer,
                                 "column %zu, '%.*s', does not hold numbers as in [0.5, 1.5]; save "
                                 "it so, or choose others with --vector-columns",
                                 i + 1, SHOWN(name_of(layout, i)));
    return true;
}

static bool find_decimal_mark(const struct layout *layout, struct importer *importer,
                              char delimiter)
{
    size_t columns = 0, points = 0, commas = 0, clear_commas = 0;
    for (size_t i = 0; i < layout->count; i++) {
        const struct column *column = &layout->columns[i];
        if (column->is_value && i != layout->vector) {
            columns++;
            points += column->points;
            commas += column->commas;
            clear_commas += column->clear_commas;
        }
    }
    if (importer->decimal || columns == 0 || (delimiter == ';' && points + commas == 0))
        return true;
    importer->decimal = commas > points ? ',' : '.';
    if (importer->decimal == '.' || delimiter == ';' || (clear_commas > 0 && columns > 1))
        return true;
    return importer_fail(importer, "the commas within cells may be decimal marks or separators; "
                                   "say which with --decimal comma or --decimal point");
}

static uint64_t place_in_series(const struct layout *layout, size_t column)
{
    struct text name = name_of(layout, column);
    uint64_t place;
    return text_skip(&name, stem_of(name)) && text_to_u64(name, &place) ? place : 0;
}

static int compare_places(const void *a, const void *b, void *layout)
{
    size_t left = *(const size_t *)a, right = *(const size_t *)b;
    uint64_t left_place = place_in_series(layout, left),
             right_place = place_in_series(layout, right);
    if (left_place != right_place)
        return left_place < right_place ? -1 : 1;
    return (left > right) - (left < right);
}

/* Tools that sort columns by name put d10 before d2. */
static bool order_values(struct layout *layout, struct importer *importer)
{
    size_t *values = layout->values = calloc(layout->count, sizeof *values);
    if (!values)
        return error_no_memory(importer->err);
    bool is_series = !importer->options->vector_columns, in_order = true;
    for (size_t i = 0; i < layout->count; i++) {
        if (!layout->columns[i].is_value)
            continue;
        if (layout->value_count > 0) {
            is_series = is_series && are_of_one_series(layout, values[0], i);
            in_order = in_order && is_series &&
                       compare_places(&values[layout->value_count - 1], &i, layout) < 0;
        }
        values[layout->value_count++] = i;
    }
    if (!is_series || in_order)
        return true;
    qsort_r(values, layout->value_count, sizeof *values, compare_places, layout);
    for (size_t i = 1; i < layout->value_count; i++)
        if (place_in_series(layout, values[i - 1]) == place_in_series(layout, values[i]))
            return importer_fail(importer,
                                 "columns %zu and %zu have the same name; say which are the "
                                 "vector with --vector-columns FIRST:LAST",
                                 values[i - 1] + 1, values[i] + 1);
    importer_note(importer, "the values are put in the order of the numbers in their names");
    return true;
}

static void note_choices(const struct layout *layout, struct importer *importer)
{
    size_t left_out = 0;
    for (size_t i = 0; i < layout->count; i++) {
        struct text name = name_of(layout, i);
        if (i != layout->key && !layout->columns[i].is_value && ++left_out <= NOTED_COLUMNS_MAX)
            importer_note(importer, "column %zu is left out%s%.*s", i + 1, name.length ? ": " : "",
                          SHOWN(name));
    }
    if (left_out > NOTED_COLUMNS_MAX)
        importer_note(importer, "%zu more columns are left out", left_out - NOTED_COLUMNS_MAX);
    if (layout->key != NO_COLUMN && (left_out > 0 || layout->key > 0))
        importer_note(importer, "the keys are in column %zu", layout->key + 1);
}

bool layout_assign(struct layout *layout, struct importer *importer, char delimiter)
{
    const struct import_options *options = importer->options;
    layout->key = layout->vector = NO_COLUMN;
    importer->line = layout->header_line ? layout->header_line : layout->count_line;
    if (!importer->keys && options->key_column &&
        !find_named(layout, importer, text_of(options->key_column), &layout->key))
        return false;
    bool ok =
        (options->vector_columns ? choose_given_values : find_vector_column)(layout, importer) &&
        (importer->keys || options->key_column || find_key(layout, importer)) &&
        (options->vector_columns || layout->vector != NO_COLUMN ||
         (find_value_columns(layout, importer) && check_whole_numbers(layout, importer))) &&
        (options->vector_columns || check_left_out(layout, importer)) &&
        find_decimal_mark(layout, importer, delimiter) && order_values(layout, importer);
    if (ok)
        note_choices(layout, importer);
    return ok;
}
