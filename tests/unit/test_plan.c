/* Plans, what is made of the keepers' reports on them, and a keeper's reservations. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/checksum.h"
#include "base/metrics.h"
#include "server/rollout/coverage.h"
#include "server/rollout/keeper/census.h"
#include "server/rollout/keeper/state.h"
#include "tests/unit/cache_fixture.h"

static const struct plan_terms release = {.copies = 2, .is_pinned = true};
static struct node *node;
static struct error err;

static void start(char *origin, char *disk)
{
    node = must(node_open(settings_with((char *[]){origin, disk, NULL}), &err), &err);
}

static void stop(void)
{
    struct settings *settings = (struct settings *)node->settings;
    node_close(node);
    settings_free(settings);
}

static int set_up(void **state)
{
    int status = enter_folder(state);
    start("--origin=m=origin", "--disk=a:20M");
    return status;
}

static int tear_down(void **state)
{
    stop();
    return leave_folder(state);
}

/* With the files "z" and `path`. */
static struct plan *plan_of(const char *path, uint64_t size, const struct byte_range *ranges,
                            size_t range_count)
{
    struct plan_file files[] = {{.path = TEXT("z"),
                                 .object = made_up_object(node->cache, "from/z", 0),
                                 .has_sha256 = true,
                                 .sha256 = {7}},
                                {.path = text_of(path),
                                 .object = made_up_object(node->cache, "from/there", size),
                                 .ranges = ranges,
                                 .range_count = range_count}};
    struct plan *plan = plan_create(node->cache, &release, files, COUNT_OF(files), &err);
    object_release(files[0].object);
    object_release(files[1].object);
    return plan;
}

static void test_ranges_become_the_chunks_of_blocks(void **state)
{
    (void)state;
    const uint64_t size = 3 * BLOCK_SIZE + 10;
    struct byte_range ranges[] = {{size - 1, 1}, {BLOCK_SIZE - 1, 2}, {5, 1}, {0, CHUNK_SIZE + 1}};
    struct plan *made = must(plan_of("a/b", size, ranges, COUNT_OF(ranges)), &err);
    json_t *json = plan_to_json(made);
    struct plan *plan = must(plan_from_json(node->cache, json, &err), &err);
    assert_true(text_equals(plan->encoded, made->encoded));
    assert_int_equal(plan->bytes, 4 * CHUNK_SIZE + 10);
    assert_ptr_equal(plan_find(plan, TEXT("a/b")), &plan->files[0]);
    assert_null(plan_find(plan, TEXT("a")));
    assert_int_equal(plan->files[1].sha256[0], 7);
    assert_int_equal(plan->files[0].object->version->frozen, 2);

    size_t count;
    struct plan_block *blocks = plan_list_blocks(plan, &count);
    const struct plan_block expected[] = {{0, 0, 0x8000000000000003}, {0, 1, 1}, {0, 3, 1}};
    assert_int_equal(count, COUNT_OF(expected));
    assert_memory_equal(blocks, expected, sizeof expected);
    assert_int_equal(plan_block_bytes(plan, &blocks[2]), 10);
    free(blocks);
    json_decref(json);
    plan_release(made);
    plan_release(plan);
}

static void test_a_plan_that_makes_no_sense_is_refused(void **state)
{
    (void)state;
    assert_null(plan_of("z", 1, NULL, 0));
    assert_string_equal(err.message, "two files have the path z");
    assert_null(plan_of("../a", 1, NULL, 0));
    assert_int_equal(err.kind, ERROR_INVALID);
    assert_null(plan_of("a", 10, &(struct byte_range){5, UINT64_MAX}, 1));
    assert_int_equal(err.kind, ERROR_INVALID);
    assert_null(plan_of("a", 17 * TIB, NULL, 0));
    assert_int_equal(err.kind, ERROR_LIMIT);
    assert_null(plan_from_json(node->cache, json_null(), &err));
    assert_int_equal(err.kind, ERROR_DAMAGED);
}

static void test_a_damaged_plan_is_never_read_beyond_its_end(void **state)
{
    (void)state;
    struct plan *plan = must(plan_of("a", MIB, &(struct byte_range){5, 1}, 1), &err);
    size_t length = plan->encoded.length;
    char *bytes = must(malloc(length), NULL);
    for (size_t i = 0; i < length; i++) {
        memcpy(bytes, plan->encoded.data, length);
        assert_null(plan_decode(node->cache, (struct text){bytes, i}, &err));
        bytes[i] ^= 0x55;
        assert_null(plan_decode(node->cache, (struct text){bytes, length}, &err));
        assert_int_equal(err.kind, ERROR_DAMAGED);

        uint64_t sum = htole64(checksum(bytes, length - sizeof sum, 0));
        memcpy(bytes + length - sizeof sum, &sum, sizeof sum);
        struct plan *other = plan_decode(node->cache, (struct text){bytes, length}, &err);
        assert_true(i >= sizeof(uint64_t) || (!other && strstr(err.message, "upgrade")));
        plan_release(other);
    }
    free(bytes);
    plan_release(plan);
}

