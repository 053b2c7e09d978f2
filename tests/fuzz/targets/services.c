/* What S3 and a hub say, and what their clients do: listings, signatures, trees and names. */
#include "base/hub_location.h"
#include "base/hub_tree.h"
#include "base/s3/page.h"
#include "base/s3/sigv4.h"
#include "base/s3/xml.h"
#include "tests/fuzz/target.h"

#define NOW 1369353600
#define STAMP "20130524T000000Z"

static bool parse_listing(struct text input)
{
    struct s3_page page = {0};
    struct error err = {0};
    bool ok = s3_page_parse(&page, input, &err) || refused(&err);
    for (size_t i = 0; ok && i < page.count; i++) {
        const struct s3_entry *entry = &page.entries[i];
        REQUIRE(i == 0 || text_compare(buffer_text(&entry[-1].key), buffer_text(&entry->key)) <= 0);
        observe(buffer_text(&entry->key));
        observe(buffer_text(&entry->etag));
        observe_number(entry->size);
        observe_number((uint64_t)entry->modified);
    }
    observe(buffer_text(&page.next));
    s3_page_free(&page);
    char code[16];
    REQUIRE(xml_find(input, "Code", code, sizeof code) ? strlen(code) < sizeof code
                                                       : code[0] == '\0');
    return ok;
}

static enum sigv4_outcome verify(const struct sigv4_request *request, struct text secret)
{
    struct error err = {0};
    struct sigv4_claim claim;
    enum sigv4_outcome outcome = sigv4_read_claim(request, &claim, &err);
    if (outcome == SIGV4_OK)
        outcome = sigv4_verify(request, &claim, secret, NOW, &err);
    if (outcome != SIGV4_OK)
        refused(&err);
    return outcome;
}

/* Lines: the path, the query, a header's value, and Authorization. No input knows the secret. */
static bool parse_signed(struct text input)
{
    struct sigv4_header headers[] = {{TEXT("host"), TEXT("h")},
                                     {TEXT("range"), {0}},
                                     {TEXT("x-amz-content-sha256"), TEXT(SIGV4_EMPTY_PAYLOAD)},
                                     {TEXT("x-amz-date"), TEXT(STAMP)},
                                     {TEXT("authorization"), {0}}};
    struct sigv4_request request = {.method = TEXT("GET"), .headers = headers};
    request.path = take_line(&input);
    request.query = take_line(&input);
    headers[1].value = take_line(&input);
    headers[4].value = input;
    request.header_count = 4 + (input.length > 0);
    REQUIRE(verify(&request, TEXT("unknown")) != SIGV4_OK);

    struct error err = {0};
    struct buffer signature = {0};
    request.header_count = 4;
    bool ok = sigv4_sign(&request, &(struct sigv4_signer){TEXT("A"), TEXT("secret"), TEXT("r")},
                         &signature, &err) ||
              refused(&err);
    headers[4].value = buffer_text(&signature);
    request.header_count = 5;
    enum sigv4_outcome outcome = ok ? verify(&request, TEXT("secret")) : SIGV4_ABSENT;
    REQUIRE(outcome != SIGV4_MISMATCH ||
            memmem(request.query.data, request.query.length, "Amz-", 4));
    observe(buffer_text(&signature));
    buffer_free(&signature);
    return outcome == SIGV4_OK;
}

static bool parse_tree(struct text input)
{
    struct hub_tree tree = {0};
    struct error err = {0};
    bool ok = hub_tree_add(&tree, input, &err) || refused(&err);
    if (ok)
        hub_tree_sort(&tree);
    for (size_t i = 0; ok && i < tree.count; i++) {
        REQUIRE(hub_tree_find(&tree, tree.files[i].path));
        observe(tree.files[i].path);
        observe(tree.files[i].id);
        observe_number(tree.files[i].size);
    }
    hub_tree_free(&tree);
    return ok;
}

static bool parse_description(struct text input)
{
    char commit[HUB_COMMIT_LENGTH + 1];
    struct error err = {0};
    if (!hub_description_commit(input, commit, &err))
        return refused(&err);
    REQUIRE(hub_is_commit(text_of(commit)));
    observe(text_of(commit));
    return true;
}

