/* Reads GloVe's text, a key and numbers with spaces between; and word2vec's, which first states
 * the numbers of rows and of values. There are no quotes, and a key may hold spaces. */
#include "shard/import/importer.h"

struct words {
    uint64_t first_line; /* Those before it are titles, or the counts. */
    uint64_t counts_line, stated_rows;
};

/* Takes the last word off a trimmed text. */
static struct text take_last(struct text *text)
{
    const char *space = memrchr(text->data, ' ', text->length);
    size_t start = space ? (size_t)(space + 1 - text->data) : 0;
    struct text word = {text->data + start, text->length - start};
    for (text->length = start; text->length > 0 && text->data[text->length - 1] == ' ';)
        text->length--;
    return word;
}

/* Takes up to `most` numbers off a line, and leaves its key. */
static size_t take_numbers(struct text *line, size_t most, bool has_key)
{
    *line = text_trim(*line);
    size_t count = 0;
    for (struct text rest = *line; count < most; count++, *line = rest)
        if (!number_is_valid(take_last(&rest)) || (has_key && rest.length == 0))
            break;
    return count;
}

uint64_t words_score(struct lines sample)
{
    struct error ignored;
    struct text line;
    uint64_t score = 0;
    for (size_t i = 0; i < SAMPLE_LINES && lines_next_filled(&sample, &line, &ignored) == FLOW_DATA;
         i++) {
        size_t count = take_numbers(&line, SIZE_MAX, true);
        score += count > 0 ? 1 + count : 0;
    }
    return score;
}

static bool is_title(struct text line)
{
    for (line = text_trim(line); line.length > 0;) {
        struct text word = take_last(&line);
        if (number_is_valid(word) || is_absent_value(word))
            return false;
    }
    return true;
}

static bool parse_counts(struct text line, uint64_t *rows, uint64_t *width)
{
    line = text_trim(line);
    return text_to_u64(take_last(&line), width) && text_to_u64(line, rows) && *width > 0;
}

/* `sample` is past the first line, and `line` is that. */
static bool find_counts(struct importer *importer, struct words *words, struct lines sample,
                        struct text line)
{
    enum import_format format = importer->options->format;
    uint64_t width;
    if (format == IMPORT_GLOVE || !parse_counts(line, &words->stated_rows, &width))
        return format != IMPORT_WORD2VEC ||
               importer_fail(importer, "word2vec's first line has the numbers of rows and of "
                                       "values; without that, give --format glove");
    struct error ignored;
    if (format == IMPORT_AUTO && lines_next_filled(&sample, &line, &ignored) == FLOW_DATA &&
        take_numbers(&line, SIZE_MAX, true) == 1)
        return width > 1 ||
               importer_fail(importer, "this may be word2vec's counts, or a row; say "
                                       "which with --format word2vec or --format glove");
    words->counts_line = importer->line;
    words->first_line = importer->line + 1;
    if (importer->width == 0) {
        importer->width = width;
        importer->width_line = importer->line;
    }
    return true;
}

/* Finds the most usual width, and refuses lines whose keys seem to be something else. */
static bool survey_rows(struct importer *importer, const struct words *words, struct lines sample)
{
    struct error ignored;
    struct text line;
    uint64_t widths[SAMPLE_LINES], numbers[SAMPLE_LINES];
    size_t count = 0, numeric = 0, integers = 0, quoted = 0;
    while (count < SAMPLE_LINES && lines_next_filled(&sample, &line, &ignored) == FLOW_DATA) {
        if (sample.number < words->first_line)
            continue;
        numbers[count] = sample.number;
        widths[count++] = take_numbers(&line, SIZE_MAX, !importer->keys);
        numeric += number_is_valid(line);
        integers += number_is_integer(line);
        quoted += line.length > 2 && line.data[0] == '"' && text_ends_with(line, TEXT("\""));
    }
    for (size_t i = 0, most = 0; i < count && !importer->options->width && !words->counts_line;
         i++) {
        size_t alike = 0;
        for (size_t j = 0; j < count; j++)
            alike += widths[j] == widths[i];
        if (alike > most && widths[i] > 0) {
            most = alike;
            importer->width = widths[i];
            importer->width_line = numbers[i];
        }
    }
    if (count == 0 || words->counts_line || importer->options->format != IMPORT_AUTO)
        return true;
    if (quoted == count)
        return importer_fail(importer, "the keys are in quotes; take those off with --delimiter "
                                       "space, or keep them with --format glove");
    return numeric < count || integers == count ||
           importer_fail(importer, "the lines start with values, not keys; take those as keys with "
                                   "--format glove, or give --keys FILE");
}

