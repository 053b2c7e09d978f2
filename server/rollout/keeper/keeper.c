#include <stdlib.h>
#include <time.h>

#include "base/json_read.h"
#include "cache/deposit.h"
#include "cache/source.h"
#include "config/settings.h"
#include "server/cluster/cluster.h"
#include "server/rollout/coverage.h"
#include "server/rollout/keeper/census.h"
#include "server/rollout/keeper/state.h"

#define TICK_MS 100
#define HANDOVER_MS 500
/* Blocks in flight take at most this part of the RAM tier. */
#define RAM_DIVISOR 8

static struct holding *holding_of(struct list *link)
{
    return CONTAINER_OF(link, struct holding, link);
}

struct holding *keeper_find(struct keeper *keeper, const struct key *id)
{
    LIST_EACH (link, &keeper->holdings) {
        if (key_equals(&holding_of(link)->id, id))
            return holding_of(link);
    }
    return NULL;
}

void keeper_add(struct keeper *keeper, struct holding *holding)
{
    pthread_mutex_lock(&keeper->brief_lock);
    list_append(&keeper->holdings, &holding->link);
    pthread_mutex_unlock(&keeper->brief_lock);
}

static void remove_holding(struct keeper *keeper, struct holding *holding)
{
    for (size_t i = 0; i < keeper->lane_count; i++) {
        if (keeper->lanes[i].holding == holding) {
            keeper->lanes[i].holding = NULL;
            keeper->lanes[i].is_cancelled = true;
        }
    }
    pthread_mutex_lock(&keeper->brief_lock);
    list_remove(&holding->link);
    pthread_mutex_unlock(&keeper->brief_lock);
    holding_free(holding);
}

void keeper_withdraw(struct keeper *keeper, struct holding *holding)
{
    holding_unpin(holding);
    remove_holding(keeper, holding);
}

static void free_list(struct plan_list *list)
{
    for (size_t i = 0; list && i < list->count; i++)
        plan_release(list->items[i].plan);
    free(list);
}

static bool is_listed(void *state, const struct key *id)
{
    const struct plan_list *list = state;
    for (size_t i = 0; i < list->count; i++)
        if (key_equals(&list->items[i].plan->terms.id, id))
            return true;
    return false;
}

/* False if memory runs out. */
static bool adopt_plan(struct keeper *keeper, const struct listed_plan *listed)
{
    struct plan *plan = listed->plan;
    struct holding *holding = keeper_find(keeper, &plan->terms.id);
    if (!holding) {
        holding = holding_create(keeper->node, plan);
        if (!holding)
            return false;
        keeper_add(keeper, holding);
    }
    memcpy(holding->request_id, listed->request_id, sizeof holding->request_id);
    /* The blocks of a holding refer to its plan's files by number. */
    if (plan->held_count == holding->plan->held_count && plan->bytes == holding->plan->bytes) {
        struct plan *former = holding->plan;
        holding->plan = plan_retain(plan);
        /* One that lacked an origin starts afresh, since a reload may have brought it. */
        holding->has_share &= plan == former || holding->failure.kind != ERROR_INVALID;
        plan_release(former);
    }
    holding->reserved_until = 0;
    return true;
}

static void swap_incoming(struct keeper *keeper, struct plan_list **list, bool is_newer)
{
    pthread_mutex_lock(&keeper->brief_lock);
    if (is_newer || !keeper->incoming) {
        struct plan_list *former = keeper->incoming;
        keeper->incoming = *list;
        *list = former;
    }
    pthread_mutex_unlock(&keeper->brief_lock);
}

static void adopt_plans(struct keeper *keeper)
{
    struct plan_list *list = NULL;
    swap_incoming(keeper, &list, true);
    if (!list)
        return;
    struct store *store = cache_store(keeper->node->cache);
    if (store && !keeper->has_dropped_leftovers)
        store_unpin_leftovers(store, is_listed, list);
    keeper->has_dropped_leftovers = true;
    LIST_EACH (link, &keeper->holdings) {
        if (holding_of(link)->reserved_until == 0 && !is_listed(list, &holding_of(link)->id))
            keeper_withdraw(keeper, holding_of(link));
    }
    bool ok = true;
    for (size_t i = 0; i < list->count; i++)
        ok &= adopt_plan(keeper, &list->items[i]);
    if (!ok)
        swap_incoming(keeper, &list, false);
    free_list(list);
}

void keeper_lock(struct keeper *keeper)
{
    pthread_mutex_lock(&keeper->lock);
    adopt_plans(keeper);
    struct cluster *cluster = keeper->node->cluster;
    bool knows_ring = !cluster || cluster_is_ready(cluster);
    if (cluster)
        cluster_refresh_view(cluster, &keeper->view);
    LIST_EACH (link, &keeper->holdings) {
        struct holding *holding = holding_of(link);
        if (holding->reserved_until == 0 && knows_ring)
            holding_update(holding, keeper->view);
        else if (holding->reserved_until != 0 && clock_ms() > holding->reserved_until)
            keeper_withdraw(keeper, holding);
    }
}

