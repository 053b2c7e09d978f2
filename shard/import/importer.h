/* What the readers of the formats share. Private to this folder. Whatever returns false or
 * FLOW_ERROR has filled importer->err. */
#ifndef SHARD_IMPORT_IMPORTER_H
#define SHARD_IMPORT_IMPORTER_H

#include <inttypes.h>

#include "shard/import/lines.h"
#include "shard/import/number.h"

/* How many lines at the start decide what the file's layout is. */
#define SAMPLE_LINES 100

/* For "%.*s": keeps a long cell from pushing the cause out of a message. */
#define SHOWN(text) shown_length(text), (text).data

#define SHOWN_MAX 60

struct key_list;

/* What the first SAMPLE_LINES rows showed. */
struct doubts {
    bool
        trusts_keys; /* Where the format leaves no doubt where they end, or how they are spelled. */
    uint64_t quoted, with_fraction, with_count; /* Keys. */
    char first_key[SHOWN_MAX];
    size_t first_length;
    uint64_t first_key_line;
    bool ends_in_total; /* Of all the rows so far. */

    uint64_t seems_split; /* A line whose values seem split at decimal commas; or 0. */
    bool is_not_split;
};

struct importer {
    const struct import_options *options;
    struct error *err;
    struct bytes bytes;
    struct lines lines;
    struct key_list *keys; /* Or NULL. */
    struct precision precision;
    const struct dtype *parsed_as;
    char decimal; /* 0 until a number shows it. */

    /* The row at hand. */
    uint64_t line;
    double *values;
    size_t count;

    uint64_t rows;
    uint64_t width, width_line; /* The line that set it, or 0 if an option did. */
    struct doubts doubts;
};

bool import_delimited(struct importer *importer, char delimiter);
bool import_words(struct importer *importer);
bool import_json_lines(struct importer *importer);
bool import_npy(struct importer *importer);

/* How strongly the sample suggests that form: about how many numbers it would then hold.
 * The first fails only for want of memory. */
bool delimited_score(struct importer *importer, struct lines sample, char delimiter,
                     uint64_t *score);
uint64_t words_score(struct lines sample);

int shown_length(struct text text);
/* ERROR_INVALID, with the row's line in front. Returns false. */
bool importer_fail(struct importer *importer, const char *format, ...) PRINTF_LIKE(2, 3);
void importer_note(struct importer *importer, const char *format, ...) PRINTF_LIKE(2, 3);
/* What to add to a message about a row that may instead be a title or a header. */
const char *importer_hint(const struct importer *importer);

/* Both append to the row. A vector is numbers with commas or spaces between, perhaps in brackets.
 */
bool importer_add_number(struct importer *importer, struct text text);
bool importer_add_vector(struct importer *importer, struct text text);
/* Hands the row on, and starts another. With a key list, the key comes from that. */
bool importer_end_row(struct importer *importer, struct text key);

/* Each number before it joins the row, each row once it is counted, and the input's end. */
void doubts_see_number(struct importer *importer, struct text text);
bool doubts_see_row(struct importer *importer, struct text key, uint64_t line);
bool doubts_end(struct importer *importer);

/* How many numbers a cell seems to hold as a vector; 0 if it is none. */
size_t vector_length(struct text cell);
/* Whether a cell stands for a value that is absent, as "n/a" does. */
bool is_absent_value(struct text cell);
/* How surely a column or a field of this name holds the keys: from 0, for not at all, to 2. */
unsigned key_name_rank(struct text name);
bool is_vector_name(struct text name);

/* The keys for an input that has none. Opening returns NULL on failure. Closing accepts NULL. */
struct key_list *key_list_open(const struct import_options *options, struct error *err);
void key_list_close(struct key_list *list);
/* The key of the next row, which lasts until the next call; and its line, or NULL in a .npy. */
bool key_list_next(struct key_list *list, struct text *key, const uint64_t **line,
                   struct error *err);
/* Fails if keys are left over. */
bool key_list_end(struct key_list *list, struct error *err);

/* Reads a .npy file's header, and leaves `bytes` at the array. The caller frees the result. */
bool npy_is_next(struct text start);
struct tensor_file *npy_read_header(struct bytes *bytes, struct error *err);

#endif
