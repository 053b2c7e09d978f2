/* What a client asks of one table. Everything here is borrowed. No I/O. Any thread. */
#ifndef SERVER_TABLES_LOOKUP_SPEC_H
#define SERVER_TABLES_LOOKUP_SPEC_H

#include "server/tables/key_search.h"

#define LOOKUPS_MAX 256 /* In one request. */
#define LOOKUP_NAME_MAX 256

enum lookup_field {
    /* Texts. */
    FIELD_NAME,
    FIELD_PATH,
    FIELD_TENSOR,
    FIELD_DTYPE,
    FIELD_POOL,
    FIELD_MISSING,
    /* Lists. */
    FIELD_IDS,     /* Of uint64_t. */
    FIELD_KEYS,    /* In either form of a key_list. */
    FIELD_OFFSETS, /* Of uint64_t. */
    FIELD_WEIGHTS, /* Of float. */
    FIELD_COUNT
};

extern const char *const lookup_field_names[FIELD_COUNT];

/* A look-up as it came, from a URL or a body, and not yet checked. */
struct lookup_fields {
    struct lookup_value {
        const void *data; /* NULL if it was not given. */
        size_t count;     /* Of bytes, or of a list's items. */
    } values[FIELD_COUNT];
    bool keys_are_numbers;
};

enum pooling {
    POOLING_NONE,
    POOLING_SUM,
    POOLING_MEAN
};

struct lookup_spec {
    struct text name, path, tensor; /* Each may be absent. */
    size_t count;                   /* Of ids or keys. */
    const uint64_t *ids;            /* NULL if it is by key. */
    struct key_list keys;
    bool zero_missing;
    const struct dtype *dtype; /* NULL if none was asked for. */

    enum pooling pooling;
    const uint64_t *offsets; /* Where each bag starts. They begin at 0 and never fall. */
    size_t bag_count;
    const float *weights; /* One for each id or key; or NULL. */
};

/* Fails with ERROR_INVALID if a value is wrong, or does not go with the others. */
bool lookup_spec_make(const struct lookup_fields *fields, struct lookup_spec *spec,
                      struct error *err);
/* "sum", "mean", or "" for none. */
struct text pooling_name(enum pooling pooling);

/* A decimal number that is finite as a float. */
bool lookup_parse_weight(struct text text, float *weight);
/* Fails with ERROR_LIMIT, for a list that is longer than --max-ids allows. */
bool lookup_list_too_long(enum lookup_field field, uint64_t limit, struct error *err);

#endif
