/* The jobs and releases of a status report. Their plans are asked about in the one call that goes
 * to every member. For one thread at a time; what is returned is NULL if memory runs out. */
#ifndef SERVER_STATUS_ROLLOUTS_H
#define SERVER_STATUS_ROLLOUTS_H

#include "server/admin/operation.h"

#define JOBS_SHOWN 8
#define RELEASES_SHOWN 8
#define MAP_CELLS 400

struct census;
struct plan;

struct rollouts {
    struct documents *documents;
    size_t job_count, release_count, all_releases;
    const struct document *jobs[JOBS_SHOWN], *releases[RELEASES_SHOWN];
};

/* Takes those that matter most from this node's copy of the registry. End with rollouts_free(). */
void rollouts_choose(struct node *node, struct rollouts *rollouts);
void rollouts_free(struct rollouts *rollouts);

/* The question for members, and a member's answer to it. */
json_t *rollouts_question(const struct rollouts *rollouts);
json_t *rollouts_here(struct node *node, json_t *question, struct error *err);

/* From the members' answers, which are under "plans". */
json_t *rollouts_jobs(const struct rollouts *rollouts, const struct outcomes *outcomes);
json_t *rollouts_releases(struct node *node, const struct rollouts *rollouts,
                          const struct outcomes *outcomes);

/* The blocks in at most MAP_CELLS runs, and how many in each lack some or all of their copies. */
json_t *block_map(const struct census *census, const struct plan *plan);

#endif
