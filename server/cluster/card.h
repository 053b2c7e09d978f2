/* The message of a health check, the same in both directions. docs/membership.md has the format.
 * For the cluster's loop. */
#ifndef SERVER_CLUSTER_CARD_H
#define SERVER_CLUSTER_CARD_H

#include "base/buffer.h"
#include "server/cluster/context.h"

#define CARD_SIZE_MAX MIB

struct card {
    struct profile node; /* Its URL is the one that it advertises, or "". */
    bool places_alike;   /* Its replicas and its placement version are ours. */
    uint64_t ring_digest, purges_digest;
    json_t *root;
};

/* Appends this node's card, as the answer to `asker` unless that is NULL. An asker with another
 * ring is also told of members that cannot speak for themselves, so that it comes to the same one.
 * An asker with other purges is told ours. */
bool card_write(const struct context *context, const struct card *asker, struct buffer *out,
                struct error *err);
/* On success, end with card_free(). */
bool card_read(const struct context *context, struct text json, struct card *card,
               struct error *err);
void card_free(struct card *card);

/* Sets the member's missing, other and exposed origins, and logs each new conflict. */
void card_compare_origins(const struct context *context, const struct card *card,
                          struct member *member);
/* Takes over the purges that it lists, if any. */
void card_learn_purges(const struct context *context, const struct card *card);
/* Takes into the roster what the card says of absent members. */
void card_learn_absent(struct context *context, const struct card *card);

#endif
