#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/address_scope.h"
#include "base/hub_tree.h"
#include "cache/origin/hub_refusal.h"

#define COMMIT "0123456789abcdef0123456789abcdef01234567"
#define SHA256 "ffffffffffffffffffffffff" COMMIT

static void assert_text(struct text text, const char *expected)
{
    char copy[256];
    assert_true(text_copy(text, copy, sizeof copy));
    assert_string_equal(copy, expected);
}

static void test_names_parse_and_become_targets(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        enum hub_kind kind;
        const char *type, *repository, *revision, *path, *target;
    } cases[] = {
        {"o/m/resolve/main/a b/c?.txt", HUB_FILE, "models", "o/m", "main", "a b/c?.txt",
         "o/m/resolve/main/a%20b/c%3F.txt"},
        {"gpt2/resolve/v1/x", HUB_FILE, "models", "gpt2", "v1", "x", NULL},
        {"o/resolve/resolve/v1/x", HUB_FILE, "models", "o/resolve", "v1", "x", NULL},
        {"datasets/o/d/resolve/a%2Fb/x", HUB_FILE, "datasets", "o/d", "a%2Fb", "x", NULL},
        {"o/m/resolve/refs/pr/7/x", HUB_FILE, "models", "o/m", "refs/pr/7", "x",
         "o/m/resolve/refs%2Fpr%2F7/x"},
        {"o/m/resolve/a?b/", HUB_FILE, "models", "o/m", "a?b", "", "o/m/resolve/a%3Fb/"},
        {"api/models/o/m", HUB_INFO, "models", "o/m", "", "", NULL},
        {"api/models/gpt2/revision/main?blobs=true", HUB_INFO, "models", "gpt2", "main", "", NULL},
        {"api/spaces/o/m/tree/main/a%20b?cursor=x/y", HUB_TREE, "spaces", "o/m", "main", "a%20b",
         "api/spaces/o/m/tree/main/a%20b?cursor=x%2Fy"},
        {"api/models/o/m/refs", HUB_REFS, "models", "o/m", "", "", NULL},
        {"api/models/o/m/auth-check", HUB_AUTH_CHECK, "models", "o/m", "", "", NULL},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct hub_name name;
        struct error err;
        assert_true(hub_name_parse(text_of(cases[i].name), &name, &err));
        assert_int_equal(name.kind, cases[i].kind);
        assert_text(name.type, cases[i].type);
        assert_text(name.repository, cases[i].repository);
        assert_text(name.revision, cases[i].revision);
        assert_text(name.path, cases[i].path);
        struct buffer target = {0};
        hub_name_append_target(&target, &name);
        assert_text(buffer_text(&target), cases[i].target ? cases[i].target : cases[i].name);
        buffer_free(&target);
    }
}

static void test_names_cannot_leave_their_repository(void **state)
{
    (void)state;
    static const char *const names[] = {
        "",
        "o/m",
        "o/m/resolve",
        "o/m/blob/main/x",
        "o/m%2Fx/resolve/main/x",
        "o/m/resolve/%2e%2E/x",
        "o/m/resolve/a%2F..%2Fb/x",
        "api/whoami-v2",
        "api/models",
        "api/models/o/m/settings",
        "api/models/o/m/refs/x",
        "api/models/o/m/xet-read-token/main",
        "api/models/o/m/tree/main/%2e%2e/%2e%2e/%2e%2e/secret",
        "api/models/o/m/tree/main/a b",
        "api/models/o/m?a=b#c",
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct error err;
        if (hub_name_parse(text_of(names[i]), &(struct hub_name){0}, &err))
            fail_msg("%s was taken", names[i]);
        assert_int_equal(err.kind, ERROR_NOT_FOUND);
    }
}

static void test_headers(void **state)
{
    (void)state;
    assert_text(hub_next_query(TEXT("<h://x?a=1>; rel=\"prev\", <h://x?b=2,3>; rel=\"next\"")),
                "b=2,3");
    assert_null(hub_next_query(TEXT("<h://x?a=1>; rel=\"xet-auth\"")).data);
    assert_text(hub_content_id(TEXT("W/\"" COMMIT "\"")), COMMIT);
    assert_text(hub_content_id(TEXT(SHA256)), SHA256);
    assert_null(hub_content_id(TEXT("\"../" COMMIT "\"")).data);
    assert_null(hub_content_id(TEXT("\"")).data);
}

