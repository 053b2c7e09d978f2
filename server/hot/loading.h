/* Blocking reads into the row cache, at background priority, within a time and a size. For one
 * thread that is not a loop's. */
#ifndef SERVER_HOT_LOADING_H
#define SERVER_HOT_LOADING_H

#include "base/metrics.h"
#include "cache/gather.h"
#include "server/rollout/warm/errand.h"
#include "server/tables/header.h"
#include "server/tables/key_search.h"

/* Rows in one read, so that a request never queues behind many. */
#define LOADING_BATCH 512

struct loading {
    const struct workplace *place;
    uint64_t deadline;    /* By clock_ms(). Waits then fail with ERROR_TIMEOUT. */
    uint64_t room;        /* Bytes of the row cache that it may still take. */
    enum metric metric;   /* Counts its rows. */
    uint64_t rows;        /* Loaded so far. */
    struct error failure; /* The first that was noted. */
};

/* Whether it is out of time or room, or the node is stopping. */
bool loading_is_over(const struct loading *loading);
void loading_note(struct loading *loading, const struct error *failure);

/* Up to LOADING_BATCH rows of one table. */
struct loading_rows {
    struct version *version;
    struct row_table table;
    size_t count;
    uint64_t ids[LOADING_BATCH];
};

/* Loads them, as far as there is room, and counts them. */
bool loading_add(struct loading *loading, const struct loading_rows *rows, struct error *err);
/* Puts, in the place of each id of the former version's table, the row that its key has in the
 * table of rows->version, or ROW_MISSING. What this reads of the new index is loaded too. */
bool loading_follow_keys(struct loading *loading, struct version *former,
                         const struct key_index *former_index, const struct key_index *index,
                         struct loading_rows *rows, struct error *err);

/* A file's parsed header. Starts zeroed, and ends with loading_close_file(), after failure too. */
struct loading_file {
    struct errand errand;
    const struct loading *loading;
    struct object *frozen;
    struct version *named;
    struct header *header;
};

/* Opens that very version. */
bool loading_open_frozen(struct loading_file *file, const struct loading *loading,
                         struct version *version, struct error *err);
/* Opens the one that its name now stands for. */
bool loading_open_current(struct loading_file *file, const struct loading *loading,
                          struct version *version, struct error *err);
void loading_close_file(struct loading_file *file);

#endif
