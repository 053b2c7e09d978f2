#include "server/status/figures.h"

#include "base/json_build.h"
#include "base/json_read.h"
#include "base/json_text.h"
#include "server/status/hottest.h"
#include "server/status/recorder.h"
#include "server/status/verdict.h"

#define LEAST_STEP 2
#define POINTS_OF_ALL_MEMBERS 6000
#define PROBLEMS_SHOWN 5

static const char *const tier_names[TIER_KINDS] = {"ram", "disk", "peer", "origin"};
static const char *const route_names[ROUTE_KINDS] = {"objects", "rows", "tensors"};
static const char *const level_names[] = {"connections", "ram_bytes", "ram_limit_bytes",
                                          "disk_bytes", "disk_limit_bytes"};

/* Of one node, or of several. */
struct totals {
    struct activity activity;
    uint64_t levels[COUNT_OF(level_names)];
};

static void add_answer(struct totals *totals, const json_t *answer)
{
    activity_add(&totals->activity, json_object_get(answer, "activity"));
    const json_t *levels = json_object_get(answer, "levels");
    for (size_t i = 0; i < COUNT_OF(level_names); i++)
        totals->levels[i] += json_u64_at(levels, level_names[i]);
}

static json_t *whole_to_json(double value)
{
    return json_integer((json_int_t)(value + 0.5));
}

static json_t *ratio_to_json(double hits, double misses)
{
    return hits + misses > 0 ? figure_to_json(hits / (hits + misses)) : json_null();
}

/* Bytes from a peer were read from another tier there, so a cluster must not count them again. */
static json_t *describe_totals(const struct totals *totals, bool is_cluster)
{
    const double *rates = totals->activity.rates;
    double hits = rates[RATE_RAM_BYTES] + rates[RATE_DISK_BYTES];
    double bytes = hits + rates[RATE_ORIGIN_BYTES] + (is_cluster ? 0 : rates[RATE_PEER_BYTES]);
    json_t *figures = json_pack(
        "{so so so so so so so}", "requests_per_second", figure_to_json(rates[RATE_REQUESTS]),
        "errors_per_second", figure_to_json(rates[RATE_ERRORS]), "bytes_per_second",
        whole_to_json(bytes), "origin_bytes_per_second", whole_to_json(rates[RATE_FETCHED_BYTES]),
        "hit_ratio", ratio_to_json(hits, rates[RATE_ORIGIN_BYTES]), "row_hit_ratio",
        ratio_to_json(rates[RATE_ROW_HITS], rates[RATE_ROW_MISSES]), "latency",
        latency_to_json(&totals->activity.times[TIME_ALL]));
    for (size_t i = 0; i < COUNT_OF(level_names); i++)
        json_put(&figures, level_names[i], json_integer((json_int_t)totals->levels[i]));
    return figures;
}

static json_t *list_tiers(const struct activity *activity)
{
    json_t *tiers = json_array();
    for (size_t i = 0; i < TIER_KINDS; i++)
        json_push(&tiers, json_pack("{ss so so so}", "tier", tier_names[i], "bytes_per_second",
                                    whole_to_json(activity->rates[RATE_RAM_BYTES + i]),
                                    "requests_per_second",
                                    figure_to_json(activity->rates[RATE_RAM_REQUESTS + i]),
                                    "latency", latency_to_json(&activity->times[TIME_RAM + i])));
    return tiers;
}

static json_t *list_routes(const struct activity *activity)
{
    json_t *routes = json_array();
    for (size_t i = 0; i < ROUTE_KINDS; i++)
        json_push(&routes,
                  json_pack("{ss so so}", "route", route_names[i], "requests_per_second",
                            figure_to_json(activity->rates[RATE_OBJECT_REQUESTS + i]), "latency",
                            latency_to_json(&activity->times[TIME_OBJECT + i])));
    return routes;
}

/* Nodes */

static void add_problems(json_t **problems, const json_t *more)
{
    for (size_t i = 0; i < json_array_size(more) && json_array_size(*problems) < PROBLEMS_SHOWN;
         i++)
        json_push(problems, json_incref(json_array_get(more, i)));
}

static json_t *describe_answer(const json_t *answer)
{
    struct totals totals = {0};
    add_answer(&totals, answer);
    double shares[PART_COUNT];
    for (enum part part = 0; part < PART_COUNT; part++)
        shares[part] = activity_waiting(&totals.activity, part);
    json_t *activity = describe_totals(&totals, false);
    json_put(&activity, "waiting", waiting_to_json(shares));
    return activity;
}

static json_t *describe_node(const json_t *member, const struct outcome *outcome)
{
    const json_t *answer = outcome->result;
    bool is_up = text_equals(json_text_at(member, "health"), TEXT("up"));
    json_t *problems = json_array();
    if (!answer && is_up)
        json_push(&problems, json_from_text(text_of(outcome->failure.message)));
    add_problems(&problems, json_object_get(answer, "problems"));
    add_problems(&problems, json_object_get(member, "problems"));
    return json_pack("{ss sO? sO? sO? ss so so sO? sO? so}", "id", outcome->id, "url",
                     json_object_get(member, "url"), "zone", json_object_get(member, "zone"),
                     "state", json_object_get(member, "state"), "health",
                     answer  ? "up"
                     : is_up ? "silent"
                             : "down",
                     "share", figure_to_json(json_real_at(member, "share")), "problems", problems,
                     "version", json_object_get(answer, "version"), "uptime_seconds",
                     json_object_get(answer, "uptime_seconds"), "activity",
                     answer ? describe_answer(answer) : json_null());
}

