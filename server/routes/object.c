/* A request passes through three steps: resolve the name, decide what to send, and wait for the
 * first byte. Each returns FLOW_DATA to pass it on, FLOW_WAIT to be run again after a wake,
 * FLOW_ERROR, or FLOW_END once it has replied. The status is sent last, so that a failure to read
 * gets a real one, and a version that turns out to be gone can be exchanged for the new one. */
#include "server/routes/object.h"

#include <inttypes.h>

#include "cache/origin/origin.h"
#include "config/settings.h"
#include "server/hub/denial.h"
#include "server/rollout/document.h"
#include "server/routes/conditions.h"
#include "server/routes/object_body.h"
#include "server/routes/ranges.h"
#include "server/routes/s3_error.h"
#include "server/routes/target.h"
#include "server/s3/bucket.h"
#include "server/s3/query.h"

#define SMALL_OBJECT_SIZE (64 * KIB)
#define VERSIONS_TRIED_MAX 3

struct download {
    struct node *node;
    struct request *request;
    struct target target;
    struct text range_header; /* Absent if there is none, or it does not apply. */
    bool is_part;             /* S3's part 1, which is the whole object as a 206. */
    bool needs_confirming;    /* The cached version will not do. */
    int versions_tried;
    bool replied;

    /* For one version. */
    struct resolve *resolve;
    const struct object *object;
    struct reader *measurer; /* Finds a size that the origin did not state. */
    int status;              /* 0 until decided. */
    bool is_resumed;         /* An If-Range matched. */
    struct byte_range only_range;
    struct object_body body;
};

static void advance(void *state);

static void forget_version(struct download *download)
{
    object_body_close(&download->body);
    reader_close(download->measurer);
    resolve_close(download->resolve);
    download->measurer = NULL;
    download->resolve = NULL;
    download->object = NULL;
    download->status = 0;
    download->is_resumed = false;
}

static void close_download(void *state)
{
    struct download *download = state;
    forget_version(download);
    target_close(&download->target);
}

static enum flow refuse_ranges(const struct download *download, enum range_verdict verdict)
{
    uint64_t size = version_size(download->object->version);
    struct error why;
    if (verdict == RANGES_TOO_MANY)
        error_set(&why, ERROR_LIMIT,
                  "a request may have %" PRIu64 " ranges; ask for fewer, or raise --max-ranges",
                  download->node->settings->max_ranges);
    else if (verdict == RANGES_MALFORMED)
        error_set(&why, ERROR_INVALID,
                  "the Range header is malformed; write bytes=FIRST-LAST, bytes=FIRST- or "
                  "bytes=-COUNT");
    else
        error_set(&why, ERROR_INVALID, "the range selects none of the object's %" PRIu64 " bytes",
                  size);
    char range[CONTENT_RANGE_SIZE];
    reply_header(download->request, TEXT("content-range"), content_range_format(NULL, size, range));
    reply_end_s3_error(download->request, 416, NULL, why.message);
    return FLOW_END;
}

/* Only for a client that was admitted by its own credentials: a link from anybody else could make a
 * page of a file, and a shared cache could keep the result for all. */
static struct text chosen_header(const struct download *download, enum object_header header)
{
    struct request *request = download->request;
    struct text stored = download->object->headers[header];
    return request->query.data && reply_is_private(request)
               ? s3_query_override(request, object_header_names[header], stored)
               : stored;
}

static struct text content_type(const struct download *download)
{
    struct text type = chosen_header(download, OBJECT_CONTENT_TYPE);
    return type.data ? type : TEXT("application/octet-stream");
}

static void add_chosen_header(const struct download *download, enum object_header header)
{
    struct text value = chosen_header(download, header);
    if (value.data)
        reply_header(download->request, object_header_names[header], value);
}

/* S3 clients fail without a date. They get the one in the listing, which validates nothing. */
static void add_listed_date(const struct download *download)
{
    const struct document *release = download->target.release;
    char date[HTTP_DATE_SIZE];
    reply_header(download->request, TEXT("last-modified"),
                 http_date_format(release ? release->completed_ms / (int64_t)SECOND_MS : 0, date));
}

static void add_stored_header(const struct download *download, enum object_header header)
{
    if (download->object->headers[header].data)
        reply_header(download->request, object_header_names[header],
                     download->object->headers[header]);
}

