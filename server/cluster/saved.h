/* The last known members and rings, in members.json in a disk folder, so that a restart moves
 * nothing even while other members, DNS or etcd are down. docs/membership.md has the format.
 * Trouble with the file is logged, and the node does without it. */
#ifndef SERVER_CLUSTER_SAVED_H
#define SERVER_CLUSTER_SAVED_H

#include "server/cluster/roster.h"

struct saved;
struct store;

/* Adds what the file holds to a new roster. Members that had a place come back as vanished, with
 * a whole grace period. Blocks on disk. The caller owns the result; on failure returns NULL and
 * fills err. The folder is the first disk of the store, if there is one, which must outlive it. */
struct saved *saved_open(const char *folder, struct store *store, struct roster *roster,
                         struct error *err);
/* Finishes writing. Accepts NULL. */
void saved_close(struct saved *saved);

/* The roster's thread, once it has a current ring. The file is replaced later, on another. */
void saved_update(struct saved *saved, const struct roster *roster);

#endif
