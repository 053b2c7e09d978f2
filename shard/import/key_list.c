/* Reads keys that come apart from their vectors: one on each line, a column of a .csv or .tsv file,
 * or a .npy file of integers. */
#include <stdlib.h>

#include "shard/format/encode.h"
#include "shard/import/cells.h"
#include "shard/import/importer.h"

struct key_list {
    const struct import_options *options;
    struct bytes bytes;
    uint64_t count;

    struct lines lines;
    uint64_t line;
    struct record record; /* If it has a delimiter. */
    size_t column;

    struct tensor_file *npy;
    struct buffer digits;
};

void key_list_close(struct key_list *list)
{
    if (!list)
        return;
    buffer_free(&list->digits);
    tensor_file_free(list->npy);
    record_free(&list->record);
    lines_close(&list->lines);
    bytes_close(&list->bytes);
    free(list);
}

static enum flow next_integer(struct key_list *list, struct text *key, struct error *err)
{
    const struct tensor *array = &list->npy->tensors[0];
    size_t size = array->dtype->block_bytes;
    struct text ahead;
    if (!bytes_peek(&list->bytes, size, &ahead, err))
        return FLOW_ERROR;
    if (list->count == array->shape[0] || ahead.length < size)
        return FLOW_END;
    list->digits.length = 0;
    encode_element(&list->digits, array->dtype, (const uint8_t *)ahead.data);
    bytes_skip(&list->bytes, size);
    *key = buffer_text(&list->digits);
    return !list->digits.failed || error_no_memory(err) ? FLOW_DATA : FLOW_ERROR;
}

static enum flow next_cell(struct key_list *list, struct text *key, struct error *err)
{
    struct record *record = &list->record;
    enum flow flow = record_next(record, &list->lines, err);
    if (flow != FLOW_DATA)
        return flow;
    list->line = record->line;
    *key = list->column < record->count ? record->cells[list->column] : TEXT("");
    if (record->filled == 1 || list->options->key_column)
        return FLOW_DATA;
    error_set(err, ERROR_INVALID, "line %" PRIu64 " has several cells; choose with --key-column",
              record->line);
    return FLOW_ERROR;
}

/* A file of any other name may come from a spreadsheet too. */
static bool check_line(const struct key_list *list, struct text key, struct error *err)
{
    const struct import_options *options = list->options;
    if (!options->keep_spaces && memchr(key.data, '\t', key.length))
        return error_set(err, ERROR_INVALID,
                         "line %" PRIu64 " has a tab; end the file's name in .tsv if it has "
                         "columns, or give --keep-spaces",
                         list->line);
    return options->no_quotes || key.length < 3 || key.data[0] != '"' ||
           !text_ends_with(key, TEXT("\"")) ||
           error_set(err, ERROR_INVALID,
                     "line %" PRIu64 " is in quotes; end the file's name in .csv to take them off, "
                     "or keep them with --no-quotes",
                     list->line);
}

static enum flow next_line(struct key_list *list, struct text *key, struct error *err)
{
    enum flow flow;
    do {
        flow = lines_next(&list->lines, key, err);
        if (flow == FLOW_DATA && !list->options->keep_spaces) {
            skip_joined_mark(key);
            *key = text_trim(*key);
        }
    } while (flow == FLOW_DATA && key->length == 0);
    list->line = list->lines.number;
    return flow != FLOW_DATA || check_line(list, *key, err) ? flow : FLOW_ERROR;
}

static enum flow next_key(struct key_list *list, struct text *key, struct error *err)
{
    enum flow flow = list->npy                ? next_integer(list, key, err)
                     : list->record.delimiter ? next_cell(list, key, err)
                                              : next_line(list, key, err);
    list->count += flow == FLOW_DATA;
    if (flow == FLOW_ERROR)
        error_wrap(err, "the key list");
    return flow;
}

static bool open_npy(struct key_list *list, struct error *err)
{
    if (!(list->npy = npy_read_header(&list->bytes, err)))
        return error_wrap(err, "the key list, as a .npy file, takes only integers");
    const struct tensor *array = &list->npy->tensors[0];
    bool is_list = array->rank == 1 || (array->rank == 2 && array->shape[1] == 1);
    return (is_list &&
            (array->dtype->kind == DTYPE_SIGNED || array->dtype->kind == DTYPE_UNSIGNED)) ||
           error_set(err, ERROR_INVALID,
                     "the key list, as a .npy file, must be one row of integers");
}

