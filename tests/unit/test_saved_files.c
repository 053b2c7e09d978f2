/* Small files, in the forms that editors, shells and pages give them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/s3/profile.h"
#include "base/secret.h"
#include "tests/unit/cache_fixture.h"

static const char *save(struct text contents)
{
    FILE *file = must(fopen("saved", "wb"), NULL);
    assert_int_equal(fwrite(contents.data, 1, contents.length, file), contents.length);
    assert_int_equal(fclose(file), 0);
    return "saved";
}

static void test_aws_credentials(void **state)
{
    (void)state;
    static const char *const forms[] = {
        "[default]\naws_access_key_id = A\naws_secret_access_key = s/+\n",
        "\ufeff[default]\r\naws_access_key_id=A \r\n\r\naws_secret_access_key=s/+",
        "[ default ]\r\tAWS_ACCESS_KEY_ID\t=\t\"A\" ; ours\r\taws_secret_access_key = 's/+'\r",
        "[default]\n\u00a0aws_access_key_id\u00a0=\u00a0A\naws_secret_access_key = s/+ \u00a0\n",
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        struct aws_profile profile = {.name = "default"};
        struct error err;
        assert_true(secret_read_file(save(text_of(forms[i])), &profile.files[0], &err));
        assert_true(aws_profile_parse(&profile, buffer_text(&profile.files[0])));
        assert_true(text_equals(profile.access_key, TEXT("A")));
        assert_true(text_equals(profile.secret, TEXT("s/+")));
        aws_profile_free(&profile);
    }
}

static struct settings *load(const char *contents, struct error *err)
{
    return settings_load(2, (char *[]){"-c", (char *)save(text_of(contents))}, (char *[]){NULL},
                         err);
}

static void test_settings(void **state)
{
    (void)state;
    static const char *const forms[] = {
        "origins:\n  m: origin\nttl: 90s\n",
        "---\n# ours\norigins:   \n    m: 'origin' # here\n\nttl: \"90s\"\n...\n",
        "  ttl: 90s\n  origins: {m: origin}",
        "{\"origins\": {\"m\": \"origin\"}, \"ttl\": \"90s\"}",
    };
    struct error err;
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        struct settings *settings = must(load(forms[i], &err), &err);
        assert_int_equal(settings->origin.count, 1);
        assert_string_equal(settings->origin.items[0].name, "m");
        assert_int_equal(settings->ttl, 90000);
        settings_free(settings);
    }
    static const char *const faults[][2] = {
        {"origins:\n\tm: origin\n",
         "line 2: found character that cannot start any token; indent with spaces"},
        {"origins:\n  m:\u00a0origin\n", "line 2: a no-break space"},
        {"```yaml\nttl: 90s\n```\n", "line 1: a Markdown fence"},
    };
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        assert_null(load(faults[i][0], &err));
        if (!strstr(err.message, faults[i][1]))
            fail_msg("%s", err.message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_aws_credentials),
                                       cmocka_unit_test(test_settings)};
    return cmocka_run_group_tests(tests, enter_folder, leave_folder);
}