static void test_trees(void **state)
{
    (void)state;
    struct hub_tree tree = {0};
    struct error err;
    assert_true(
        hub_tree_add(&tree,
                     TEXT("[{\"type\":\"directory\",\"path\":\"d\",\"size\":0},"
                          "{\"lfs\":{\"oid\":\"" SHA256 "\",\"size\":5000000000},\"size\":135,"
                          "\"type\":\"file\",\"oid\":\"" COMMIT "\",\"path\":\"z\"},"
                          "{\"type\":\"file\",\"oid\":\"" COMMIT "\",\"size\":9,"
                          "\"path\":\"m\",\"lfs\":{\"oid\":\"****\"}},"
                          "{\"type\":\"file\",\"oid\":\"" COMMIT "\",\"size\":3,"
                          "\"path\":\"d\\/a\",\"lfs\":null}]"),
                     &err));
    hub_tree_sort(&tree);
    assert_int_equal(tree.count, 3);
    assert_text(hub_tree_find(&tree, TEXT("d/a"))->id, COMMIT);
    assert_text(hub_tree_find(&tree, TEXT("m"))->id, "");
    assert_text(hub_tree_find(&tree, TEXT("z"))->id, SHA256);
    assert_int_equal(hub_tree_find(&tree, TEXT("z"))->size, 5000000000);
    assert_null(hub_tree_find(&tree, TEXT("d")));
    assert_int_equal(hub_tree_seek(&tree, TEXT("zz")), 3);
    assert_false(hub_tree_add(&tree, TEXT("[{\"type\":\"file\",\"path\":\"x\"}]"), &err));
    assert_false(hub_tree_add(&tree, TEXT("[{\"type\":"), &err));
    assert_int_equal(err.kind, ERROR_UPSTREAM);
    hub_tree_free(&tree);

    char commit[HUB_COMMIT_LENGTH + 1];
    assert_true(hub_description_commit(TEXT("{\"card\":{\"sha\":\"x\"},\"sha\":\"" COMMIT "\"}"),
                                       commit, &err));
    assert_string_equal(commit, COMMIT);
    assert_false(hub_description_commit(TEXT("{\"sha\":\"main\"}"), commit, &err));
    assert_false(hub_description_commit(TEXT("{\"id\":1}"), commit, &err));
}

static void test_only_a_refusal_reads_as_one(void **state)
{
    (void)state;
    struct error err;
    struct hub_refusal read;
    hub_refusal_set(
        &err, &(struct hub_refusal){404, TEXT("EntryNotFound"), TEXT(COMMIT), TEXT("a: b\r\nc")});
    assert_true(hub_refusal_read(&err, &read));
    assert_int_equal(read.status, 404);
    assert_text(read.code, "EntryNotFound");
    assert_text(read.commit, COMMIT);
    assert_text(read.message, "a: b??c");
    err.kind = ERROR_UPSTREAM;
    assert_false(hub_refusal_read(&err, &read));

    hub_refusal_set(&err, &(struct hub_refusal){401, TEXT("x at y"), TEXT("main"), TEXT("no")});
    assert_true(hub_refusal_read(&err, &read));
    assert_int_equal(err.kind, ERROR_FORBIDDEN);
    assert_int_equal(read.code.length + read.commit.length, 0);

    hub_name_parse(TEXT("the Hub answered 404 EntryNotFound: x"), &(struct hub_name){0}, &err);
    assert_false(hub_refusal_read(&err, &read));
}

static void test_scopes_of_addresses(void **state)
{
    (void)state;
    static const char *const addresses[][12] = {
        [SCOPE_PUBLIC] = {"203.0.113.1", "172.15.255.255", "172.32.0.0", "100.128.0.0",
                          "169.255.0.0", "2001:db8::1", "::ffff:203.0.113.1",
                          "64:ff9b::203.0.113.1"},
        [SCOPE_PRIVATE] = {"10.0.0.1", "172.16.0.0", "172.31.255.255", "192.168.1.1", "100.64.0.1",
                           "255.255.255.255", "fc00::1", "::ffff:10.0.0.1", "2002:c0a8:101::1"},
        [SCOPE_LOOPBACK] = {"127.0.0.1", "127.9.9.9", "0.0.0.0", "::1", "::", "::ffff:127.0.0.1"},
        [SCOPE_LINK_LOCAL] = {"169.254.0.1", "fe80::1", "febf::1", "fd00:ec2::1",
                              "64:ff9b::169.254.0.1", "no address"},
    };
    for (enum address_scope scope = 0; scope < COUNT_OF(addresses); scope++)
        for (const char *const *address = addresses[scope]; *address; address++)
            if (address_scope_of_text(*address) != scope)
                fail_msg("%s is not %s", *address, address_scope_name(scope));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_names_parse_and_become_targets),
        cmocka_unit_test(test_names_cannot_leave_their_repository),
        cmocka_unit_test(test_headers),
        cmocka_unit_test(test_trees),
        cmocka_unit_test(test_only_a_refusal_reads_as_one),
        cmocka_unit_test(test_scopes_of_addresses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