void keeper_unlock(struct keeper *keeper)
{
    pthread_mutex_lock(&keeper->brief_lock);
    LIST_EACH (link, &keeper->holdings) {
        struct holding *holding = holding_of(link);
        holding->shown = (struct keeper_share){holding->bytes, holding->verified_bytes};
    }
    pthread_mutex_unlock(&keeper->brief_lock);
    pthread_mutex_unlock(&keeper->lock);
}

static void run_lane(struct task *task)
{
    struct lane *lane = CONTAINER_OF(task, struct lane, task);
    struct keeper *keeper = lane->keeper;
    struct version *version = lane->version;
    struct error err;
    struct trace trace = {.id = text_of(lane->request_id)};
    bool ok = deposit_block(version, lane->block.block * BLOCK_SIZE, lane->block.chunks, &trace,
                            &lane->is_cancelled, &err);
    pthread_mutex_lock(&keeper->lock);
    if (lane->holding)
        holding_finish(lane->holding, lane->index, ok ? NULL : &err);
    lane->holding = NULL;
    lane->version = NULL;
    pthread_mutex_unlock(&keeper->lock);
    version_release(version);
    sem_post(&keeper->news);
}

/* The plan with the fewest blocks in flight comes first, so that none starves another. */
static bool fill_lane(struct keeper *keeper, struct lane *lane)
{
    for (size_t in_flight = 0; in_flight < keeper->lane_count; in_flight++) {
        LIST_EACH (link, &keeper->holdings) {
            struct holding *holding = holding_of(link);
            if (holding->in_flight != in_flight || !holding_take(holding, &lane->index))
                continue;
            lane->holding = holding;
            memcpy(lane->request_id, holding->request_id, sizeof lane->request_id);
            lane->block = holding->blocks[lane->index];
            lane->version = version_retain(holding->plan->files[lane->block.file].object->version);
            lane->is_cancelled = false;
            pool_submit(keeper->pool, &lane->task, PRIORITY_BACKGROUND);
            return true;
        }
    }
    return false;
}

static void hand_over_plan(struct keeper *keeper, const struct plan *plan)
{
    struct census census;
    struct error ignored; /* The next round tries again. */
    if (census_take(keeper->node, plan, &census, &ignored)) {
        keeper_lock(keeper);
        struct holding *holding = keeper_find(keeper, &plan->terms.id);
        if (holding && holding->ring == census.ring && holding->count == census.count &&
            holding->reserved_until == 0)
            holding_let_go(holding, census.owners, census.copies);
        keeper_unlock(keeper);
    }
    census_free(&census);
}

static bool has_blocks_to_hand_over(const struct holding *holding)
{
    return holding->left_bytes > 0 && holding->reserved_until == 0;
}

/* Retained. NULL after the last. */
static struct plan *plan_to_hand_over(struct keeper *keeper, size_t skipped)
{
    struct plan *plan = NULL;
    pthread_mutex_lock(&keeper->lock);
    LIST_EACH (link, &keeper->holdings) {
        if (!plan && has_blocks_to_hand_over(holding_of(link)) && skipped-- == 0)
            plan = plan_retain(holding_of(link)->plan);
    }
    pthread_mutex_unlock(&keeper->lock);
    return plan;
}

static void hand_over(struct task *task)
{
    struct keeper *keeper = CONTAINER_OF(task, struct keeper, handover);
    struct plan *plan;
    for (size_t i = 0; !keeper->is_closing && (plan = plan_to_hand_over(keeper, i)); i++) {
        hand_over_plan(keeper, plan);
        plan_release(plan);
    }
    pthread_mutex_lock(&keeper->lock);
    keeper->is_handing_over = false;
    keeper->handover_at = clock_ms() + HANDOVER_MS;
    pthread_mutex_unlock(&keeper->lock);
}

static uint64_t left_bytes(struct keeper *keeper)
{
    uint64_t bytes = 0;
    LIST_EACH (link, &keeper->holdings)
        bytes += has_blocks_to_hand_over(holding_of(link)) ? holding_of(link)->left_bytes : 0;
    return bytes;
}

static void start_work(struct keeper *keeper)
{
    for (size_t i = 0; i < keeper->lane_count; i++)
        if (!keeper->lanes[i].version && !fill_lane(keeper, &keeper->lanes[i]))
            break;
    if (!keeper->is_handing_over && clock_ms() >= keeper->handover_at && left_bytes(keeper) > 0) {
        keeper->is_handing_over = true;
        pool_submit(keeper->pool, &keeper->handover, PRIORITY_BACKGROUND);
    }
}

