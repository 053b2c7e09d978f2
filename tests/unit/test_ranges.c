#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/buffer.h"
#include "server/routes/ranges.h"

static void expect(const char *header, uint64_t size, const char *expected)
{
    static const char *const verdicts[] = {"ignored", "", "unsatisfiable", "malformed", "too many"};
    struct byte_range ranges[3];
    size_t count;
    size_t capacity = min_u64(ranges_bound(text_of(header)), COUNT_OF(ranges));
    enum range_verdict verdict = ranges_parse(text_of(header), size, ranges, capacity, &count);
    struct buffer found = {0};
    buffer_printf(&found, "%s", verdicts[verdict]);
    for (size_t i = 0; verdict == RANGES_SELECTED && i < count; i++) {
        char out[CONTENT_RANGE_SIZE];
        struct text range = content_range_format(&ranges[i], size, out);
        assert_true(text_skip(&range, TEXT("bytes ")));
        buffer_printf(&found, "%s%.*s", i > 0 ? " " : "", TEXT_ARGS(range));
    }
    if (strcmp(found.data, expected) != 0)
        fail_msg("%s gave '%s', not '%s'", header, found.data, expected);
    buffer_free(&found);
}

static void test_ranges_are_cut_to_the_size(void **state)
{
    (void)state;
    expect("bytes=0-0", 100, "0-0/100");
    expect("BYTES=007-009", 100, "7-9/100");
    expect("bytes=99-", 100, "99-99/100");
    expect("bytes=90-100", 100, "90-99/100");
    expect("bytes=-1", 100, "99-99/100");
    expect("bytes=-101", 100, "0-99/100");
    expect("bytes=4294967296-", 5 * GIB, "4294967296-5368709119/5368709120");
}

static void test_numbers_of_any_length_are_valid(void **state)
{
    (void)state;
    expect("bytes=5-18446744073709551615", 100, "5-99/100");
    expect("bytes=5-18446744073709551616", 100, "5-99/100");
    expect("bytes=-99999999999999999999999", 100, "0-99/100");
    expect("bytes=18446744073709551617-", 100, "unsatisfiable");
}

static void test_lists_keep_their_order(void **state)
{
    (void)state;
    expect("bytes=50-59, 0-9,\t-1", 100, "50-59/100 0-9/100 99-99/100");
    expect("bytes=,,0-1,,,,", 100, "0-1/100");
    expect("bytes=200-300,0-1", 100, "0-1/100");
    expect("bytes=0-9,5-14", 100, "0-9/100 5-14/100");
    expect("bytes=0-49,50-", 100, "0-49/100 50-99/100");
    expect("bytes=0-0,1-1,2-2,3-3", 100, "too many");
}

static void test_a_reply_is_never_larger_than_the_object(void **state)
{
    (void)state;
    expect("bytes=0-50,50-", 100, "ignored");
    expect("bytes=0-,0-,0-", 100, "ignored");
}

static void test_ranges_that_select_nothing(void **state)
{
    (void)state;
    expect("bytes=100-", 100, "unsatisfiable");
    expect("bytes=-0", 100, "unsatisfiable");
    expect("bytes=0-", 0, "unsatisfiable");
    expect("bytes=-5", 0, "ignored");
    char out[CONTENT_RANGE_SIZE];
    assert_true(text_equals(content_range_format(NULL, 0, out), TEXT("bytes */0")));
}

static void test_other_units_and_bad_syntax(void **state)
{
    (void)state;
    expect("rows=0-1", 100, "ignored");
    expect("", 100, "ignored");
    const char *const bad[] = {"bytes",     "bytes=",     "bytes=-",     "bytes=5",
                               "bytes=5-4", "bytes=a-b",  "bytes=1-2-3", "bytes=+1-2",
                               "bytes=--1", "bytes=1 -2", "bytes=0-1,x", "bytes=0-1, bytes=2-3"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        expect(bad[i], 100, "malformed");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_ranges_are_cut_to_the_size),
        cmocka_unit_test(test_numbers_of_any_length_are_valid),
        cmocka_unit_test(test_lists_keep_their_order),
        cmocka_unit_test(test_a_reply_is_never_larger_than_the_object),
        cmocka_unit_test(test_ranges_that_select_nothing),
        cmocka_unit_test(test_other_units_and_bad_syntax),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
