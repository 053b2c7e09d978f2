#include "server/s3/bucket.h"

#include "cache/cache.h"
#include "cache/origin/origin.h"
#include "server/access/access.h"
#include "server/routes/s3_error.h"
#include "server/s3/list_objects.h"
#include "server/s3/query.h"
#include "server/s3/xml.h"

/* What SDKs take when they are told nothing. A signature for any region is accepted. */
#define REGION "us-east-1"

static void send_xml(struct request *request, struct text body)
{
    reply_header(request, TEXT("content-type"), TEXT("application/xml"));
    reply_header(request, TEXT("cache-control"), TEXT("no-cache"));
    reply_send(request, 200, body);
}

static void write_bucket(struct buffer *out, struct text name, struct text prefix)
{
    struct text rest = name;
    if (!text_skip(&rest, prefix))
        return;
    buffer_append_text(out, TEXT("<Bucket>"));
    xml_element(out, "Name", name, XML_EXACT);
    xml_time(out, "CreationDate", 0);
    buffer_append_text(out, TEXT("</Bucket>"));
}

static void list_buckets(struct node *node, struct request *request)
{
    struct error err;
    struct text prefix = TEXT("");
    if (!s3_query_read(request, (const char *[]){"prefix"}, 1, &prefix, &err)) {
        reply_s3_error(request, &err, NULL);
        return;
    }
    struct buffer body = {0};
    buffer_append_text(&body, TEXT(XML_DECLARATION "<ListAllMyBucketsResult " XML_S3_NAMESPACE
                                                   "><Owner><ID>nearshard</ID></Owner><Buckets>"));
    bool readable[ORIGINS_MAX];
    access_survey(node->access, request, readable);
    const struct origin_list *origins = &node->settings->origin;
    for (size_t i = 0; i < origins->count; i++)
        if (readable[i])
            write_bucket(&body, text_of(origins->items[i].name), prefix);
    write_bucket(&body, RELEASES_BUCKET, prefix);
    buffer_append_text(&body, TEXT("</Buckets></ListAllMyBucketsResult>\n"));
    if (body.failed) {
        error_no_memory(&err);
        reply_s3_error(request, &err, NULL);
    } else {
        send_xml(request, buffer_text(&body));
    }
    buffer_free(&body);
}

void bucket_route(struct node *node, struct request *request, struct text rest)
{
    if (rest.length == 0) {
        list_buckets(node, request);
        return;
    }
    enum {
        LOCATION,
        VERSIONING,
        COUNT
    };
    static const char *const names[COUNT] = {"location", "versioning"};
    struct text asked[COUNT] = {0};
    struct origin *origin = NULL;
    struct text path;
    struct error err;
    rest.length -= text_ends_with(rest, TEXT("/"));
    if ((!text_equals(rest, RELEASES_BUCKET) &&
         !route_target(node, request, rest, &origin, &path, &err)) ||
        !s3_query_read(request, names, COUNT, asked, &err)) {
        reply_s3_error(request, &err, err.kind == ERROR_NOT_FOUND ? "NoSuchBucket" : NULL);
        return;
    }
    if (s3_query_refuse_unserved(request))
        return;
    reply_header(request, TEXT("x-amz-bucket-region"), TEXT(REGION));
    if (request->method == METHOD_HEAD)
        send_xml(request, TEXT(""));
    else if (asked[LOCATION].data)
        send_xml(request, TEXT(XML_DECLARATION "<LocationConstraint " XML_S3_NAMESPACE "/>\n"));
    else if (asked[VERSIONING].data)
        send_xml(request,
                 TEXT(XML_DECLARATION "<VersioningConfiguration " XML_S3_NAMESPACE "/>\n"));
    else
        list_objects(node, request, origin);
}
