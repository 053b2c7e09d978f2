#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "cache/origin/downstream.h"
#include "cache/origin/endpoints.h"

static struct endpoints two_mirrors(void)
{
    static char first[] = "http://first";
    static char second[] = "http://second";
    static char central[] = "http://central";
    static char *mirrors[] = {first, second};
    struct origin_settings settings = {
        .url = central, .mirror = {mirrors, 2}, .stall_timeout = 15000};
    struct endpoints endpoints;
    endpoints_init(&endpoints, &settings);
    return endpoints;
}

static void test_a_failed_mirror_gets_one_trial_and_then_returns(void **state)
{
    (void)state;
    struct endpoints endpoints = two_mirrors();
    for (int together = 0; together < 30; together++)
        endpoint_failed(&endpoints.items[0], 5000);
    assert_int_equal(endpoints_choose(&endpoints, 0, 5999), 1);
    assert_int_equal(endpoints_choose(&endpoints, 0, 6000), 0);
    assert_int_equal(endpoints_choose(&endpoints, 0, 6001), 1);

    endpoint_failed(&endpoints.items[0], 6100);
    assert_int_equal(endpoints_choose(&endpoints, 0, 8099), 1);
    assert_int_equal(endpoints_choose(&endpoints, 0, 8100), 0);
    endpoint_succeeded(&endpoints.items[0]);
    assert_int_equal(endpoints_choose(&endpoints, 0, 8101), 0);
}

static void test_when_all_have_failed_the_authority_is_asked(void **state)
{
    (void)state;
    struct endpoints endpoints = two_mirrors();
    for (size_t i = 0; i < 3; i++)
        endpoint_failed(&endpoints.items[i], 5000);
    assert_int_equal(endpoints_choose(&endpoints, 0, 5001), 2);
    assert_int_equal(endpoints_choose(&endpoints, 1U << 2, 5001), 1);
    assert_int_equal(endpoints_choose(&endpoints, 7, 5001), 3);
}

static void test_only_nodes_names_are_passed_on_and_only_for_a_while(void **state)
{
    (void)state;
    struct downstream downstream = {.lock = PTHREAD_MUTEX_INITIALIZER};
    struct text via =
        TEXT("1.0 proxy, 1.1 nearshard-0123456789abcdef, 1.1 nearshard-0123456789ab\"def");
    assert_true(downstream_note(&downstream, via, 1000));
    assert_false(downstream_note(&downstream, via, 2000));

    struct buffer names = {0};
    downstream_append(&downstream, 61999, &names);
    downstream_append(&downstream, 62000, &names);
    assert_string_equal(names.data, "1.1 nearshard-0123456789abcdef, ");
    buffer_free(&names);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_failed_mirror_gets_one_trial_and_then_returns),
        cmocka_unit_test(test_when_all_have_failed_the_authority_is_asked),
        cmocka_unit_test(test_only_nodes_names_are_passed_on_and_only_for_a_while),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
