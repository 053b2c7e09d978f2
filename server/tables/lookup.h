/* One look-up in one table, all from one version of its file:
 *
 *     find the tensor -> plan -> resolve keys to rows -> read, and convert or pool
 *
 * Its owner takes it through those steps in order, and between them decides about the reply. Used
 * on one loop. */
#ifndef SERVER_TABLES_LOOKUP_H
#define SERVER_TABLES_LOOKUP_H

#include "server/tables/model.h"
#include "server/tables/row_compute.h"
#include "shard/format/encode.h"

/* Lives inside its owner, who sets the first two, zeroes the rest, and ends with lookup_close(). */
struct lookup {
    struct lookup_spec spec;
    struct model *model; /* Borrowed. Look-ups may share one where model_can_share() says so. */

    struct located_tensor found; /* After finding. */
    struct array_layout result;  /* After planning; it has no name or offset. */
    uint64_t read_size;          /* After planning: of the rows as they are stored. */
    size_t missing_count;        /* After resolving. */
    enum tier tier;              /* The farthest so far. */

    /* The rest is private. */
    struct row_table table;
    struct key_index index;
    struct key_search *search;
    struct span memory;       /* Holds these two, for a look-up by key: */
    uint64_t *rows, *present; /* each key's row, and room for those that are not missing. */
    size_t read_count;        /* Rows before the wave under way. */
    size_t wave_count, present_count;
    uint8_t *into, *wave;
    struct gather *gather;
    struct row_compute *compute;
};

/* The steps that return a flow give FLOW_END, FLOW_WAIT until woken, or FLOW_ERROR. They may be
 * repeated after either of the first two. */

/* Fails as model_find() does. */
enum flow lookup_find(struct lookup *lookup, struct error *err);
/* After finding: the names of the type that it converts to, and of its pooling; or empty texts. */
void lookup_form(const struct lookup *lookup, struct text *dtype, struct text *pooling);
/* Fails with ERROR_INVALID if the table cannot give what is asked, or with ERROR_DAMAGED. A size
 * that would overflow becomes UINT64_MAX: the owner must limit both before it goes on. */
bool lookup_plan(struct lookup *lookup, struct error *err);
/* Fails as key_search_poll() does, or with ERROR_NOT_FOUND for a key that must not be missing. */
enum flow lookup_resolve(struct lookup *lookup, struct error *err);
/* Writes the positions of the missing keys as I64. */
void lookup_write_missing(const struct lookup *lookup, uint8_t *into);
/* The result will be written to `into`, which `owner` holds and the caller keeps until closing. */
bool lookup_start_reading(struct lookup *lookup, uint8_t *into, struct ref *owner,
                          struct error *err);
/* Fails as gather_poll() does. */
enum flow lookup_read(struct lookup *lookup, struct error *err);

/* At any time, and before its model. It can then start again. */
void lookup_close(struct lookup *lookup);

#endif
