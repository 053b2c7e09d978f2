/* Takes this node out of the ring, and has the new owners of its blocks store them. It works on a
 * thread of its own. Any thread may call this. */
#ifndef SERVER_PEER_DRAIN_H
#define SERVER_PEER_DRAIN_H

#include "base/error.h"

struct drain;
struct json_t;
struct keeper;
struct peers;

/* On failure returns NULL and fills err. */
struct drain *drain_create(struct peers *peers, struct error *err);
/* Ends the work and waits for the thread. The peers' loop must still run. */
void drain_stop(struct drain *drain);
/* After stopping, and after the last peer call has ended. Accepts NULL. */
void drain_destroy(struct drain *drain);

/* Does nothing while a drain is under way; after one, goes over the disk again. Fails with
 * ERROR_INVALID if no other member could take the data. Borrows the keeper until stopping. */
bool drain_start(struct drain *drain, struct keeper *keeper, struct error *err);
/* As docs/cluster.md describes it. The caller owns the result; NULL if memory runs out. */
struct json_t *drain_report(struct drain *drain);

#endif
