/* Finds the titles, the header and the number of columns of delimited text. */
#include <stdlib.h>

#include "shard/import/columns.h"

/* What matters of a record in the sample. */
struct outline {
    uint64_t line;
    size_t count, filled;
    bool has_values; /* Or something that seems meant as one. */
    bool has_gaps;   /* Empty cells between the first and the last that is filled. */
    bool has_fractions;
    bool counts_up;  /* As the names that pandas gives to columns: 0, 1, 2. */
    bool names_keys; /* Or leaves its first cell empty, as over an index. */
};

struct survey {
    struct outline records[SAMPLE_LINES];
    size_t count;
};

void layout_free(struct layout *layout)
{
    record_free(&layout->header);
    buffer_free(&layout->header_text);
    free(layout->columns);
    free(layout->values);
}

static bool seems_a_value(struct text cell)
{
    return number_begins(cell) || number_is_valid(cell) || vector_length(cell) > 0 ||
           is_absent_value(cell);
}

/* As a row does that has another delimiter than the rest. */
static bool ends_in_numbers(struct text text)
{
    for (size_t found = 0; found < 2; found++) {
        size_t start = text.length;
        while (start > 0 && !strchr(",;|\t ", text.data[start - 1]))
            start--;
        if (start == 0 || !number_is_valid((struct text){text.data + start, text.length - start}))
            return false;
        text = text_trim((struct text){text.data, start - 1});
    }
    return true;
}

/* Whether all its numbers count up from 0 or 1. The first cell may be a key, and so need not. */
static bool counts_up(const struct record *record)
{
    uint64_t count = 0, next = 0, number;
    for (size_t i = 0; i < record->filled; i++) {
        struct text cell = text_trim(record->cells[i]);
        if (!seems_a_value(cell) || (i == 0 && !text_equals(cell, TEXT("0"))))
            continue;
        if (!text_to_u64(cell, &number) || (count == 0 ? number > 1 : number != next))
            return false;
        next = number + 1;
        count++;
    }
    return count >= 2;
}

static struct outline outline_of(const struct record *record)
{
    struct text first = text_trim(record->cells[0]);
    struct outline outline = {.line = record->line,
                              .count = record->count,
                              .filled = record->filled,
                              .has_values = number_is_valid(first) || vector_length(first) > 0 ||
                                            ends_in_numbers(first),
                              .counts_up = counts_up(record),
                              .names_keys = first.length == 0 || key_name_rank(first) > 0};
    for (size_t i = 1; i < record->filled; i++) {
        struct text cell = text_trim(record->cells[i]);
        outline.has_values |= seems_a_value(cell);
        outline.has_gaps |= cell.length == 0;
        outline.has_fractions |=
            number_is_valid(cell) ? !number_is_integer(cell) : vector_length(cell) > 0;
        outline.names_keys |= key_name_rank(cell) > 0;
    }
    return outline;
}

/* The most usual number among rows, less the columns at the end that are always empty. */
static void count_columns(struct layout *layout, const struct survey *survey)
{
    size_t usual = 0, most = 0;
    for (size_t i = 0; i < survey->count; i++) {
        const struct outline *record = &survey->records[i];
        size_t alike = 0;
        for (size_t j = 0; j < survey->count; j++)
            if (survey->records[j].count == record->count)
                alike += 1 + 2 * survey->records[j].has_values;
        if (record->has_values && alike > most) {
            most = alike;
            usual = record->count;
        }
    }
    for (size_t i = 0; i < survey->count; i++) {
        const struct outline *record = &survey->records[i];
        if (record->count == usual && record->filled > layout->count) {
            layout->count = record->filled;
            layout->count_line = record->line;
        }
    }
}

static bool is_full_row(const struct layout *layout, const struct outline *record)
{
    return record->has_values && record->count >= layout->count && record->filled <= layout->count;
}