static char delimiter_of(struct text name)
{
    struct text ending = name.length > 4 ? (struct text){name.data + name.length - 4, 4} : name;
    return (char)(text_equals_nocase(ending, TEXT(".csv"))   ? ','
                  : text_equals_nocase(ending, TEXT(".tsv")) ? '\t'
                                                             : '\0');
}

static bool splits_every_record(const struct key_list *list, struct lines sample, char delimiter)
{
    struct record record = {.options = list->options, .delimiter = delimiter};
    struct error ignored;
    size_t count = 0;
    bool splits = true;
    for (; count < SAMPLE_LINES && record_next(&record, &sample, &ignored) == FLOW_DATA; count++)
        splits = splits && record.count > 1;
    record_free(&record);
    return splits && count > 0;
}

/* Spreadsheets also put semicolons or tabs in a .csv file. */
static bool notice_delimiter(struct key_list *list, struct error *err)
{
    struct lines sample;
    if (list->record.delimiter != ',')
        return true;
    if (!lines_sample(&list->lines, &sample, err))
        return false;
    for (const char *delimiter = "\t,;"; *delimiter; delimiter++) {
        if (splits_every_record(list, sample, *delimiter)) {
            list->record.delimiter = *delimiter;
            break;
        }
    }
    return true;
}

static bool open_text(struct key_list *list, struct error *err)
{
    const struct import_options *options = list->options;
    struct record *record = &list->record;
    *record = (struct record){.options = options,
                              .delimiter = delimiter_of(text_of(options->keys->name))};
    struct text header, name = text_of(options->key_column);
    if (!lines_open(&list->lines, &list->bytes, options->encoding, err) ||
        !notice_delimiter(list, err) ||
        (options->keys_header && next_key(list, &header, err) == FLOW_ERROR))
        return false;
    list->count = 0;
    return !name.data || text_equals(name, TEXT("1")) ||
           (record->delimiter &&
            column_by_name(name, record->cells, record->cells ? record->count : CELLS_MAX,
                           &list->column)) ||
           error_set(err, ERROR_INVALID,
                     "the key list has no column '%.*s'; only a .csv or .tsv file has columns, and "
                     "only with --keys-header do they have names, which must be on its first line",
                     SHOWN(name));
}

struct key_list *key_list_open(const struct import_options *options, struct error *err)
{
    struct key_list *list = calloc(1, sizeof *list);
    if (!list) {
        error_no_memory(err);
        return NULL;
    }
    list->options = options;
    list->bytes.source = *options->keys;
    struct text start;
    if (bytes_peek(&list->bytes, 8, &start, err) &&
        (npy_is_next(start) ? open_npy(list, err) : open_text(list, err)))
        return list;
    key_list_close(list);
    return NULL;
}

/* As pandas writes the integers of a column with gaps. */
static bool is_id_saved_as_float(struct text key)
{
    return number_is_valid(key) && text_ends_with(key, TEXT(".0"));
}

bool key_list_next(struct key_list *list, struct text *key, const uint64_t **line,
                   struct error *err)
{
    *line = list->npy ? NULL : &list->line;
    enum flow flow = next_key(list, key, err);
    if (flow == FLOW_END)
        error_set(err, ERROR_INVALID,
                  "the key list ends after %" PRIu64 " keys, but more rows follow", list->count);
    if (flow == FLOW_DATA && list->count == 1 && !list->options->key_column &&
        is_id_saved_as_float(*key))
        return error_set(err, ERROR_INVALID,
                         "the key list: line %" PRIu64
                         ": '%.*s' looks like an id that was saved as a "
                         "float; save integers, or take it as it is with --key-column 1",
                         list->line, SHOWN(*key));
    return flow == FLOW_DATA;
}

bool key_list_end(struct key_list *list, struct error *err)
{
    uint64_t rows = list->count;
    struct text key;
    enum flow flow;
    while ((flow = next_key(list, &key, err)) == FLOW_DATA)
        continue;
    bool may_have_header = list->count == rows + 1 && !list->npy && !list->options->keys_header;
    return flow == FLOW_END &&
           (list->count == rows ||
            error_set(err, ERROR_INVALID,
                      "the key list has %" PRIu64 " keys for %" PRIu64 " rows%s", list->count, rows,
                      may_have_header ? "; if its first line is a header, give --keys-header"
                                      : ""));
}
