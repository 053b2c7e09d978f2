/* Decides which segments move between fast and capacity disks. A segment's heat is its recent reads
 * from disk for each block that it holds, so one pass over a model gives all of it a heat of 1. */
#include <stdlib.h>

#include "cache/disk/eviction.h"
#include "cache/disk/space.h"
#include "cache/disk/upkeep.h"

#define COOLING 0.98F /* Each round. Heat halves in 34. */
#define HOT 2.5F
/* What makes way must be this much colder, or two segments would swap for ever. */
#define MARGIN 2
/* A smaller one is evicted rather than moved down. */
#define DEMOTED_BYTES_LEAST MIB
#define CANDIDATES 256

struct candidate {
    struct place place;
    uint64_t bytes;
    float heat, rank; /* The lowest rank goes first. */
};

struct shortlist {
    size_t count;
    struct candidate items[CANDIDATES];
};

struct round {
    struct store *store;
    struct shortlist hot, cold;
    uint64_t spare[]; /* For each disk, its bytes that are small, cold and not pinned. */
};

static void offer(struct shortlist *list, const struct disk_file *file, float heat, float rank)
{
    if (list->count == CANDIDATES && rank >= list->items[CANDIDATES - 1].rank)
        return;
    size_t at = list->count < CANDIDATES ? list->count++ : CANDIDATES - 1;
    for (; at > 0 && list->items[at - 1].rank > rank; at--)
        list->items[at] = list->items[at - 1];
    list->items[at] = (struct candidate){index_place_of(file), index_file_bytes(file), heat, rank};
}

static void survey(struct disk_file *file, void *state)
{
    struct round *round = state;
    if (file->id.number == RECORD_NUMBER || file->used_blocks == 0)
        return;
    float heat = file->heat / (float)file->used_blocks;
    file->heat *= COOLING;
    if (file->disk->setting->is_capacity) {
        if (heat >= HOT)
            offer(&round->hot, file, heat, -heat);
        return;
    }
    uint64_t bytes = index_file_bytes(file);
    if (bytes >= DEMOTED_BYTES_LEAST)
        offer(&round->cold, file, heat, heat);
    else if (!file->pins && heat * MARGIN < HOT)
        round->spare[file->disk - round->store->disks] += bytes;
}

static uint64_t free_bytes(struct disk *disk)
{
    pthread_mutex_lock(&disk->store->lock);
    uint64_t held = disk->used + FOLDER_ALLOWANCE;
    pthread_mutex_unlock(&disk->store->lock);
    return max_u64(space_size(disk), held) - held;
}

static bool makes_way(const struct candidate *cold, const struct candidate *hot,
                      const struct disk *disk)
{
    return cold->place.disk == disk && cold->heat * MARGIN < hot->heat;
}

/* The fast disk with the most free space, of those that can make room. NULL if none can. */
static struct disk *choose_fast_disk(const struct round *round, const struct candidate *hot)
{
    struct store *store = round->store;
    struct disk *best = NULL;
    for (size_t i = 0; i < store->disk_count; i++) {
        struct disk *disk = &store->disks[i];
        if (disk->setting->is_capacity || space_state(disk) != DISK_OK)
            continue;
        uint64_t room = free_bytes(disk) + round->spare[i];
        for (size_t j = 0; j < round->cold.count; j++)
            room += makes_way(&round->cold.items[j], hot, disk) ? round->cold.items[j].bytes : 0;
        if (room >= hot->bytes && (!best || free_bytes(disk) > free_bytes(best)))
            best = disk;
    }
    return best;
}

/* The hot segment's own disk, unless another has more free space. */
static struct disk *choose_capacity_disk(struct store *store, struct disk *own)
{
    struct disk *best = space_state(own) == DISK_OK ? own : NULL;
    for (struct disk *disk = store->disks; disk < store->disks + store->disk_count; disk++)
        if (disk->setting->is_capacity && space_state(disk) == DISK_OK &&
            (!best || free_bytes(disk) > free_bytes(best)))
            best = disk;
    return best;
}

static void promote(struct round *round, const struct candidate *hot)
{
    struct disk *fast = choose_fast_disk(round, hot);
    if (!fast)
        return;
    for (size_t i = 0; i < round->cold.count && free_bytes(fast) < hot->bytes; i++) {
        struct candidate *cold = &round->cold.items[i];
        if (!makes_way(cold, hot, fast))
            continue;
        struct disk *capacity = choose_capacity_disk(round->store, hot->place.disk);
        if (capacity)
            move_segment(&cold->place, capacity);
        cold->place.disk = NULL;
    }
    uint64_t *spare = &round->spare[fast - round->store->disks];
    uint64_t lacking = hot->bytes - min_u64(hot->bytes, free_bytes(fast));
    if (lacking <= *spare && move_segment(&hot->place, fast))
        *spare -= lacking;
}

void classes_rebalance(struct store *store, uint64_t deadline_ms)
{
    struct round *round = calloc(1, sizeof *round + store->disk_count * sizeof round->spare[0]);
    if (!round)
        return;
    round->store = store;
    for (size_t bucket = 0; index_walk(store, &bucket, survey, round);) {
    }
    for (size_t i = 0; i < round->hot.count && upkeep_pace(store, 0); i++) {
        promote(round, &round->hot.items[i]);
        if (clock_ms() >= deadline_ms)
            break;
    }
    free(round);
}
