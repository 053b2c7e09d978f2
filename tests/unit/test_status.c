/* The sums and limits of a status report, at sizes that no test can run for real. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/json_build.h"
#include "base/json_tree.h"
#include "server/rollout/keeper/census.h"
#include "server/status/figures.h"
#include "server/status/rollouts.h"

struct cluster_of {
    struct outcomes *outcomes;
    json_t *members;
};

static struct cluster_of make_cluster(size_t count)
{
    struct cluster_of cluster = {
        calloc(1, sizeof(struct outcomes) + count * sizeof(struct outcome)), json_array()};
    assert_non_null(cluster.outcomes);
    for (size_t i = 0; cluster.outcomes && i < count; i++) {
        struct outcome *outcome = &cluster.outcomes->items[cluster.outcomes->count++];
        (void)snprintf(outcome->id, sizeof outcome->id, "n%04zu", i);
        outcome->result = json_pack("{s{si}}", "activity", "LOOKS", 100);
        json_push(&cluster.members, json_pack("{ss}", "state", "member"));
    }
    return cluster;
}

static void set_rate(struct cluster_of cluster, size_t node, const char *name, double value)
{
    json_object_set_new(json_object_get(cluster.outcomes->items[node].result, "activity"), name,
                        json_real(value));
}

static void set_waiting(struct cluster_of cluster, size_t node, const char *part, double percent)
{
    char name[32];
    (void)snprintf(name, sizeof name, "%s_LOOKS", part);
    set_rate(cluster, node, name, percent);
    (void)snprintf(name, sizeof name, "%s_WAITS", part);
    set_rate(cluster, node, name, 2 * percent);
}

/* Frees the cluster. */
static json_t *report_on(struct cluster_of cluster)
{
    json_t *report = figures_to_json(cluster.members, cluster.outcomes, 10,
                                     history_scale_for(cluster.outcomes->count));
    assert_non_null(report);
    json_decref(cluster.members);
    outcomes_free(cluster.outcomes);
    return report;
}

static void assert_verdict(struct cluster_of cluster, const char *summary)
{
    json_t *report = report_on(cluster);
    assert_string_equal(
        json_string_value(json_object_get(json_object_get(report, "verdict"), "summary")), summary);
    json_decref(report);
}

static void test_short_waits_are_not_slow(void **state)
{
    (void)state;
    struct cluster_of cluster = make_cluster(3);
    for (size_t i = 0; i < 3; i++)
        set_waiting(cluster, i, "ORIGIN", 20);
    set_rate(cluster, 1, "WORKER_NS", 0.9e9);
    assert_verdict(cluster, "Nothing is slow: no node waited for the origin, a disk or the network "
                            "during more than 20% of the last 10 s. The workers of node n0001 are "
                            "90% busy.");
}

static void test_owners_that_each_wait_a_little_explain_a_long_wait_for_peers(void **state)
{
    (void)state;
    struct cluster_of cluster = make_cluster(11);
    set_waiting(cluster, 0, "PEER", 100);
    for (size_t i = 1; i < 11; i++)
        set_waiting(cluster, i, "ORIGIN", 10);
    assert_verdict(cluster, "The origin is the slow part: node n0001 waited for it during 10% of "
                            "the last 10 s, with 2 reads at a time; it delivered 0 B/s. Node n0000 "
                            "waited for such owners during 100%.");
}

static void test_the_rest_of_a_wait_for_peers_is_the_networks(void **state)
{
    (void)state;
    struct cluster_of cluster = make_cluster(2);
    set_waiting(cluster, 0, "PEER", 100);
    set_rate(cluster, 0, "PEER_SEGMENTS", 1000);
    set_rate(cluster, 0, "PEER_LOSSES", 50);
    set_waiting(cluster, 1, "DISK", 30);
    assert_verdict(cluster,
                   "The network between nodes is the slow part: node n0000 waited for its peers "
                   "during 100% of the last 10 s, with 2 reads at a time; they delivered 0 B/s. 5% "
                   "of the TCP segments were resent or out of order. Disks and origins explain at "
                   "most 30% of the time.");
}

static void test_a_near_tie_goes_upstream_and_a_cap_is_named(void **state)
{
    (void)state;
    struct cluster_of cluster = make_cluster(1);
    set_waiting(cluster, 0, "CLIENT", 100);
    set_waiting(cluster, 0, "ORIGIN", 95);
    set_rate(cluster, 0, "THROTTLED_LOOKS", 90);
    assert_verdict(cluster, "The origin is the slow part: node n0000 waited for it during 95% of "
                            "the last 10 s, with 2 reads at a time; it delivered 0 B/s. Its "
                            "bulk_rate is holding reads back.");
}

