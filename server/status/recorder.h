/* Remembers this node's metrics for each of the last seconds, on a thread of its own. */
#ifndef SERVER_STATUS_RECORDER_H
#define SERVER_STATUS_RECORDER_H

#include "base/error.h"
#include "server/status/activity.h"

#define RECORDED_SECONDS 120

struct recorder;

/* The caller owns the result; on failure returns NULL and fills err. */
struct recorder *recorder_open(struct error *err);
/* Accepts NULL. */
void recorder_close(struct recorder *recorder);

/* The rest is for any thread, and takes a short lock. */

uint64_t recorder_uptime_seconds(const struct recorder *recorder);
/* Up to this moment, over that many seconds and the current one; or since the start. */
void recorder_recent(struct recorder *recorder, unsigned seconds, struct activity *out);
/* Encoded points of `step` whole seconds each, the newest first: `count` of them, or as many as it
 * remembers. The caller owns the result; NULL if memory runs out. */
json_t *recorder_history(struct recorder *recorder, unsigned step, unsigned count);

#endif
