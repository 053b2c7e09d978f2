/* What a node says about itself: in health checks, in etcd and in the saved list. Any thread. */
#ifndef SERVER_CLUSTER_PROFILE_H
#define SERVER_CLUSTER_PROFILE_H

#include <jansson.h>

#include "base/error.h"
#include "server/cluster/member.h"

/* Assumed for a member that nobody has heard from yet. */
#define PROFILE_USUAL_WEIGHT 100

struct profile {
    char id[MEMBER_NAME_MAX + 1];
    char zone[MEMBER_NAME_MAX + 1];
    char url[MEMBER_URL_MAX + 1]; /* May be "". */
    uint32_t weight;
    /* When its process started, in microseconds since 1970, which tells one run from another.
     * 0 if it was never heard from. */
    int64_t run;
    bool leaving;
};

/* Copies the strings after checking them; `zone` and `url` may be NULL. Fails with ERROR_INVALID.
 */
bool profile_init(struct profile *profile, const char *id, const char *zone, const char *url,
                  struct error *err);
/* Whether it is later news about a node than `known` is. */
bool profile_is_newer(const struct profile *profile, const struct profile *known);

/* NULL if memory runs out. */
json_t *profile_to_json(const struct profile *profile);
/* Ignores keys that it does not know. Accepts NULL, which fails. */
bool profile_from_json(json_t *object, struct profile *profile, struct error *err);

#endif
