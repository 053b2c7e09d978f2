/* What an alias's document means. Its fields are {"release", "previous"}, of which the second may
 * be null. Nothing here blocks, and results are borrowed. Any thread. */
#ifndef SERVER_ROLLOUT_ALIAS_H
#define SERVER_ROLLOUT_ALIAS_H

#include "base/json_read.h"
#include "server/rollout/release.h"

#define ALIAS_TARGET "release"
#define ALIAS_PREVIOUS "previous"

static inline const char *alias_target(const struct document *alias)
{
    return json_string_at(alias->fields, ALIAS_TARGET);
}

/* NULL if it was never switched. That release may have been dropped since. */
static inline const char *alias_previous(const struct document *alias)
{
    return json_string_at(alias->fields, ALIAS_PREVIOUS);
}

/* Whether the document is an alias whose target, or whose previous one, is that release. */
bool alias_points_to(const struct document *alias, const char *release, bool previously);
/* The first such alias, or NULL. */
const struct document *alias_pointing_to(const struct documents *documents, const char *release,
                                         bool previously);
/* The release of that name, if it was completed; otherwise NULL, with err. */
struct document *alias_check_target(const struct documents *documents, struct text name,
                                    struct error *err);
/* Fails with ERROR_INVALID for a cluster without etcd. */
struct settings;
bool alias_check_settings(const struct settings *settings, struct error *err);

#endif
