#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdlib.h>

#include "base/secret.h"
#include "server/access/admin_guard.h"
#include "server/access/tokens.h"

static bool allowed(bool local, const char *host, const char *origin, const char *fetch_site)
{
    struct error err = {0};
    struct admin_caller caller = {local, text_of(host), text_of(origin), text_of(fetch_site)};
    bool ok = admin_guard_site(&caller, &err) && admin_guard_local(&caller, &err);
    assert_int_equal(err.kind, ok ? ERROR_NONE : ERROR_FORBIDDEN);
    return ok;
}

static void test_local_callers_pass(void **state)
{
    (void)state;
    assert_true(allowed(true, "127.0.0.1:8471", NULL, NULL));
    assert_true(allowed(true, "127.0.0.2", NULL, "none"));
    assert_true(allowed(true, "[::1]:8471", NULL, NULL));
    assert_true(allowed(true, "[::1]", NULL, NULL));
    assert_true(allowed(true, NULL, NULL, NULL));
    assert_true(allowed(true, "LocalHost:8471", "http://localhost:8471", "same-origin"));
}

static void test_other_machines_and_names_are_refused(void **state)
{
    (void)state;
    static const char *const hosts[] = {
        "",
        "0.0.0.0:8471",
        "192.0.2.1:8471",
        "127.0.0.1.site.example:8471",
        "localhost.site.example",
        "localhost:8471, site.example",
        "[::1].site.example",
    };
    for (size_t i = 0; i < COUNT_OF(hosts); i++)
        assert_false(allowed(true, hosts[i], NULL, NULL));
    assert_false(allowed(false, "127.0.0.1:8471", NULL, NULL));
    assert_false(allowed(false, NULL, NULL, NULL));
    assert_false(allowed(true, "site.example:8471", "http://site.example:8471", "same-origin"));
}

static void test_other_sites_are_refused(void **state)
{
    (void)state;
    assert_false(allowed(true, "127.0.0.1:8471", "https://site.example", NULL));
    assert_false(allowed(true, "127.0.0.1:8471", "http://127.0.0.1:8470", NULL));
    assert_false(allowed(true, "127.0.0.1:8471", "null", NULL));
    assert_false(allowed(true, "127.0.0.1:8471", NULL, "cross-site"));
    assert_false(allowed(true, "127.0.0.1:8471", NULL, "same-site"));
}

static void test_only_a_whole_token_matches(void **state)
{
    (void)state;
    struct tokens tokens = {0};
    struct error err;
    assert_false(tokens_have(&tokens, TEXT("0123456789abcdef")));
    setenv("TEST_TOKENS", "# old\r\n0123456789abcdef\r\n\r\n  fedcba9876543210== \n", 1);
    assert_true(tokens_add_variable(&tokens, "TEST_TOKENS", &err));
    assert_int_equal(tokens.count, 2);
    assert_true(tokens_have(&tokens, TEXT("0123456789abcdef")));
    assert_true(tokens_have(&tokens, TEXT("fedcba9876543210==")));

    static char longest[TOKEN_LENGTH_MAX + 1] = "0123456789abcdef";
    const struct text wrong[] = {
        {0},
        TEXT(""),
        TEXT("# old"),
        TEXT("0123456789abcde"),
        TEXT("0123456789abcdef0"),
        TEXT("0123456789abcdef\0"),
        TEXT("0123456789ABCDEF"),
        {longest, TOKEN_LENGTH_MAX},
        {longest, TOKEN_LENGTH_MAX + 1},
    };
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_false(tokens_have(&tokens, wrong[i]));
    tokens_free(&tokens);
}

static void test_the_token_of_an_authorization_header(void **state)
{
    (void)state;
    assert_true(text_equals(bearer_token(TEXT("Bearer abc")), TEXT("abc")));
    assert_true(text_equals(bearer_token(TEXT("bEARER   abc")), TEXT("abc")));
    assert_null(bearer_token((struct text){0}).data);
    assert_null(bearer_token(TEXT("Bearer")).data);
    assert_null(bearer_token(TEXT("Bearerabc")).data);
    assert_null(bearer_token(TEXT("Basic abc")).data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_local_callers_pass),
        cmocka_unit_test(test_other_machines_and_names_are_refused),
        cmocka_unit_test(test_other_sites_are_refused),
        cmocka_unit_test(test_only_a_whole_token_matches),
        cmocka_unit_test(test_the_token_of_an_authorization_header),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
