/* Documents between peers. A writer offers each member the new head. One that needs more
 * fetches that on its own thread, since an operation for peers may not call them. */
#include "base/log.h"
#include "server/admin/operation.h"
#include "server/cluster/etcd_call.h"
#include "server/rollout/registry/state.h"

#define OFFER_PATIENCE_MS (30 * SECOND_MS)
#define OFFER_PAUSE_MAX_MS 200

static json_t *key_json(const struct key *key)
{
    char digits[KEY_HEX_SIZE];
    hex_encode(key, sizeof *key, digits);
    return json_string(digits);
}

/* {"summary"} gives {"heads": []}, which is empty if the asker's copy is the same as this one. */
json_t *registry_heads_here(struct node *node, json_t *arguments, struct error *err)
{
    const char *summary;
    if (!operation_unpack(arguments, err, "{s:s}", "summary", &summary))
        return NULL;
    struct documents *documents = registry_documents(node->registry);
    struct key theirs;
    bool is_same = hex_decode(text_of(summary), &theirs, sizeof theirs) &&
                   key_equals(&theirs, &documents->summary);
    json_t *heads = json_array();
    bool ok = true;
    for (size_t i = 0; ok && !is_same && i < documents->count; i++)
        ok = json_array_append_new(heads, json_string(documents->items[i]->head)) == 0;
    documents_release(documents);
    json_t *reply = ok ? json_pack("{s:O}", "heads", heads) : NULL;
    json_decref(heads);
    return reply;
}

/* {"key"} gives {"plan": base64}. */
json_t *registry_plan_here(struct node *node, json_t *arguments, struct error *err)
{
    const char *digits;
    struct key key = {0};
    if (!operation_unpack(arguments, err, "{s:s}", "key", &digits))
        return NULL;
    hex_decode(text_of(digits), &key, sizeof key);
    struct documents *documents = registry_documents(node->registry);
    size_t i = 0;
    while (i < documents->count && !key_equals(&documents->items[i]->plan_key, &key))
        i++;
    json_t *reply = NULL;
    if (i < documents->count)
        reply = json_pack("{s:o}", "plan", etcd_bytes(document_encoded_plan(documents->items[i])));
    else
        error_set(err, ERROR_NOT_FOUND, "it no longer has that plan");
    documents_release(documents);
    return reply;
}

/* {"head", "from"} gives {"has"}. */
json_t *registry_offer_here(struct node *node, json_t *arguments, struct error *err)
{
    const char *head, *from;
    if (!operation_unpack(arguments, err, "{s:s, s:s}", "head", &head, "from", &from))
        return NULL;
    struct document *draft = document_from_head(text_of(head), err);
    if (!draft)
        return NULL;
    struct error failure;
    bool has = registry_learn(node->registry, draft, NULL, &failure);
    document_release(draft);
    if (!has && failure.kind != ERROR_NOT_FOUND) {
        *err = failure;
        return NULL;
    }
    if (!has)
        follower_urge(node->registry, from);
    return json_pack("{s:b}", "has", has);
}

struct peer_plans {
    struct plan_source source;
    struct node *node;
    const char *id;
};

static bool fetch_plan(struct plan_source *source, const struct document *draft, struct buffer *out,
                       struct error *err)
{
    struct peer_plans *peer = CONTAINER_OF(source, struct peer_plans, source);
    json_t *arguments = json_pack("{s:o}", "key", key_json(&draft->plan_key));
    if (!arguments)
        return error_no_memory(err);
    json_t *reply = operation_call(peer->node, peer->id, registry_plan_here, arguments, err);
    bool ok = reply && (etcd_read_bytes(json_object_get(reply, "plan"), out) ||
                        error_set(err, ERROR_UPSTREAM, "it sent no plan"));
    json_decref(reply);
    json_decref(arguments);
    return ok;
}

static void learn_heads(struct registry *registry, const char *id, json_t *reply)
{
    struct peer_plans peer = {{fetch_plan, FROM_PEER}, registry->node, id};
    json_t *heads = json_object_get(reply, "heads");
    if (!heads)
        return;
    struct intake intake = {0};
    struct error err;
    bool ok = true;
    for (size_t i = 0; i < json_array_size(heads); i++)
        ok &=
            intake_add(&intake, text_of(json_string_value(json_array_get(heads, i))), &err) != NULL;
    if (intake_finish(&intake, registry, &peer.source, &err) && ok)
        registry_mark_whole(registry);
    else
        log_write(err.kind == ERROR_NOT_FOUND ? LOG_DEBUG : LOG_WARN,
                  "cannot take a release, alias or job from member %s: %s", id, err.message);
}

static json_t *describe_copy(struct registry *registry)
{
    struct documents *documents = registry_documents(registry);
    json_t *arguments = json_pack("{s:o}", "summary", key_json(&documents->summary));
    documents_release(documents);
    return arguments;
}

void spread_pull_from(struct registry *registry, const char *id)
{
    struct error ignored; /* Health checks report a member that does not answer. */
    json_t *arguments = describe_copy(registry);
    json_t *reply = operation_call(registry->node, id, registry_heads_here, arguments, &ignored);
    learn_heads(registry, id, reply);
    json_decref(reply);
    json_decref(arguments);
}

void spread_pull_from_all(struct registry *registry)
{
    struct error ignored;
    json_t *arguments = describe_copy(registry);
    struct outcomes *outcomes =
        operation_call_all(registry->node, registry_heads_here, arguments, &ignored);
    for (size_t i = 0; outcomes && i < outcomes->count; i++)
        if (!outcomes->items[i].is_self)
            learn_heads(registry, outcomes->items[i].id, outcomes->items[i].result);
    outcomes_free(outcomes);
    json_decref(arguments);
}

static bool is_fetching(const struct outcome *outcome)
{
    return json_is_false(json_object_get(outcome->result, "has"));
}

static void await_member(struct registry *registry, struct outcome *outcome, json_t *arguments,
                         uint64_t deadline_ms)
{
    for (uint64_t pause_ms = 2; is_fetching(outcome);
         pause_ms = min_u64(2 * pause_ms, OFFER_PAUSE_MAX_MS)) {
        json_decref(outcome->result);
        outcome->result = operation_call(registry->node, outcome->id, registry_offer_here,
                                         arguments, &outcome->failure);
        if (!is_fetching(outcome))
            return;
        if (clock_ms() >= deadline_ms) {
            error_set(&outcome->failure, ERROR_TIMEOUT, "it did not fetch the plan in time");
            return;
        }
        clock_sleep_ms(pause_ms);
    }
}

void spread_offer(struct registry *registry, const struct document *document, json_t *missed)
{
    struct error ignored; /* The members catch up by themselves. */
    uint64_t deadline_ms = clock_ms() + OFFER_PATIENCE_MS;
    json_t *arguments =
        json_pack("{s:s, s:s}", "head", document->head, "from", operation_node_id(registry->node));
    struct outcomes *outcomes =
        operation_call_all(registry->node, registry_offer_here, arguments, &ignored);
    for (size_t i = 0; outcomes && i < outcomes->count; i++) {
        struct outcome *outcome = &outcomes->items[i];
        await_member(registry, outcome, arguments, deadline_ms);
        if (json_is_true(json_object_get(outcome->result, "has")))
            continue;
        log_warn("member %s has missed a change of %s %s, and will catch up: %s", outcome->id,
                 document_kind_name(document->kind), document->name, outcome->failure.message);
        if (missed)
            json_array_append_new(missed, json_string(outcome->id));
    }
    outcomes_free(outcomes);
    json_decref(arguments);
}
