/* Blocking calls to etcd, with the next endpoint taking over from one that fails. For one thread at
 * a time, never a loop's. */
#ifndef SERVER_ROLLOUT_REGISTRY_ETCD_SESSION_H
#define SERVER_ROLLOUT_REGISTRY_ETCD_SESSION_H

#include "config/settings.h"
#include "server/cluster/etcd_call.h"

struct etcd_session;

/* Borrows the settings. The caller owns the result; on failure returns NULL and fills err. */
struct etcd_session *etcd_session_open(const struct settings *settings, struct error *err);
/* Accepts NULL. */
void etcd_session_close(struct etcd_session *session);

/* As etcd_call_start(). The request may reach etcd more than once, and each endpoint has
 * timeout_ms. The caller releases the reply; on failure returns NULL and fills err. */
json_t *etcd_session_call(struct etcd_session *session, const char *method, json_t *request,
                          uint64_t timeout_ms, struct error *err);

#endif
