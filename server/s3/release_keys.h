/* The keys of the bucket `releases`: NAME/PATH for each file of each complete release and of each
 * alias. No I/O, but too long for a loop. Any thread. */
#ifndef SERVER_S3_RELEASE_KEYS_H
#define SERVER_S3_RELEASE_KEYS_H

#include "cache/listing.h"
#include "config/settings.h"
#include "server/rollout/document.h"

/* `readable` has a flag for each of the settings' origins. A release shows only if all of its
 * origins have theirs set. */
bool release_keys_list(const struct documents *documents, const struct settings *settings,
                       const bool *readable, struct listing *listing, struct error *err);

#endif
