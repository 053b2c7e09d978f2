/* A job as the registry keeps it: a document whose fields docs/warm.md lists. A job that makes a
 * release leaves the plan to the release's document. Any thread; what writes, blocks. */
#ifndef SERVER_ROLLOUT_WARM_JOB_H
#define SERVER_ROLLOUT_WARM_JOB_H

#include "server/node.h"
#include "server/rollout/plan.h"
#include "server/rollout/registry.h"

#define JOB_FORMAT 1
#define JOBS_RUNNING_MAX 32
#define JOBS_FINISHED_MAX 100

enum job_state {
    JOB_RUNNING,
    JOB_DONE,
    JOB_FAILED,
    JOB_CANCELLED,
    JOB_UNKNOWN, /* Deleted, of a later format, or no job at all. */
};

/* These take any document, or NULL. */
enum job_state job_state(const struct document *job);
/* Borrowed; NULL if absent. */
const char *job_string(const struct document *job, const char *field);
/* 0 if absent. */
uint64_t job_number(const struct document *job, const char *field);
bool job_flag(const struct document *job, const char *field);

/* The job whose version of a kept-warm target is being served. Borrowed; NULL if there is none. */
struct document *job_serving(const struct documents *documents, const char *target);
/* The release that the job is making or has made, for the caller to release; or NULL. */
struct document *job_own_release(struct node *node, const struct document *job);

/* Of a coverage report, what a job shows. The caller owns the result. */
json_t *job_nodes(const json_t *coverage_report);

/* Ends a running job, and deletes the release that it has not completed. Without a `failure` it is
 * done, or cancelled if that was asked for. `nodes` is borrowed, and may be NULL. A job that has
 * ended already is left alone. */
bool job_end(struct node *node, const char *id, const struct error *failure, json_t *nodes,
             struct error *err);
bool job_cancel(struct node *node, const char *id, struct error *err);
bool job_set_rate(struct node *node, const char *id, uint64_t rate, struct error *err);
/* Best efforts: a job that stays is deleted on a later occasion. */
void job_delete(struct node *node, const struct document *job);

#endif
