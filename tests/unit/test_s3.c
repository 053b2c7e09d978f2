/* Nothing here connects: Amazon's addresses are checked as strings. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

#include "base/s3/bucket.h"
#include "base/s3/page.h"
#include "base/s3/profile.h"
#include "config/settings.h"

#define LISTING(parts) "<ListBucketResult xmlns='x'>" parts "</ListBucketResult>"

static void expect_url(struct s3_bucket *bucket, const char *expected)
{
    struct buffer url = {0};
    s3_bucket_append_url(bucket, &url);
    assert_string_equal(url.data, expected);
    buffer_free(&url);
}

static void test_buckets_are_addressed_as_their_store_needs(void **state)
{
    (void)state;
    static const struct {
        const char *bucket, *endpoint, *region;
        enum s3_addressing addressing;
        const char *url; /* NULL if it is refused. */
    } cases[] = {
        {"b", NULL, NULL, S3_ADDRESSING_AUTO, "https://b.s3.us-east-1.amazonaws.com"},
        {"a.b", NULL, "eu-west-1", S3_ADDRESSING_AUTO, "https://s3.eu-west-1.amazonaws.com/a.b"},
        {"b", NULL, "cn-north-1", S3_ADDRESSING_PATH, "https://s3.cn-north-1.amazonaws.com.cn/b"},
        {"b", "http://store:9000/base/", NULL, S3_ADDRESSING_AUTO, "http://store:9000/base/b"},
        {"b", "https://store:443", NULL, S3_ADDRESSING_VIRTUAL, "https://b.store"},
        {"b", "http://127.0.0.1:9000", NULL, S3_ADDRESSING_VIRTUAL, NULL},
        {"b", "http://key:secret@store", NULL, S3_ADDRESSING_AUTO, NULL},
        {"b", "store:9000", NULL, S3_ADDRESSING_AUTO, NULL},
        {"b", NULL, "elsewhere.example/", S3_ADDRESSING_AUTO, NULL},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        struct s3_bucket *bucket =
            s3_bucket_open(&(struct s3_options){.bucket = text_of(cases[i].bucket),
                                                .endpoint = cases[i].endpoint,
                                                .region = cases[i].region,
                                                .addressing = cases[i].addressing},
                           &err);
        assert_int_equal(bucket != NULL, cases[i].url != NULL);
        if (bucket)
            expect_url(bucket, cases[i].url);
        s3_bucket_close(bucket);
    }
}

static void test_the_host_at_aws_follows_the_region(void **state)
{
    (void)state;
    struct error err;
    struct s3_bucket *bucket = s3_bucket_open(&(struct s3_options){.bucket = TEXT("b")}, &err);
    struct s3_refusal refusal = {.status = 400,
                                 .body = TEXT("<Error><Code>AuthorizationHeaderMalformed</Code>"
                                              "<Region>eu-west-2</Region><Cut")};
    unsigned mended = 0;
    assert_int_equal(s3_bucket_judge(bucket, &refusal, &mended, &err), S3_MENDED);
    expect_url(bucket, "https://b.s3.eu-west-2.amazonaws.com");
    assert_int_equal(s3_bucket_judge(bucket, &refusal, &mended, &err), S3_FINAL);
    s3_bucket_close(bucket);
}

static void test_a_page_is_decoded_and_merged(void **state)
{
    (void)state;
    struct s3_page page = {0};
    struct error err;
    assert_true(s3_page_parse(
        &page,
        TEXT(LISTING(
            "<Prefix>p</Prefix><Contents><Key>b+%2B</Key><Size>7</Size><ETag>&quot;e&#34;</ETag>"
            "<LastModified>1970-01-02T00:00:01.500Z</LastModified><Owner><Size>9</Size></Owner></"
            "Contents>"
            "<CommonPrefixes><Prefix>a/</Prefix></CommonPrefixes><IsTruncated>true</IsTruncated>"
            "<NextContinuationToken>1+%</NextContinuationToken><EncodingType>url</EncodingType>")),
        &err));
    assert_int_equal(page.count, 2);
    assert_string_equal(page.entries[0].key.data, "a/");
    assert_string_equal(page.entries[1].key.data, "b +");
    assert_string_equal(page.entries[1].etag.data, "\"e\"");
    assert_int_equal(page.entries[1].size, 7);
    assert_int_equal(page.entries[1].modified, 86401);
    assert_string_equal(page.next.data, "1+%");
    s3_page_free(&page);

    assert_true(s3_page_parse(
        &page, TEXT(LISTING("<Contents><Key> b+%2B</Key><Size>0</Size></Contents>")), &err));
    assert_string_equal(page.entries[0].key.data, " b+%2B");
    assert_int_equal(page.next.length, 0);
    s3_page_free(&page);
}

