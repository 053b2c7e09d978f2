/* Look-ups as a caller builds them up, and as they go to a node. No I/O. For one thread at a time;
 * what only reads may run on several. Wrong arguments fail with ERROR_INVALID and change nothing.
 */
#ifndef SHARD_CLIENT_REQUEST_H
#define SHARD_CLIENT_REQUEST_H

#include "base/buffer.h"
#include "base/error.h"

#define CLIENT_LOOKUPS_MAX 256
#define CLIENT_IDS_MAX 16777216 /* The most that a node can be set to take. */

enum client_option {
    CLIENT_TENSOR,
    CLIENT_DTYPE,
    CLIENT_POOL,
    CLIENT_MISSING,
    CLIENT_OPTION_COUNT
};

enum client_selector {
    SELECT_NOTHING,
    SELECT_IDS,
    SELECT_INTEGER_KEYS,
    SELECT_TEXT_KEYS,
};

/* Starts zeroed, and ends with client_lookup_free(). */
struct client_lookup {
    struct buffer path; /* Decoded, from the origin's name on. */
    char *options[CLIENT_OPTION_COUNT];
    enum client_selector selector;
    size_t count;
    struct buffer selection; /* Numbers, or else a JSON array. */
    struct buffer bags;      /* Members of a JSON object, each after a comma. */
    size_t bag_count;
};

/* These copy what they are given. */
bool client_lookup_set(struct client_lookup *lookup, const char *option, const char *value,
                       struct error *err);
bool client_lookup_numbers(struct client_lookup *lookup, enum client_selector selector,
                           const uint64_t *numbers, size_t count, struct error *err);
/* Without `lengths` the keys end in NUL. */
bool client_lookup_keys(struct client_lookup *lookup, const char *const *keys,
                        const size_t *lengths, size_t count, struct error *err);
/* After the ids or keys. `weights` is NULL, or has one for each of those. */
bool client_lookup_bags(struct client_lookup *lookup, const uint64_t *offsets, size_t count,
                        const float *weights, struct error *err);
void client_lookup_free(struct client_lookup *lookup);

/* Whether the reply will list the keys that the table lacks. */
bool client_lookup_lists_missing(const struct client_lookup *lookup);

enum reply_form {
    REPLY_RAW,
    REPLY_ONE_TABLE, /* A safetensors file, with the rows and "missing". */
    REPLY_TABLES,    /* One with each look-up's rows under its number, and "NUMBER.missing". */
    REPLY_SHAPE,     /* Only the headers count. */
};

/* Starts zeroed, and ends with client_message_free(), after a failure too. */
struct client_message {
    struct buffer target; /* The path and the query. */
    struct text body;     /* Absent for a GET. May borrow from a look-up. */
    const char *type;     /* A Content-Type line, or NULL. */
    enum reply_form form;
    struct buffer json;
};

/* Several look-ups must be of one origin or release. */
bool client_message_for_rows(struct client_message *message,
                             const struct client_lookup *const *lookups, size_t count,
                             struct error *err);
bool client_message_for_shape(struct client_message *message, const struct client_lookup *lookup,
                              struct error *err);
void client_message_free(struct client_message *message);

#endif
