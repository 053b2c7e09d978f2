/* The documents in etcd. Every transaction there depends on one serial key and replaces it, so
 * writes take effect one at a time, each judged against all that came before.
 *
 * These block, and are for one thread at a time. ERROR_CHANGED means that another node has written
 * meanwhile: synchronise, and try again. */
#ifndef SERVER_ROLLOUT_REGISTRY_ARBITER_H
#define SERVER_ROLLOUT_REGISTRY_ARBITER_H

#include "server/rollout/registry/state.h"

/* Calls nobody yet. The caller owns the result; on failure returns NULL and fills err. */
struct arbiter *arbiter_open(struct registry *registry, struct error *err);
/* Accepts NULL. */
void arbiter_close(struct arbiter *arbiter);

/* Gives the registry's copy what etcd has, and etcd what it has lost. Costs one small read while
 * neither has changed. */
bool arbiter_synchronise(struct arbiter *arbiter, struct error *err);
/* Stores the document, unless etcd has changed since it was last synchronised. */
bool arbiter_commit(struct arbiter *arbiter, const struct document *document, struct error *err);

#endif
