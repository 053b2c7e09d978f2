/* Reads keys and vectors from the files that people have: CSV, TSV, JSON Lines, word2vec or GloVe
 * text, and .npy. It streams in bounded memory, and does no I/O but through its callbacks, so it
 * works on memory as well. docs/pack.md has the rules. For one thread at a time. */
#ifndef SHARD_IMPORT_IMPORT_H
#define SHARD_IMPORT_IMPORT_H

#include "shard/keys/packer.h"

#define IMPORT_LINE_MAX (4 * MIB)

enum import_format {
    IMPORT_AUTO,
    IMPORT_CSV,
    IMPORT_TSV,
    IMPORT_JSONL,
    IMPORT_WORD2VEC,
    IMPORT_GLOVE,
    IMPORT_NPY,
};

enum import_header {
    HEADER_AUTO,
    HEADER_YES,
    HEADER_NO,
};

struct import_source {
    const char *name; /* Only its ending matters, and only for a key list. May be NULL. */
    /* Gives 1 to `capacity` bytes, or 0 at the end. With NULL, the source is `bytes`. */
    bool (*read)(void *context, void *into, size_t capacity, size_t *count, struct error *err);
    void *context;
    struct text bytes;
};

/* Zero works each one out from the input. Messages name them as `nearshard pack` does. */
struct import_options {
    enum import_format format;
    const char *encoding; /* As iconv names it. */
    uint64_t skip;        /* Lines. */
    enum import_header header;
    char delimiter, decimal;
    bool no_quotes, keep_spaces;
    const char *key_column;     /* A name, or a number from 1. */
    const char *vector_columns; /* The same, or FIRST:LAST. */
    uint64_t width;
    const struct import_source *keys; /* For an input that has only vectors. */
    bool keys_header;
    const struct dtype *dtype; /* Decimals come as F64 that round correctly to this; or to F32. */

    /* Takes the rows, which last for the call. Its failure is passed on. */
    bool (*take)(void *context, const struct pack_batch *batch, struct error *err);
    /* Hears of each line and column that is left out. May be NULL. May hold the input's text. */
    void (*note)(void *context, const char *message);
    void *context;
};

/* Fails with ERROR_INVALID, listing the names. */
bool import_format_by_name(struct text name, enum import_format *format, struct error *err);

/* Bad input fails with ERROR_INVALID or ERROR_LIMIT, and a message with the line and the cause.
 * Keys are not checked here: the packer does that. */
bool import_rows(const struct import_source *source, const struct import_options *options,
                 struct error *err);

#endif
