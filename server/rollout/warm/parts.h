/* What `struct jobs` is made of. Only for files in this folder. */
#ifndef SERVER_ROLLOUT_WARM_PARTS_H
#define SERVER_ROLLOUT_WARM_PARTS_H

#include "server/rollout/warm/hashing.h"
#include "server/rollout/warm/job.h"
#include "server/rollout/warm/jobs.h"
#include "server/rollout/warm/selection.h"

struct jobs {
    struct node *node;
    struct workplace place; /* Stops with the node. */
    /* Held from the reservation until a new job and its release are both written. */
    pthread_mutex_t admission;

    pthread_mutex_t lock; /* Guards `runs` and `has_news`. */
    pthread_cond_t changed;
    struct list runs;
    bool has_news;

    pthread_t supervisor, stager;
    bool has_supervisor, has_stager;
    _Atomic(const char *) awaited;

    /* The supervisor's. */
    struct documents *held; /* Whose kept-warm versions are being served. */
    uint64_t renewed_at;

    /* The stager's. */
    struct key swept; /* The documents' summary at the last sweep. */
    uint64_t swept_at;
    struct key offered; /* The same for asides_offer(). */
    uint64_t offered_at;
};

/* Any thread. Has the supervisor look at the registry now. */
void jobs_nudge(struct jobs *jobs);
/* Any thread. Zeros unless this node is hashing for that job. */
void jobs_read_progress(struct jobs *jobs, const char *id, uint64_t *done, uint64_t *total);
/* Whether the job falls to this node: to the one that began it while that is up, and else to the
 * first member that is. `only_if_gone` does not count being down. */
bool jobs_is_in_charge(const struct jobs *jobs, const struct document *job, bool only_if_gone);

struct order {
    struct wish wish;
    uint64_t copies; /* 0 for the default. */
    uint64_t rate, timeout_ms;
};

/* These block. The first gives the report of a dry run, or NULL. The second writes the id of the
 * new job, or of the one that is doing the same already. */
json_t *order_estimate(struct jobs *jobs, const struct order *order, struct error *err);
bool order_start(struct jobs *jobs, const struct order *order,
                 char id[static DOCUMENT_NAME_MAX + 1], struct error *err);
/* The fields of a new job, for the caller to own; NULL if memory runs out. */
json_t *order_fields(const struct order *order, const struct selection *selection,
                     const struct plan *plan);

/* The stager's thread: follows keep_warm, and sweeps. */
void *staging_run(void *state);
void sweep_jobs(struct jobs *jobs);
void asides_offer(struct jobs *jobs);
/* Makes this node serve the kept-warm versions in the documents. Does not block. */
void holds_follow(struct jobs *jobs, struct documents *documents);
/* The first of ready_after's conditions that does not hold, or NULL. Does not block. */
const char *readiness_awaited(struct node *node, const struct documents *documents);

#endif