static const char *id_at(const json_t *report, size_t index)
{
    return json_string_value(
        json_object_get(json_array_get(json_object_get(report, "nodes"), index), "id"));
}

static void test_a_thousand_members_add_up_in_a_small_report(void **state)
{
    (void)state;
    struct cluster_of cluster = make_cluster(1000);
    struct activity each = {.rates = {[RATE_REQUESTS] = 5, [RATE_LOOKS] = 100}};
    for (size_t i = 0; i < 1000; i++) {
        /* Only a sum of buckets, and no mean of percentiles, has these 2% in its p99. */
        each.times[TIME_ALL] = (struct histogram){0};
        each.times[TIME_ALL].buckets[histogram_bucket_of(i < 20 ? 900000000 : 90000)] = 50;
        json_t **answer = &cluster.outcomes->items[i].result;
        json_put(answer, "activity", activity_encode(&each, false));
        json_put(answer, "hottest",
                 json_pack("[{ss ss sf} {so sf}]", "id", "all", "path", "shared",
                           "requests_per_second", 0.5, "id", json_sprintf("%zu", i),
                           "requests_per_second", 1.0));
    }
    set_waiting(cluster, 700, "DISK", 80);
    json_decref(cluster.outcomes->items[900].result);
    cluster.outcomes->items[900].result = NULL;

    json_t *report = report_on(cluster);
    double requests = 0, p50 = 0, p99 = 0, hottest = 0;
    assert_int_equal(json_unpack(report, "{s{sF s{sF sF}} s[{sF}]}", "cluster",
                                 "requests_per_second", &requests, "latency", "p50_ms", &p50,
                                 "p99_ms", &p99, "hottest", "requests_per_second", &hottest),
                     0);
    assert_true(requests == 4995 && p50 <= 0.1 && p99 >= 600 && hottest == 499.5);
    assert_int_equal(json_array_size(json_object_get(report, "hottest")), 10);
    assert_int_equal(json_array_size(json_object_get(report, "nodes")), NODES_SHOWN);
    assert_string_equal(id_at(report, 0), "n0700");
    assert_string_equal(id_at(report, 1), "n0900");
    assert_int_equal(history_scale_for(1000).points, 6);
    char *text = json_tree_dump(report, JSON_COMPACT);
    assert_in_range(strlen(text), 1, 64 * KIB);
    free(text);
    json_decref(report);
}

static void test_one_lost_block_shows_in_the_map_of_a_terabyte(void **state)
{
    (void)state;
    enum {
        BLOCKS = TIB / BLOCK_SIZE,
        RUN = (BLOCKS + MAP_CELLS - 1) / MAP_CELLS
    };
    static struct plan_block blocks[BLOCKS];
    static uint8_t holders[BLOCKS];
    static union {
        struct plan plan;
        char room[sizeof(struct plan) + sizeof(struct plan_file)];
    } one_file;
    one_file.plan.files[0].path = TEXT("table.npy");
    memset(holders, 2, sizeof holders);
    holders[RUN] = 1;
    holders[BLOCKS - 1] = 0;
    struct census census = {.copies = 2, .blocks = blocks, .count = BLOCKS, .holders = holders};
    json_t *map = block_map(&census, &one_file.plan);
    const json_t *shorts = json_object_get(map, "short");
    assert_int_equal(json_array_size(shorts), MAP_CELLS);
    for (size_t i = 0; i < MAP_CELLS; i++) {
        assert_int_equal(json_integer_value(json_array_get(shorts, i)),
                         i == 1 || i == MAP_CELLS - 1);
        assert_int_equal(json_integer_value(json_array_get(json_object_get(map, "missing"), i)),
                         i == MAP_CELLS - 1);
    }
    json_decref(map);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_short_waits_are_not_slow),
        cmocka_unit_test(test_owners_that_each_wait_a_little_explain_a_long_wait_for_peers),
        cmocka_unit_test(test_the_rest_of_a_wait_for_peers_is_the_networks),
        cmocka_unit_test(test_a_near_tie_goes_upstream_and_a_cap_is_named),
        cmocka_unit_test(test_a_thousand_members_add_up_in_a_small_report),
        cmocka_unit_test(test_one_lost_block_shows_in_the_map_of_a_terabyte),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
