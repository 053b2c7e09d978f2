/* Who the members are, whether they are up, and how to call them. The cluster finds that out on a
 * loop of its own. Any thread may call what is declared here, and only opening and closing wait. */
#ifndef SERVER_CLUSTER_CLUSTER_H
#define SERVER_CLUSTER_CLUSTER_H

#include "server/cluster/trust.h"
#include "server/cluster/view.h"

struct cache;
struct cluster;
struct request;
struct settings;
struct transfer;
struct transfers;

/* Finds what cluster_open() would refuse with ERROR_INVALID. Reads the secret. */
bool cluster_check_settings(const struct settings *settings, struct error *err);

/* For settings that name a cluster. Reads the secret, and the last known members from the first
 * disk folder. Borrows settings until closing, and the cache until stopping. The caller owns the
 * result; on failure returns NULL and fills err, with ERROR_INVALID for wrong settings. */
struct cluster *cluster_open(const struct settings *settings, const struct cache *cache,
                             struct error *err);
/* Begins discovery and health checks. Call it once the listeners accept connections. */
void cluster_start(struct cluster *cluster);
/* The two steps of a reload, for the thread that opened it; both block. The first changes nothing,
 * and sets *changed to NULL if the secrets are those in use. The second takes that over, borrows
 * the settings until closing, and adopts their peers. */
bool cluster_read_secrets(const struct cluster *cluster, const struct settings *settings,
                          struct trust **changed, struct error *err);
void cluster_reload(struct cluster *cluster, const struct settings *settings,
                    struct trust *changed);
/* Ends discovery and checks, for the cache to close. The last view stays. Accepts NULL. */
void cluster_stop(struct cluster *cluster);
/* First close every request and every transfer to a member. Views may outlive it. Accepts NULL. */
void cluster_close(struct cluster *cluster);

/* Whether the first round of discovery and checks is over, however it went. Takes at most 5 s. */
bool cluster_is_ready(const struct cluster *cluster);

/* The newest view, never NULL. The caller releases it. Takes a short lock. */
struct view *cluster_view(struct cluster *cluster);
/* Replaces *view, which may be NULL, if there is a newer one. Otherwise costs one atomic load. */
void cluster_refresh_view(struct cluster *cluster, struct view **view);

/* Takes this node out of the current ring, here and at every member, with no grace period, until
 * it restarts. It stays a previous owner. Does not wait, but the view is usually replaced within a
 * millisecond. Calling it again does no harm. */
void cluster_leave(struct cluster *cluster);
/* Whether, since then, the view here was replaced and every member has either done the same or
 * failed to answer. */
bool cluster_has_left(const struct cluster *cluster);

/* Opens a transfer to a member as transfer_open() does, signed, with the cluster's TLS options and
 * no proxy. `target` is an encoded path with any query. A body that is not absent is copied, and
 * makes it a POST. Hold the member, or a view with it, until the transfer is closed. */
bool cluster_open_transfer(const struct cluster *cluster, const struct member *member,
                           struct transfer *transfer, struct transfers *owner, const char *target,
                           struct text body, struct proof *proof, struct error *err);
/* On the request's loop. Whether a GET or POST was signed with the secret, lately, for this node.
 * Fails with ERROR_FORBIDDEN. The sender need not be a member in this node's view. */
bool cluster_verify_request(const struct cluster *cluster, const struct request *request,
                            struct proof *proof, struct error *err);
/* For signing and verifying replies. Lives as long as the cluster. */
const struct trust *cluster_trust(const struct cluster *cluster);

/* On the request's loop. Answers a peer's health check, once the view here shows what it said. */
void cluster_answer_check(struct cluster *cluster, struct request *request);

#endif
