/* This node's part in a cluster, worked out from its settings. Any thread. */
#ifndef SERVER_CLUSTER_IDENTITY_H
#define SERVER_CLUSTER_IDENTITY_H

#include "config/settings.h"
#include "server/cluster/profile.h"

#define DNS_NAME_MAX 254

/* The parts of --discover. */
struct dns_target {
    char server[64]; /* "address:port", or "" for the system's resolvers. */
    char name[DNS_NAME_MAX + 1];
    uint16_t port;
    bool tls;
};

/* Both fail with ERROR_INVALID. */
bool dns_target_parse(const char *setting, struct dns_target *target, struct error *err);
/* The URL is --advertise, else this node's entry among the peers, else that of a listener on one
 * address, else "". Each call gives a new run. */
bool identity_from_settings(const struct settings *settings, struct profile *self,
                            struct error *err);

#endif
