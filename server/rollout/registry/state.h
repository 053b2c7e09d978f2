/* The inside of a registry, for the files of this folder.
 *
 * Each node's copy takes any document that supersedes the one it has, wherever that comes from, so
 * all copies come to agree. etcd is one more copy, which a write must reach first. */
#ifndef SERVER_ROLLOUT_REGISTRY_STATE_H
#define SERVER_ROLLOUT_REGISTRY_STATE_H

#include <pthread.h>

#include "server/cluster/member.h"
#include "server/node.h"
#include "server/rollout/registry.h"
#include "server/rollout/registry/head.h"

/* The locks are taken in the order in which they stand. */
struct registry {
    struct node *node;

    pthread_mutex_t writing; /* One write at a time. Guards the arbiter. */
    struct arbiter *arbiter; /* NULL without etcd. */

    pthread_mutex_t adopting;         /* One change of the copy at a time. Guards the next two. */
    struct registry_folders *folders; /* NULL without a disk tier. */
    bool owes_plans;                  /* The keeper could not take the last ones. */

    pthread_mutex_t lock; /* Short. Guards `documents`, and `urged_by`. */
    struct documents *documents;
    char urged_by[MEMBER_NAME_MAX + 1]; /* A member with a write to fetch at once, or "". */
    pthread_cond_t urged;

    pthread_t follower;
    bool has_follower;
    atomic_bool is_ready;
    /* The copy has not been lost or damaged, or has been made good since. Until then the keeper is
     * told nothing, so that it leaves the pins on disk as they are. */
    atomic_bool is_whole;
};

enum provenance {
    FROM_PEER,
    FROM_ETCD,
    FROM_HERE, /* So it is refused if it cannot be saved. Others are then kept in memory. */
};

/* Where the plan that a head names can be had. It lives inside its implementation. */
struct plan_source {
    bool (*fetch)(struct plan_source *source, const struct document *draft, struct buffer *out,
                  struct error *err);
    enum provenance provenance;
};

/* These block. Both do nothing, and succeed, if the copy has that state of the name or a later one.
 */
bool registry_adopt(struct registry *registry, struct document *document,
                    enum provenance provenance, struct error *err);
/* Completes a draft from a head, and adopts it. With no source, it gives
 * ERROR_NOT_FOUND if this node lacks the plan, or an earlier write that this one builds on. */
bool registry_learn(struct registry *registry, struct document *draft, struct plan_source *source,
                    struct error *err);
/* Call it after learning all that etcd or a peer has. */
void registry_mark_whole(struct registry *registry);
/* Forgets spent deletions. */
void registry_tidy(struct registry *registry);

/* intake.c: all the heads of etcd or of a peer. Starts zeroed. */
struct intake {
    struct buffer drafts;
};

/* Borrowed; NULL on failure. */
struct document *intake_add(struct intake *intake, struct text head, struct error *err);
/* Blocks. Learns as many as it can, and gives the first failure. Either of these two ends it. */
bool intake_finish(struct intake *intake, struct registry *registry, struct plan_source *source,
                   struct error *err);
void intake_free(struct intake *intake);

/* rules.c: the document that a write makes, for the caller to release; or NULL, with the rule that
 * it breaks. No I/O. */
struct document *rules_apply(const struct settings *settings, const struct documents *documents,
                             const struct registry_write *write, struct error *err);

/* spread.c. These block on peers, and are for a cluster. */

/* Learns what one member has, or what all have who answer. */
void spread_pull_from(struct registry *registry, const char *id);
void spread_pull_from_all(struct registry *registry);
/* Returns once every member has the document, or has failed. Appends the ids of the latter to
 * `missed`, which may be NULL. */
void spread_offer(struct registry *registry, const struct document *document, json_t *missed);

/* follower.c: the thread that keeps the copy up to date. */

/* Asks it to pull from that member now. */
void follower_urge(struct registry *registry, const char *id);
/* Once node->stopping is set. */
void follower_join(struct registry *registry);

#endif
