/* Reads from the rest of the cluster, as the cache's source. It works on a loop of its own. */
#ifndef SERVER_PEER_PEERS_H
#define SERVER_PEER_PEERS_H

#include "base/error.h"

struct cache;
struct cluster;
struct peers;
struct settings;

/* Joins the cache, which closes it; close the cluster after that. Borrows all three. On failure
 * returns NULL and fills err. */
struct peers *peers_open(const struct settings *settings, struct cache *cache,
                         struct cluster *cluster, struct error *err);
/* Ends a drain that is under way. Call it before closing the cache. Blocks. Accepts NULL. */
void peers_stop_draining(struct peers *peers);

#endif
