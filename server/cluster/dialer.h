/* Prepares transfers to members and to etcd. Never changes, so any thread may use it. */
#ifndef SERVER_CLUSTER_DIALER_H
#define SERVER_CLUSTER_DIALER_H

#include "base/transfer.h"
#include "server/cluster/member.h"
#include "server/cluster/trust.h"

struct dialer {
    struct trust *trust;
    const char *ca_file; /* NULL for the system's certificates. */
    /* Certificates must name this host, where a member's URL has only an address. Or NULL. */
    const char *tls_name;
};

/* As transfer_open(), with our certificates and no proxy. A body that is not absent is copied, and
 * makes it a POST. */
bool dial_url(const struct dialer *dialer, const char *url, struct text body,
              struct transfer *transfer, struct transfers *owner, struct error *err);
/* As cluster_open_transfer(). A member whose id is "" stands for whoever is at its URL. */
bool dial_member(const struct dialer *dialer, const struct member *member, const char *target,
                 struct text body, struct transfer *transfer, struct transfers *owner,
                 struct proof *proof, struct error *err);

#endif
