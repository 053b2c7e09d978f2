#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "server/s3/list_page.h"

#define NOW 1700000000

/* The last is dated tomorrow. */
static const char *const keys[] = {"a/", "a//b", "a/1 +&\x01", "a/2/x", "a/2/y", "a/3", "b"};

static void expect(const struct text *given, const char *const *parts)
{
    struct list_page page = {0};
    struct error err;
    assert_true(list_page_open(&page, given, &err));
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        struct listing_entry entry = {.path = text_of(keys[i]),
                                      .size = i,
                                      .modified = i == COUNT_OF(keys) - 1 ? NOW + 86400 : NOW,
                                      .etag = TEXT("\"e\"")};
        if (!listing_add(&page.listing, &entry))
            break;
    }
    struct buffer xml = {0};
    list_page_write(&page, TEXT("m"), NOW, &xml);
    for (; *parts; parts++)
        if (!strstr(xml.data, *parts))
            fail_msg("%s lacks %s", xml.data, *parts);
    buffer_free(&xml);
    list_page_free(&page);
}

#define EXPECT(given, ...) expect(given, (const char *[]){__VA_ARGS__, NULL})

static void test_keys_are_written_exactly(void **state)
{
    (void)state;
    struct text given[LIST_PARAMETER_COUNT] = {[LIST_PREFIX] = TEXT("a/1 ")};
    EXPECT(given, "<Prefix>a/1 </Prefix>",
           "<Contents><Key>a/1 +&amp;&#x1;</Key><LastModified>2023-11-14T22:13:20.000Z"
           "</LastModified><ETag>\"e\"</ETag><Size>2</Size>");
    given[LIST_ENCODING] = TEXT("url");
    given[LIST_MARKER] = TEXT("+");
    EXPECT(given, "<Prefix>a/1%20</Prefix>", "<Marker>%2B</Marker>", "<Key>a/1%20%2B%26%01</Key>",
           "<EncodingType>url</EncodingType>");
}

static void test_a_page_goes_on_after_its_last_group(void **state)
{
    (void)state;
    struct text given[LIST_PARAMETER_COUNT] = {
        [LIST_PREFIX] = TEXT("a/"), [LIST_DELIMITER] = TEXT("/"), [LIST_MAX_KEYS] = TEXT("3")};
    EXPECT(given, "<IsTruncated>true", "<NextMarker>a/2/</NextMarker>");
    given[LIST_TYPE] = TEXT("2");
    EXPECT(given, "<KeyCount>3<", "<NextContinuationToken>612f322f</NextContinuationToken>");
    given[LIST_TOKEN] = TEXT("612f322f");
    given[LIST_START_AFTER] = TEXT("a");
    EXPECT(given, "<IsTruncated>false</IsTruncated><KeyCount>1<", "<Key>a/3<");
}

static void test_what_a_client_would_trip_over_is_left_out(void **state)
{
    (void)state;
    struct text given[LIST_PARAMETER_COUNT] = {[LIST_TYPE] = TEXT("2")};
    EXPECT(given, "<KeyCount>5<", "<Key>b</Key><LastModified>1970-01-01T00:00:00.000Z<");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_keys_are_written_exactly),
        cmocka_unit_test(test_a_page_goes_on_after_its_last_group),
        cmocka_unit_test(test_what_a_client_would_trip_over_is_left_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
