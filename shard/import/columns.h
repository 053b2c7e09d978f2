/* Works out, from a sample of delimited text, where the rows start and what each column is for.
 * Private to this folder. */
#ifndef SHARD_IMPORT_COLUMNS_H
#define SHARD_IMPORT_COLUMNS_H

#include "shard/import/cells.h"
#include "shard/import/importer.h"

#define NO_COLUMN SIZE_MAX

/* What the sample's rows hold in a column. */
struct column {
    uint16_t numbers, fractions; /* The second are those of the first that are not integers. */
    uint16_t points, commas, clear_commas; /* A clear one cannot be a mark between thousands. */
    uint16_t vectors, absent, texts;
    bool is_value;
};

/* Start from {0}, and end with layout_free(). */
struct layout {
    size_t count;         /* Of columns. */
    uint64_t count_line;  /* One that has that many. */
    uint64_t first_line;  /* Records before it are titles, or the header. */
    uint64_t header_line; /* Or 0. */
    struct record header; /* Its text is in `header_text`. */
    struct buffer header_text;

    struct column *columns;
    size_t key;     /* NO_COLUMN with a key list. */
    size_t vector;  /* The column that holds all the values; or NO_COLUMN. */
    size_t *values; /* The columns that are `is_value`, in the order of the vector. */
    size_t value_count;
};

/* Finds the first five, and fills `columns`. With no rows in the sample, `count` stays 0. */
bool layout_survey(struct layout *layout, struct importer *importer, struct record *record,
                   struct lines sample);
/* Finds the rest, and the decimal mark. */
bool layout_assign(struct layout *layout, struct importer *importer, char delimiter);
void layout_free(struct layout *layout);

static inline bool layout_fits(const struct layout *layout, const struct record *record)
{
    return record->count >= layout->count && record->filled <= layout->count;
}

#endif
