#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "server/routes/admin_guard.h"

static bool allowed(bool local, const char *host, const char *origin)
{
    struct error err = {0};
    bool ok = admin_guard(local, text_of(host), text_of(origin), &err);
    assert_int_equal(err.kind, ok ? ERROR_NONE : ERROR_FORBIDDEN);
    return ok;
}

static void test_local_callers_pass(void **state)
{
    (void)state;
    assert_true(allowed(true, "127.0.0.1:8471", NULL));
    assert_true(allowed(true, "127.0.0.2", NULL));
    assert_true(allowed(true, "[::1]:8471", NULL));
    assert_true(allowed(true, "LocalHost:8471", "http://localhost:8471"));
}

static void test_other_machines_and_names_are_refused(void **state)
{
    (void)state;
    assert_false(allowed(false, "127.0.0.1:8471", NULL));
    assert_false(allowed(true, NULL, NULL));
    assert_false(allowed(true, "192.0.2.1:8471", NULL));
    assert_false(allowed(true, "127.0.0.1.site.example:8471", NULL));
    assert_false(allowed(true, "localhost.site.example", NULL));
    assert_false(allowed(true, "[::1].site.example", NULL));
    assert_false(allowed(true, "site.example:8471", "http://site.example:8471"));
}

static void test_other_sites_are_refused(void **state)
{
    (void)state;
    assert_false(allowed(true, "127.0.0.1:8471", "https://site.example"));
    assert_false(allowed(true, "127.0.0.1:8471", "http://127.0.0.1:8470"));
    assert_false(allowed(true, "127.0.0.1:8471", "null"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_local_callers_pass),
        cmocka_unit_test(test_other_machines_and_names_are_refused),
        cmocka_unit_test(test_other_sites_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
