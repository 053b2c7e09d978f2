/* /v1/drain/{node}: POST starts a drain, and GET reports on it. Any member passes it on. */
#include "base/json_read.h"
#include "server/admin/operation.h"
#include "server/peer/context.h"
#include "server/peer/drain.h"

json_t *drain_here(struct node *node, json_t *arguments, struct error *err)
{
    if (json_is_true(json_object_get(arguments, "start")) &&
        !drain_start(node->peers->drain, node->keeper, err))
        return NULL;
    return drain_report(node->peers->drain);
}

static json_t *pass_on(struct node *node, json_t *arguments, bool start, struct error *err)
{
    if (!node->cluster) {
        error_set(err, ERROR_INVALID,
                  "this node is not part of a cluster, so it cannot be drained");
        return NULL;
    }
    const char *id = json_string_at(arguments, "node");
    json_t *order = json_pack("{sb}", "start", start);
    json_t *report = order ? operation_call(node, id, drain_here, order, err) : NULL;
    json_decref(order);
    return report;
}

json_t *drain_get(struct node *node, json_t *arguments, struct error *err)
{
    return pass_on(node, arguments, false, err);
}

json_t *drain_post(struct node *node, json_t *arguments, struct error *err)
{
    return pass_on(node, arguments, true, err);
}
