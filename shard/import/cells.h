/* Splits delimited text into records of cells, with quotes as in RFC 4180. Private to this folder.
 */
#ifndef SHARD_IMPORT_CELLS_H
#define SHARD_IMPORT_CELLS_H

#include "shard/import/lines.h"

#define CELLS_MAX (2 * PACK_WIDTH_MAX)

/* Set the first two members, and end with record_free(). */
struct record {
    const struct import_options *options;
    char delimiter;

    /* These last until the next record, or until the lines are read again. */
    uint64_t line; /* The first, if it has several. */
    struct text text;
    struct text *cells; /* Unquoted; or, if they had no quotes, trimmed. */
    size_t count;
    size_t filled; /* Without the empty cells at the end. At least 1. */

    size_t capacity;
    struct buffer unquoted;
};

/* Passes over records that are blank or have only empty cells. Never gives FLOW_WAIT. */
enum flow record_next(struct record *record, struct lines *lines, struct error *err);
void record_free(struct record *record);

/* The index of the column that `name` stands for: one of `count` names, of which there may be
 * none, or a number from 1. */
bool column_by_name(struct text name, const struct text *names, size_t count, size_t *column);

#endif
