/* SHA-256 of a plan's files, read through the cache as a client would. */
#ifndef SERVER_ROLLOUT_WARM_HASHING_H
#define SERVER_ROLLOUT_WARM_HASHING_H

#include "server/rollout/plan.h"
#include "server/rollout/warm/errand.h"

struct hashing_progress {
    _Atomic uint64_t done, total; /* Bytes. */
};

/* Blocks, and uses threads of its own. Checks each file that has a SHA-256 against it, and with
 * `adds` gives one to the others. Fails with ERROR_DAMAGED for a mismatch, or as a read does. */
bool hash_files(const struct workplace *place, struct plan_file *files, size_t count, bool adds,
                struct hashing_progress *progress, struct error *err);

#endif
