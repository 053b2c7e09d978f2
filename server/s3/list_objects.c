#include "server/s3/list_objects.h"

#include <stdlib.h>

#include "cache/origin/origin.h"
#include "server/access/access.h"
#include "server/hub/clearance.h"
#include "server/rollout/registry.h"
#include "server/routes/s3_error.h"
#include "server/routes/target.h"
#include "server/s3/list_page.h"
#include "server/s3/query.h"
#include "server/s3/release_keys.h"
#include "server/tables/offload.h"

#define PAGE_MEMORY MIB

/* May outlive its request. */
struct page_work {
    struct offload offload;
    struct node *node;
    struct list_page page;
    struct cancel abandoned;
    struct trace *trace;
    struct origin *origin;       /* Either this, */
    struct documents *documents; /* or these two. */
    struct release_rights rights;
};

struct page_request {
    struct request *request;
    struct offload *offload;
};

/* S3 finds nothing under a prefix such as "a//", and calls that no error. */
static bool can_match(struct text prefix)
{
    struct error ignored;
    return origin_check_prefix(prefix, &ignored);
}

static bool fill_page(struct page_work *work, struct error *err)
{
    struct listing *listing = &work->page.listing;
    listing->cancel = &work->abandoned;
    if (work->page.max_keys == 0)
        return true;
    if (!work->origin)
        return release_keys_list(work->documents, &work->rights, listing, err);
    return !can_match(listing->prefix) || origin_list(work->origin, listing, err);
}

static bool produce(struct offload *offload, struct buffer *out, struct error *err)
{
    struct page_work *work = CONTAINER_OF(offload, struct page_work, offload);
    if (!fill_page(work, err))
        return false;
    list_page_write(&work->page, work->origin ? work->origin->name : RELEASES_BUCKET,
                    clock_wall_ms() / (int64_t)SECOND_MS + 1, out);
    return true;
}

static void destroy(struct offload *offload)
{
    struct page_work *work = CONTAINER_OF(offload, struct page_work, offload);
    document_release(work->rights.admitted);
    documents_release(work->documents);
    list_page_free(&work->page);
    free(work->trace);
    free(work);
}

static void close_request(void *state)
{
    struct page_request *self = state;
    if (self->offload)
        cancel_request(&CONTAINER_OF(self->offload, struct page_work, offload)->abandoned);
    offload_close(self->offload);
    self->offload = NULL;
}

static void reply_when_done(void *state)
{
    struct page_request *self = state;
    struct span body;
    struct error err;
    enum flow flow = offload_poll(self->offload, &body, &err);
    if (flow == FLOW_WAIT)
        return;
    close_request(self);
    if (flow == FLOW_ERROR) {
        reply_s3_error(self->request, &err, NULL);
        return;
    }
    reply_header(self->request, TEXT("content-type"), TEXT("application/xml"));
    reply_header(self->request, TEXT("cache-control"), TEXT("no-cache"));
    reply_span(self->request, 200, body);
}

/* Who names a release is told why it cannot be listed, rather than given an empty model. */
static bool open_releases(struct page_work *work, struct request *request, struct error *err)
{
    struct node *node = work->node;
    struct text rest = work->page.listing.prefix;
    struct text name;
    struct target named = {0};
    if (text_split(&rest, '/', &name) && rest.data &&
        !target_open_release(&named, node, request, name, err) && err->kind != ERROR_NOT_FOUND)
        return false;
    work->rights.settings = node->settings;
    work->rights.admitted = named.release;
    if (!named.release && !registry_is_ready(node->registry))
        return error_set(err, ERROR_OVERLOAD,
                         "this node is still learning the cluster's releases; retry");
    access_survey(node->access, request, work->rights.readable);
    work->documents = registry_documents(node->registry);
    return true;
}

static bool prepare(struct page_work *work, struct request *request, struct error *err)
{
    struct text given[LIST_PARAMETER_COUNT] = {0};
    return s3_query_read(request, list_parameter_names, LIST_PARAMETER_COUNT, given, err) &&
           list_page_open(&work->page, given, err) &&
           (work->origin ? clearance_check(request, work->origin, work->page.listing.prefix, err)
                         : open_releases(work, request, err));
}

static bool start(struct node *node, struct request *request, struct origin *origin,
                  struct error *err)
{
    struct page_request *self = request_alloc(request, sizeof *self);
    struct page_work *work = self ? calloc(1, sizeof *work) : NULL;
    if (!work)
        return error_no_memory(err);
    work->offload.produce = produce;
    work->offload.destroy = destroy;
    if (origin)
        work->offload.pool = node->listers[origin->slot];
    work->node = node;
    work->origin = origin;
    if (!prepare(work, request, err)) {
        destroy(&work->offload);
        return false;
    }
    work->page.listing.trace = work->trace = trace_clone(&request->trace);
    *self = (struct page_request){request, &work->offload};
    request_on_close(request, close_request, self);
    offload_start(self->offload, node, (struct wake){request->loop, reply_when_done, self},
                  PAGE_MEMORY, PRIORITY_BULK);
    return true;
}

void list_objects(struct node *node, struct request *request, struct origin *origin)
{
    struct error err;
    if (origin && !origin->source->list) {
        error_set(&err, ERROR_INVALID,
                  "origin %s is plain HTTP, which cannot list; name each object, or warm them as a "
                  "release and list s3://releases/NAME/",
                  origin->name.data);
        reply_end_s3_error(request, 501, "NotImplemented", err.message);
    } else if (!start(node, request, origin, &err)) {
        reply_s3_error(request, &err, NULL);
    }
}
