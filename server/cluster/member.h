/* One node of the cluster. Shared by all threads, and counted. Every view has the same struct for
 * it, until its URL, zone or weight changes. */
#ifndef SERVER_CLUSTER_MEMBER_H
#define SERVER_CLUSTER_MEMBER_H

#include "base/ref.h"
#include "base/text.h"

#define MEMBER_NAME_MAX 128 /* Of an id or a zone. */
#define MEMBER_URL_MAX 512
#define MEMBER_ORIGINS_MAX 256

struct member {
    struct ref ref;
    const char *id;
    const char *url;  /* No final slash. May be "" for this node. */
    const char *zone; /* "" for none. */
    uint32_t weight;
    bool is_self;

    /* The rest is private to server/cluster/. */
    atomic_bool up;
    _Atomic uint64_t foreign_origins[MEMBER_ORIGINS_MAX / 64]; /* A bit per origin of ours. */
    _Atomic(struct ref *) attachment;
    struct curl_slist *connect_to; /* Where the certificate's name is not the URL's host. */
    char strings[];
};

/* Copies the strings. The member starts down, unless it is this node. NULL if memory runs out. */
struct member *member_create(const char *id, const char *url, const char *zone, uint32_t weight,
                             bool is_self);
struct member *member_retain(struct member *member);
/* Accepts NULL. */
void member_release(struct member *member);

static inline bool member_is_up(const struct member *member)
{
    return atomic_load_explicit(&member->up, memory_order_relaxed);
}

/* A read from it failed: it is down from now until a health check succeeds. */
void member_report_failure(struct member *member);

/* Whether it has the same origin under the same name as settings->origin.items[index]. */
static inline bool member_shares_origin(const struct member *member, size_t index)
{
    uint64_t bits =
        atomic_load_explicit(&member->foreign_origins[index / 64], memory_order_relaxed);
    return !(bits >> (index % 64) & 1);
}

/* A place for the state of whoever reads from members, released with the member, on any thread.
 * It must not hold a reference to its member. Borrowed; NULL if nothing is attached. */
struct ref *member_attachment(const struct member *member);
/* Takes over the reference, and returns the member's attachment: this one, or an earlier one, in
 * which case this one is released. */
struct ref *member_attach(struct member *member, struct ref *attachment);

#endif
