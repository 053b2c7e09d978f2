/* Tells which format the input has, and runs its reader. */
#include <stdlib.h>

#include "shard/import/importer.h"

bool import_format_by_name(struct text name, enum import_format *format, struct error *err)
{
    static const char *const names[] = {"auto", "csv", "tsv", "jsonl", "word2vec", "glove", "npy"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (text_equals_nocase(name, text_of(names[i]))) {
            *format = (enum import_format)i;
            return true;
        }
    }
    return error_set(err, ERROR_INVALID,
                     "'%.*s' is not csv, tsv, jsonl, word2vec, glove, npy or auto", SHOWN(name));
}

static bool refuse_other_kinds(struct text start, struct error *err)
{
    static const struct {
        const char *magic, *advice;
    } kinds[] = {
        {"\x1f\x8b", "compressed; pipe it in: zcat FILE | nearshard pack - ..."},
        {"\x28\xb5\x2f\xfd", "compressed; pipe it in: zstdcat FILE | nearshard pack - ..."},
        {"\xfd\x37zXZ", "compressed; pipe it in: xzcat FILE | nearshard pack - ..."},
        {"BZh91AY", "compressed; pipe it in: bzcat FILE | nearshard pack - ..."},
        {"PK\3\4", "a zip archive, as .npz and .xlsx are; unpack it, or save it as CSV"},
        {"PAR1\x15", "Parquet, which nearshard.pack() in Python takes"},
    };
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (text_skip(&start, text_of(kinds[i].magic)))
            return error_set(err, ERROR_INVALID, "it is %s", kinds[i].advice);
    return true;
}

/* Whether an object, or an array of them, starts near the top. "{" and "[" are also words. */
static bool is_json(struct lines sample)
{
    struct error ignored;
    struct text line;
    for (size_t i = 0; i < 3 && lines_next_filled(&sample, &line, &ignored) == FLOW_DATA; i++) {
        line = text_trim(line);
        bool opens = text_skip(&line, TEXT("["));
        line = text_trim(line);
        bool is_object = text_skip(&line, TEXT("{"));
        line = text_trim(line);
        if (line.length == 0 ? opens || is_object : is_object && line.data[0] == '"')
            return true;
    }
    return false;
}

static bool import_by_content(struct importer *importer)
{
    struct lines sample;
    if (!lines_sample(&importer->lines, &sample, importer->err))
        return false;
    bool any_format = importer->options->format == IMPORT_AUTO;
    if (any_format && is_json(sample))
        return import_json_lines(importer);
    char best = ',', rival = 0;
    uint64_t best_score = 0;
    for (const char *delimiter = "\t;,|"; *delimiter; delimiter++) {
        uint64_t score;
        if (!delimited_score(importer, sample, *delimiter, &score))
            return false;
        if (score > best_score) {
            best = *delimiter;
            best_score = score;
            rival = 0;
        } else if (score == best_score && score > 0) {
            rival = *delimiter;
        }
    }
    if (any_format && words_score(sample) > best_score)
        return import_words(importer);
    if (!rival)
        return import_delimited(importer, best);
    struct text first;
    lines_next_filled(&sample, &first, importer->err);
    importer->line = sample.number;
    return importer_fail(importer,
                         "%s and '%c' both fit as what separates the cells; say which with "
                         "--delimiter",
                         best == '\t' ? "a tab" : (char[]){'\'', best, '\'', '\0'}, rival);
}

static bool import_text(struct importer *importer)
{
    const struct import_options *options = importer->options;
    if (!(importer->values = malloc(PACK_WIDTH_MAX * sizeof *importer->values)))
        return error_no_memory(importer->err);
    if (!lines_open(&importer->lines, &importer->bytes, options->encoding, importer->err))
        return false;
    for (struct text line; importer->lines.number < options->skip;) {
        enum flow flow = lines_next(&importer->lines, &line, importer->err);
        if (flow != FLOW_DATA)
            return flow == FLOW_END;
    }
    if (options->format == IMPORT_JSONL)
        return import_json_lines(importer);
    if (options->format == IMPORT_WORD2VEC || options->format == IMPORT_GLOVE)
        return import_words(importer);
    if (options->delimiter)
        return import_delimited(importer, options->delimiter);
    return options->format == IMPORT_TSV ? import_delimited(importer, '\t')
                                         : import_by_content(importer);
}

static bool import_input(struct importer *importer)
{
    const struct import_options *options = importer->options;
    struct text start;
    if (!bytes_peek(&importer->bytes, 8, &start, importer->err) ||
        !refuse_other_kinds(start, importer->err) ||
        (options->keys && !(importer->keys = key_list_open(options, importer->err))))
        return false;
    bool is_npy = options->format == IMPORT_NPY || npy_is_next(start);
    return (is_npy ? import_npy(importer) : import_text(importer)) &&
           (!importer->keys || key_list_end(importer->keys, importer->err)) && doubts_end(importer);
}

bool import_rows(const struct import_source *source, const struct import_options *options,
                 struct error *err)
{
    struct importer importer = {.options = options,
                                .err = err,
                                .bytes = {.source = *source},
                                .precision = precision_of(options->dtype),
                                .parsed_as = dtype_by_name(TEXT("F64")),
                                .decimal = options->decimal,
                                .width = options->width};
    bool ok = import_input(&importer);
    key_list_close(importer.keys);
    lines_close(&importer.lines);
    bytes_close(&importer.bytes);
    free(importer.values);
    return ok;
}
