#include "shard/import/cells.h"

#include <inttypes.h>
#include <stdlib.h>

#include "shard/import/number.h"

/* A record is split anew whenever a line may have closed its quotes. */
#define SPLITS_MAX 64

enum split {
    SPLIT_DONE,
    SPLIT_OPEN, /* The text ends within quotes. */
    SPLIT_FAILED,
};

struct splitter {
    struct record *record;
    const char *at, *end;
    char *unquoted;
};

void record_free(struct record *record)
{
    free(record->cells);
    buffer_free(&record->unquoted);
}

static const char *past_spaces(const struct splitter *splitter, const char *at)
{
    while (at < splitter->end && (*at == ' ' || *at == '\t') && *at != splitter->record->delimiter)
        at++;
    return at;
}

static bool ends_cell(const struct splitter *splitter, const char *at)
{
    return at == splitter->end || *at == splitter->record->delimiter;
}

static enum split take_quoted(struct splitter *splitter, const char *at, struct text *cell,
                              struct error *err)
{
    cell->data = splitter->unquoted;
    for (bool doubled = true; doubled;) {
        const char *quote = memchr(at, '"', (size_t)(splitter->end - at));
        if (!quote)
            return SPLIT_OPEN;
        doubled = quote + 1 < splitter->end && quote[1] == '"';
        splitter->unquoted = mempcpy(splitter->unquoted, at, (size_t)(quote - at) + doubled);
        at = quote + 1 + doubled;
    }
    cell->length = (size_t)(splitter->unquoted - cell->data);
    splitter->at = past_spaces(splitter, at);
    if (ends_cell(splitter, splitter->at))
        return SPLIT_DONE;
    error_set(err, ERROR_INVALID,
              "line %" PRIu64 ": cell %zu goes on after its closing quote; if quotes are plain "
              "characters here, give --no-quotes",
              splitter->record->line, splitter->record->count + 1);
    return SPLIT_FAILED;
}

/* A vector in brackets is one cell even without quotes. Returns its end, or else `at`. */
static const char *past_vector(const struct splitter *splitter, const char *at)
{
    const char *first = past_spaces(splitter, at + 1), *close = first;
    if (!number_begins((struct text){first, (size_t)(splitter->end - first)}))
        return at;
    while (close < splitter->end && *close != ']' && *close != '[')
        close++;
    return close < splitter->end && *close == ']' ? close : at;
}

static enum split take_cell(struct splitter *splitter, struct text *cell, struct error *err)
{
    const struct record *record = splitter->record;
    const char *first = past_spaces(splitter, splitter->at), *at = first;
    if (at < splitter->end && *at == '"' && !record->options->no_quotes)
        return take_quoted(splitter, at + 1, cell, err);
    if (at < splitter->end && *at == '[')
        at = past_vector(splitter, at);
    const char *last = memchr(at, record->delimiter, (size_t)(splitter->end - at));
    last = last ? last : splitter->end;
    if (record->options->keep_spaces)
        first = splitter->at;
    splitter->at = last;
    while (last > first && (last[-1] == ' ' || last[-1] == '\t') && !record->options->keep_spaces)
        last--;
    *cell = (struct text){first, (size_t)(last - first)};
    return SPLIT_DONE;
}

static bool grow(struct record *record, struct error *err)
{
    if (record->capacity >= CELLS_MAX)
        return error_set(err, ERROR_LIMIT, "line %" PRIu64 " has more than %d cells", record->line,
                         CELLS_MAX);
    size_t capacity = record->capacity ? 2 * record->capacity : 64;
    struct text *cells = realloc(record->cells, capacity * sizeof *cells);
    if (!cells)
        return error_no_memory(err);
    record->cells = cells;
    record->capacity = capacity;
    return true;
}

static enum split split(struct record *record, struct error *err)
{
    text_skip(&record->text, TEXT(BYTE_ORDER_MARK)); /* Joined files have several. */
    record->count = record->filled = record->unquoted.length = 0;
    struct splitter splitter = {record, record->text.data, record->text.data + record->text.length,
                                buffer_extend(&record->unquoted, record->text.length)};
    if (!splitter.unquoted) {
        error_no_memory(err);
        return SPLIT_FAILED;
    }
    for (;; splitter.at++) {
        if (record->count == record->capacity && !grow(record, err))
            return SPLIT_FAILED;
        struct text *cell = &record->cells[record->count];
        enum split result = take_cell(&splitter, cell, err);
        if (result != SPLIT_DONE)
            return result;
        record->count++;
        if (cell->length > 0)
            record->filled = record->count;
        if (splitter.at == splitter.end)
            return SPLIT_DONE;
    }
}

/* Adds lines until they bring an odd number of quotes. */
static enum flow extend_past_quote(struct record *record, struct lines *lines, struct error *err)
{
    for (size_t quotes = 0; quotes % 2 == 0;) {
        size_t seen = lines->at - lines->start;
        enum flow flow = lines_extend(lines, &record->text, err);
        if (flow != FLOW_DATA)
            return flow;
        for (; seen < record->text.length; seen++)
            quotes += record->text.data[seen] == '"';
    }
    return FLOW_DATA;
}

static bool read_record(struct record *record, struct lines *lines, struct error *err)
{
    record->line = lines->number;
    for (size_t splits = 0; splits < SPLITS_MAX; splits++) {
        enum split result = split(record, err);
        if (result != SPLIT_OPEN)
            return result == SPLIT_DONE;
        enum flow flow = extend_past_quote(record, lines, err);
        if (flow == FLOW_ERROR && err->kind != ERROR_LIMIT)
            return false;
        if (flow != FLOW_DATA)
            break;
    }
    return error_set(err, ERROR_INVALID,
                     "line %" PRIu64 ": a quote is never closed; if quotes are plain characters "
                     "here, give --no-quotes",
                     record->line);
}

enum flow record_next(struct record *record, struct lines *lines, struct error *err)
{
    do {
        enum flow flow = lines_next_filled(lines, &record->text, err);
        if (flow != FLOW_DATA)
            return flow;
        if (!read_record(record, lines, err))
            return FLOW_ERROR;
    } while (record->filled == 0);
    return FLOW_DATA;
}

bool column_by_name(struct text name, const struct text *names, size_t count, size_t *column)
{
    uint64_t number;
    if (text_to_u64(name, &number)) {
        *column = number - 1;
        return number >= 1 && number <= count;
    }
    for (size_t pass = 0; names && pass < 2; pass++)
        for (*column = 0; *column < count; ++*column)
            if ((pass == 0 ? text_equals : text_equals_nocase)(names[*column], name))
                return true;
    return false;
}