static void test_a_node_says_that_it_lacks_the_origin_or_a_disk(void **state)
{
    (void)state;
    struct plan *plan = must(plan_of("a", MIB, NULL, 0), &err);
    json_t *json = plan_to_json(plan);
    plan_release(plan);
    char *cases[][3] = {{"--origin=other=origin", "--disk=a:20M", "no origin m"},
                        {"--origin=m=origin", "--disk=none", "no disk tier"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        stop();
        start(cases[i][0], cases[i][1]);
        plan = must(plan_from_json(node->cache, json, &err), &err);
        assert_int_equal(plan->bytes, MIB);
        assert_false(coverage_reserve(node, plan, &err));
        assert_non_null(strstr(err.message, cases[i][2]));
        plan_release(plan);
    }
    json_decref(json);
}

static void test_a_reservation_holds_room_until_it_is_cancelled_or_expires(void **state)
{
    (void)state;
    struct plan *first = must(plan_of("a", 10 * MIB, NULL, 0), &err);
    struct plan *second = must(plan_of("a", 11 * MIB, NULL, 0), &err);
    assert_true(coverage_reserve(node, first, &err));
    assert_false(coverage_reserve(node, second, &err));
    assert_int_equal(err.kind, ERROR_LIMIT);
    coverage_cancel(node, first);

    json_t *estimate = coverage_estimate(node, second, &err);
    assert_true(json_is_true(json_object_get(estimate, "fits")));
    assert_int_equal(metric_value(METRIC_DISK_PINNED_BYTES), 0);
    json_decref(estimate);

    node->keeper->reservation_ms = 0;
    assert_true(coverage_reserve(node, second, &err));
    for (uint64_t end = clock_ms() + MINUTE_MS; metric_value(METRIC_DISK_PINNED_BYTES) > 0;) {
        assert_true(clock_ms() < end);
        clock_sleep_ms(5);
    }
    plan_release(first);
    plan_release(second);
}

/* Three members' marks on three blocks. NULL is one that does not answer, and the last may have
 * another ring. */
static struct coverage judge(const char *a, const char *b, const char *c, uint64_t last_ring)
{
    const char *marks[] = {a, b, c};
    struct plan *plan = must(plan_of("a", 2 * BLOCK_SIZE + 1, NULL, 0), &err);
    struct census census = {.ring = 1, .copies = 2};
    census.reports = must(calloc(1, sizeof(struct outcomes) + 3 * sizeof(struct outcome)), NULL);
    for (size_t i = 0; i < 3; i++) {
        char ring[RING_TEXT_SIZE];
        census.reports->items[census.reports->count++].result =
            marks[i] ? json_pack("{ss ss}", "ring", ring_text(i == 2 ? last_ring : 1, ring),
                                 "marks", marks[i])
                     : NULL;
    }
    struct coverage coverage = {0};
    assert_true(census_count(&census, plan) && coverage_judge(&census, plan, &coverage));
    assert_int_equal(json_array_size(json_object_get(coverage.report, "missing")),
                     coverage.missing_bytes > 0);
    json_decref(coverage.report);
    census_free(&census);
    plan_release(plan);
    return coverage;
}

static void assert_verdict(struct coverage coverage, enum coverage_state state,
                           uint64_t short_bytes, uint64_t missing_bytes)
{
    assert_int_equal(coverage.state, state);
    assert_int_equal(coverage.short_bytes, short_bytes);
    assert_int_equal(coverage.missing_bytes, missing_bytes);
    assert_int_equal(coverage.survives_one_loss, short_bytes == 0);
}

static void test_only_owners_under_one_ring_make_a_plan_complete(void **state)
{
    (void)state;
    assert_verdict(judge("hh", "1hh", "h1h", 1), COVERAGE_COMPLETE, 0, 0);
    assert_verdict(judge("hh", "1hh", "h1h", 2), COVERAGE_PARTIAL, 0, 0);
    assert_verdict(judge("hhs", "1hh", "h1w", 1), COVERAGE_PARTIAL, 0, 0);
    assert_verdict(judge("hh", "1hh", NULL, 1), COVERAGE_PARTIAL, BLOCK_SIZE + 1, 0);
    assert_verdict(judge("hh", "1hw", NULL, 1), COVERAGE_PARTIAL, BLOCK_SIZE + 1, 1);
    assert_verdict(judge("hh", "1hh7h", "h99999999999999999999h", 1), COVERAGE_PARTIAL, 1, 0);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_ranges_become_the_chunks_of_blocks),
        TEST(test_a_plan_that_makes_no_sense_is_refused),
        TEST(test_a_damaged_plan_is_never_read_beyond_its_end),
        TEST(test_a_node_says_that_it_lacks_the_origin_or_a_disk),
        TEST(test_a_reservation_holds_room_until_it_is_cancelled_or_expires),
        TEST(test_only_owners_under_one_ring_make_a_plan_complete),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
