/* Reads CSV, TSV and their like. */
#include "shard/import/columns.h"

static size_t record_score(const struct record *record)
{
    size_t numbers = 0, longest = 0;
    for (size_t i = 0; i < record->count; i++) {
        struct text cell = text_trim(record->cells[i]);
        if (number_is_valid(cell))
            numbers++;
        else if (record->delimiter != '\t' && memchr(cell.data, '\t', cell.length))
            return 0; /* A tab is far more often a delimiter than part of a cell. */
        else
            longest = max_u64(longest, vector_length(cell));
    }
    return record->count > 1 ? 1 + max_u64(numbers, longest) : 0;
}

bool delimited_score(struct importer *importer, struct lines sample, char delimiter,
                     uint64_t *score)
{
    /* Quotes are judged later, and here a stray one would hide the lines after it. */
    struct import_options unquoted = {.no_quotes = true};
    struct record record = {.delimiter = delimiter};
    struct error fault = {0};
    *score = 0;
    for (size_t i = 0; i < SAMPLE_LINES; i++) {
        struct lines before = sample;
        record.options = importer->options;
        enum flow flow = record_next(&record, &sample, &fault);
        if (flow == FLOW_ERROR && fault.kind != ERROR_OVERLOAD) {
            sample = before;
            record.options = &unquoted;
            flow = record_next(&record, &sample, &fault);
        }
        if (flow != FLOW_DATA)
            break;
        *score += record_score(&record);
    }
    record_free(&record);
    return fault.kind != ERROR_OVERLOAD || error_no_memory(importer->err);
}

/* As where files that each have a header were joined. */
static bool repeats_header(const struct layout *layout, const struct record *record)
{
    for (size_t i = 0; layout->header_line && i < layout->count; i++)
        if (!text_equals(text_trim(record->cells[i]), layout->header.cells[i]))
            return false;
    return layout->header_line != 0;
}

static bool read_row(struct importer *importer, const struct layout *layout,
                     const struct record *record)
{
    struct text key = layout->key == NO_COLUMN ? TEXT("") : record->cells[layout->key];
    if (record->line != importer->lines.number && memchr(key.data, '\n', key.length) &&
        memchr(key.data, record->delimiter, key.length))
        return importer_fail(importer, "a quote makes one key of several rows; if quotes are plain "
                                       "characters here, give --no-quotes");
    if (layout->vector != NO_COLUMN)
        return importer_add_vector(importer, record->cells[layout->vector]) &&
               importer_end_row(importer, key);
    for (size_t i = 0; i < layout->value_count; i++)
        if (!importer_add_number(importer, text_trim(record->cells[layout->values[i]])))
            return false;
    return importer_end_row(importer, key);
}

static bool read_rows(struct importer *importer, const struct layout *layout, struct record *record)
{
    uint64_t repeats = 0;
    enum flow flow;
    while ((flow = record_next(record, &importer->lines, importer->err)) == FLOW_DATA) {
        importer->line = record->line;
        if (layout->count == 0)
            return importer_fail(importer,
                                 "neither '%.*s' nor the lines after it hold a key and numbers; "
                                 "check --format, --delimiter and --skip",
                                 SHOWN(record->text));
        if (record->line < layout->first_line) {
            importer_note(importer, "line %" PRIu64 " is taken as %s: %.*s", record->line,
                          record->line == layout->header_line ? "the header" : "a title",
                          SHOWN(record->text));
        } else if (!layout_fits(layout, record)) {
            size_t count = record->count < layout->count ? record->count : record->filled;
            return importer_fail(importer, "the row has %zu cell%s, but line %" PRIu64 " has %zu%s",
                                 count, count == 1 ? "" : "s", layout->count_line, layout->count,
                                 importer_hint(importer));
        } else if (repeats_header(layout, record)) {
            repeats++;
        } else if (!read_row(importer, layout, record)) {
            return false;
        }
    }
    if (repeats > 0)
        importer_note(importer, "lines that repeat the header are left out: %" PRIu64, repeats);
    return flow == FLOW_END;
}

bool import_delimited(struct importer *importer, char delimiter)
{
    struct record record = {.options = importer->options, .delimiter = delimiter};
    struct layout layout = {0};
    struct lines sample;
    bool ok = lines_sample(&importer->lines, &sample, importer->err) &&
              layout_survey(&layout, importer, &record, sample) &&
              (layout.count == 0 || layout_assign(&layout, importer, delimiter)) &&
              read_rows(importer, &layout, &record);
    layout_free(&layout);
    record_free(&record);
    return ok;
}
