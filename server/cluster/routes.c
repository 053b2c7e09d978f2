#include "server/cluster/routes.h"

#include "cache/origin/origin.h"
#include "server/cluster/cluster.h"
#include "server/cluster/identity.h"
#include "server/cluster/ring_report.h"
#include "server/cluster/roster.h"
#include "server/routes/target.h"

#define BLOCKS_PER_REPLY 1024

/* A request for an object's owners, while its size is being looked up. */
struct inquiry {
    struct node *node;
    struct request *request;
    uint64_t first;
    struct resolve *resolve;
    bool is_answered;
};

/* A node alone is a ring of one. */
static struct view *view_alone(const struct settings *settings, struct error *err)
{
    struct profile self;
    struct roster roster = {0};
    struct view *view = NULL;
    if (identity_from_settings(settings, &self, err) && roster_init(&roster, &self, 1, 0, err) &&
        !(view = roster_view(&roster, clock_wall_ms())))
        error_no_memory(err);
    roster_free(&roster);
    return view;
}

static struct view *view_of(struct node *node, struct error *err)
{
    return node->cluster ? cluster_view(node->cluster) : view_alone(node->settings, err);
}

static json_t *report_object(const struct inquiry *inquiry, const struct view *view)
{
    const struct version *version = resolve_object(inquiry->resolve)->version;
    uint64_t size = version_size(version);
    bool has_size = size != SIZE_UNKNOWN;
    /* An empty object has a block 0 too: its owner looks the object up. */
    uint64_t total = has_size ? max_u64(divide_up(size, BLOCK_SIZE), 1) : 1;
    uint64_t first = min_u64(inquiry->first, total);
    uint64_t end = min_u64(first + BLOCKS_PER_REPLY, total);
    uint64_t hash = ring_object_hash(version_origin(version)->name, version_path(version));
    return json_pack("{s:o, s:I, s:o, s:o}", "size",
                     has_size ? json_integer((json_int_t)size) : json_null(), "block_count",
                     (json_int_t)total, "blocks",
                     ring_report_blocks(view, hash, first, end - first), "next",
                     end < total ? json_integer((json_int_t)end) : json_null());
}

/* `inquiry` is NULL for the members alone. */
static void send_report(struct node *node, struct request *request, const struct inquiry *inquiry)
{
    struct error err;
    struct view *view = view_of(node, &err);
    if (!view) {
        reply_problem(request, &err);
        return;
    }
    json_t *report = ring_report(view, node->cache, request_is_admin(request));
    if (inquiry && json_object_set_new(report, "object", report_object(inquiry, view)) != 0) {
        json_decref(report);
        report = NULL;
    }
    view_release(view);
    reply_header(request, TEXT("cache-control"), TEXT("no-store"));
    reply_json(request, 200, report);
}

static void poll_inquiry(void *state)
{
    struct inquiry *inquiry = state;
    struct error err;
    enum flow flow = inquiry->is_answered ? FLOW_WAIT : resolve_poll(inquiry->resolve, &err);
    if (flow == FLOW_WAIT)
        return;
    inquiry->is_answered = true;
    if (flow == FLOW_ERROR)
        reply_problem(inquiry->request, &err);
    else
        send_report(inquiry->node, inquiry->request, inquiry);
}

static void close_inquiry(void *state)
{
    resolve_close(((struct inquiry *)state)->resolve);
}

static bool read_parameters(struct inquiry *inquiry, struct error *err)
{
    struct text rest = inquiry->request->query, name, value;
    enum flow flow;
    while ((flow = route_next_parameter(inquiry->request, &rest, &name, &value, err)) == FLOW_DATA)
        if (!text_equals(name, TEXT("first")) || !text_to_u64(value, &inquiry->first))
            return error_set(err, ERROR_INVALID,
                             "the only parameter is first=N, the number of the first block");
    return flow == FLOW_END;
}

static bool start_inquiry(struct node *node, struct request *request, struct text rest,
                          struct error *err)
{
    struct inquiry *inquiry = request_alloc(request, sizeof *inquiry);
    if (!inquiry)
        return error_no_memory(err);
    *inquiry = (struct inquiry){.node = node, .request = request};
    struct target target = {0};
    if (!read_parameters(inquiry, err) || !target_open(&target, node, request, rest, err))
        return false;
    struct resolve_options options = route_resolve_options(request, poll_inquiry, inquiry);
    inquiry->resolve = target_resolve(&target, target.path, &options, err);
    target_close(&target);
    if (!inquiry->resolve)
        return false;
    request_on_close(request, close_inquiry, inquiry);
    poll_inquiry(inquiry);
    return true;
}

void route_ring(struct node *node, struct request *request, struct text rest)
{
    struct error err;
    if (rest.length == 0)
        send_report(node, request, NULL);
    else if (!start_inquiry(node, request, rest, &err))
        reply_problem(request, &err);
}

void route_peer_health(struct node *node, struct request *request, struct text rest)
{
    (void)rest;
    if (node->cluster)
        cluster_answer_check(node->cluster, request);
    else
        reply_problem_status(request, 404,
                             "this node is in no cluster: give it --peer, --discover or --etcd");
}
