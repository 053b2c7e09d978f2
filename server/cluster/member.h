/* One node of the cluster. Shared by all threads, and counted. Every view has the same struct for
 * it, until its URL, zone or weight changes. */
#ifndef SERVER_CLUSTER_MEMBER_H
#define SERVER_CLUSTER_MEMBER_H

#include "base/ref.h"
#include "base/text.h"

#define MEMBER_NAME_MAX 128 /* Of an id or a zone. */
#define MEMBER_URL_MAX 512
#define MEMBER_ORIGINS_MAX 512

/* What an operator has to put right. The log has the details. */
enum member_problem {
    PROBLEM_SECRET = 1 << 0,    /* It does not take our proof, or gives none. */
    PROBLEM_OTHER_ID = 1 << 1,  /* Another node answers at its URL. */
    PROBLEM_DUPLICATE = 1 << 2, /* Two running nodes have its id. */
    PROBLEM_PLACEMENT = 1 << 3, /* Its replicas or its placement version are not ours. */
};

/* A bit for each of this node's origins, by slot. */
struct origin_set {
    _Atomic uint64_t words[MEMBER_ORIGINS_MAX / 64];
};

static inline bool origin_set_has(const struct origin_set *set, size_t index)
{
    return atomic_load_explicit(&set->words[index / 64], memory_order_relaxed) >> (index % 64) & 1;
}

struct member {
    struct ref ref;
    const char *id;
    const char *url;  /* No final slash. May be "" for this node. */
    const char *zone; /* "" for none. */
    uint32_t weight;
    bool is_self;

    /* The rest is private to server/cluster/. */
    atomic_bool up;
    atomic_uint problems;
    struct origin_set missing_origins, other_origins;
    struct origin_set exposed_origins; /* Protected here, and open there. */
    _Atomic(struct ref *) attachment;
    struct curl_slist *connect_to; /* The URL's address, if that is an IP address over https. */
    char strings[];
};

/* Copies the strings. The member starts down, unless it is this node. NULL if memory runs out. */
struct member *member_create(const char *id, const char *url, const char *zone, uint32_t weight,
                             bool is_self);
/* Takes over what health checks have found. */
void member_inherit(struct member *member, const struct member *earlier);
struct member *member_retain(struct member *member);
/* Accepts NULL. */
void member_release(struct member *member);

static inline bool member_is_up(const struct member *member)
{
    return atomic_load_explicit(&member->up, memory_order_relaxed);
}

/* A read from it failed: it is down from now until a health check succeeds. */
void member_report_failure(struct member *member);

/* Whether it has the same origin under the same name as this node has in that slot. */
static inline bool member_shares_origin(const struct member *member, size_t slot)
{
    return !origin_set_has(&member->missing_origins, slot) &&
           !origin_set_has(&member->other_origins, slot);
}

/* A place for the state of whoever reads from members, released with the member, on any thread.
 * It must not hold a reference to its member. Borrowed; NULL if nothing is attached. */
struct ref *member_attachment(const struct member *member);
/* Takes over the reference, and returns the member's attachment: this one, or an earlier one, in
 * which case this one is released. */
struct ref *member_attach(struct member *member, struct ref *attachment);

#endif
