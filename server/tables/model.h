/* The tensors under one path: a single file, or an index or split GGUF with its shards. Shards are
 * opened as they are needed. Used on one loop. */
#ifndef SERVER_TABLES_MODEL_H
#define SERVER_TABLES_MODEL_H

#include "server/tables/header.h"
#include "shard/keys/index.h"

/* How many shards' headers one request fetches at a time. */
#define MODEL_SHARDS_AT_ONCE 16

/* Lives inside its owner, who sets the first three, zeroes the rest, and ends with model_close().
 */
struct model {
    struct node *node;
    struct target target;
    struct resolve_options options; /* Its texts are borrowed. */

    struct header *head;
    struct header **shards; /* One for each of the head's shards; NULL until opened. */
    size_t shard_count;
    size_t scanned; /* Shards, from the first, that a search or listing is done with. */
};

/* Both are borrowed until the model is closed. */
struct located_tensor {
    const struct header *holder;
    const struct tensor *tensor;
};

/* These two return FLOW_END, FLOW_WAIT until woken, or FLOW_ERROR as header_poll() does. After
 * FLOW_WAIT, repeat the same call. */

/* Fails with ERROR_NOT_FOUND if no tensor has that name. If the name is absent, takes the only
 * tensor, or else a single file's only tensor of several dimensions, or fails with ERROR_INVALID.
 */
enum flow model_find(struct model *model, struct text name, struct located_tensor *out,
                     struct error *err);
/* Opens the head and every shard. */
enum flow model_open_all(struct model *model, struct error *err);

/* Whether several calls of model_find(), with different names, may be under way on one model. */
bool model_can_share(struct text path);
struct read_options model_read_options(const struct model *model, enum priority priority);
/* Fails with ERROR_INVALID unless the tensor is the vectors of a packed table, and as
 * key_index_open() does. */
bool model_key_index(const struct located_tensor *found, struct key_index *index,
                     struct error *err);

/* For the ETag of a reply from several files: makes the key depend on these bytes too. */
void table_key_mix(struct key *key, const void *bytes, size_t length);

/* At any time. The model can then be used again, and finds the versions that are current then. */
void model_close(struct model *model);

#endif
