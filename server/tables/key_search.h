/* Reads a packed table's index, through the row cache: the rows that keys name, or the keys that
 * rows have. A long search takes turns with the loop's other work. Used on one loop. */
#ifndef SERVER_TABLES_KEY_SEARCH_H
#define SERVER_TABLES_KEY_SEARCH_H

#include "cache/cache.h"
#include "cache/gather.h"
#include "shard/keys/index.h"

#define ROW_MISSING UINT64_MAX

/* Borrowed keys, in one of two forms. */
struct key_list {
    size_t count;
    const uint64_t *numbers; /* Each stands for its decimal spelling. Or else NULL, and: */
    const char *texts;       /* What key_list_append() wrote. */
};

void key_list_append(struct buffer *texts, struct text key);
/* Takes the first key off a list that has one. The result may lie in `digits`. */
struct text key_list_take(struct key_list *list, char digits[static 20]);

struct key_search;

/* Both retain the version and copy the index, which is that version's. The lists must live until
 * closing. On failure they return NULL and fill err. */

/* Writes a row, or ROW_MISSING, for each key. */
struct key_search *key_search_rows(struct cache *cache, struct version *version,
                                   const struct key_index *index, struct key_list keys,
                                   uint64_t *rows, const struct read_options *options,
                                   struct error *err);
/* Appends a key for each row as key_list_append() does; an empty one for a row past the end. */
struct key_search *key_search_keys(struct cache *cache, struct version *version,
                                   const struct key_index *index, const uint64_t *rows,
                                   size_t count, struct buffer *texts,
                                   const struct read_options *options, struct error *err);

/* Before the first poll. Makes it read the index as gather_hot_rows() does. */
void key_search_mark_hot(struct key_search *search);

/* Before polling. The number of each block that is read will be appended, as a uint64_t. */
void key_search_list_blocks(struct key_search *search, struct buffer *numbers);

/* As their namesakes in cache/gather.h. A search can also fail with ERROR_DAMAGED. */
enum flow key_search_poll(struct key_search *search, struct error *err);
enum tier key_search_tier(const struct key_search *search);
void key_search_close(struct key_search *search);

#endif
