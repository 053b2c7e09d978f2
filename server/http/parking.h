/* Output that a client is slow to take. A few bytes of it could keep a whole block in RAM, so
 * cached bytes are let go of, and read again once the socket has room. For the connection's loop.
 */
#ifndef SERVER_HTTP_PARKING_H
#define SERVER_HTTP_PARKING_H

#include "cache/wake.h"
#include "server/http/output.h"

/* Goes out before whatever is added to the connection's output later. */
struct parking {
    struct output *front; /* What has been read again, and goes first. May be NULL. */
    struct list parts;    /* The rest. */
    struct wake wake;
    bool is_waiting; /* For the cache; the wake is called when that ends. */
};

/* Whether the output has bytes that should be let go of, having waited for that long. */
bool parking_is_due(const struct output *output, uint64_t waited_ms);

/* NULL if memory runs out. */
struct parking *parking_create(const struct wake *wake);
/* Accepts NULL. */
void parking_destroy(struct parking *parking);

/* Puts *output, which may be the front, before the other parts, and destroys and clears it. False
 * if memory runs out: then bytes are lost, and nothing more may be sent. */
bool parking_take(struct parking *parking, struct output **output, uint64_t waited_ms);
/* Moves the next bytes to the front, which must be empty. FLOW_END once none is left. */
enum flow parking_refill(struct parking *parking, struct error *err);

#endif
