#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/secret.h"
#include "server/cluster/trust.h"

#define SECRET "0123456789abcdef"
#define NOW 1800000000000

static const struct signed_request usual = {
    "POST", {"/v1/peer/x", 10}, {"a=1", 3}, {"body", 4}, "b"};

static struct trust *open_with(struct text contents, struct error *err)
{
    char path[] = "/tmp/nearshard-secret-XXXXXX";
    int fd = mkstemp(path);
    assert_int_equal(write(fd, contents.data, contents.length), contents.length);
    close(fd);
    struct trust *trust = trust_open(path, "a", err);
    unlink(path);
    return trust;
}

struct signed_call {
    struct trust *trust;
    struct buffer header;
    struct proof proof;
    struct error err;
};

static int sign_usual(void **state)
{
    static struct signed_call call;
    call = (struct signed_call){0};
    *state = &call;
    call.trust = open_with(TEXT(SECRET), &call.err);
    return !call.trust ||
           !trust_sign_request(call.trust, &usual, NOW, &call.header, &call.proof, &call.err);
}

static int clean_up(void **state)
{
    struct signed_call *call = *state;
    trust_close(call->trust);
    buffer_free(&call->header);
    return 0;
}

static bool verifies(struct signed_call *call, const struct trust *trust,
                     const struct signed_request *request, int64_t now)
{
    struct proof proof;
    bool ok =
        trust_verify_request(trust, request, now, buffer_text(&call->header), &proof, &call->err);
    if (ok)
        assert_memory_equal(proof.bytes, call->proof.bytes, sizeof proof.bytes);
    else
        assert_int_equal(call->err.kind, ERROR_FORBIDDEN);
    return ok;
}

static void test_a_proof_covers_the_whole_request(void **state)
{
    struct signed_call *call = *state;
    assert_true(verifies(call, call->trust, &usual, NOW));
    assert_null(strstr(call->header.data, SECRET));
    struct signed_request changed[] = {usual, usual, usual, usual, usual, usual};
    changed[0].method = "GET";
    changed[1].path = TEXT("/v1/peer/y");
    changed[2].query = TEXT("a=2");
    changed[3].body = TEXT("bodY");
    changed[4].receiver = "c";
    changed[5].query = TEXT("a=1b");
    changed[5].body = TEXT("ody");
    for (size_t i = 0; i < COUNT_OF(changed); i++)
        assert_false(verifies(call, call->trust, &changed[i], NOW));
}

static void test_no_changed_or_shortened_header_verifies(void **state)
{
    struct signed_call *call = *state;
    for (size_t i = 0; i < call->header.length; i++) {
        call->header.data[i] ^= 1;
        assert_false(verifies(call, call->trust, &usual, NOW));
        call->header.data[i] ^= 1;
    }
    while (call->header.length > 0) {
        call->header.length--;
        assert_false(verifies(call, call->trust, &usual, NOW));
    }
}

static void test_clocks_may_differ_by_the_stated_skew(void **state)
{
    struct signed_call *call = *state;
    const int64_t skew = (int64_t)TRUST_SKEW_MS;
    assert_true(verifies(call, call->trust, &usual, NOW + skew));
    assert_true(verifies(call, call->trust, &usual, NOW - skew));
    assert_false(verifies(call, call->trust, &usual, NOW + skew + 1));
    assert_false(verifies(call, call->trust, &usual, NOW - skew - 1));
    assert_non_null(strstr(call->err.message, "clocks"));
}

static void test_a_reply_is_bound_to_one_request(void **state)
{
    struct signed_call *call = *state;
    char digits[PROOF_TEXT_SIZE];
    struct text signature = trust_sign_reply(call->trust, &call->proof, TEXT("sums"), digits);
    assert_true(trust_verify_reply(call->trust, &call->proof, TEXT("sums"), signature));
    assert_false(trust_verify_reply(call->trust, &call->proof, TEXT("sumz"), signature));
    assert_false(trust_verify_reply(call->trust, &call->proof, TEXT("sums"), (struct text){0}));
    struct proof again;
    assert_true(trust_sign_request(call->trust, &usual, NOW, &call->header, &again, &call->err));
    assert_false(trust_verify_reply(call->trust, &again, TEXT("sums"), signature));
}

static void test_a_secret_means_the_same_however_it_was_saved(void **state)
{
    struct signed_call *call = *state;
    char little[2 * sizeof SECRET + 2] = "\xff\xfe", big[sizeof little] = "\xfe\xff";
    for (size_t i = 0; i < sizeof SECRET; i++)
        little[2 + 2 * i] = big[3 + 2 * i] = (SECRET "\n")[i];
    const struct text files[] = {
        TEXT(SECRET "\n"),        TEXT(SECRET "\r\n"),     TEXT("\xef\xbb\xbf" SECRET "\r\n"),
        TEXT(" " SECRET " \n\n"), {little, sizeof little}, {big, sizeof big},
        TEXT(SECRET "0"),
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        struct trust *trust = open_with(files[i], &call->err);
        assert_non_null(trust);
        assert_int_equal(verifies(call, trust, &usual, NOW), i + 1 < COUNT_OF(files));
        trust_close(trust);
    }
}

static void test_an_unfit_secret_says_how_to_make_one(void **state)
{
    (void)state;
    static char huge[SECRET_FILE_MAX + 1];
    memset(huge, 'x', sizeof huge);
    struct error errors[5];
    assert_null(trust_open(NULL, "a", &errors[0]));
    assert_null(trust_open("/nonexistent/secret", "a", &errors[1]));
    assert_null(open_with(TEXT(""), &errors[2]));
    assert_null(open_with(TEXT("fifteen letters\r\n"), &errors[3]));
    assert_null(open_with((struct text){huge, sizeof huge}, &errors[4]));
    for (size_t i = 0; i < COUNT_OF(errors); i++) {
        assert_int_equal(errors[i].kind, ERROR_INVALID);
        assert_non_null(strstr(errors[i].message, "openssl rand"));
    }
}

#define WITH_CALL(test) cmocka_unit_test_setup_teardown(test, sign_usual, clean_up)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_CALL(test_a_proof_covers_the_whole_request),
        WITH_CALL(test_no_changed_or_shortened_header_verifies),
        WITH_CALL(test_clocks_may_differ_by_the_stated_skew),
        WITH_CALL(test_a_reply_is_bound_to_one_request),
        WITH_CALL(test_a_secret_means_the_same_however_it_was_saved),
        cmocka_unit_test(test_an_unfit_secret_says_how_to_make_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
