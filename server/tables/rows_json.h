/* Writes a reply of rows as JSON, on a compute thread if it is large. */
#ifndef SERVER_TABLES_ROWS_JSON_H
#define SERVER_TABLES_ROWS_JSON_H

#include "server/tables/offload.h"
#include "shard/format/encode.h"

/* Copies the one or two arrays, as encode_json() takes them, and retains their bytes. The work
 * fails as rows_too_large() does. The caller closes the result; on failure returns NULL. */
struct offload *rows_json_start(struct node *node, struct wake wake,
                                const struct array_layout *arrays, size_t count, struct span bytes,
                                struct error *err);

/* Fails with ERROR_LIMIT, saying that `what` would be over --max-reply-size. */
bool rows_too_large(const char *what, uint64_t limit, struct error *err);

#endif
