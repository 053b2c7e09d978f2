#include "cache/disk/upkeep.h"

#define IDLE_NS 100000000
/* A small read costs the device as much as this many bytes do. */
#define STEP_BYTES_LEAST CHUNK_SIZE

bool upkeep_pace(struct store *store, uint64_t bytes)
{
    return ticker_sleep(&store->upkeep, max_u64(bytes, STEP_BYTES_LEAST) * 1000000000 /
                                            store->settings->disk_upkeep_rate);
}

static bool has_both_classes(const struct store *store)
{
    size_t capacity_count = 0;
    for (size_t i = 0; i < store->disk_count; i++)
        capacity_count += store->disks[i].setting->is_capacity;
    return capacity_count > 0 && capacity_count < store->disk_count;
}

/* Moves and the scrub get an interval each in turn, so that neither starves the other. */
static void *keep_up(void *state)
{
    struct store *store = state;
    uint64_t interval = has_both_classes(store) ? store->settings->disk_move_interval : 0;
    uint64_t moved_at = clock_ms();
    struct scrub pinned = {.is_for_pins = true, .ended_at = moved_at};
    struct scrub rest = {.ended_at = moved_at};
    for (bool is_busy = false; ticker_sleep(&store->upkeep, is_busy ? 0 : IDLE_NS);) {
        bool is_settled = store->scans_left == 0;
        if (is_settled && interval != 0 && clock_ms() >= moved_at + interval) {
            classes_rebalance(store, clock_ms() + interval);
            moved_at = clock_ms();
        }
        is_busy = is_settled && (scrub_step(store, &pinned) || scrub_step(store, &rest));
    }
    buffer_free(&pinned.places);
    buffer_free(&rest.places);
    return NULL;
}

bool upkeep_start(struct store *store, struct error *err)
{
    return ticker_start(&store->upkeep, "disk-upkeep", keep_up, store, err);
}
