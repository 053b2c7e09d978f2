#include "cache/disk/pin_table.h"

#include <stdlib.h>

struct claim *claim_create(const struct file_id *id, const struct segment_layout *layout,
                           bool is_durable)
{
    struct claim *claim = calloc(1, sizeof *claim + layout->block_count * sizeof claim->chunks[0]);
    if (claim) {
        claim->id = *id;
        claim->layout = *layout;
        claim->is_durable = is_durable;
    }
    return claim;
}

/* Under the store's lock. Works out what is pinned from the claims, and frees a segment that has
 * none. */
static void recount(struct store *store, struct pinned_segment *segment, struct disk *disk)
{
    index_place_pins(segment, NULL);
    memset(segment->blocks, 0, segment->layout.block_count * sizeof segment->blocks[0]);
    LIST_EACH (link, &segment->claims) {
        const struct claim *claim = CONTAINER_OF(link, struct claim, segment_link);
        for (size_t i = 0; i < min_u64(segment->layout.block_count, claim->layout.block_count);
             i++) {
            segment->blocks[i][PINS_OF_ANY_KIND] |= claim->chunks[i];
            segment->blocks[i][PINS_IN_SHARE] |= claim->is_durable ? claim->chunks[i] : 0;
        }
    }
    struct disk_file *file = index_find(store, &segment->id);
    bool is_pinned = !list_is_empty(&segment->claims);
    if (file)
        index_set_pins(file, is_pinned ? segment : NULL);
    if (is_pinned) {
        index_place_pins(segment, file ? file->disk : disk);
        return;
    }
    hash_table_remove(&store->pinned, &segment->link);
    free(segment);
}

static struct pinned_segment *add_segment(struct store *store, const struct claim *claim)
{
    struct pinned_segment *segment =
        calloc(1, sizeof *segment + claim->layout.block_count * sizeof segment->blocks[0]);
    if (!segment)
        return NULL;
    segment->id = claim->id;
    segment->layout = claim->layout;
    list_init(&segment->claims);
    hash_table_insert(&store->pinned, &segment->link, index_hash(&claim->id, 0));
    return segment;
}

static bool stake(struct store *store, struct claim *claim)
{
    pthread_mutex_lock(&store->lock);
    struct pinned_segment *segment = index_find_pins(store, &claim->id);
    claim->segment = segment = segment ? segment : add_segment(store, claim);
    if (segment) {
        list_append(&segment->claims, &claim->segment_link);
        recount(store, segment, segment->disk ? segment->disk : claim->disk);
    }
    pthread_mutex_unlock(&store->lock);
    return segment != NULL;
}

bool claims_stake(struct store *store, struct list *claims)
{
    LIST_EACH (link, claims) {
        if (!stake(store, CONTAINER_OF(link, struct claim, set_link)))
            return false;
    }
    return true;
}

void claims_drop(struct store *store, struct list *claims)
{
    for (struct list *link; (link = list_pop(claims));) {
        struct claim *claim = CONTAINER_OF(link, struct claim, set_link);
        pthread_mutex_lock(&store->lock);
        list_remove(&claim->segment_link);
        if (claim->segment)
            recount(store, claim->segment, claim->segment->disk);
        pthread_mutex_unlock(&store->lock);
        free(claim);
    }
}

struct pin_set *pin_set_find(struct store *store, const struct key *id)
{
    LIST_EACH (link, &store->pin_sets) {
        struct pin_set *set = CONTAINER_OF(link, struct pin_set, link);
        if (key_equals(&set->id, id))
            return set;
    }
    return NULL;
}

struct pin_set *pin_set_open(struct store *store, const struct key *id)
{
    struct pin_set *set = pin_set_find(store, id);
    if (!set && (set = calloc(1, sizeof *set))) {
        set->id = *id;
        list_init(&set->claims);
        list_append(&store->pin_sets, &set->link);
    }
    return set;
}

void pin_set_free(struct store *store, struct pin_set *set)
{
    claims_drop(store, &set->claims);
    list_remove(&set->link);
    free(set);
}
