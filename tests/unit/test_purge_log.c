#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/checksum.h"
#include "cache/purge_log.h"

/* Frees the log, and takes over the JSON. */
static struct purge_log *merge(struct purge_log *log, json_t *others)
{
    struct error err;
    struct purge_log *merged = purge_log_merge(log, others, &err);
    assert_non_null(merged);
    purge_log_free(log);
    json_decref(others);
    return merged;
}

static struct purge_log *parse(const char *json)
{
    return merge(NULL, json_loads(json, 0, NULL));
}

static uint64_t generation(const struct purge_log *log, const char *name)
{
    return purge_log_generation(log, text_of(name));
}

static void test_a_name_has_its_latest_purge(void **state)
{
    (void)state;
    struct purge_log *log = parse("{\"m/a/*\": 5, \"m/a/b\": 7, \"m/a/c\": 3, \"m/a/b/*\": 9, "
                                  "\"m/%2A%FF\": 4, \"m/a\": 2}");
    assert_int_equal(generation(log, "m/a/b"), 7);
    assert_int_equal(generation(log, "m/a/b/x"), 9);
    assert_int_equal(generation(log, "m/a/bb"), 5);
    assert_int_equal(generation(log, "m/a/c"), 5);
    assert_int_equal(generation(log, "m/a"), 2);
    assert_int_equal(generation(log, "m/*\xff"), 4);
    assert_int_equal(generation(log, "m/ab"), 0);
    assert_int_equal(generation(log, "a/a"), 0);
    assert_int_equal(generation(NULL, "m/a"), 0);
    assert_int_equal(purge_log_latest(log), 9);

    json_t *json = purge_log_to_json(log);
    assert_int_equal(json_object_size(json), 5);
    struct purge_log *copy = merge(NULL, json);
    assert_int_equal(purge_log_digest(copy), purge_log_digest(log));
    purge_log_free(copy);
    purge_log_free(log);
}

static void test_malformed_logs_are_refused(void **state)
{
    (void)state;
    static const char *const cases[] = {"[]",
                                        "{\"m/a\": 0}",
                                        "{\"m/a\": -1}",
                                        "{\"m/a\": \"1\"}",
                                        "{\"m/%\": 1}",
                                        "{\"m/a\": 9007199254740992}"};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        json_t *json = json_loads(cases[i], 0, NULL);
        struct error err;
        assert_null(purge_log_merge(NULL, json, &err));
        assert_int_equal(err.kind, ERROR_DAMAGED);
        json_decref(json);
    }
}

/* Short names from three letters, so that they often cover each other. */
static struct text name_of(uint64_t seed, char out[static 8])
{
    size_t length = 1 + seed % 5;
    for (size_t i = 0; i < length; i++)
        out[i] = "ab/"[scramble(seed + i) % 3];
    return (struct text){out, length};
}

static void test_any_order_gives_the_same_log_as_a_plain_search(void **state)
{
    (void)state;
    enum {
        COUNT = 60
    };
    for (uint64_t round = 0; round < 50; round++) {
        struct purge_log *forward = NULL, *backward = NULL;
        char letters[COUNT][8], asked[8];
        struct text names[COUNT];
        for (size_t i = 0; i < COUNT; i++)
            names[i] = name_of(scramble(round * COUNT + i + 1), letters[i]);
        for (size_t i = 0, j = COUNT - 1; i < COUNT; i++, j--) {
            forward = merge(forward, purge_to_json(names[i], i % 3 == 0, i + 1));
            backward = merge(backward, purge_to_json(names[j], j % 3 == 0, j + 1));
        }
        assert_int_equal(purge_log_digest(forward), purge_log_digest(backward));
        for (uint64_t seed = 0; seed < 300; seed++) {
            struct text name = name_of(scramble(seed), asked);
            uint64_t expected = 0;
            for (size_t i = 0; i < COUNT; i++) {
                struct text rest = name;
                if (text_skip(&rest, names[i]) && (i % 3 == 0 || rest.length == 0))
                    expected = i + 1;
            }
            assert_int_equal(purge_log_generation(forward, name), expected);
        }
        purge_log_free(forward);
        purge_log_free(backward);
    }
}

static struct purge_log *many(size_t first, size_t count, int width)
{
    json_t *json = json_object();
    char name[2100];
    for (size_t i = first; i < first + count; i++) {
        snprintf(name, sizeof name, "m/logs/%zu/%*s", i, width, "x");
        json_object_set_new(json, name, json_integer((json_int_t)i + 1));
    }
    return merge(NULL, json);
}

static void check_overflow(size_t count, int width)
{
    struct purge_log *a = many(0, count, width), *b = many(count, count, width);
    a = merge(a, purge_log_to_json(b));
    b = merge(b, purge_log_to_json(a));
    assert_int_equal(purge_log_digest(a), purge_log_digest(b));

    char name[2100];
    for (size_t i = 0; i < 2 * count; i++) {
        snprintf(name, sizeof name, "m/logs/%zu/%*s", i, width, "x");
        assert_true(generation(a, name) > i);
    }
    assert_int_equal(generation(a, "m/models/weights"), 0);
    json_t *json = purge_log_to_json(a);
    assert_in_range(json_object_size(json), 20, PURGE_LOG_ENTRIES_MAX);
    assert_true(json_dumpb(json, NULL, 0, JSON_COMPACT) <= PURGE_LOG_BYTES_MAX);
    json_decref(json);
    purge_log_free(a);
    purge_log_free(b);
}

static void test_a_full_log_forgets_no_purge_and_spares_unlike_names(void **state)
{
    (void)state;
    check_overflow(PURGE_LOG_ENTRIES_MAX + 100, 1);
    check_overflow(300, 2000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_name_has_its_latest_purge),
        cmocka_unit_test(test_malformed_logs_are_refused),
        cmocka_unit_test(test_any_order_gives_the_same_log_as_a_plain_search),
        cmocka_unit_test(test_a_full_log_forgets_no_purge_and_spares_unlike_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
