#include "cache/disk/pins.h"

#include <stdlib.h>

#include "cache/disk/pin_table.h"
#include "cache/disk/scan.h"
#include "cache/disk/space.h"

/* The writer needs some space of its own to get a pinned block in, and records need some too. */
#define WORKING_SPACE MIB
#define CEILING_PERCENT 95

/* One disk's accounts while a request is weighed. */
struct ledger {
    int64_t room[PIN_TALLY_COUNT]; /* Falls below 0 by what is lacking. */
};

struct weighing {
    struct store *store;
    const struct pin_request *request;
    size_t tallies; /* How many of them its kind counts against. */
    struct list claims;
    struct ledger ledgers[];
};

/* A limit promises nothing that the file system does not have. */
void pin_room_on(const struct disk *disk, uint64_t percent, uint64_t free_bytes,
                 int64_t room[static PIN_TALLY_COUNT])
{
    uint64_t size = disk_is_in_service(disk) ? disk->limit : 0;
    uint64_t real = min_u64(free_bytes, size) + disk->used;
    uint64_t most[PIN_TALLY_COUNT] = {
        [PINS_OF_ANY_KIND] =
            (max_u64(min_u64(size, real), WORKING_SPACE) - WORKING_SPACE) / 100 * CEILING_PERCENT,
        [PINS_IN_SHARE] = size / 100 * percent};
    for (size_t i = 0; i < PIN_TALLY_COUNT; i++)
        room[i] = (int64_t)(most[i] - min_u64(most[i], disk->pinned[i]));
}

static void open_ledger(struct disk *disk, uint64_t percent, struct ledger *ledger)
{
    uint64_t free_bytes = space_free(disk);
    pthread_mutex_lock(&disk->store->lock);
    pin_room_on(disk, percent, free_bytes, ledger->room);
    pthread_mutex_unlock(&disk->store->lock);
}

static int64_t room_on(const struct weighing *weighing, const struct disk *disk)
{
    const int64_t *room = weighing->ledgers[disk - weighing->store->disks].room;
    return weighing->tallies > 1 && room[PINS_IN_SHARE] < room[PINS_OF_ANY_KIND]
               ? room[PINS_IN_SHARE]
               : room[PINS_OF_ANY_KIND];
}

static struct pin_fit sum_up(const struct weighing *weighing)
{
    struct pin_fit fit = {0};
    for (size_t i = 0; i < weighing->store->disk_count; i++) {
        int64_t room = room_on(weighing, &weighing->store->disks[i]);
        *(room < 0 ? &fit.shortfall : &fit.room) += (uint64_t)llabs(room);
    }
    return fit;
}

static size_t block_of(const struct pin *pin)
{
    return pin->offset % SEGMENT_SIZE / BLOCK_SIZE;
}

/* What is warmed without a plan that stays is found through its record, which needs room too. */
static int64_t overhead_of(const struct weighing *weighing, const struct claim *claim)
{
    bool has_record = weighing->request->kind == PINS_TEMPORARY && claim->id.number == 0;
    return segment_overhead(&claim->layout) + (has_record ? (int64_t)PAGE_BYTES : 0);
}

/* For a segment that is on no disk yet: the usual one, unless it has no room. */
static struct disk *choose_disk(const struct weighing *weighing, const struct claim *claim,
                                const struct pin *pins, size_t count)
{
    struct store *store = weighing->store;
    int64_t cost = overhead_of(weighing, claim);
    for (size_t i = 0; i < count; i++)
        cost += segment_block_cost(&claim->layout, block_of(&pins[i]), pins[i].chunks);
    struct disk *disk = space_choose(store, &claim->id, pins->version->size, true);
    disk = disk ? disk : store->disks;
    if (room_on(weighing, disk) >= cost)
        return disk;
    for (size_t i = 0; i < store->disk_count; i++)
        if (room_on(weighing, &store->disks[i]) > room_on(weighing, disk))
            disk = &store->disks[i];
    return disk;
}

/* Charges what the pin adds to `known`, which may be NULL. False if that does not fit. */
static bool charge(struct weighing *weighing, const struct claim *claim,
                   const struct pinned_segment *known, const struct pin *pin, bool is_first)
{
    int64_t *room = weighing->ledgers[claim->disk - weighing->store->disks].room;
    size_t block = block_of(pin);
    bool fits = true;
    for (size_t tally = 0; tally < weighing->tallies; tally++) {
        uint64_t had = known ? known->blocks[block][tally] : 0;
        int64_t cost = segment_block_cost(&claim->layout, block, had | pin->chunks) -
                       segment_block_cost(&claim->layout, block, had);
        if (is_first && !(known && known->costs[tally] > 0))
            cost += overhead_of(weighing, claim);
        room[tally] -= cost;
        fits &= cost == 0 || room[tally] >= 0;
    }
    return fits;
}

