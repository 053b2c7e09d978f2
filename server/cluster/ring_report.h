/* A view as JSON, for /v1/ring. Any thread. Both return NULL if memory runs out. */
#ifndef SERVER_CLUSTER_RING_REPORT_H
#define SERVER_CLUSTER_RING_REPORT_H

#include <jansson.h>

#include "cache/cache.h"
#include "server/cluster/view.h"

/* Only the operator is told where a protected origin is open. */
json_t *ring_report(const struct view *view, const struct cache *cache, bool for_operator);
/* An array with the owners of each of those blocks. */
json_t *ring_report_blocks(const struct view *view, uint64_t object_hash, uint64_t first,
                           uint64_t count);

#endif
