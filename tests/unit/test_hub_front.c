#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/hub_location.h"
#include "server/hub/tree_page.h"

static void test_locations_become_names(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"org/m", "org/m/resolve/main/"},
        {"org/m/", "org/m/resolve/main/"},
        {"gpt2", "gpt2/resolve/main/"},
        {"gpt2/", "gpt2/resolve/main/"},
        {"gpt2@v1/a/b", "gpt2/resolve/v1/a/b"},
        {"org/m/a@b c/", "org/m/resolve/main/a@b c/"},
        {"datasets/org/d@refs/convert/parquet/x",
         "datasets/org/d/resolve/refs%2Fconvert%2Fparquet/x"},
        {"org/m@refs/pr/7", "org/m/resolve/refs%2Fpr%2F7/"},
        {"org/m@a%2Fb/c", "org/m/resolve/a%2Fb/c"},
        {"", NULL},
        {"@main", NULL},
        {"org/m@", NULL},
        {"org/m@../x", NULL},
        {"../m", NULL},
        {"org/a b", NULL},
        {"api/models", NULL},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer spelled = {0};
        struct hub_name name;
        struct error err;
        bool ok = hub_location_parse(text_of(cases[i][0]), &spelled, &name, &err);
        assert_string_equal(ok ? spelled.data : "refused", cases[i][1] ? cases[i][1] : "refused");
        assert_true(ok || err.kind == ERROR_INVALID);
        buffer_free(&spelled);
    }
}

#define LISTING                                          \
    "[{\"path\":\"a\"},{\"xetHash\":\"1\",\"path\":\"a/" \
    "x\"},{\"path\":\"ab\",\"x\\u0065tHash\":2},"        \
    "{\"path\":\"a\\/y/z\",\"lfs\":{\"size\":1}},{}]"

static void assert_page(struct tree_question question, const char *expected, uint64_t all)
{
    struct buffer out = {0};
    struct error err;
    uint64_t matches;
    assert_true(tree_page_write(TEXT(LISTING), &question, &out, &matches, &err));
    assert_string_equal(out.data, expected);
    assert_int_equal(matches, all);
    buffer_free(&out);
}

static void test_pages_are_cut_without_xet(void **state)
{
    (void)state;
    assert_page((struct tree_question){.limit = 9}, "[{\"path\":\"a\"},{\"path\":\"ab\"}]", 2);
    assert_page((struct tree_question){.folder = TEXT("a"), .limit = 9}, "[{\"path\":\"a/x\"}]", 1);
    assert_page(
        (struct tree_question){.folder = TEXT("a"), .is_recursive = true, .skip = 1, .limit = 9},
        "[{\"path\":\"a\\/y/z\",\"lfs\":{\"size\":1}}]", 2);
    assert_page((struct tree_question){.is_recursive = true, .skip = 1, .limit = 2},
                "[{\"path\":\"a/x\"},{\"path\":\"ab\"}]", 4);
    assert_page((struct tree_question){.skip = UINT64_MAX, .limit = 9}, "[]", 2);
    assert_page((struct tree_question){.paths = TEXT("q\0ab\0a/x\0"), .limit = 9},
                "[{\"path\":\"a/x\"},{\"path\":\"ab\"}]", 2);
    assert_page((struct tree_question){.paths = TEXT(""), .limit = 9}, "[]", 0);
}

static void test_a_listing_that_is_cut_short_is_the_hubs_failure(void **state)
{
    (void)state;
    for (size_t length = 0; length < strlen(LISTING); length++) {
        struct buffer out = {0};
        struct error err;
        uint64_t matches;
        assert_false(tree_page_write((struct text){LISTING, length},
                                     &(struct tree_question){.limit = 9}, &out, &matches, &err));
        assert_int_equal(err.kind, ERROR_UPSTREAM);
        buffer_free(&out);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_locations_become_names),
        cmocka_unit_test(test_pages_are_cut_without_xet),
        cmocka_unit_test(test_a_listing_that_is_cut_short_is_the_hubs_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