static void add_headers(const struct download *download, enum tier tier)
{
    struct request *request = download->request;
    add_stored_header(download, OBJECT_ETAG);
    add_stored_header(download, OBJECT_LAST_MODIFIED);
    add_stored_header(download, OBJECT_REPO_COMMIT);
    if (!download->object->headers[OBJECT_LAST_MODIFIED].data && request_is_from_s3_client(request))
        add_listed_date(download);
    target_reply_caching(&download->target, request, download->object);
    target_reply_header(&download->target, request);
    reply_cache_status(request, download->resolve, tier);
    if (download->status == 304)
        return;
    target_reply_placement(&download->target, request, download->object->version);
    reply_header(request, TEXT("accept-ranges"), TEXT("bytes"));
    if (download->status == 206 && download->body.count == 1) {
        char range[CONTENT_RANGE_SIZE];
        uint64_t size = version_size(download->object->version);
        reply_header(request, TEXT("content-range"),
                     content_range_format(download->body.ranges, size, range));
    }
    /* A client that resumes has the rest already. */
    if (download->status == 206 && download->is_resumed)
        return;
    if (download->body.count <= 1)
        reply_header(request, TEXT("content-type"), content_type(download));
    add_chosen_header(download, OBJECT_CONTENT_DISPOSITION);
    add_chosen_header(download, OBJECT_CONTENT_LANGUAGE);
}

static enum flow send_without_body(struct download *download, int status)
{
    uint64_t size = version_size(download->object->version);
    download->status = status;
    add_headers(download, TIER_RAM);
    /* It is never asked for bytes: there are none, or none are sent. */
    reply_stream(download->request, status, size == SIZE_UNKNOWN ? REPLY_LENGTH_UNKNOWN : size,
                 &download->body.producer);
    return FLOW_END;
}

static struct read_options read_options_for(struct download *download)
{
    bool is_small = version_size(download->object->version) <= SMALL_OBJECT_SIZE;
    return (struct read_options){.wake = {download->request->loop, advance, download},
                                 .priority = is_small ? PRIORITY_URGENT : PRIORITY_BULK,
                                 .reach = REACH_ANYWHERE,
                                 .trace = &download->request->trace};
}

static enum flow select_bytes(struct download *download, int status,
                              const struct byte_range *ranges, size_t count, struct error *err)
{
    struct object_body *body = &download->body;
    download->status = status;
    body->request = download->request;
    body->version = download->object->version;
    body->options = read_options_for(download);
    body->ranges = ranges;
    body->count = count;
    return count == 1 || object_body_frame(body, download->node->cache, content_type(download), err)
               ? FLOW_DATA
               : FLOW_ERROR;
}

static enum flow select_whole(struct download *download, struct error *err)
{
    download->only_range = (struct byte_range){0, version_size(download->object->version)};
    if (download->only_range.length == 0 || download->request->method == METHOD_HEAD)
        return send_without_body(download, 200);
    return select_bytes(download, 200, &download->only_range, 1, err);
}

/* HEAD with one range, as S3 answers it. */
static enum flow describe_range(struct download *download, const struct byte_range *range)
{
    download->status = 206;
    download->body.ranges = range;
    download->body.count = 1;
    add_headers(download, TIER_RAM);
    reply_stream(download->request, 206, range->length, &download->body.producer);
    return FLOW_END;
}

/* An empty object has no range, but these ask for one on behalf of a client that wants it all. */
static bool may_mean_whole(const struct download *download)
{
    return download->is_part || request_header(download->request, TEXT("via")).data;
}

static enum flow select_ranges(struct download *download, struct error *err)
{
    struct version *version = download->object->version;
    struct read_options options = read_options_for(download);
    enum flow flow = route_await_size(version, &download->measurer, &options, err);
    if (download->measurer)
        resolve_release_block(download->resolve);
    if (flow != FLOW_END)
        return flow;

    struct text header = download->range_header;
    size_t capacity = min_u64(ranges_bound(header), download->node->settings->max_ranges);
    struct byte_range *ranges = capacity == 1
                                    ? &download->only_range
                                    : request_alloc(download->request, capacity * sizeof *ranges);
    if (!ranges) {
        error_no_memory(err);
        return FLOW_ERROR;
    }
    size_t count;
    enum range_verdict verdict =
        ranges_parse(header, version_size(version), ranges, capacity, &count);
    bool is_head = download->request->method == METHOD_HEAD;
    if (verdict == RANGES_IGNORED || (version_size(version) == 0 && may_mean_whole(download)) ||
        (is_head && count > 1))
        return select_whole(download, err);
    if (verdict != RANGES_SELECTED)
        return refuse_ranges(download, verdict);
    return is_head ? describe_range(download, ranges)
                   : select_bytes(download, 206, ranges, count, err);
}

static enum flow resolve_name(struct download *download, struct error *err)
{
    if (!download->resolve) {
        struct resolve_options options =
            route_resolve_options(download->request, advance, download);
        if (download->needs_confirming)
            options.age_limit = AGE_LIMIT_CONFIRMED;
        download->versions_tried++;
        download->resolve = target_resolve(&download->target, download->target.path, &options, err);
    }
    enum flow flow = download->resolve ? resolve_poll(download->resolve, err) : FLOW_ERROR;
    if (flow != FLOW_END)
        return flow == FLOW_WAIT ? flow : FLOW_ERROR;
    download->object = resolve_object(download->resolve);
    return FLOW_DATA;
}