/* The pins are of one segment. False if memory runs out. */
static bool weigh_segment(struct weighing *weighing, struct pin *pins, size_t count)
{
    struct store *store = weighing->store;
    struct file_id id = segment_id(pins->version, pins->offset);
    struct segment_layout layout = segment_layout(pins->version, id.number);
    struct claim *claim = claim_create(&id, &layout, weighing->request->kind != PINS_TEMPORARY);
    if (!claim)
        return false;
    scan_find_early(store, &id);
    pthread_mutex_lock(&store->lock);
    const struct pinned_segment *known = index_find_pins(store, &id);
    claim->disk = index_home(store, &id);
    /* Their disk is away. They stay pinned even if no other has room, for when it comes back. */
    const struct pinned_segment *stranded = claim->disk ? NULL : known;
    if (!claim->disk) {
        claim->disk = choose_disk(weighing, claim, pins, count);
        known = NULL;
    }
    bool has_any = false, is_placed = false;
    for (size_t i = 0; i < count; i++) {
        pins[i].is_refused = !charge(weighing, claim, known, &pins[i], i == 0);
        size_t block = block_of(&pins[i]);
        uint64_t granted = !pins[i].is_refused ? UINT64_MAX
                           : stranded          ? stranded->blocks[block][PINS_IN_SHARE]
                                               : 0;
        claim->chunks[block] |= pins[i].chunks & granted;
        has_any |= claim->chunks[block] != 0;
        is_placed |= !pins[i].is_refused;
    }
    claim->disk = is_placed ? claim->disk : NULL;
    pthread_mutex_unlock(&store->lock);
    if (has_any)
        list_append(&weighing->claims, &claim->set_link);
    else
        free(claim);
    return true;
}

static bool weigh(struct weighing *weighing, struct pin_fit *fit)
{
    const struct pin_request *request = weighing->request;
    for (size_t i = 0; i < weighing->store->disk_count; i++)
        open_ledger(&weighing->store->disks[i], request->percent, &weighing->ledgers[i]);
    fit->room = sum_up(weighing).room;
    for (size_t first = 0, next; first < request->count; first = next) {
        struct pin *pins = request->pins;
        for (next = first + 1;
             next < request->count && pins[next].version == pins[first].version &&
             pins[next].offset > pins[next - 1].offset &&
             pins[next].offset / SEGMENT_SIZE == pins[first].offset / SEGMENT_SIZE;)
            next++;
        if (!weigh_segment(weighing, pins + first, next - first))
            return false;
    }
    fit->shortfall = sum_up(weighing).shortfall;
    return true;
}

/* The new claims come before the old ones go, so that what is in both is never unpinned. */
static bool commit(struct weighing *weighing, struct error *err)
{
    struct store *store = weighing->store;
    struct pin_set *set = pin_set_open(store, &weighing->request->id);
    if (!set || !claims_stake(store, &weighing->claims))
        return error_no_memory(err);
    claims_drop(store, &set->claims);
    list_splice(&set->claims, &weighing->claims);
    bool ok = weighing->request->kind != PINS_DURABLE || pin_files_save(store, set, err);
    set->is_leftover = false;
    return ok;
}

bool store_pin(struct store *store, const struct pin_request *request, struct pin_fit *fit,
               struct error *err)
{
    *fit = (struct pin_fit){0};
    struct weighing *weighing =
        calloc(1, sizeof *weighing + store->disk_count * sizeof weighing->ledgers[0]);
    if (!weighing)
        return error_no_memory(err);
    weighing->store = store;
    weighing->request = request;
    weighing->tallies = request->kind == PINS_TEMPORARY ? 1 : PIN_TALLY_COUNT;
    list_init(&weighing->claims);

    pthread_mutex_lock(&store->pins_lock);
    bool ok = weigh(weighing, fit) || error_no_memory(err);
    if (ok && (request->mode == PIN_WHAT_FITS ||
               (request->mode == PIN_ALL_OR_NONE && fit->shortfall == 0)))
        ok = commit(weighing, err);
    claims_drop(store, &weighing->claims);
    pthread_mutex_unlock(&store->pins_lock);
    free(weighing);
    return ok;
}

static void drop_set(struct store *store, struct pin_set *set)
{
    pin_files_remove(store, set);
    pin_set_free(store, set);
}

void store_unpin(struct store *store, const struct key *id)
{
    pthread_mutex_lock(&store->pins_lock);
    struct pin_set *set = pin_set_find(store, id);
    if (set)
        drop_set(store, set);
    pthread_mutex_unlock(&store->pins_lock);
}

void store_unpin_leftovers(struct store *store, bool (*is_kept)(void *state, const struct key *id),
                           void *state)
{
    pthread_mutex_lock(&store->pins_lock);
    LIST_EACH (link, &store->pin_sets) {
        struct pin_set *set = CONTAINER_OF(link, struct pin_set, link);
        if (set->is_leftover && !is_kept(state, &set->id))
            drop_set(store, set);
    }
    pthread_mutex_unlock(&store->pins_lock);
}

struct block_state store_block_state(struct store *store, const struct version *version,
                                     uint64_t offset)
{
    struct file_id id = segment_id(version, offset);
    scan_find_early(store, &id);
    struct block_state state = {0};
    pthread_mutex_lock(&store->lock);
    struct disk_block *block = index_find_block(store, version, offset);
    if (block)
        state = (struct block_state){block->chunks, index_pinned_chunks(block), block->is_verified};
    pthread_mutex_unlock(&store->lock);
    return state;
}

uint64_t store_losses(const struct store *store)
{
    return store->losses;
}

uint64_t store_epoch(const struct store *store)
{
    return store->epoch;
}
