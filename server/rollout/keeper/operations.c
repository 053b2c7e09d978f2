/* What members ask of each other's keepers. */
#include "server/rollout/keeper/census.h"
#include "server/rollout/keeper/state.h"

static bool read_id(json_t *arguments, struct key *id, struct error *err)
{
    const char *digits = NULL;
    return operation_unpack(arguments, err, "{ss}", "id", &digits) &&
           (hex_decode(text_of(digits), id, sizeof *id) ||
            error_set(err, ERROR_INVALID, "a plan's id has 32 hex digits"));
}

json_t *keeper_report(struct node *node, json_t *arguments, struct error *err)
{
    struct key id;
    if (!read_id(arguments, &id, err))
        return NULL;
    keeper_lock(node->keeper);
    const struct holding *holding = keeper_find(node->keeper, &id);
    json_t *report = holding ? holding_report(holding) : json_pack("{ss}", "state", "unknown");
    keeper_unlock(node->keeper);
    return report;
}

static void cancel(struct keeper *keeper, const struct key *id)
{
    struct holding *holding = keeper_find(keeper, id);
    if (holding && holding->reserved_until != 0)
        keeper_withdraw(keeper, holding);
}

json_t *keeper_cancel(struct node *node, json_t *arguments, struct error *err)
{
    struct key id;
    if (!read_id(arguments, &id, err))
        return NULL;
    keeper_lock(node->keeper);
    cancel(node->keeper, &id);
    keeper_unlock(node->keeper);
    return json_object();
}

/* Takes over the holding. A plan that is here already needs no reservation. */
static json_t *reserve(struct keeper *keeper, struct holding *holding, bool is_dry_run)
{
    if (!is_dry_run)
        cancel(keeper, &holding->id);
    is_dry_run |= keeper_find(keeper, &holding->id) != NULL;
    /* Whatever is pinned here now is another plan's, and not for this one to hand over. */
    holding->has_share = true;
    holding_divide(holding, keeper->view);
    struct pin_fit fit;
    struct error failure = {0};
    bool fits = holding_pin(holding, is_dry_run ? PIN_DRY_RUN : PIN_ALL_OR_NONE, &fit, &failure);
    json_t *result =
        json_pack("{sb sI sI sI sI so si}", "fits", fits, "bytes", (json_int_t)holding->bytes,
                  "cached_bytes", (json_int_t)holding_cached_bytes(holding), "room_bytes",
                  (json_int_t)fit.room, "shortfall_bytes", (json_int_t)fit.shortfall, "error",
                  failure_to_json(&failure), "error_kind", (int)failure.kind);
    if (fits && !is_dry_run) {
        holding->reserved_until = clock_ms() + keeper->reservation_ms;
        keeper_add(keeper, holding);
    } else {
        holding_free(holding);
    }
    return result;
}

json_t *keeper_reserve(struct node *node, json_t *arguments, struct error *err)
{
    json_t *encoded = NULL;
    int is_dry_run = 0;
    if (!operation_unpack(arguments, err, "{so sb}", "plan", &encoded, "dry_run", &is_dry_run))
        return NULL;
    struct plan *plan = plan_from_json(node->cache, encoded, err);
    struct holding *holding = plan ? holding_create(node, plan) : NULL;
    plan_release(plan);
    if (!holding)
        return NULL;
    keeper_lock(node->keeper);
    json_t *result = reserve(node->keeper, holding, is_dry_run);
    keeper_unlock(node->keeper);
    return result;
}
