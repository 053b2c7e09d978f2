/* The three ways to write a list of row ids. A malformed list is ERROR_INVALID, and one of more
 * than `limit` ids is ERROR_LIMIT. */
#ifndef SERVER_TABLES_ROW_IDS_H
#define SERVER_TABLES_ROW_IDS_H

#include "server/http/request.h"
#include "server/tables/offload.h"

struct row_ids {
    const uint64_t *ids;
    size_t count;
};

/* These two put the result in the request's memory. */

/* Decimal numbers with commas between. */
bool row_ids_from_list(struct request *request, struct text list, uint64_t limit,
                       struct row_ids *out, struct error *err);
/* The request's body, as little-endian 64-bit numbers. */
bool row_ids_from_binary(struct request *request, uint64_t limit, struct row_ids *out,
                         struct error *err);

/* Starts parsing a copy of {"ids": [...]} into an array of uint64_t. The caller closes the result;
 * on failure returns NULL and fills err. */
struct offload *row_ids_from_json(struct node *node, struct wake wake, struct text json,
                                  uint64_t limit, struct error *err);

#endif
