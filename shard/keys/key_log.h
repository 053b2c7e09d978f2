/* The keys of a table that is being packed, in the order of its rows, in a working file. Private
 * to this folder. Fails as a spool does. */
#ifndef SHARD_KEYS_KEY_LOG_H
#define SHARD_KEYS_KEY_LOG_H

#include "base/text.h"
#include "shard/keys/spool.h"

struct key_log {
    struct spool *spool;
    /* Of the keys so far. */
    uint64_t count, text_size;
    uint64_t digest;
    uint64_t entry_bytes,
        entry_squares; /* The sum of their entries' sizes, and of their squares. */
};

/* `place` is the line or the row that the key came from. */
bool key_log_append(struct key_log *log, struct text key, uint64_t place, struct error *err);
/* A reader of what has been appended. The caller frees it, also on failure. */
bool key_log_read(const struct key_log *log, struct spool_reader *reader, struct error *err);
/* The key lasts until the next call. */
bool key_log_next(struct spool_reader *reader, struct text *key, uint64_t *place,
                  struct error *err);
/* Starts again. A reader may go on, to append some of what it reads. */
bool key_log_rewind(struct key_log *log, struct error *err);

#endif
