/* Sees one job to its end: waits for the keepers, hashes, and completes the release. It keeps
 * nothing of its own, so any node can take a job over. */
#ifndef SERVER_ROLLOUT_WARM_DRIVER_H
#define SERVER_ROLLOUT_WARM_DRIVER_H

#include "server/rollout/warm/hashing.h"
#include "server/rollout/warm/job.h"

/* Blocks until the job has ended, or the workplace says stop, which leaves the job running. */
void drive_job(const struct workplace *place, const struct document *job,
               struct hashing_progress *progress);

#endif