/* As "word 0 1 2". */
static bool numbers_columns(struct text line)
{
    line = text_trim(line);
    uint64_t last, number;
    if (!text_to_u64(take_last(&line), &last) || last == 0)
        return false;
    while (last-- > 0)
        if (!text_to_u64(take_last(&line), &number) || number != last)
            return false;
    return key_name_rank(line) > 0;
}

static bool find_start(struct importer *importer, struct words *words)
{
    struct lines whole, sample;
    if (!lines_sample(&importer->lines, &whole, importer->err))
        return false;
    sample = whole;
    struct error ignored;
    struct text line;
    enum import_header header = importer->options->header;
    for (size_t i = 0; i < SAMPLE_LINES && lines_next_filled(&sample, &line, &ignored) == FLOW_DATA;
         i++) {
        if (header == HEADER_AUTO ? is_title(line) || (i == 0 && numbers_columns(line))
                                  : header == HEADER_YES && i == 0)
            continue;
        importer->line = words->first_line = sample.number;
        return find_counts(importer, words, sample, line) && survey_rows(importer, words, whole);
    }
    return true;
}

/* The values are the last words, as many as the width says. Unless that was stated, a number before
 * them is one too many rather than the end of the key. */
static struct text take_key(const struct importer *importer, struct text *line)
{
    struct text key = *line = text_trim(*line);
    for (size_t i = 0; i < importer->width && key.length > 0; i++)
        take_last(&key);
    const char *space = memchr(line->data, ' ', line->length);
    size_t first_word = space ? (size_t)(space - line->data) : line->length;
    bool is_short = key.length == 0;
    for (struct text rest = key; !importer->options->width && rest.length > first_word;)
        is_short |= number_is_valid(take_last(&rest));
    if (is_short)
        key.length = first_word;
    *line = (struct text){line->data + key.length, line->length - key.length};
    return key;
}

static bool read_row(struct importer *importer, struct text line)
{
    struct text key = importer->keys ? TEXT("") : take_key(importer, &line);
    line = text_trim(line);
    for (struct text word; text_split(&line, ' ', &word);)
        if (word.length > 0 && !importer_add_number(importer, word))
            return false;
    return (importer->count > 0 || importer_fail(importer, "the row has no values")) &&
           importer_end_row(importer, key);
}

bool import_words(struct importer *importer)
{
    struct words words = {0};
    if (!find_start(importer, &words))
        return false;
    if (!importer->decimal)
        importer->decimal = '.';
    bool is_declared = words.counts_line || importer->options->format != IMPORT_AUTO;
    importer->doubts =
        (struct doubts){.trusts_keys = is_declared && !importer->keys, .is_not_split = true};
    struct text line;
    enum flow flow;
    while ((flow = lines_next_filled(&importer->lines, &line, importer->err)) == FLOW_DATA) {
        importer->line = importer->lines.number;
        if (!words.counts_line && !importer->options->keep_spaces)
            skip_joined_mark(&line);
        if (importer->line >= words.first_line && !read_row(importer, line))
            return false;
        if (importer->line < words.first_line && importer->line != words.counts_line)
            importer_note(importer, "line %" PRIu64 " is taken as a title: %.*s", importer->line,
                          SHOWN(line));
    }
    importer->line = words.counts_line;
    return flow == FLOW_END &&
           (!words.counts_line || importer->rows == words.stated_rows ||
            importer_fail(importer,
                          "%" PRIu64 " rows are stated, but %" PRIu64 " follow; if the file is "
                          "whole, pass over this line with --skip %" PRIu64,
                          words.stated_rows, importer->rows, words.counts_line));
}