/* The first row may be a header all the same, if its names are numbers. */
static bool judge_numbered_header(struct layout *layout, struct importer *importer,
                                  const struct survey *survey, size_t at)
{
    const struct outline *record = &survey->records[at];
    bool stands_out = false;
    for (size_t i = at + 1; i < survey->count; i++)
        stands_out |= survey->records[i].has_fractions;
    if (record->counts_up && record->names_keys) {
        layout->header_line = record->line;
    } else if ((record->counts_up || (record->names_keys && !record->has_fractions)) &&
               stands_out) {
        importer->line = record->line;
        return importer_fail(importer, "this may be a header that numbers the columns, or a row; "
                                       "say which with --header yes or --header no");
    }
    return true;
}

/* A line is left out only above a header, or if nothing in it looks like a value. */
static bool find_start(struct layout *layout, struct importer *importer,
                       const struct survey *survey)
{
    const struct outline *records = survey->records;
    if (importer->options->header == HEADER_YES)
        layout->header_line = records[0].line;
    if (importer->options->header != HEADER_AUTO)
        return true;
    size_t at = 0;
    for (; at < survey->count && !is_full_row(layout, &records[at]); at++) {
        if (!records[at].has_values && !records[at].has_gaps &&
            records[at].filled == layout->count) {
            layout->header_line = records[at].line;
            return true;
        }
    }
    for (size_t i = 0; i < survey->count && !layout->first_line; i++)
        if (records[i].has_values)
            layout->first_line = records[i].line;
    return at == survey->count || judge_numbered_header(layout, importer, survey, at);
}

static bool keep_header(struct layout *layout, const struct record *record, struct error *err)
{
    struct record *header = &layout->header;
    char *copy = buffer_extend(&layout->header_text, record->text.length);
    if (!copy || !(header->cells = calloc(layout->count + 1, sizeof *header->cells)))
        return error_no_memory(err);
    for (header->count = 0; header->count < layout->count; header->count++) {
        struct text name =
            header->count < record->count ? text_trim(record->cells[header->count]) : TEXT("");
        header->cells[header->count] = (struct text){copy, name.length};
        copy = mempcpy(copy, name.data, name.length);
    }
    return true;
}

static void count_cell(struct column *column, struct text cell, char decimal)
{
    const char *comma = memchr(cell.data, ',', cell.length);
    if (number_is_valid(cell) && !(comma && decimal == '.')) {
        column->numbers++;
        column->fractions += !number_is_integer(cell);
        column->points += memchr(cell.data, '.', cell.length) != NULL;
        text_skip(&cell, TEXT("-"));
        column->commas += comma != NULL;
        column->clear_commas += comma && (cell.data[0] == '0' || comma - cell.data > 3 ||
                                          cell.data + cell.length - comma != 4);
    } else if (vector_length(cell) > 0) {
        column->vectors++;
    } else if (is_absent_value(cell)) {
        column->absent++;
    } else if (cell.length > 0) {
        column->texts++;
    }
}

bool layout_survey(struct layout *layout, struct importer *importer, struct record *record,
                   struct lines sample)
{
    struct survey survey = {0};
    struct lines again = sample;
    enum flow flow = FLOW_END;
    while (survey.count < SAMPLE_LINES &&
           (flow = record_next(record, &sample, importer->err)) == FLOW_DATA)
        survey.records[survey.count++] = outline_of(record);
    count_columns(layout, &survey);
    if (layout->count == 0)
        return flow != FLOW_ERROR;
    if (!find_start(layout, importer, &survey))
        return false;
    if (layout->header_line)
        layout->first_line = layout->header_line + 1;

    if (!(layout->columns = calloc(layout->count, sizeof *layout->columns)))
        return error_no_memory(importer->err);
    for (size_t i = 0; i < survey.count; i++) {
        if (record_next(record, &again, importer->err) != FLOW_DATA ||
            (record->line == layout->header_line && !keep_header(layout, record, importer->err)))
            return false;
        if (record->line < layout->first_line || !layout_fits(layout, record))
            continue;
        for (size_t j = 0; j < layout->count; j++)
            count_cell(&layout->columns[j], text_trim(record->cells[j]), importer->decimal);
    }
    return true;
}
