#include "server/reload.h"

#include <stdlib.h>

#include "base/metrics.h"
#include "cache/origins.h"
#include "config/change.h"
#include "config/check.h"
#include "server/access/access.h"
#include "server/access/cors.h"
#include "server/cluster/cluster.h"
#include "server/http/server.h"
#include "server/hub/entitlements.h"
#include "server/rollout/registry.h"

/* Any thread may still be reading settings that were replaced, so they stay until closing. */
struct edition {
    struct settings settings; /* Borrows from `loaded`, and from what the node started with. */
    struct settings *loaded;
    struct edition *earlier;
};

/* All that has been prepared. After the switch, it holds what was replaced. */
struct reload {
    struct node *node;
    const struct settings *settings;
    struct edition *edition; /* NULL if no setting changes. */
    struct access *access;
    struct trust *trust; /* NULL if the cluster's secrets stay. */
    struct entitlements *entitlements;
    int64_t left_for_restart;
};

void editions_free(struct edition *newest)
{
    while (newest) {
        struct edition *earlier = newest->earlier;
        settings_free(newest->loaded);
        free(newest);
        newest = earlier;
    }
}

static int64_t name_those_left(const struct settings *next, const struct settings *loaded)
{
    int64_t count = 0;
    for (const struct setting_spec *spec = setting_specs; spec->name; spec++) {
        if (spec->per_origin || !setting_differs(spec, next, loaded))
            continue;
        log_warn("the setting %s has changed, and that needs a restart", spec->name);
        count++;
    }
    return count;
}

/* They are checked as they will run: a token cannot go because a listener is meant to move. */
static bool choose_settings(struct reload *reload, struct settings *loaded, struct error *err)
{
    const struct settings *running = reload->node->settings;
    struct edition *edition = reload->edition = calloc(1, sizeof *edition);
    if (!edition) {
        settings_free(loaded);
        error_no_memory(err);
        return false;
    }
    edition->loaded = loaded;
    edition->settings = settings_after_reload(running, loaded);
    reload->settings = &edition->settings;
    if (loaded->origin.count == 0 && running->origin.count > 0)
        return error_set(err, ERROR_INVALID,
                         "the new settings name no origin; is the file written in full?");
    if (!node_check_settings(loaded, err))
        return false;
    reload->left_for_restart = name_those_left(reload->settings, loaded);
    if (!settings_check(reload->settings, err) || !node_check_settings(reload->settings, err))
        return error_wrap(err, "beside the settings that only a restart changes");
    if (!settings_differ(reload->settings, running)) {
        editions_free(edition);
        reload->edition = NULL;
        reload->settings = running;
    }
    return true;
}

static bool is_kept(const struct reload *reload)
{
    return reload->edition || reload->trust;
}

static bool prepare(struct reload *reload, struct error *err)
{
    struct node *node = reload->node;
    const struct settings *settings = reload->settings;
    struct trust *trust = NULL;
    reload->access = access_open(settings, err);
    if (!reload->access ||
        (node->cluster && !cluster_read_secrets(node->cluster, settings, &trust, err)))
        return false;
    reload->trust = trust;
    if (is_kept(reload) && node->change_count == RELOAD_CHANGES_MAX)
        return error_set(err, ERROR_LIMIT, "a node takes %d changes of its settings; restart it",
                         RELOAD_CHANGES_MAX);
    if (!origins_prepare(node->cache, &settings->origin, err))
        return false;
    for (size_t i = 0; i < settings->origin.count; i++)
        if (!node_equip_origin(node, origins_prepared(node->cache, i), &reload->entitlements, err))
            return false;
    return true;
}

/* Every worker waits meanwhile, so a request sees all of the change or none. */
static void switch_over(void *state)
{
    struct reload *reload = state;
    struct node *node = reload->node;
    struct access *former = node->access;
    node->access = reload->access;
    reload->access = former;
    node->entitlements = reload->entitlements;
    node->uses_cors = cors_is_used(reload->settings);
    node->settings = reload->settings;
    origins_commit(node->cache);
}

/* A file that was cut short between two lines can still be valid. */
static void warn_of_openings(const struct settings *former, const struct settings *settings)
{
    if (former->admin_token_file && !settings->admin_token_file)
        log_warn("the admin listener no longer has an admin_token_file");
    for (size_t i = 0; i < settings->origin.count; i++) {
        const struct origin_settings *origin = &settings->origin.items[i];
        for (size_t j = 0; !origin_is_protected(origin) && j < former->origin.count; j++) {
            const struct origin_settings *earlier = &former->origin.items[j];
            if (origin_is_protected(earlier) && strcmp(earlier->name, origin->name) == 0)
                log_warn("origin %s was protected, and no longer is", origin->name);
        }
    }
}

static bool apply(struct reload *reload, struct error *err)
{
    struct node *node = reload->node;
    const struct settings *former = node->settings;
    log_set_level(reload->settings->log_level);
    origins_log_prepared(node->cache);
    if (!server_reload(node->server, reload->settings, switch_over, reload, err)) {
        log_set_level(former->log_level);
        return false;
    }

    warn_of_openings(former, reload->settings);
    node->change_count += is_kept(reload);
    if (reload->edition) {
        reload->edition->earlier = node->editions;
        node->editions = reload->edition;
        reload->edition = NULL;
    }
    if (node->cluster)
        cluster_reload(node->cluster, reload->settings, reload->trust);
    reload->trust = NULL;
    registry_review_origins(node->registry);
    access_log_policies(node->access);
    return true;
}

bool node_reload(struct node *node, struct settings *loaded, struct error *err)
{
    struct reload reload = {
        .node = node, .settings = node->settings, .entitlements = node->entitlements};
    bool ok = loaded && choose_settings(&reload, loaded, err) && prepare(&reload, err) &&
              apply(&reload, err);
    origins_abandon(node->cache);
    if (reload.entitlements != node->entitlements)
        entitlements_close(reload.entitlements);
    trust_close(reload.trust);
    access_close(reload.access);
    editions_free(reload.edition);

    if (ok)
        metric_set(METRIC_SETTINGS_AWAITING_RESTART, reload.left_for_restart);
    metric_set(METRIC_RELOAD_FAILED, !ok);
    metric_add(ok ? METRIC_RELOADS_APPLIED : METRIC_RELOADS_REFUSED, 1);
    if (ok)
        log_info("reloaded");
    else
        log_error("not reloaded, so the old settings stay: %s", err->message);
    return ok;
}

bool node_tidy(struct node *node)
{
    return origins_tidy(node->cache);
}
