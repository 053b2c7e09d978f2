/* Gives a running node new settings, and reads anew the files that they name. For the thread that
 * opened the node. docs/reload.md says what changes. */
#ifndef SERVER_RELOAD_H
#define SERVER_RELOAD_H

#include "server/node.h"

/* Reloads that change a setting or the cluster's secrets. What they replace stays in memory. */
#define RELOAD_CHANGES_MAX 10000

/* Takes over `loaded`, which is NULL if the settings could not be read, with the reason in err.
 * Applies all that reloads or, on failure, nothing. Logs and counts the outcome. Blocks. */
bool node_reload(struct node *node, struct settings *loaded, struct error *err);
/* Closes what reloads have replaced, once it is idle. While it returns true, call it again soon. */
bool node_tidy(struct node *node);

/* For node_close(), as its last step. */
void editions_free(struct edition *newest);

#endif
