/* Lists of row ids. What could be read in two ways is refused, as it would warm the wrong rows. */
#include <ctype.h>
#include <endian.h>
#include <math.h>

#include "shard/format/tensor_file.h"
#include "tools/command/list_file.h"

static bool append_id(json_t *ids, uint64_t id, struct error *err)
{
    if (id > INT64_MAX)
        return error_set(err, ERROR_INVALID, "an id is negative or beyond any table");
    return json_array_append_new(ids, json_integer((json_int_t)id)) == 0 || error_no_memory(err);
}

static bool is_zeros(struct text text)
{
    while (text_skip(&text, TEXT("0"))) {
    }
    return text.length == 0;
}

/* Takes 12, 12.0 and numpy.savetxt's 1.200000000000000000e+01. Not 1.000, which may be a thousand,
 * nor a spreadsheet's 1.23457E+11, which has lost digits. */
static bool parse_whole_number(struct text text, uint64_t *id)
{
    struct text whole;
    struct text fraction;
    text_split(&text, '.', &whole);
    if (!text_to_u64(whole, id))
        return false;
    if (!text.data)
        return true;
    text_split(&text, memchr(text.data, 'E', text.length) ? 'E' : 'e', &fraction);
    if (!text.data)
        return fraction.length != 3 && is_zeros(fraction);
    uint64_t exponent;
    text_skip(&text, TEXT("+"));
    if (!text_to_u64(text, &exponent) || exponent >= fraction.length || exponent > 15 || *id > 9)
        return false;
    for (; exponent > 0; exponent--, fraction.data++, fraction.length--) {
        if (!isdigit((unsigned char)fraction.data[0]))
            return false;
        *id = *id * 10 + (uint64_t)(fraction.data[0] - '0');
    }
    return is_zeros(fraction);
}

static bool next_word(struct text *rest, struct text *word)
{
    static const char separators[] = " \t,;\"'";
    while (rest->length > 0 && strchr(separators, rest->data[0]))
        *rest = (struct text){rest->data + 1, rest->length - 1};
    *word = (struct text){rest->data, 0};
    while (word->length < rest->length && !strchr(separators, rest->data[word->length]))
        word->length++;
    *rest = (struct text){rest->data + word->length, rest->length - word->length};
    return word->length > 0;
}

static bool add_words(json_t *ids, struct text line, struct error *err)
{
    uint64_t id = 0;
    for (struct text word; next_word(&line, &word);) {
        if (!parse_whole_number(word, &id))
            return error_set(
                err, ERROR_INVALID,
                "'%.*s' is not a row id; give one column of whole numbers from 0, in digits alone",
                (int)min_u64(word.length, 40), word.data);
        if (!append_id(ids, id, err))
            return false;
    }
    return true;
}

/* Such as "id" or "row_id". */
static bool is_column_name(struct text line)
{
    struct text word;
    if (!next_word(&line, &word))
        return false;
    for (size_t i = 0; i < word.length; i++)
        if (!isalpha((unsigned char)word.data[i]) && word.data[i] != '_')
            return false;
    return !next_word(&line, &word);
}

/* Such as "id,count". */
static bool names_columns(struct text line)
{
    struct text first, second;
    return next_word(&line, &first) && is_column_name(first) && !text_skip(&line, TEXT(" ")) &&
           next_word(&line, &second) && is_column_name(second);
}

static bool add_lines(json_t *ids, struct text rest, struct error *err)
{
    size_t lines = 0;
    size_t crowded = 0; /* The first line with several ids. */
    struct text line;
    for (size_t number = 0; list_file_next_line(&rest, &line, &number);) {
        if (number == 1 && line.length <= strlen("sep=,") && text_skip(&line, TEXT("sep=")))
            continue; /* For Excel. */
        if (lines == 0 && names_columns(line))
            return error_set(err, ERROR_INVALID,
                             "line %zu names several columns; save the one with the ids alone",
                             number);
        size_t before = json_array_size(ids);
        if (!(lines == 0 && is_column_name(line)) && !add_words(ids, line, err))
            return error_wrap(err, "line %zu", number);
        lines += json_array_size(ids) > before || is_column_name(line);
        if (crowded == 0 && json_array_size(ids) > before + 1)
            crowded = number;
        if (crowded && lines > 1)
            return error_set(err, ERROR_INVALID,
                             "line %zu has several numbers, which may be columns or thousands; "
                             "write one id a line, or all on one line",
                             crowded);
    }
    return true;
}