static void await_news(struct keeper *keeper, uint64_t most_ms)
{
    uint64_t until = clock_ms() + most_ms;
    sem_clockwait(
        &keeper->news, CLOCK_MONOTONIC,
        &(struct timespec){(time_t)(until / SECOND_MS), (long)(until % SECOND_MS) * 1000000});
}

static void steer(struct task *task)
{
    struct keeper *keeper = CONTAINER_OF(task, struct keeper, steering);
    while (!keeper->is_closing) {
        keeper_lock(keeper);
        start_work(keeper);
        bool is_idle = list_is_empty(&keeper->holdings);
        keeper_unlock(keeper);
        await_news(keeper, is_idle ? SECOND_MS : TICK_MS);
    }
    pthread_mutex_lock(&keeper->lock);
    LIST_EACH (link, &keeper->holdings)
        remove_holding(keeper, holding_of(link));
    pthread_mutex_unlock(&keeper->lock);
}

struct keeper *keeper_open(struct node *node, struct error *err)
{
    struct keeper *keeper = calloc(1, sizeof *keeper);
    if (!keeper) {
        error_no_memory(err);
        return NULL;
    }
    keeper->node = node;
    keeper->reservation_ms = RESERVATION_MS;
    keeper->steering.run = steer;
    keeper->handover.run = hand_over;
    sem_init(&keeper->news, 0, 0);
    pthread_mutex_init(&keeper->lock, NULL);
    pthread_mutex_init(&keeper->brief_lock, NULL);
    list_init(&keeper->holdings);
    keeper->lane_count =
        min_u64(max_u64(node->settings->ram / RAM_DIVISOR / BLOCK_SIZE, 2), KEEPER_LANES_MAX);
    for (size_t i = 0; i < keeper->lane_count; i++)
        keeper->lanes[i] = (struct lane){.task.run = run_lane, .keeper = keeper};
    /* A thread for each lane, one for steering and one for handing over. */
    keeper->pool = pool_create("keeper", keeper->lane_count + 2, err);
    if (!keeper->pool) {
        keeper_close(keeper);
        return NULL;
    }
    pool_submit(keeper->pool, &keeper->steering, PRIORITY_BACKGROUND);
    return keeper;
}

void keeper_close(struct keeper *keeper)
{
    if (!keeper)
        return;
    keeper->is_closing = true;
    sem_post(&keeper->news);
    pool_destroy(keeper->pool);
    LIST_EACH (link, &keeper->holdings)
        remove_holding(keeper, holding_of(link));
    free_list(keeper->incoming);
    view_release(keeper->view);
    sem_destroy(&keeper->news);
    pthread_mutex_destroy(&keeper->lock);
    pthread_mutex_destroy(&keeper->brief_lock);
    free(keeper);
}

/* Until a release is complete, its reads are those of the job that makes it. */
static void name_reads(const struct document *document, char out[static TRACE_ID_MAX + 1])
{
    const char *maker = json_string_at(document->fields, "job");
    if (document->kind == DOCUMENT_RELEASE && !document->is_complete && maker)
        document_request_id(DOCUMENT_JOB, maker, out);
    else
        document_request_id(document->kind, document->name, out);
}

bool keeper_set_plans(struct keeper *keeper, const struct documents *documents)
{
    struct plan_list *list = malloc(sizeof *list + documents->count * sizeof list->items[0]);
    if (!list)
        return false;
    list->count = 0;
    for (size_t i = 0; i < documents->count; i++) {
        const struct document *document = documents->items[i];
        if (!document->plan)
            continue;
        struct listed_plan *listed = &list->items[list->count++];
        listed->plan = plan_retain(document->plan);
        name_reads(document, listed->request_id);
    }
    swap_incoming(keeper, &list, true);
    free_list(list);
    sem_post(&keeper->news);
    return true;
}

bool keeper_holds(struct keeper *keeper, const struct key *id)
{
    pthread_mutex_lock(&keeper->brief_lock);
    const struct holding *holding = keeper_find(keeper, id);
    bool holds = holding && holding->is_whole;
    pthread_mutex_unlock(&keeper->brief_lock);
    return holds;
}

struct keeper_share keeper_read_share(struct keeper *keeper, const struct key *id)
{
    pthread_mutex_lock(&keeper->brief_lock);
    const struct holding *holding = keeper_find(keeper, id);
    struct keeper_share share = holding ? holding->shown : (struct keeper_share){0};
    pthread_mutex_unlock(&keeper->brief_lock);
    return share;
}

uint64_t keeper_bytes_to_hand_over(struct keeper *keeper)
{
    keeper_lock(keeper);
    uint64_t bytes = left_bytes(keeper);
    keeper_unlock(keeper);
    return bytes;
}
