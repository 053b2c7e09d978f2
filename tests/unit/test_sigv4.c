/* The expected signatures are the worked examples of Amazon's S3 API reference. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/s3/sigv4.h"

#define KEY "AKIAIOSFODNN7EXAMPLE"
#define SECRET "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"
#define WHEN 1369353600
#define HEADER(name, value) ((struct sigv4_header){TEXT(name), TEXT(value)})
#define HOST HEADER("host", "examplebucket.s3.amazonaws.com")
#define NO_BODY HEADER("x-amz-content-sha256", SIGV4_EMPTY_PAYLOAD)
#define DATE HEADER("x-amz-date", "20130524T000000Z")
#define REQUEST(method, path, query, ...)                           \
    (&(struct sigv4_request){TEXT(method), TEXT(path), TEXT(query), \
                             (struct sigv4_header[]){__VA_ARGS__},  \
                             COUNT_OF(((struct sigv4_header[]){__VA_ARGS__}))})
#define CREDENTIAL "AWS4-HMAC-SHA256 Credential=" KEY "/20130524/us-east-1/s3/aws4_request"
#define RANGE_SIGNATURE "f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41"
#define RANGE_AUTHORIZATION \
    CREDENTIAL              \
    ",SignedHeaders=host;range;x-amz-content-sha256;x-amz-date,Signature=" RANGE_SIGNATURE
#define PRESIGNED(expires)                                                           \
    "X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=" KEY                         \
    "%2F20130524%2Fus-east-1%2Fs3%2Faws4_request&X-Amz-Date=20130524T000000Z&X-Amz-" \
    "Expires=" expires "&X-Amz-SignedHeaders=host&X-Amz-Signature="                  \
    "aeeed9bbccd4d02ee5c0109b86d86835f995330da4c265957d157751f604d404"

static void expect_signature(const struct sigv4_request *request, const char *signature)
{
    struct sigv4_signer signer = {TEXT(KEY), TEXT(SECRET), TEXT("us-east-1")};
    struct buffer value = {0};
    struct error err;
    assert_true(sigv4_sign(request, &signer, &value, &err));
    assert_memory_equal(value.data, CREDENTIAL ", SignedHeaders=", sizeof CREDENTIAL + 15);
    assert_string_equal(strrchr(value.data, '=') + 1, signature);
    buffer_free(&value);
}

static enum sigv4_outcome verify(const struct sigv4_request *request, int64_t now)
{
    struct sigv4_claim claim;
    struct error err;
    enum sigv4_outcome outcome = sigv4_read_claim(request, &claim, &err);
    if (outcome != SIGV4_OK)
        return outcome;
    assert_true(text_equals(claim.access_key, TEXT(KEY)));
    return sigv4_verify(request, &claim, TEXT(SECRET), now, &err);
}

static void test_signatures_match_the_published_examples(void **state)
{
    (void)state;
    expect_signature(
        REQUEST("GET", "/test.txt", "", HOST, HEADER("range", "bytes=0-9"), NO_BODY, DATE),
        RANGE_SIGNATURE);
    expect_signature(REQUEST("GET", "/", "lifecycle", HOST, NO_BODY, DATE),
                     "fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543");
    expect_signature(REQUEST("GET", "/", "prefix=%4a&max-keys=2", HOST, NO_BODY, DATE),
                     "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7");
    expect_signature(
        REQUEST("PUT", "/test$file.text", "", HEADER("date", "Fri,  24 May 2013 00:00:00 GMT "),
                HOST,
                HEADER("x-amz-content-sha256",
                       "44ce7dd67c959e0d3524ffac1771dfbba87d2b6b4b4e99e42034a8b803f8b072"),
                DATE, HEADER("x-amz-storage-class", "REDUCED_REDUNDANCY")),
        "98ad721746da40c64f1a55b78f14c238d841ea1380cd77a1b5971af0ece108bd");
}

static void test_a_signed_header_holds_for_its_request_and_time(void **state)
{
    (void)state;
#define SIGNED(path, range)                                                                        \
    REQUEST("GET", path, "", DATE, HEADER("Range", range), HOST, NO_BODY, HEADER("Accept", "*/*"), \
            HEADER("Authorization", RANGE_AUTHORIZATION))
    assert_int_equal(verify(SIGNED("/test.txt", "bytes=0-9"), WHEN + 900), SIGV4_OK);
    assert_int_equal(verify(SIGNED("/test.txt", "bytes=0-9"), WHEN + 901), SIGV4_SKEWED);
    assert_int_equal(verify(SIGNED("/test.txt", "bytes=0-9"), WHEN - 901), SIGV4_SKEWED);
    assert_int_equal(verify(SIGNED("/test.txt", "bytes=0-8"), WHEN), SIGV4_MISMATCH);
    assert_int_equal(verify(SIGNED("/other.txt", "bytes=0-9"), WHEN), SIGV4_MISMATCH);
}

static void test_a_presigned_query_holds_until_it_expires(void **state)
{
    (void)state;
    const struct sigv4_request *request = REQUEST("GET", "/test.txt", PRESIGNED("86400"), HOST);
    assert_int_equal(verify(request, WHEN + 86400), SIGV4_OK);
    assert_int_equal(verify(request, WHEN + 86401), SIGV4_EXPIRED);
    assert_int_equal(verify(REQUEST("GET", "/test.txt", PRESIGNED("86401"), HOST), WHEN),
                     SIGV4_MISMATCH);
    assert_int_equal(verify(REQUEST("GET", "/test.txt", PRESIGNED("86400") "&a", HOST), WHEN),
                     SIGV4_MISMATCH);
    assert_int_equal(verify(REQUEST("GET", "/test.txt", PRESIGNED("604801"), HOST), WHEN),
                     SIGV4_MALFORMED);
}

static void test_what_is_no_signature_is_told_from_a_broken_one(void **state)
{
    (void)state;
#define WITH(value) \
    verify(REQUEST("GET", "/", "", HOST, DATE, HEADER("authorization", value)), WHEN)
    assert_int_equal(verify(REQUEST("GET", "/", "a=b", HOST), WHEN), SIGV4_ABSENT);
    assert_int_equal(WITH("Bearer token"), SIGV4_ABSENT);
    assert_int_equal(WITH("AWS4-HMAC-SHA256 ,"), SIGV4_MALFORMED);
    assert_int_equal(WITH(CREDENTIAL ",SignedHeaders=host,Signature=00"), SIGV4_MALFORMED);
    assert_int_equal(WITH(CREDENTIAL ",SignedHeaders=range,Signature=" RANGE_SIGNATURE),
                     SIGV4_MALFORMED);
    assert_int_equal(WITH(CREDENTIAL ",SignedHeaders=host;host,Signature=" RANGE_SIGNATURE),
                     SIGV4_MALFORMED);
    assert_int_equal(WITH(CREDENTIAL ",SignedHeaders=host,Signature=" RANGE_SIGNATURE),
                     SIGV4_MISMATCH);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_signatures_match_the_published_examples),
        cmocka_unit_test(test_a_signed_header_holds_for_its_request_and_time),
        cmocka_unit_test(test_a_presigned_query_holds_until_it_expires),
        cmocka_unit_test(test_what_is_no_signature_is_told_from_a_broken_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
