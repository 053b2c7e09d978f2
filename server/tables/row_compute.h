/* Converts or pools the rows of a look-up, a wave at a time, so that rows in their stored form take
 * bounded memory. A large wave goes to a compute thread. Used on one loop. */
#ifndef SERVER_TABLES_ROW_COMPUTE_H
#define SERVER_TABLES_ROW_COMPUTE_H

#include "server/tables/lookup_spec.h"
#include "server/tables/offload.h"

struct row_compute;

struct row_conversion {
    const struct dtype *from, *to;
    size_t row_size; /* As stored; not 0. */
};

/* Borrows the spec, which has at least one id or key. The result goes to `into`, which starts
 * zeroed if it pools, and whose owner is retained. On failure returns NULL and fills err. */
struct row_compute *row_compute_open(struct node *node, struct wake wake,
                                     const struct lookup_spec *spec,
                                     const struct row_conversion *conversion, uint8_t *into,
                                     struct ref *owner, struct error *err);

/* Where the next wave's rows go. Lowers *count to what there is room for. */
uint8_t *row_compute_room(struct row_compute *compute, size_t *count);
/* Starts on the rows that were put there. */
bool row_compute_feed(struct row_compute *compute, size_t count, struct error *err);
/* FLOW_END once the last wave is done and the room is free, or FLOW_WAIT until woken. */
enum flow row_compute_poll(struct row_compute *compute, struct error *err);

/* At any time. Accepts NULL. */
void row_compute_close(struct row_compute *compute);

#endif
