/* Builds a row from the text of its numbers, and hands it on. */
#include <stdarg.h>
#include <stdio.h>

#include "shard/import/importer.h"

int shown_length(struct text text)
{
    size_t length = min_u64(text.length, SHOWN_MAX);
    while (length > 0 && length < text.length && (text.data[length] & 0xc0) == 0x80)
        length--;
    return (int)length;
}

bool importer_fail(struct importer *importer, const char *format, ...)
{
    char cause[sizeof importer->err->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    return error_set(importer->err, ERROR_INVALID, "line %" PRIu64 ": %s", importer->line, cause);
}

void importer_note(struct importer *importer, const char *format, ...)
{
    char message[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (importer->options->note)
        importer->options->note(importer->options->context, message);
}

const char *importer_hint(const struct importer *importer)
{
    return importer->rows == 0 ? "; if the rows start further down, give --skip N" : "";
}

static bool has(struct text text, char c)
{
    return memchr(text.data, c, text.length) != NULL;
}

static bool is_one_of(struct text text, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (text_equals_nocase(text, text_of(words[i])))
            return true;
    return false;
}

bool is_absent_value(struct text cell)
{
    static const char *const words[] = {"na", "n/a", "<na>", "null", "none",  "\\N",
                                        "-",  "?",   "[]",   "#n/a", "#name?"};
    return is_one_of(cell, words, COUNT_OF(words)) ||
           (text_ends_with(cell, TEXT("!")) && cell.data[0] == '#');
}

unsigned key_name_rank(struct text name)
{
    static const char *const sure[] = {"key", "id", "_id"};
    static const char *const likely[] = {"word", "token", "name", "sku",
                                         "uuid", "term",  "item", "user"};
    if (is_one_of(name, sure, COUNT_OF(sure)))
        return 2;
    struct text last = name.length > 3 ? (struct text){name.data + name.length - 3, 3} : name;
    return is_one_of(name, likely, COUNT_OF(likely)) || text_equals_nocase(last, TEXT("_id")) ||
           text_equals_nocase(last, TEXT(" id")) || text_ends_with(name, TEXT("Id"));
}

bool is_vector_name(struct text name)
{
    static const char *const names[] = {"vector", "vectors",  "embedding", "embeddings",
                                        "values", "features", "emb",       "vec"};
    return is_one_of(name, names, COUNT_OF(names));
}

static bool refuse_number(struct importer *importer, struct text text)
{
    size_t place = importer->count + 1;
    if (text.length == 0)
        return importer_fail(importer, "value %zu is empty%s", place, importer_hint(importer));
    if (text_equals(text, TEXT("...")))
        return importer_fail(importer, "the vector has '...', so it was saved abbreviated; save "
                                       "it whole, as array.tolist() gives it");
    if (number_is_valid(text))
        return importer_fail(importer,
                             "value %zu is '%.*s', but the decimal mark here is '%c'; use one "
                             "mark and none between thousands, or give --decimal",
                             place, SHOWN(text), importer->decimal ? importer->decimal : '.');
    if (number_begins(text) && has(text, ',') && has(text, '.'))
        return importer_fail(importer,
                             "value %zu is '%.*s'; save numbers without marks between "
                             "thousands",
                             place, SHOWN(text));
    return importer_fail(importer, "value %zu is '%.*s', which is not a number%s", place,
                         SHOWN(text), importer_hint(importer));
}

static bool add_number(struct importer *importer, struct text text, char mark)
{
    if (importer->count == PACK_WIDTH_MAX)
        return importer_fail(importer, "a vector has at most %d values", PACK_WIDTH_MAX);
    if (!number_parse(text, mark, importer->precision, &importer->values[importer->count]))
        return refuse_number(importer, text);
    if (importer->rows < SAMPLE_LINES)
        doubts_see_number(importer, text);
    importer->count++;
    return true;
}

bool importer_add_number(struct importer *importer, struct text text)
{
    if (!importer->decimal && (has(text, '.') || has(text, ',')))
        importer->decimal = has(text, '.') ? '.' : ',';
    return add_number(importer, text, importer->decimal);
}

static bool take_brackets(struct text *text)
{
    static const char *const pairs[] = {"[]", "{}", "()"};
    for (size_t i = 0; i < COUNT_OF(pairs) && text->length >= 2; i++) {
        if (text->data[0] == pairs[i][0] && text->data[text->length - 1] == pairs[i][1]) {
            *text = text_trim((struct text){text->data + 1, text->length - 2});
            return true;
        }
    }
    return false;
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\n';
}

/* Takes the next part off a trimmed text. A separator of ' ' stands for any run of blanks. */
static bool next_part(struct text *rest, char separator, struct text *part)
{
    if (separator != ' ') {
        if (!text_split(rest, separator, part))
            return false;
        *part = text_trim(*part);
        return true;
    }
    size_t length = 0;
    while (length < rest->length && !is_blank(rest->data[length]))
        length++;
    *part = (struct text){rest->data, length};
    *rest = text_trim((struct text){rest->data + length, rest->length - length});
    return length > 0;
}

size_t vector_length(struct text cell)
{
    bool bracketed = false;
    while (take_brackets(&cell))
        bracketed = true;
    char separator = (char)(bracketed && has(cell, ';') ? ';' : has(cell, ',') ? ',' : ' ');
    size_t count = 0, numbers = 0;
    for (struct text part; next_part(&cell, separator, &part); count++)
        numbers += bracketed ? number_begins(part) : number_is_valid(part);
    /* One damaged number does not make text of it. */
    return (bracketed ? numbers > 0 : numbers > 1 && numbers + 1 >= count) ? count : 0;
}

/* As in "0,5, 1,25", which is two numbers or four. */
static bool has_two_kinds_of_comma(struct text text)
{
    bool seen[2] = {false, false};
    for (size_t i = 0; i + 1 < text.length; i++)
        if (text.data[i] == ',')
            seen[is_blank(text.data[i + 1])] = true;
    return seen[0] && seen[1];
}

bool importer_add_vector(struct importer *importer, struct text text)
{
    text = text_trim(text);
    while (take_brackets(&text))
        continue;
    if (text.length == 0)
        return importer_fail(importer, "the vector is empty");
    char mark = importer->options->decimal, separator = ' ';
    if (has(text, ';')) {
        separator = ';';
        mark = (char)(has(text, ',') && mark != '.' ? ',' : '.');
    } else if (mark != ',') {
        if (!mark && importer->decimal != '.' && !has(text, '.') && has_two_kinds_of_comma(text))
            return importer_fail(importer,
                                 "the commas in '%.*s' may be decimal marks; say which with "
                                 "--decimal comma or --decimal point",
                                 SHOWN(text));
        separator = has(text, ',') ? ',' : ' ';
        mark = '.';
    }
    for (struct text part; next_part(&text, separator, &part);) {
        part.length -= mark == ',' && text_ends_with(part, TEXT(","));
        if (!add_number(importer, part, mark))
            return false;
    }
    return true;
}

static bool check_width(struct importer *importer)
{
    if (importer->width == 0) {
        importer->width = importer->count;
        importer->width_line = importer->line;
    }
    if (importer->count == importer->width)
        return true;
    char source[48] = "--width is";
    if (importer->width_line)
        snprintf(source, sizeof source, "line %" PRIu64 " gives", importer->width_line);
    return importer_fail(importer, "the row has %zu value%s, but %s %" PRIu64 "%s", importer->count,
                         importer->count == 1 ? "" : "s", source, importer->width,
                         importer_hint(importer));
}

bool importer_end_row(struct importer *importer, struct text key)
{
    const uint64_t *key_line = &importer->line;
    if (!check_width(importer) ||
        (importer->keys && !key_list_next(importer->keys, &key, &key_line, importer->err)))
        return false;
    struct pack_batch batch = {.count = 1,
                               .keys = &key,
                               .vectors = importer->values,
                               .dtype = importer->parsed_as,
                               .width = importer->count,
                               .lines = &importer->line};
    importer->count = 0;
    importer->rows++;
    return doubts_see_row(importer, key, key_line ? *key_line : 0) &&
           importer->options->take(importer->options->context, &batch, importer->err);
}
