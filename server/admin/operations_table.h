/* Every operation: function, callers, path on the admin listener.
 * BY_GET or BY_POST gives it that route, and BY_PEERS lets members call it; one that is for peers
 * alone has no path. A segment written {name} becomes that argument. The first match wins. */
#ifndef SERVER_ADMIN_OPERATIONS_TABLE_H
#define SERVER_ADMIN_OPERATIONS_TABLE_H

/* clang-format off */
#define OPERATIONS(X) \
    X(purge_everywhere, BY_POST, "/v1/purge") \
    X(purge_latest, BY_PEERS, NULL) \
    X(purge_here, BY_PEERS, NULL) \
    X(status_get, BY_GET, "/v1/status") \
    X(status_here, BY_PEERS, NULL) \
    X(traffic_get, BY_GET, "/v1/traffic") \
    X(traffic_here, BY_PEERS, NULL) \
    X(disks_get, BY_GET | BY_PEERS, "/v1/disks") \
    X(drain_get, BY_GET, "/v1/drain/{node}") \
    X(drain_post, BY_POST, "/v1/drain/{node}") \
    X(drain_here, BY_PEERS, NULL) \
    X(keeper_reserve, BY_PEERS, NULL) \
    X(keeper_cancel, BY_PEERS, NULL) \
    X(keeper_report, BY_PEERS, NULL) \
    X(releases_get, BY_GET, "/v1/releases") \
    X(release_get, BY_GET, "/v1/releases/{name}") \
    X(release_manifest_get, BY_GET, "/v1/releases/{name}/manifest") \
    X(release_drop_post, BY_POST, "/v1/releases/{name}/drop") \
    X(prune_post, BY_POST, "/v1/prune") \
    X(aliases_get, BY_GET, "/v1/aliases") \
    X(alias_post, BY_POST, "/v1/aliases/{name}") \
    X(alias_rollback_post, BY_POST, "/v1/aliases/{name}/rollback") \
    X(alias_delete_post, BY_POST, "/v1/aliases/{name}/delete") \
    X(registry_heads_here, BY_PEERS, NULL) \
    X(registry_plan_here, BY_PEERS, NULL) \
    X(registry_offer_here, BY_PEERS, NULL) \
    X(jobs_get, BY_GET, "/v1/jobs") \
    X(jobs_post, BY_POST, "/v1/jobs") \
    X(job_get, BY_GET, "/v1/jobs/{id}") \
    X(job_post_cancel, BY_POST, "/v1/jobs/{id}/cancel") \
    X(job_post_rate, BY_POST, "/v1/jobs/{id}/rate") \
    X(job_hashing, BY_PEERS, NULL) \
    X(hot_rows_here, BY_PEERS, NULL) \
    /* End of the table. */
/* clang-format on */

#endif
