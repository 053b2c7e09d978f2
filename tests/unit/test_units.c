#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/clock.h"
#include "config/units.h"

static uint64_t parsed(enum unit unit, const char *text)
{
    struct error err;
    uint64_t value = 0;
    if (!unit_parse(unit, text_of(text), 0, UINT64_MAX, &value, &err))
        fail_msg("%s", err.message);
    return value;
}

static void expect_refusal(enum unit unit, const char *text, const char *cause)
{
    struct error err = {0};
    uint64_t value;
    if (unit_parse(unit, text_of(text), 10, TIB, &value, &err) || !strstr(err.message, cause))
        fail_msg("'%s' gave '%s', not '%s'", text, err.message, cause);
}

static void test_sizes(void **state)
{
    (void)state;
    const char *const same[] = {"512M", "512m",  "512MiB",    "512Mi",      " 512 mib ",
                                "0.5G", ".5GiB", "536870912", "524_288KiB", "512\u00a0MiB"};
    for (size_t i = 0; i < COUNT_OF(same); i++)
        assert_int_equal(parsed(UNIT_SIZE, same[i]), 512 * MIB);
    assert_int_equal(parsed(UNIT_SIZE, "1.5 GB"), 1500000000);
    assert_int_equal(parsed(UNIT_SIZE, "2kB"), 2000);
    assert_int_equal(parsed(UNIT_SIZE, "3T"), 3 * TIB);
    assert_int_equal(parsed(UNIT_SIZE, "100 bytes"), 100);
}

static void test_durations(void **state)
{
    (void)state;
    assert_int_equal(parsed(UNIT_DURATION, "250ms"), 250);
    assert_int_equal(parsed(UNIT_DURATION, "0.25s"), 250);
    assert_int_equal(parsed(UNIT_DURATION, "5m"), 5 * MINUTE_MS);
    assert_int_equal(parsed(UNIT_DURATION, "1h30m"), 90 * MINUTE_MS);
    assert_int_equal(parsed(UNIT_DURATION, "2 days 1 hour"), 49 * HOUR_MS);
    assert_int_equal(parsed(UNIT_DURATION, "0"), 0);
}

static void test_what_is_ambiguous_or_out_of_range_is_refused(void **state)
{
    (void)state;
    const char *const sizes[] = {"",       "G",   "-1G",  "1,5G", "1.G",
                                 "1.2.3G", "1e9", "1G1M", "20.5", "1 000"};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        expect_refusal(UNIT_SIZE, sizes[i], "is not a size");
    expect_refusal(UNIT_DURATION, "60", "with a unit");
    expect_refusal(UNIT_DURATION, "1m30", "with a unit");
    expect_refusal(UNIT_COUNT, "16k", "whole number");
    expect_refusal(UNIT_COUNT, "99999999999999999999999", "whole number");
    expect_refusal(UNIT_COUNT, "9", "the least is 10");
    expect_refusal(UNIT_SIZE, "16777217T", "the most is 1TiB");
}

static void test_formatting(void **state)
{
    (void)state;
    char text[UNIT_TEXT_SIZE];
    const uint64_t values[] = {0, 1, 1000, 1536 * MIB, DAY_MS, UINT64_MAX - 1};
    for (enum unit unit = UNIT_COUNT; unit <= UNIT_DURATION; unit++)
        for (size_t i = 0; i < COUNT_OF(values); i++)
            assert_int_equal(parsed(unit, unit_format(unit, values[i], text)), values[i]);
    assert_string_equal(unit_format(UNIT_SIZE, 1536 * MIB, text), "1536MiB");
    assert_string_equal(size_describe(1536 * MIB, text), "1.5 GiB");
    assert_string_equal(size_describe(0, text), "0 B");
    assert_string_equal(duration_describe(200 * SECOND_MS, text), "3 min 20 s");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sizes),
        cmocka_unit_test(test_durations),
        cmocka_unit_test(test_what_is_ambiguous_or_out_of_range_is_refused),
        cmocka_unit_test(test_formatting),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
