/* Reads back what is stored. What fails is forgotten, as after any read: the keeper then fetches it
 * again if it is pinned, and otherwise the next reader does. */
#include "base/metrics.h"
#include "cache/disk/segment.h"
#include "cache/disk/upkeep.h"

static uint64_t chunks_due(const struct scrub *scrub, struct disk_block *block)
{
    uint64_t pinned = index_pinned_chunks(block);
    return block->chunks & (scrub->is_for_pins ? pinned : ~pinned);
}

static void list_file(struct disk_file *file, void *state)
{
    struct scrub *scrub = state;
    if (file->id.number == RECORD_NUMBER || (scrub->is_for_pins && !file->pins))
        return;
    struct place place = index_place_of(file);
    buffer_append(&scrub->places, &place, sizeof place);
}

/* By name, since the file may have moved since it was listed. */
static void scrub_file(struct store *store, const struct scrub *scrub, struct place place)
{
    for (size_t block = 0; block < place.layout.block_count; block++) {
        struct block_part part = {.block = block};
        pthread_mutex_lock(&store->lock);
        struct disk_file *file = index_find(store, &place.id);
        if (file && block < file->block_count) {
            place = index_place_of(file);
            part.chunks = chunks_due(scrub, &file->blocks[block]);
        }
        pthread_mutex_unlock(&store->lock);
        if (part.chunks == 0)
            continue;
        uint64_t bytes = segment_block_cost(&place.layout, block, part.chunks);
        segment_check(&place, &part, false, NULL);
        place.disk->scrubbed += bytes;
        if (!upkeep_pace(store, bytes))
            return;
    }
}

bool scrub_step(struct store *store, struct scrub *scrub)
{
    uint64_t interval = store->settings->verify_interval;
    if (!scrub->is_under_way) {
        if (interval == 0 || clock_ms() < scrub->ended_at + interval)
            return false;
        scrub->is_under_way = scrub->has_more_buckets = true;
        scrub->bucket = 0;
    }
    struct place place;
    if (scrub->places.length >= sizeof place) {
        scrub->places.length -= sizeof place;
        memcpy(&place, scrub->places.data + scrub->places.length, sizeof place);
        scrub_file(store, scrub, place);
    } else if (scrub->has_more_buckets) {
        buffer_free(&scrub->places);
        scrub->has_more_buckets = index_walk(store, &scrub->bucket, list_file, scrub);
    } else {
        scrub->is_under_way = false;
        scrub->ended_at = clock_ms();
        metric_add(scrub->is_for_pins ? METRIC_SCRUBS_PINNED : METRIC_SCRUBS_UNPINNED, 1);
    }
    return true;
}
