/* The JSON body of a row request: one look-up, or {"lookups": [...]}. */
#ifndef SERVER_TABLES_LOOKUP_JSON_H
#define SERVER_TABLES_LOOKUP_JSON_H

#include "server/tables/lookup_spec.h"
#include "server/tables/offload.h"

/* Starts parsing a copy. The work fails with ERROR_INVALID, or with ERROR_LIMIT for too many
 * look-ups or items. The caller closes the result; on failure returns NULL and fills err. */
struct offload *lookup_json_start(struct node *node, struct wake wake, struct text json,
                                  bool is_many, struct error *err);

/* These read the bytes that the work gave. The fields borrow from them. */
size_t lookup_json_count(struct span parsed);
struct lookup_fields lookup_json_fields(struct span parsed, size_t which);

#endif
