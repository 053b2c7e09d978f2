#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/clock.h"
#include "cache/freshness.h"

/* Sun, 06 Nov 1994 08:49:37 GMT */
#define NOW ((int64_t)784111777000)
#define DEFAULT_TTL 60000
#define DEFAULT_IF_ERROR 999000

static struct freshness compute(struct freshness_input input)
{
    input.requested = NOW - 100;
    input.received = NOW;
    input.default_lifetime = DEFAULT_TTL;
    input.default_if_error = DEFAULT_IF_ERROR;
    return freshness_compute(&input);
}

static void test_directives(void **state)
{
    (void)state;
    static const struct {
        const char *header;
        int64_t lifetime, while_revalidate, if_error;
        bool storable;
    } cases[] = {
        {NULL, DEFAULT_TTL, 0, DEFAULT_IF_ERROR, true},
        {"public, MAX-AGE=5", 5000, 0, DEFAULT_IF_ERROR, true},
        {"max-age=\"5\"", 5000, 0, DEFAULT_IF_ERROR, true},
        {"max-age=9, max-age=5", 5000, 0, DEFAULT_IF_ERROR, true},
        {"max-age=-1", 0, 0, DEFAULT_IF_ERROR, true},
        {"max-age=99999999999999999999999", 2147483648000, 0, DEFAULT_IF_ERROR, true},
        {"max-age=5, s-maxage=7", 7000, 0, 0, true},
        {"s-maxage=7, stale-if-error=3", 7000, 0, 3000, true},
        {"max-age=5, stale-while-revalidate=2", 5000, 2000, DEFAULT_IF_ERROR, true},
        {"max-age=5, stale-while-revalidate=2, must-revalidate", 5000, 0, 0, true},
        {"no-cache, max-age=5", 0, 0, 0, true},
        {"note=\"a, no-store\", max-age=5", 5000, 0, DEFAULT_IF_ERROR, true},
        {",,no-store", DEFAULT_TTL, 0, DEFAULT_IF_ERROR, false},
        {"private, max-age=5", 5000, 0, DEFAULT_IF_ERROR, false},
    };
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        struct freshness got =
            compute((struct freshness_input){.cache_control = text_of(cases[i].header)});
        assert_int_equal(got.lifetime, cases[i].lifetime);
        assert_int_equal(got.while_revalidate, cases[i].while_revalidate);
        assert_int_equal(got.if_error, cases[i].if_error);
        assert_int_equal(got.storable, cases[i].storable);
    }
}

static void test_expires_counts_from_the_origins_date(void **state)
{
    (void)state;
    static const char *const forms[] = {"Sun, 06 Nov 1994 09:00:30 GMT",
                                        "Sunday, 06-Nov-94 09:00:30 GMT",
                                        "Sun Nov  6 09:00:30 1994"};
    struct freshness_input input = {.date = TEXT("Sun, 06 Nov 1994 09:00:00 GMT")};
    for (size_t i = 0; i < 3; i++) {
        input.expires = text_of(forms[i]);
        assert_int_equal(compute(input).lifetime, 30000);
    }
    input.expires = TEXT("0");
    assert_int_equal(compute(input).lifetime, 0);
}

static void test_age_is_the_greater_of_the_stated_and_the_apparent(void **state)
{
    (void)state;
    struct freshness_input input = {.date = TEXT("Sun, 06 Nov 1994 08:49:37 GMT")};
    assert_int_equal(NOW - compute(input).born, 100);
    input.age = TEXT("20");
    assert_int_equal(NOW - compute(input).born, 20100);
    input.date = TEXT("Sun, 06 Nov 1994 08:48:37 GMT");
    assert_int_equal(NOW - compute(input).born, 59001);
}

static void test_only_vary_star_prevents_storing(void **state)
{
    (void)state;
    assert_true(
        compute((struct freshness_input){.vary = TEXT("Accept-Encoding, Origin")}).storable);
    assert_false(compute((struct freshness_input){.vary = TEXT("Origin, *")}).storable);
}

static void test_a_request_limits_the_age(void **state)
{
    (void)state;
    assert_int_equal(freshness_request_limit(text_of(NULL)), INT64_MAX);
    assert_int_equal(freshness_request_limit(TEXT("max-age=3")), 3000);
    assert_int_equal(freshness_request_limit(TEXT("max-age=3, no-cache")), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_directives),
        cmocka_unit_test(test_expires_counts_from_the_origins_date),
        cmocka_unit_test(test_age_is_the_greater_of_the_stated_and_the_apparent),
        cmocka_unit_test(test_only_vary_star_prevents_storing),
        cmocka_unit_test(test_a_request_limits_the_age),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
