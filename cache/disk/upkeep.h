/* Work on the disks that nobody waits for: the scrub, and moves between classes. One thread does
 * both, at a set rate, and hands the calls to the disks' own threads. */
#ifndef CACHE_DISK_UPKEEP_H
#define CACHE_DISK_UPKEEP_H

#include "cache/disk/index.h"

bool upkeep_start(struct store *store, struct error *err);

/* The rest is for that thread. */

/* Waits for as long as these bytes take at the rate. False once the store is closing. */
bool upkeep_pace(struct store *store, uint64_t bytes);

/* A pass over the pinned chunks, or over the others. Starts zeroed but for `is_for_pins`. */
struct scrub {
    bool is_for_pins;
    uint64_t ended_at;
    size_t bucket;
    bool has_more_buckets, is_under_way;
    struct buffer places; /* Those that are left of the buckets that were listed. */
};

/* Checks one file, if a pass is due or under way. False if neither. */
bool scrub_step(struct store *store, struct scrub *scrub);

/* Lets all segments cool, and moves those that are in the wrong class, until the deadline. */
void classes_rebalance(struct store *store, uint64_t deadline_ms);

/* Copies the segment, and removes the old one once the copy is safe. If not, nothing is lost. */
bool move_segment(const struct place *from, struct disk *to);

#endif
