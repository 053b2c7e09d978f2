/* Asks a hub for the commit and the files of a revision. Blocks. For one thread at a time. */
#ifndef SHARD_LOADER_HUB_REVISION_H
#define SHARD_LOADER_HUB_REVISION_H

#include "base/hub_tree.h"
#include "shard/loader/http_client.h"

/* Start from {0}, and end with hub_tree_free() of the tree. */
struct hub_revision {
    char commit[HUB_COMMIT_LENGTH + 1];
    struct hub_tree tree; /* Sorted. */
};

/* Of the repository and revision of `name`. Retries by itself. A failure leaves it as {0}. */
bool hub_revision_fetch(struct hub_revision *revision, const char *endpoint,
                        const struct hub_name *name, const struct loader_options *options,
                        const struct cancel *cancel, struct error *err);

#endif
