/* How complete each release is, as far as this node alone can say. */
#ifndef SERVER_ROLLOUT_RELEASE_METRICS_H
#define SERVER_ROLLOUT_RELEASE_METRICS_H

#include "base/buffer.h"

/* Of each, so that the number of series has a limit. Releases with an alias come first. */
#define RELEASE_METRICS_MOST 200

struct node;

/* Appends RELEASE_METRICS and ALIAS_METRIC, and returns how many releases there are. Asks no peer
 * and waits for no disk. Any thread. */
size_t releases_render_metrics(struct node *node, struct buffer *out);

#endif