static bool parse_name(struct text input)
{
    require_within(hub_next_query(input), input);
    require_within(hub_content_id(input), input);
    struct hub_name name, again;
    struct error err = {0};
    if (!hub_name_parse(input, &name, &err))
        return refused(&err);
    struct buffer spelled = {0};
    hub_name_append(&spelled, &name);
    bool ok = !spelled.failed;
    REQUIRE(!ok ||
            (hub_name_parse(buffer_text(&spelled), &again, &err) && again.kind == name.kind &&
             text_equals(again.repository, name.repository) && text_equals(again.path, name.path)));
    observe(buffer_text(&spelled));
    buffer_free(&spelled);
    return ok;
}

static bool parse_location(struct text input)
{
    struct hub_name name;
    struct error err = {0};
    struct buffer spelled = {0};
    bool ok = hub_location_parse(input, &spelled, &name, &err) || refused(&err);
    REQUIRE(!ok || (name.kind == HUB_FILE && name.repository.length > 0));
    observe(buffer_text(&spelled));
    buffer_free(&spelled);
    return ok;
}

#define COMMIT "0123456789abcdef0123456789abcdef01234567"

static void sow(void)
{
    seed(parse_listing,
         TEXT("<?xml version=\"1.0\"?><ListBucketResult><EncodingType>url</EncodingType>"
              "<IsTruncated>true</IsTruncated><NextContinuationToken>n&amp;</NextContinuationToken>"
              "<Contents><Key>b+%C3%A9</Key><LastModified>2020-01-02T03:04:05.000Z</LastModified>"
              "<ETag>&quot;e&quot;</ETag><Size>12</Size></Contents>"
              "<CommonPrefixes><Prefix>a/</Prefix></CommonPrefixes></ListBucketResult>"));
    seed_refused(parse_listing, TEXT("<Error><Code>SlowDown</Code></Error>"));
    seed(parse_signed, TEXT("/b/a%20b\nb=1+2&a\n bytes=0-9\nAWS4-HMAC-SHA256 "
                            "Credential=A/20130524/r/s3/aws4_request, "
                            "SignedHeaders=host;range;x-amz-content-sha256;x-amz-date, "
                            "Signature=" SIGV4_EMPTY_PAYLOAD));
    seed(parse_signed,
         TEXT("/b\nX-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=A%2F20130524%2Fr%2Fs3%2Faws4_"
              "request"
              "&X-Amz-Date=" STAMP
              "&X-Amz-Expires=60&X-Amz-SignedHeaders=host&X-Amz-Signature=" SIGV4_EMPTY_PAYLOAD));
    seed(parse_tree,
         TEXT("[{\"type\":\"file\",\"oid\":\"" COMMIT "\",\"size\":3,\"path\":\"z\\u00e9\"},"
              "{\"type\":\"directory\",\"path\":\"d\"},{\"type\":\"file\",\"size\":9,\"path\":\"d/"
              "a\","
              "\"lfs\":{\"oid\":\"" SIGV4_EMPTY_PAYLOAD "\",\"size\":9}}]"));
    seed(parse_description, TEXT("{\"tags\":[\"a\\n\",{}],\"sha\":\"" COMMIT "\"}"));
    seed(parse_name, TEXT("datasets/o/r/resolve/refs/pr/1/a/b"));
    seed(parse_name, TEXT("api/models/o/r/tree/main/d?recursive=true"));
    seed_refused(parse_name, TEXT("<https://hub.example/api?cursor=a>; rel=\"next\""));
    seed(parse_location, TEXT("spaces/o/r@refs/convert/x/a b"));
}

const struct fuzz_target services_target = {
    "services",
    {parse_listing, parse_signed, parse_tree, parse_description, parse_name, parse_location},
    sow,
    "<Contents> </Contents> <Key> </Key> <![CDATA[ <!DOCTYPE &#0; %2F %00 /resolve/ /revision/ "
    "/refs "
    "/auth-check api/ \"lfs\": null X-Amz-Security-Token="};
