/* The keys of the bucket `releases`: NAME/PATH for each file of each complete release and of each
 * alias. No I/O, but too long for a loop. Any thread. */
#ifndef SERVER_S3_RELEASE_KEYS_H
#define SERVER_S3_RELEASE_KEYS_H

#include "cache/listing.h"
#include "config/settings.h"
#include "server/rollout/document.h"

/* What a caller may see. */
struct release_rights {
    const struct settings *settings;
    bool readable[ORIGINS_MAX]; /* A release shows only if all of its origins are. */
    /* The one to which the caller was admitted by name, or NULL. A hub judges each repository by
     * itself, so of its other releases only the names show. */
    struct document *admitted;
};

bool release_keys_list(const struct documents *documents, const struct release_rights *rights,
                       struct listing *listing, struct error *err);

#endif
