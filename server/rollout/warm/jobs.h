/* This node's part in warming: it drives the jobs that fall to it, keeps the paths in its settings
 * warm, and knows what /readyz waits for. It works on threads of its own. */
#ifndef SERVER_ROLLOUT_WARM_JOBS_H
#define SERVER_ROLLOUT_WARM_JOBS_H

#include "base/error.h"

struct jobs;
struct node;
struct settings;

/* Judges keep_warm and ready_after. */
bool jobs_check_settings(const struct settings *settings, struct error *err);

/* After the registry, and before the listeners: kept-warm names have their versions from then on.
 * On failure returns NULL and fills err. */
struct jobs *jobs_open(struct node *node, struct error *err);
bool jobs_start(struct jobs *jobs, struct error *err);
/* Once node->stopping is set and no operation is left. Jobs go on elsewhere, or after a restart.
 * Accepts NULL. */
void jobs_close(struct jobs *jobs);

/* Any thread. What this node is not ready without, from its settings; NULL ever after. */
const char *jobs_awaited(const struct jobs *jobs);

#endif
