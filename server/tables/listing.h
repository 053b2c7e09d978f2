/* The JSON that lists a model's tensors. */
#ifndef SERVER_TABLES_LISTING_H
#define SERVER_TABLES_LISTING_H

#include "server/tables/model.h"
#include "server/tables/offload.h"

#define LISTING_SIZE_MAX (256 * MIB)

/* Both are for a model of which all is open. */

/* Differs whenever one of the model's files does. */
struct key listing_key(const struct model *model);
/* Starts writing the listing, and wakes as the model does. The model may be closed first. The
 * caller closes the result; on failure returns NULL and fills err. */
struct offload *listing_start(const struct model *model, struct error *err);

#endif