/* An S3 client takes its If-Match from a listing, which is never older than the cache. */
static bool may_know_better(const struct download *download)
{
    return !download->needs_confirming && !download->target.release &&
           download->versions_tried == 1 &&
           resolve_resolution(download->resolve) == RESOLVED_FRESH &&
           request_is_from_s3_client(download->request);
}

static enum flow decide(struct download *download, struct error *err)
{
    struct request *request = download->request;
    struct text etag = download->object->headers[OBJECT_ETAG];
    struct text last_modified = download->object->headers[OBJECT_LAST_MODIFIED];
    int status = route_precondition(request, etag, last_modified);
    if (status == 304)
        return send_without_body(download, status);
    if (status == 412 && may_know_better(download)) {
        download->needs_confirming = true;
        error_set(err, ERROR_CHANGED, "the client names another version");
        return FLOW_ERROR;
    }
    if (status == 412) {
        add_stored_header(download, OBJECT_ETAG);
        reply_end_s3_error(request, status, NULL,
                           "the object is not the version that If-Match or If-Unmodified-Since "
                           "names; the ETag header gives the current one");
        return FLOW_END;
    }
    if (!download->range_header.data)
        return select_whole(download, err);
    struct text if_range = request_header(request, TEXT("if-range"));
    int64_t validated = download->object->freshness.born / (int64_t)SECOND_MS;
    if (if_range.data && !if_range_holds(if_range, etag, last_modified, validated))
        return select_whole(download, err);
    download->is_resumed = if_range.data != NULL;
    return select_ranges(download, err);
}

static enum flow await_first_byte(struct download *download, struct error *err)
{
    enum flow flow = object_body_poll(&download->body, err);
    resolve_release_block(download->resolve);
    if (flow == FLOW_WAIT || flow == FLOW_ERROR)
        return flow;
    add_headers(download, reader_tier(download->body.reader));
    object_body_send(&download->body, download->status);
    return FLOW_END;
}

static enum flow run_steps(struct download *download, struct error *err)
{
    enum flow flow = download->object ? FLOW_DATA : resolve_name(download, err);
    if (flow == FLOW_DATA && download->status == 0)
        flow = decide(download, err);
    return flow == FLOW_DATA ? await_first_byte(download, err) : flow;
}

/* To S3, "folder/" is a key like any other, which clients ask for to learn that it is not there. */
static void refuse_read(const struct download *download, const struct error *err)
{
    struct error failure = *err;
    struct error flaw;
    if (err->kind == ERROR_INVALID && request_is_from_s3_client(download->request) &&
        !origin_check_path(download->target.path, &flaw))
        failure.kind = ERROR_NOT_FOUND;
    if (!download->target.origin || download->target.origin->settings->kind != ORIGIN_HUB) {
        reply_s3_error(download->request, &failure, NULL);
        return;
    }
    struct denial denial;
    denial_from_read(&denial, &failure);
    reply_begin_denial(download->request, &denial);
    reply_end_s3_error(download->request, denial.status, NULL, denial.message);
}

static void advance(void *state)
{
    struct download *download = state;
    if (download->replied) {
        reply_resume(download->request);
        return;
    }
    struct error err;
    enum flow flow = run_steps(download, &err);
    while (flow == FLOW_ERROR && err.kind == ERROR_CHANGED &&
           target_can_change(&download->target, &err) &&
           download->versions_tried < VERSIONS_TRIED_MAX) {
        /* What was measured may be too large to keep, and would be lost again: send it whole. */
        if (download->measurer && download->status == 206)
            download->range_header = (struct text){0};
        forget_version(download);
        flow = run_steps(download, &err);
    }
    download->replied = flow != FLOW_WAIT;
    if (flow == FLOW_ERROR) {
        forget_version(download);
        refuse_read(download, &err);
    }
}

static bool read_request(struct download *download)
{
    struct request *request = download->request;
    if (request->query.data && s3_query_refuse_for_object(request, &download->is_part))
        return false;
    /* HTTP defines ranges for GET alone. */
    struct text range = request_header(request, TEXT("range"));
    if (download->is_part)
        download->range_header = TEXT("bytes=0-");
    else if (range.data && (request->method == METHOD_GET || request_is_from_s3_client(request)))
        download->range_header = range;
    return true;
}

void object_route(struct node *node, struct request *request, struct text rest)
{
    if (is_bucket_path(rest)) {
        request->route = ROUTE_OTHER;
        bucket_route(node, request, rest);
        return;
    }
    struct error err;
    struct download *download = request_alloc(request, sizeof *download);
    if (!download) {
        error_no_memory(&err);
        reply_s3_error(request, &err, NULL);
        return;
    }
    if (!target_open(&download->target, node, request, rest, &err)) {
        reply_s3_error(request, &err, err.kind == ERROR_NOT_FOUND ? "NoSuchBucket" : NULL);
        return;
    }
    download->node = node;
    download->request = request;
    request_on_close(request, close_download, download);
    if (read_request(download))
        advance(download);
}
