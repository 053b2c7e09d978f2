/* Keeps the row cache warm across a restart and across a change of version. It saves which rows are
 * hot and loads them again, in the background. All of it is a best effort: a failure is logged, and
 * costs only misses. docs/caching.md has the rules. */
#ifndef SERVER_HOT_HOT_ROWS_H
#define SERVER_HOT_HOT_ROWS_H

#include <jansson.h>

#include "server/node.h"

struct document;

/* Borrows the node, whose cache must be open. The caller owns the result; on failure returns NULL
 * and fills err. */
struct hot_rows *hot_rows_open(struct node *node, struct error *err);
/* Begins to load what was saved, once the node is ready. */
bool hot_rows_start(struct hot_rows *hot, struct error *err);
/* Saves. Call it once node->stopping is set and operations and jobs have ended, and before the
 * compute pool and the cache close. Blocks. Accepts NULL. */
void hot_rows_close(struct hot_rows *hot);

/* Has every member load, from the files of one release or job, the rows that it has hot in those of
 * another. Blocks for about hot_rows_wait at most; for any thread but a loop's. Returns {"rows",
 * "complete"} for the caller to own, or NULL if that wait is 0 or memory runs out. */
json_t *hot_rows_carry(struct node *node, const struct document *from, const struct document *to);

#endif
