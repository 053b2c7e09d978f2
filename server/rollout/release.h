/* What a release's document means. Nothing here blocks. Any thread. */
#ifndef SERVER_ROLLOUT_RELEASE_H
#define SERVER_ROLLOUT_RELEASE_H

#include "server/rollout/plan.h"
#include "server/rollout/registry.h"

#define SHA256_HEX_SIZE (2 * PLAN_SHA256_SIZE + 1)

/* As registry_resolve(), and on failure says why: ERROR_NOT_FOUND, or ERROR_OVERLOAD while this
 * node is still catching up. */
struct document *release_open(struct registry *registry, struct text name, struct error *err);

/* Fails with ERROR_UPSTREAM if this node lacks one of its origins. Without the origin nothing says
 * who may read the release, so it is not served. */
bool release_check_origins(const struct document *release, struct error *err);
/* Fails with ERROR_NOT_FOUND while it is being warmed. */
bool release_check_complete(const struct document *release, struct error *err);

/* The file as it is served: its frozen version, with its SHA-256 as the ETag, and headers that suit
 * a release or an alias. The caller releases the result; NULL, with err, on failure. */
struct object *release_object(const struct document *release, struct text path, bool is_by_alias,
                              struct error *err);

/* For reports: "warming", "complete" or "degraded". */
const char *release_state_name(const struct document *release, uint64_t short_bytes);
/* For reports: the aliases that point to it, or did before their last switch. NULL if memory runs
 * out. */
json_t *release_aliases_json(const struct documents *documents, const char *release,
                             bool previously);
/* For reports: the time in UTC as RFC 3339 writes it. NULL if memory runs out. */
json_t *release_time_json(int64_t wall_ms);

#endif
