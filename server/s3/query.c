#include "server/s3/query.h"

#include <stdio.h>

#include "server/routes/route.h"
#include "server/routes/s3_error.h"

static bool contains(struct text text, struct text part)
{
    return text.length > 0 && memmem(text.data, text.length, part.data, part.length);
}

bool request_is_from_s3_client(const struct request *request)
{
    struct text authorization = request_header(request, TEXT("authorization"));
    struct text agent = request_header(request, TEXT("user-agent"));
    return text_skip(&authorization, TEXT("AWS")) ||
           contains(request->query, TEXT("X-Amz-Signature=")) ||
           request_header(request, TEXT("amz-sdk-invocation-id")).data ||
           contains(agent, TEXT("aws-sdk")) || contains(agent, TEXT("CRTS3")) ||
           contains(agent, TEXT("rclone/"));
}

static bool next_pair(struct text *rest, struct text *pair, struct text *name)
{
    if (!text_split(rest, '&', pair))
        return false;
    struct text value = *pair;
    return text_split(&value, '=', name);
}

bool s3_query_read(struct request *request, const char *const *names, size_t count,
                   struct text *values, struct error *err)
{
    for (struct text rest = request->query, pair, name; next_pair(&rest, &pair, &name);)
        for (size_t i = 0; i < count; i++)
            if (text_equals(name, text_of(names[i])) &&
                route_next_parameter(request, &pair, &name, &values[i], err) == FLOW_ERROR)
                return false;
    return true;
}

static bool refuse(struct request *request, int status, const char *code, const char *message)
{
    reply_end_s3_error(request, status, code, message);
    return true;
}

bool s3_query_refuse_unserved(struct request *request)
{
    static const char *const operations[] = {
        "accelerate",
        "acl",
        "analytics",
        "attributes",
        "cors",
        "encryption",
        "intelligent-tiering",
        "inventory",
        "legal-hold",
        "lifecycle",
        "logging",
        "metrics",
        "notification",
        "object-lock",
        "ownershipControls",
        "policy",
        "policyStatus",
        "publicAccessBlock",
        "replication",
        "requestPayment",
        "retention",
        "session",
        "tagging",
        "torrent",
        "uploadId",
        "uploads",
        "versions",
        "website",
    };
    for (struct text rest = request->query, pair, name; next_pair(&rest, &pair, &name);) {
        for (size_t i = 0; i < COUNT_OF(operations); i++) {
            struct error why;
            if (text_equals(name, text_of(operations[i]))) {
                error_set(&why, ERROR_INVALID,
                          "nearshard reads and lists objects, and does not serve S3's ?%s; ask the "
                          "origin itself",
                          operations[i]);
                return refuse(request, 501, "NotImplemented", why.message);
            }
        }
    }
    return false;
}

bool s3_query_refuse_for_object(struct request *request, bool *is_part)
{
    enum {
        VERSION,
        PART,
        COUNT
    };
    static const char *const names[COUNT] = {"versionId", "partNumber"};
    struct text values[COUNT] = {0};
    struct error err;
    if (!s3_query_read(request, names, COUNT, values, &err))
        return refuse(request, route_error_status(&err), NULL, err.message);
    if (values[VERSION].data && !text_equals(values[VERSION], TEXT("null")))
        return refuse(request, 501, "NotImplemented",
                      "nearshard serves an object's current version; to keep another, make a "
                      "release of it");
    *is_part = values[PART].data != NULL;
    uint64_t part = 1;
    if (*is_part && (!text_to_u64(values[PART], &part) || part == 0))
        return refuse(request, 400, NULL, "partNumber must be a number, from 1");
    if (*is_part && request_header(request, TEXT("range")).data)
        return refuse(request, 400, "InvalidRequest", "give either partNumber or Range");
    if (part > 1)
        return refuse(request, 416, "InvalidPartNumber",
                      "every object here has one part; read pieces of it with Range");
    return s3_query_refuse_unserved(request);
}

struct text s3_query_override(struct request *request, struct text name, struct text stored)
{
    char parameter[64];
    snprintf(parameter, sizeof parameter, "response-%.*s", TEXT_ARGS(name));
    struct text value = {0};
    struct error ignored;
    return s3_query_read(request, (const char *[]){parameter}, 1, &value, &ignored) && value.data
               ? value
               : stored;
}
