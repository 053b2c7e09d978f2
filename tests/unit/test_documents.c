/* Which state of a name wins, and how heads are read. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "server/rollout/registry/head.h"

#define DIGEST "sha256:00"

static struct document *deletion(enum document_kind kind, const char *name, uint64_t revision,
                                 const char *digest)
{
    struct error err;
    struct document *document = document_create(kind, name, &err);
    assert_non_null(document);
    document->revision = revision;
    document->is_deleted = true;
    document->fields = json_object();
    text_copy(text_of(digest), document->digest, sizeof document->digest);
    assert_true(document_make_head(document, &err));
    return document;
}

static void test_states_are_in_one_order(void **state)
{
    (void)state;
    struct document *rising[] = {
        deletion(DOCUMENT_RELEASE, "v1", 5, ""), deletion(DOCUMENT_ALIAS, "v1", 9, ""),
        deletion(DOCUMENT_RELEASE, "v1", 2, DIGEST), deletion(DOCUMENT_RELEASE, "v1", 3, DIGEST)};
    for (size_t i = 0; i < COUNT_OF(rising); i++)
        for (size_t j = 0; j < COUNT_OF(rising); j++)
            assert_int_equal(document_supersedes(rising[i], rising[j]), i > j);
    struct document *rival = deletion(DOCUMENT_ALIAS, "v1", 5, "");
    assert_int_not_equal(document_supersedes(rival, rising[0]),
                         document_supersedes(rising[0], rival));
    document_release(rival);
    for (size_t i = 0; i < COUNT_OF(rising); i++)
        document_release(rising[i]);
}

static void test_only_a_complete_release_is_remembered_for_ever(void **state)
{
    (void)state;
    struct document *job = deletion(DOCUMENT_JOB, "j", 1000, "");
    struct document *release = deletion(DOCUMENT_RELEASE, "v1", 1000, DIGEST);
    assert_false(document_is_spent(job, 1000 + DELETION_KEPT_MS));
    assert_true(document_is_spent(job, 1001 + DELETION_KEPT_MS));
    assert_false(document_is_spent(release, 100 * DELETION_KEPT_MS));
    document_release(job);
    document_release(release);
}

static void change(struct documents **documents, struct document *document, bool is_removal)
{
    struct documents *next = documents_with(*documents, document, is_removal);
    assert_non_null(next);
    documents_release(*documents);
    *documents = next;
}

static void test_a_summary_follows_from_the_contents_alone(void **state)
{
    (void)state;
    struct document *all[] = {
        deletion(DOCUMENT_RELEASE, "v1", 1, ""), deletion(DOCUMENT_ALIAS, "v10", 1, ""),
        deletion(DOCUMENT_JOB, "a", 1, ""), deletion(DOCUMENT_JOB, "v1", 1, "")};
    struct document *earlier = deletion(DOCUMENT_ALIAS, "v1", 7, "");
    struct documents *forward = documents_create(), *backward = documents_create();
    change(&backward, earlier, false);
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        change(&forward, all[i], false);
        change(&backward, all[COUNT_OF(all) - 1 - i], false);
    }
    assert_int_equal(backward->count, COUNT_OF(all));
    assert_memory_equal(backward->items, all, sizeof all);
    assert_true(key_equals(&forward->summary, &backward->summary));
    assert_ptr_equal(documents_slot(forward, DOCUMENT_ALIAS, TEXT("v1")), all[0]);
    assert_null(documents_find(forward, DOCUMENT_RELEASE, TEXT("v1")));
    change(&forward, all[1], true);
    assert_null(documents_slot(forward, DOCUMENT_ALIAS, TEXT("v10")));
    assert_false(key_equals(&forward->summary, &backward->summary));
    documents_release(forward);
    documents_release(backward);
    document_release(earlier);
    for (size_t i = 0; i < COUNT_OF(all); i++)
        document_release(all[i]);
}

static enum error_kind read_with(const char *head, const char *key, const char *value)
{
    json_t *root = json_loads(head, 0, NULL);
    json_object_set_new(root, key, json_loads(value, JSON_DECODE_ANY, NULL));
    char *changed = json_dumps(root, 0);
    struct error err = {0};
    document_release(document_from_head(text_of(changed), &err));
    free(changed);
    json_decref(root);
    return err.kind;
}

static void test_heads_are_checked(void **state)
{
    (void)state;
    static const char *const faults[][2] = {
        {"kind", "\"table\""}, {"name", "\"../v1\""}, {"revision", "0"},   {"fields", "[]"},
        {"plan_size", "-1"},   {"plan_key", "\"z\""}, {"deleted", "false"}};
    struct document *document = deletion(DOCUMENT_RELEASE, "v1", 3, DIGEST);
    struct error err;
    struct document *copy = document_from_head(text_of(document->head), &err);
    assert_true(key_equals(&copy->key, &document->key));
    assert_string_equal(copy->digest, DIGEST);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        assert_int_equal(read_with(document->head, faults[i][0], faults[i][1]), ERROR_DAMAGED);
    assert_int_equal(read_with(document->head, "format", "2"), ERROR_LIMIT);
    assert_int_equal(read_with(document->head, "added_later", "1"), ERROR_NONE);
    assert_null(document_from_head((struct text){0}, &err));
    document_release(copy);
    document_release(document);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_states_are_in_one_order),
        cmocka_unit_test(test_only_a_complete_release_is_remembered_for_ever),
        cmocka_unit_test(test_a_summary_follows_from_the_contents_alone),
        cmocka_unit_test(test_heads_are_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