/* Also 12.0, as pandas writes a column with gaps, where a double holds it exactly. */
static bool id_from_json(const json_t *item, uint64_t *id)
{
    if (json_is_string(item))
        return text_to_u64(text_of(json_string_value(item)), id);
    double real = json_real_value(item);
    bool is_whole = json_is_real(item) && real >= 0 && real < 0x1p53 && real == floor(real);
    *id = is_whole ? (uint64_t)real : (uint64_t)json_integer_value(item);
    return is_whole || json_is_integer(item);
}

static bool add_json(json_t *ids, struct text text, struct error *err)
{
    json_t *value = list_file_parse_json(text, err);
    const json_t *list = json_is_object(value) ? json_object_get(value, "ids") : value;
    bool ok = value && (json_is_array(list) ||
                        error_set(err, ERROR_INVALID, "write [1, 2] or {\"ids\": [1, 2]}"));
    for (size_t i = 0; ok && i < json_array_size(list); i++) {
        uint64_t id = 0;
        ok = id_from_json(json_array_get(list, i), &id) ||
             error_set(err, ERROR_INVALID, "it is not a whole number");
        ok = (ok && append_id(ids, id, err)) || error_wrap(err, "item %zu", i + 1);
    }
    json_decref(value);
    return ok;
}

static bool add_array(json_t *ids, const struct tensor *array, struct text file, struct error *err)
{
    enum dtype_kind kind = array->dtype->kind;
    if (array->rank != 1 || (kind != DTYPE_SIGNED && kind != DTYPE_UNSIGNED))
        return error_set(err, ERROR_INVALID, "save the ids as integers in one dimension");
    size_t width = array->dtype->block_bytes;
    for (uint64_t i = 0; i < array->shape[0]; i++) {
        uint64_t id = 0;
        memcpy(&id, file.data + array->offset + i * width, width);
        id = le64toh(id);
        bool is_negative = kind == DTYPE_SIGNED && id >> (8 * width - 1);
        if (!append_id(ids, is_negative ? UINT64_MAX : id, err))
            return error_wrap(err, "item %zu", (size_t)i + 1);
    }
    return true;
}

static bool add_npy(json_t *ids, struct text file, struct error *err)
{
    struct tensor_file *parsed = NULL;
    uint64_t needed;
    bool ok = tensor_file_parse(TEXT("ids.npy"), file, file.length, &parsed, &needed, err) ==
                  PARSE_DONE &&
              add_array(ids, &parsed->tensors[0], file, err);
    tensor_file_free(parsed);
    return ok;
}

static bool is_npy(struct text file)
{
    return text_skip(&file, TEXT("\x93NUMPY"));
}

json_t *ids_parse(struct text text, struct error *err)
{
    json_t *ids = json_array();
    struct text start = text_trim(text);
    bool is_json = text_skip(&start, TEXT("[")) || text_skip(&start, TEXT("{"));
    bool ok = !ids           ? error_no_memory(err)
              : is_npy(text) ? add_npy(ids, text, err)
              : is_json      ? add_json(ids, text, err)
                             : add_lines(ids, text, err);
    if (ok && (json_array_size(ids) > 0 || error_set(err, ERROR_INVALID, "it holds no ids")))
        return ids;
    json_decref(ids);
    return NULL;
}

json_t *ids_read(const char *path, struct error *err)
{
    struct buffer bytes = {0};
    json_t *ids = NULL;
    if (list_file_read(path, &bytes, err)) {
        if (is_npy(buffer_text(&bytes)) || list_file_decode(&bytes, err))
            ids = ids_parse(buffer_text(&bytes), err);
        if (!ids)
            error_wrap(err, "%s", path);
    }
    buffer_free(&bytes);
    return ids;
}