static void test_a_page_that_might_hide_keys_is_refused(void **state)
{
    (void)state;
    static const char *const documents[] = {
        "",
        "<ListBucketResult><Contents><Key>cut short</Key>",
        "<ListAllMyBucketsResult/>",
        "<!DOCTYPE a [<!ENTITY b 'c'>]>" LISTING(""),
        LISTING("<IsTruncated>true</IsTruncated><NextMarker>a</NextMarker>"),
        LISTING("<Contents><Key>a</Key></Contents>"),
        LISTING("<Contents><Size>1</Size></Contents>"),
        LISTING("<Contents><Key>%z</Key><Size>1</Size></Contents><EncodingType>url</EncodingType>"),
        LISTING("<a><a><a><a><a><a><a><a><a><a><a><a><a><a><a><a/></a></a></a></a></a></a></a></a>"
                "</a></a></a></a></a></a></a>"),
    };
    for (size_t i = 0; i < COUNT_OF(documents); i++) {
        struct s3_page page = {0};
        struct error err;
        assert_false(s3_page_parse(&page, text_of(documents[i]), &err));
        assert_int_equal(err.kind, ERROR_UPSTREAM);
        s3_page_free(&page);
    }
}

static void test_profiles_are_read_as_people_write_them(void **state)
{
    (void)state;
    struct aws_profile profile = {.name = "my work"};
    assert_false(aws_profile_parse(&profile, TEXT("[my]\nregion = a\n; [my work]\nregion = b")));
    assert_null(profile.region.data);
    assert_true(aws_profile_parse(&profile, TEXT("[ profile \"my work\" ] # note\r\n"
                                                 "\tAWS_ACCESS_KEY_ID\t= 'id' ; note\r\n"
                                                 "aws_secret_access_key=a#b/c==\r"
                                                 "aws_session_token =\n"
                                                 "[other]\naws_access_key_id = other\n")));
    assert_true(text_equals(profile.access_key, TEXT("id")));
    assert_true(text_equals(profile.secret, TEXT("a#b/c==")));
    assert_null(profile.token.data);
    assert_null(profile.foreign_source.data);
    assert_true(aws_profile_parse(&profile, TEXT("[my work]\nsso_session = s")));
    assert_string_equal(profile.foreign_source.data, "sso_session");
}

static void test_a_containers_token_stays_off_open_networks(void **state)
{
    (void)state;
    assert_true(aws_container_url_is_allowed("http://169.254.170.23/v1/credentials"));
    assert_true(aws_container_url_is_allowed("http://[fd00:ec2::23]/v1/credentials"));
    assert_true(aws_container_url_is_allowed("http://127.0.0.2:80/"));
    assert_true(aws_container_url_is_allowed("https://agent.example/"));
    assert_false(aws_container_url_is_allowed("http://agent.example/"));
    assert_false(aws_container_url_is_allowed("http://127.0.0.1.example/"));
    assert_false(aws_container_url_is_allowed("http://169.254.170.2@agent.example/"));
}

static void test_times_may_have_a_zone(void **state)
{
    (void)state;
    int64_t seconds;
    assert_true(iso_date_parse(TEXT("1970-01-01T02:00:00+01:30"), &seconds));
    assert_int_equal(seconds, 1800);
    assert_false(iso_date_parse(TEXT("1970-01-01T02:00:00"), &seconds));
    assert_false(iso_date_parse(TEXT("1970-01-01T02:00:00Z "), &seconds));
}

static void expect_endpoint(char *flag, char *variable, const char *expected)
{
    char *flags[] = {"--origin", "m=S3://bucket/a b//", "--origin", "h=http://plain", flag};
    struct error err;
    struct settings *settings =
        settings_load(flag ? 5 : 4, flags, (char *[]){variable, NULL}, &err);
    const char *found = settings ? settings->origin.items[0].endpoint : err.message;
    assert_non_null(strstr(found ? found : "AWS", expected));
    if (settings) {
        assert_string_equal(settings->origin.items[0].url, "s3://bucket/a b");
        assert_null(settings->origin.items[1].endpoint);
    }
    settings_free(settings);
}

static void test_the_nearest_endpoint_counts(void **state)
{
    (void)state;
    expect_endpoint(NULL, NULL, "AWS");
    expect_endpoint(NULL, "AWS_ENDPOINT_URL=http://usual", "http://usual");
    expect_endpoint("--s3-endpoint=http://node", "AWS_ENDPOINT_URL_S3=http://usual", "http://node");
    expect_endpoint("--origin-endpoint=m=http://own", "NEARSHARD_S3_ENDPOINT=http://node",
                    "http://own");
    expect_endpoint("--origin-endpoint=h=http://own", NULL, "'h' is plain HTTP");
    expect_endpoint("--origin-s3-addressing=m=dns", NULL, "not auto, path or virtual");
}

static int forget_the_users_settings(void **state)
{
    (void)state;
    return clearenv() || setenv("AWS_CONFIG_FILE", "/dev/null", 1) ||
           setenv("AWS_SHARED_CREDENTIALS_FILE", "/dev/null", 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_buckets_are_addressed_as_their_store_needs),
        cmocka_unit_test(test_the_host_at_aws_follows_the_region),
        cmocka_unit_test(test_a_page_is_decoded_and_merged),
        cmocka_unit_test(test_a_page_that_might_hide_keys_is_refused),
        cmocka_unit_test(test_profiles_are_read_as_people_write_them),
        cmocka_unit_test(test_a_containers_token_stays_off_open_networks),
        cmocka_unit_test(test_times_may_have_a_zone),
        cmocka_unit_test(test_the_nearest_endpoint_counts),
    };
    return cmocka_run_group_tests(tests, forget_the_users_settings, NULL);
}