enum concern {
    CONCERN_BLAMED,
    CONCERN_TROUBLE,
    CONCERN_NONE,
    CONCERN_COUNT
};

static enum concern concern_of(const json_t *member, const struct outcome *outcome,
                               const char *blamed)
{
    if (blamed && strcmp(outcome->id, blamed) == 0)
        return CONCERN_BLAMED;
    return !outcome->result || json_array_size(json_object_get(member, "problems")) > 0 ||
                   json_array_size(json_object_get(outcome->result, "problems")) > 0
               ? CONCERN_TROUBLE
               : CONCERN_NONE;
}

/* By id; but where not all fit, those that an operator should look at come first. */
static json_t *list_nodes(const json_t *members, const struct outcomes *outcomes,
                          const char *blamed)
{
    json_t *nodes = json_array();
    for (enum concern concern = 0; concern < CONCERN_COUNT; concern++) {
        for (size_t i = 0; i < outcomes->count && json_array_size(nodes) < NODES_SHOWN; i++) {
            const json_t *member = json_array_get(members, i);
            const struct outcome *outcome = &outcomes->items[i];
            if (concern == (outcomes->count > NODES_SHOWN ? concern_of(member, outcome, blamed)
                                                          : CONCERN_NONE))
                json_push(&nodes, describe_node(member, outcome));
        }
    }
    return nodes;
}

/* History */

struct history_scale history_scale_for(size_t members)
{
    uint64_t points = max_u64(POINTS_OF_ALL_MEMBERS / max_u64(members, 1), 2);
    unsigned step = (unsigned)max_u64(divide_up(RECORDED_SECONDS, points), LEAST_STEP);
    return (struct history_scale){step, RECORDED_SECONDS / step};
}

/* Members count back from the moment that they are asked, so their clocks need not agree. */
static json_t *merge_point(const struct outcomes *outcomes, size_t ago)
{
    struct activity sum = {0};
    bool is_known = false;
    for (size_t i = 0; i < outcomes->count; i++) {
        const json_t *point =
            json_array_get(json_object_get(outcomes->items[i].result, "history"), ago);
        is_known |= point != NULL;
        activity_add(&sum, point);
    }
    if (!is_known)
        return json_null();
    json_t *bytes = json_object();
    for (size_t i = 0; i < TIER_KINDS; i++)
        json_put(&bytes, tier_names[i], whole_to_json(sum.rates[RATE_RAM_BYTES + i]));
    return json_pack("{so so so}", "requests_per_second", figure_to_json(sum.rates[RATE_REQUESTS]),
                     "bytes_per_second", bytes, "latency", latency_to_json(&sum.times[TIME_ALL]));
}

static json_t *merge_history(const struct outcomes *outcomes, struct history_scale scale)
{
    if (scale.points == 0)
        return json_null();
    json_t *points = json_array();
    for (size_t ago = scale.points; ago-- > 0;)
        json_push(&points, merge_point(outcomes, ago));
    return json_pack("{si so}", "step_seconds", (int)scale.step, "points", points);
}

/* The whole */

static json_t *judge(const struct outcomes *outcomes, unsigned window_seconds, size_t answering)
{
    struct evidence evidence = {0};
    for (size_t i = 0; i < outcomes->count; i++) {
        const json_t *answer = outcomes->items[i].result;
        struct activity activity = {0};
        activity_add(&activity, json_object_get(answer, "activity"));
        evidence_add(&evidence, outcomes->items[i].id, &activity, json_u64_at(answer, "workers"));
    }
    return verdict_to_json(&evidence, window_seconds, outcomes->count - answering);
}

json_t *figures_to_json(const json_t *members, const struct outcomes *outcomes,
                        unsigned window_seconds, struct history_scale scale)
{
    struct totals totals = {0};
    size_t answering = 0;
    for (size_t i = 0; i < outcomes->count; i++) {
        add_answer(&totals, outcomes->items[i].result);
        answering += outcomes->items[i].result != NULL;
    }
    json_t *verdict = judge(outcomes, window_seconds, answering);
    json_t *nodes = list_nodes(members, outcomes, json_string_at(verdict, "node"));
    return json_pack("{sI sI so so so so so so so}", "members", (json_int_t)outcomes->count,
                     "answering", (json_int_t)answering, "verdict", verdict, "cluster",
                     describe_totals(&totals, true), "tiers", list_tiers(&totals.activity),
                     "routes", list_routes(&totals.activity), "nodes", nodes, "hottest",
                     hottest_merge(outcomes), "history", merge_history(outcomes, scale));
}
