/* GET /v1/traffic: what the members that answer have fetched from origins since they started. */
#include "base/metrics.h"
#include "server/admin/operation.h"

json_t *traffic_here(struct node *node, json_t *arguments, struct error *err)
{
    (void)node;
    (void)arguments;
    (void)err;
    return json_pack("{sI}", "origin_bytes", (json_int_t)metric_value(METRIC_ORIGIN_BYTES));
}

json_t *traffic_get(struct node *node, json_t *arguments, struct error *err)
{
    (void)arguments;
    struct outcomes *outcomes = operation_call_all(node, traffic_here, NULL, err);
    if (!outcomes)
        return NULL;
    json_int_t bytes = 0, nodes = 0;
    for (size_t i = 0; i < outcomes->count; i++) {
        bytes += json_integer_value(json_object_get(outcomes->items[i].result, "origin_bytes"));
        nodes += outcomes->items[i].result != NULL;
    }
    outcomes_free(outcomes);
    return json_pack("{sI sI}", "origin_bytes", bytes, "nodes", nodes);
}
