/* GET /v1/status, as docs/status.md describes it. */
#include "base/json_build.h"
#include "config/units.h"
#include "server/access/access.h"
#include "server/cluster/cluster.h"
#include "server/cluster/ring_report.h"
#include "server/status/figures.h"
#include "server/status/recorder.h"
#include "server/status/rollouts.h"

#define USUAL_WINDOW_MS (10 * SECOND_MS)
/* A report is wanted most when some member is in trouble. */
#define ANSWER_WITHIN_MS (3 * SECOND_MS)

struct wish {
    unsigned window_seconds;
    bool wants_history;
};

static bool read_wish(json_t *arguments, struct wish *wish, struct error *err)
{
    const char *window = NULL;
    const char *history = "false";
    if (!operation_unpack(arguments, err, "{s?s s?s}", "window", &window, "history", &history))
        return false;
    uint64_t ms = USUAL_WINDOW_MS;
    if (window && !unit_parse(UNIT_DURATION, text_of(window), SECOND_MS,
                              RECORDED_SECONDS * SECOND_MS, &ms, err))
        return error_wrap(err, "window");
    *wish = (struct wish){(unsigned)divide_up(ms, SECOND_MS), strcmp(history, "true") == 0};
    return wish->wants_history || strcmp(history, "false") == 0 ||
           error_set(err, ERROR_INVALID, "history is either true or false");
}

/* The ring's entry for each outcome. Both are sorted by id, but the ring may have others. */
static json_t *match_members(struct node *node, const struct outcomes *outcomes)
{
    if (!node->cluster)
        return json_pack("[{ss sf}]", "state", "member", "share", 1.0);
    struct view *view = cluster_view(node->cluster);
    json_t *ring = ring_report(view, node->cache, true);
    const json_t *listed = json_object_get(ring, "members");
    json_t *members = ring ? json_array() : NULL;
    for (size_t i = 0, at = 0; i < outcomes->count; i++) {
        int order = 1;
        while (at < view->count &&
               (order = strcmp(view->entries[at].member->id, outcomes->items[i].id)) < 0)
            at++;
        json_push(&members, order == 0 ? json_incref(json_array_get(listed, at))
                                       : json_pack("{ss}", "state", "gone"));
    }
    json_decref(ring);
    view_release(view);
    return members;
}

static size_t count_members(struct node *node)
{
    struct view *view = node->cluster ? cluster_view(node->cluster) : NULL;
    size_t count = view ? view->count : 1;
    view_release(view);
    return count;
}

static struct outcomes *ask_members(struct node *node, struct wish wish, struct history_scale scale,
                                    const struct rollouts *rollouts, struct error *err)
{
    /* Without a token, every user of this machine can call. */
    json_t *question =
        json_pack("{si si si sb so}", "window", (int)wish.window_seconds, "step", (int)scale.step,
                  "points", (int)scale.points, "names_protected",
                  access_has_admin_token(node->settings), "plans", rollouts_question(rollouts));
    struct outcomes *outcomes =
        question ? operation_call_all_within(node, status_here, question, ANSWER_WITHIN_MS, err)
                 : NULL;
    json_decref(question);
    return outcomes;
}

static json_t *describe(struct node *node, struct wish wish, struct history_scale scale,
                        const struct rollouts *rollouts, const struct outcomes *outcomes)
{
    json_t *report =
        json_pack("{ss sI si}", "node", operation_node_id(node), "time_ms",
                  (json_int_t)clock_wall_ms(), "window_seconds", (int)wish.window_seconds);
    json_t *members = match_members(node, outcomes);
    json_t *figures =
        members ? figures_to_json(members, outcomes, wish.window_seconds, scale) : NULL;
    json_decref(members);
    if (json_object_update_new(report, figures) != 0) {
        json_decref(report);
        return NULL;
    }
    json_put(&report, "jobs", rollouts_jobs(rollouts, outcomes));
    json_put(&report, "release_count", json_integer((json_int_t)rollouts->all_releases));
    json_put(&report, "releases", rollouts_releases(node, rollouts, outcomes));
    return report;
}

json_t *status_get(struct node *node, json_t *arguments, struct error *err)
{
    struct wish wish = {0};
    if (!read_wish(arguments, &wish, err))
        return NULL;
    struct history_scale scale =
        wish.wants_history ? history_scale_for(count_members(node)) : (struct history_scale){1, 0};
    struct rollouts rollouts;
    rollouts_choose(node, &rollouts);
    struct outcomes *outcomes = ask_members(node, wish, scale, &rollouts, err);
    json_t *report = outcomes ? describe(node, wish, scale, &rollouts, outcomes) : NULL;
    outcomes_free(outcomes);
    rollouts_free(&rollouts);
    return report;
}
