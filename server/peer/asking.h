/* What this node asks of its peers. Each ends what it is given, one way or another. For the peers'
 * loop, unless marked. */
#ifndef SERVER_PEER_ASKING_H
#define SERVER_PEER_ASKING_H

#include "cache/version_state.h"
#include "server/peer/call.h"

/* Asks the owners of the object's first block in turn, then the origin. */
void ask_for_object(struct peers *peers, struct lookup *lookup);

/* Takes every fill off the list, and sends the small ones of each owner as one batch. */
void ask_for_bytes(struct peers *peers, struct list *fills);

/* For a fill that no owner has served: reads it through this node's own cache as a peer would, so
 * that it shares a fetch with the peers who have also turned to this node. */
void relay_fill(struct peers *peers, struct fill *fill);
/* Once the loop has stopped. Fails their fills. */
void relays_close(struct peers *peers);

/* Any thread. Prepares a call that asks a member to store a range, which may be empty, and to take
 * note of `object` if that is not NULL. With `waits`, its result says that the range is stored. */
void pull_call_init(struct peer_call *call, const struct peer_call_ops *ops, struct peers *peers,
                    struct member *member, const struct version *version,
                    const struct object *object, uint64_t offset, uint64_t length, bool waits,
                    const struct trace *trace);
/* Any thread. Sends that to the range's other owners, and does not wait. */
void ask_owners_to_pull(struct peers *peers, struct version *version, uint64_t offset,
                        uint64_t length, const struct trace *trace);

#endif
