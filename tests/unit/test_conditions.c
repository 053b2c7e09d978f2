#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "server/routes/conditions.h"

#define EARLIER "Sun, 06 Nov 1994 08:49:36 GMT"
#define MODIFIED "Sun, 06 Nov 1994 08:49:37 GMT"
#define LATER "Sun, 06 Nov 1994 08:49:38 GMT"
#define MODIFIED_SECONDS 784111777
#define TAG "\"a,b\""

static int get(const char *match, const char *unmodified, const char *none_match,
               const char *modified)
{
    struct conditions conditions = {text_of(match), text_of(unmodified), text_of(none_match),
                                    text_of(modified), true};
    return conditions_evaluate(&conditions, TEXT(TAG), TEXT(MODIFIED));
}

static void test_if_match_compares_strongly(void **state)
{
    (void)state;
    assert_int_equal(get(NULL, NULL, NULL, NULL), 0);
    assert_int_equal(get(TAG, NULL, NULL, NULL), 0);
    assert_int_equal(get("*", NULL, NULL, NULL), 0);
    assert_int_equal(get("\"x\\\", ,\t" TAG " , \"y\"", NULL, NULL, NULL), 0);
    const char *const others[] = {("W/" TAG), "\"a\",\"b\"", "\"A,B\"", "a,b", "\"*\"",
                                  "",         "\"a,b"};
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        assert_int_equal(get(others[i], NULL, NULL, NULL), 412);
}

static void test_if_none_match_compares_weakly(void **state)
{
    (void)state;
    assert_int_equal(get(NULL, NULL, TAG, NULL), 304);
    assert_int_equal(get(NULL, NULL, "\"x\", W/" TAG, NULL), 304);
    assert_int_equal(get(NULL, NULL, "*", NULL), 304);
    assert_int_equal(get(NULL, NULL, "\"x\"", NULL), 0);
}

static void test_dates(void **state)
{
    (void)state;
    assert_int_equal(get(NULL, EARLIER, NULL, NULL), 412);
    assert_int_equal(get(NULL, MODIFIED, NULL, NULL), 0);
    assert_int_equal(get(NULL, NULL, NULL, EARLIER), 0);
    assert_int_equal(get(NULL, NULL, NULL, MODIFIED), 304);
    assert_int_equal(get(NULL, NULL, NULL, LATER), 304);
    assert_int_equal(get(NULL, NULL, NULL, "Sunday, 06-Nov-94 08:49:37 GMT"), 304);
    assert_int_equal(get(NULL, NULL, NULL, "Sun Nov  6 08:49:37 1994"), 304);
}

static void test_dates_that_cannot_be_compared_are_ignored(void **state)
{
    (void)state;
    assert_int_equal(get(NULL, "yesterday", NULL, "today"), 0);
    assert_int_equal(get(NULL, EARLIER ", " EARLIER, NULL, LATER ", " LATER), 0);
    struct conditions conditions = {.if_unmodified_since = TEXT(EARLIER),
                                    .if_modified_since = TEXT(LATER),
                                    .is_get_or_head = true};
    assert_int_equal(conditions_evaluate(&conditions, TEXT(TAG), text_of(NULL)), 0);
}

static void test_precedence(void **state)
{
    (void)state;
    assert_int_equal(get(TAG, EARLIER, NULL, NULL), 0);
    assert_int_equal(get(NULL, NULL, "\"x\"", LATER), 0);
    assert_int_equal(get(NULL, NULL, TAG, EARLIER), 304);
    assert_int_equal(get("\"x\"", NULL, TAG, NULL), 412);
    assert_int_equal(get(NULL, EARLIER, TAG, NULL), 412);
    assert_int_equal(get(TAG, NULL, TAG, NULL), 304);
}

static void test_a_post_never_gets_304(void **state)
{
    (void)state;
    struct conditions conditions = {.if_modified_since = TEXT(LATER)};
    assert_int_equal(conditions_evaluate(&conditions, TEXT(TAG), TEXT(MODIFIED)), 0);
    conditions.if_none_match = TEXT(TAG);
    assert_int_equal(conditions_evaluate(&conditions, TEXT(TAG), TEXT(MODIFIED)), 412);
}

static void test_if_range_needs_a_strong_validator(void **state)
{
    (void)state;
    int64_t next_second = MODIFIED_SECONDS + 1;
    assert_true(if_range_holds(TEXT(TAG), TEXT(TAG), text_of(NULL), 0));
    assert_false(if_range_holds(TEXT("W/" TAG), TEXT(TAG), text_of(NULL), 0));
    assert_false(if_range_holds(TEXT("W/" TAG), TEXT("W/" TAG), text_of(NULL), 0));
    assert_false(if_range_holds(TEXT("*"), TEXT(TAG), text_of(NULL), 0));
    assert_false(if_range_holds(TEXT(""), TEXT(TAG), text_of(NULL), next_second));
    assert_true(if_range_holds(TEXT(MODIFIED), TEXT(TAG), TEXT(MODIFIED), next_second));
    assert_false(if_range_holds(TEXT(LATER), TEXT(TAG), TEXT(MODIFIED), next_second + 5));
    assert_false(if_range_holds(TEXT(MODIFIED), TEXT(TAG), TEXT(MODIFIED), MODIFIED_SECONDS));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_if_match_compares_strongly),
        cmocka_unit_test(test_if_none_match_compares_weakly),
        cmocka_unit_test(test_dates),
        cmocka_unit_test(test_dates_that_cannot_be_compared_are_ignored),
        cmocka_unit_test(test_precedence),
        cmocka_unit_test(test_a_post_never_gets_304),
        cmocka_unit_test(test_if_range_needs_a_strong_validator),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
