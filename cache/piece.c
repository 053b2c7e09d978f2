#include "cache/piece.h"

#include <stdlib.h>

#include "base/metrics.h"
#include "cache/disk/store.h"
#include "cache/fill.h"
#include "cache/parts.h"
#include "cache/ram/slabs.h"

/* What a download gets at a time when there is no room for a block. */
#define SHRUNK_PIECE_SIZE (256 * KIB)
/* What a short read gets at most: it may lie across two chunks. */
#define SHORT_PIECE_SIZE (2 * CHUNK_SIZE)

struct extent {
    uint64_t offset, end;
};

struct search {
    struct extent wanted;
    enum reach reach;
    bool is_for_rows; /* Urgent ones, which can be fetched by themselves. */
};

static bool needs_slab(uint64_t capacity)
{
    return capacity > SLAB_SIZE / 2;
}

/* A piece keeps its version alive, which is metadata that cannot be evicted. Both uses have equal
 * shares, so a piece must cost twice its version for tiny objects to leave room for names. */
static uint32_t cost_of(const struct version *version, uint64_t capacity)
{
    if (needs_slab(capacity))
        return SLAB_SIZE;
    size_t version_cost = sizeof *version + version->chain_count * sizeof(void *) +
                          version->path.length + version->validator.length;
    return (uint32_t)max_u64(sizeof(struct piece) + S3FIFO_GHOST_BYTES + capacity,
                             2 * version_cost);
}

static enum ram_use use_of(uint64_t capacity)
{
    return needs_slab(capacity) ? RAM_BLOCKS : RAM_SMALL;
}

bool piece_is_large(const struct piece *piece)
{
    return needs_slab(piece->capacity);
}

uint32_t piece_cost(const struct piece *piece)
{
    return cost_of(piece->version, piece->capacity);
}

static struct piece **chain_at(struct version *version, uint64_t offset)
{
    return &version->chains[offset / CHAIN_SPAN % version->chain_count];
}

/* A block can have a hundred short pieces, which are listed by where they start. Longer ones are
 * listed at the start of their block. */
static struct piece **chain_of(struct piece *piece)
{
    bool is_short = piece->capacity <= SHORT_PIECE_SIZE;
    return chain_at(piece->version,
                    is_short ? piece->offset : round_down(piece->offset, BLOCK_SIZE));
}

static void end_read_ahead(struct piece *piece)
{
    if (piece->is_ahead && atomic_exchange(&piece->is_ahead, false))
        piece->version->cache->ahead_bytes -= piece->capacity;
}

static void destroy(struct ref *ref)
{
    struct piece *piece = CONTAINER_OF(ref, struct piece, ref);
    struct version *version = piece->version;
    pthread_mutex_lock(&version->lock);
    struct piece **at = chain_of(piece);
    while (*at && *at != piece)
        at = &(*at)->next;
    if (*at)
        *at = piece->next;
    pthread_mutex_unlock(&version->lock);

    end_read_ahead(piece);
    if (piece_is_large(piece))
        slab_return(version->cache->slabs, piece->bytes, piece->was_spliced);
    else if (piece->bytes != (uint8_t *)(piece + 1))
        free(piece->bytes);
    budget_release(&version->cache->budget, use_of(piece->capacity), piece_cost(piece));
    free(piece->failure);
    free(piece);
    version_release(version);
}

void piece_release(struct piece *piece)
{
    if (piece)
        ref_release(&piece->ref);
}

struct piece *piece_of(struct ref *owner)
{
    return owner && owner->destroy == destroy ? CONTAINER_OF(owner, struct piece, ref) : NULL;
}

static struct piece *allocate(struct version *version, struct extent extent, uint64_t overdraft)
{
    struct cache *cache = version->cache;
    uint64_t capacity = extent.end - extent.offset;
    if (!budget_reserve(&cache->budget, use_of(capacity), cost_of(version, capacity), overdraft)) {
        cache->crowded_ms = clock_ms();
        return NULL;
    }
    bool large = needs_slab(capacity);
    struct piece *piece = malloc(sizeof *piece + (large ? 0 : capacity));
    uint8_t *bytes = !piece ? NULL : large ? slab_take(cache->slabs) : (uint8_t *)(piece + 1);
    if (!bytes) {
        free(piece);
        budget_release(&cache->budget, use_of(capacity), cost_of(version, capacity));
        return NULL;
    }
    *piece = (struct piece){.version = version_retain(version),
                            .offset = extent.offset,
                            .capacity = (uint32_t)capacity,
                            .bytes = bytes};
    ref_init(&piece->ref, destroy);
    list_init(&piece->waiters);
    return piece;
}

bool piece_move_out(struct piece *piece)
{
    uint8_t *bytes =
        piece_is_large(piece) ? slab_take(piece->version->cache->slabs) : malloc(piece->capacity);
    if (bytes)
        piece->bytes = bytes;
    return bytes != NULL;
}

/* Under the version's lock. A peer's read joins no fill that might be forwarded, since that could
 * close a cycle; one that must be answered from the cache joins only what the cache has. */
static bool may_join(const struct piece *piece, enum reach reach)
{
    if (piece->state != PIECE_FILLING)
        return piece->state == PIECE_WHOLE;
    enum reach fill_reach = piece->fill->reach;
    return fill_reach == reach || (reach == REACH_ANYWHERE && fill_reach == REACH_ORIGIN);
}

/* Under the version's lock. Rows fetch their own few bytes rather than wait for a bulk read, which
 * is long, may be held back, and would become urgent as a whole. */
static bool would_delay(const struct piece *piece, const struct search *search)
{
    return search->is_for_rows && piece->state == PIECE_FILLING &&
           piece->fill->priority != PRIORITY_URGENT && piece->capacity > CHUNK_SIZE &&
           piece->offset + piece->ready < search->wanted.end;
}

static bool serves(const struct piece *piece, const struct search *search)
{
    return piece->offset <= search->wanted.offset && piece_end(piece) >= search->wanted.end &&
           piece->ref.count > 0 && may_join(piece, search->reach) && !would_delay(piece, search);
}

/* Under the version's lock. Prefers a piece that is whole. */
static struct piece *find(struct version *version, const struct search *search)
{
    uint64_t offset = search->wanted.offset;
    uint64_t block = round_down(offset, BLOCK_SIZE);
    uint64_t starts[] = {offset, offset - min_u64(offset - block, SHORT_PIECE_SIZE), block};
    struct piece *best = NULL;
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        if (i > 0 && starts[i] / CHAIN_SPAN == starts[i - 1] / CHAIN_SPAN)
            continue;
        for (struct piece *piece = *chain_at(version, starts[i]);
             piece && !(best && best->state == PIECE_WHOLE); piece = piece->next)
            if (serves(piece, search))
                best = piece;
    }
    return best && ref_try_retain(&best->ref) ? best : NULL;
}

static struct piece *find_locking(struct version *version, struct search search)
{
    pthread_mutex_lock(&version->lock);
    struct piece *piece = find(version, &search);
    pthread_mutex_unlock(&version->lock);
    return piece;
}

static void raise_priority(struct piece *piece, enum priority priority)
{
    if (piece->state != PIECE_FILLING)
        return;
    pthread_mutex_lock(&piece->version->lock);
    bool rises = piece->fill && priority < piece->fill->priority;
    if (rises)
        fill_hasten(piece->fill, priority);
    pthread_mutex_unlock(&piece->version->lock);
    struct source *source = piece->version->origin->source;
    if (rises && source->hasten)
        source->hasten(source);
}

void piece_reach(struct piece *piece, enum priority priority)
{
    end_read_ahead(piece);
    raise_priority(piece, priority);
}

void piece_forgo(struct piece *piece)
{
    if (piece) {
        end_read_ahead(piece);
        piece->was_read = true;
    }
    piece_release(piece);
}

static struct extent widen(const struct version *version, struct extent extent, uint64_t unit)
{
    return (struct extent){round_down(extent.offset, unit),
                           min_u64(round_up(extent.end, unit), version->size)};
}

static bool is_on_disk(const struct version *version, struct extent extent)
{
    struct store *store = version->cache->store;
    return store && version->storable &&
           store_presence(store, version, extent.offset, extent.end) != STORE_LACKS;
}

/* Decides how much to bring in for a request, and from where. */
static struct extent plan_fill(const struct piece_request *request, struct fill_plan *plan)
{
    const struct version *version = request->version;
    struct extent wanted = {request->offset, request->end};
    struct extent block = widen(version, wanted, BLOCK_SIZE);
    enum custody custody = version_custody(version, wanted.offset);
    *plan = (struct fill_plan){
        .purpose = request->purpose,
        .priority = request->priority,
        .trace = request->trace,
        .reach = custody == CUSTODY_FIRST && request->reach == REACH_ANYWHERE ? REACH_ORIGIN
                                                                              : request->reach,
        .is_owned = custody != CUSTODY_NONE || request->reach == REACH_ORIGIN,
        .try_disk = is_on_disk(version, wanted),
    };
    bool is_download = request->purpose == PIECE_FOR_DOWNLOAD;
    bool is_rows = request->purpose == PIECE_FOR_ROWS;
    if (plan->try_disk && is_download && is_on_disk(version, block))
        return block;
    if (plan->try_disk)
        return widen(version, wanted, is_rows ? PAGE_BYTES : CHUNK_SIZE);
    if (is_rows && !plan->is_owned)
        return wanted;
    return is_download || version->access != ACCESS_RANGES ? block
                                                           : widen(version, wanted, CHUNK_SIZE);
}

/* Memory for read-ahead must leave as much for the blocks that clients are waiting for. */
static struct piece *allocate_ahead(struct version *version, struct extent extent)
{
    struct cache *cache = version->cache;
    uint64_t length = extent.end - extent.offset;
    uint64_t backlog = cache->store ? store_backlog(cache->store) : 0;
    if (cache->ahead_bytes + backlog + length > budget_passage(&cache->budget) / 2)
        return NULL;
    struct piece *piece = allocate(version, extent, OVERDRAFT_NONE);
    if (piece) {
        piece->is_ahead = true;
        cache->ahead_bytes += length;
    }
    return piece;
}

/* A forwarded fill holds its memory while it waits for an owner's, or for this node's own fetch;
 * and those wait for questions. Were all to stop at one limit, none could move. Rows and short
 * reads get a little more, so that stalled downloads cannot shut them out. */
static uint64_t overdraft_for(const struct piece_request *request)
{
    uint64_t steps = request->reach == REACH_ANYWHERE ? 0 : request->reach == REACH_ORIGIN ? 1 : 2;
    bool is_short = request->purpose == PIECE_FOR_RANGE || request->purpose == PIECE_FOR_ROWS;
    return OVERDRAFT_PIECE + steps * OVERDRAFT_STEP + (is_short ? OVERDRAFT_STEP / 2 : 0);
}

static struct piece *allocate_for(const struct piece_request *request, struct extent extent,
                                  const struct fill_plan *plan)
{
    struct version *version = request->version;
    if (request->is_ahead)
        return allocate_ahead(version, extent);
    bool can_shrink = request->purpose == PIECE_FOR_DOWNLOAD &&
                      extent.end - extent.offset > SHRUNK_PIECE_SIZE &&
                      (plan->try_disk || version->access == ACCESS_RANGES);
    uint64_t overdraft = overdraft_for(request);
    if (!can_shrink)
        return allocate(version, extent, overdraft);
    /* Memory that is waiting for a disk will be free soon. So a download neither takes more from
     * the rows meanwhile, nor adds smaller pieces to it. */
    struct cache *cache = version->cache;
    uint64_t unwritten = cache->store ? store_backlog(cache->store) : 0;
    bool is_disk_behind = unwritten >= BLOCK_SIZE;
    if (is_disk_behind && !plan->try_disk &&
        unwritten + BLOCK_SIZE > budget_passage(&cache->budget))
        return NULL;
    struct piece *piece = allocate(version, extent, OVERDRAFT_NONE);
    if (piece || is_disk_behind)
        return piece;
    extent.offset = round_down(request->offset, CHUNK_SIZE);
    extent.end = min_u64(extent.end, extent.offset + SHRUNK_PIECE_SIZE);
    return allocate(version, extent, overdraft);
}

/* The first chunk came with the look-up, and a download that was short of room has brought in small
 * pieces. The source need not send those twice, though it must have something left to send. */
static void reuse_leading_pieces(struct piece *piece)
{
    struct fill *fill = piece->fill;
    uint64_t limit = round_down(fill->end - 1, CHUNK_SIZE);
    if (piece->version->access != ACCESS_RANGES)
        limit = min_u64(limit, CHUNK_SIZE);
    for (bool is_found = true; is_found && fill->position < limit;) {
        struct search search = {.wanted = {fill->position, fill->position + CHUNK_SIZE},
                                .reach = REACH_ANYWHERE};
        struct piece *held = find_locking(piece->version, search);
        is_found = held && held->ready == held->capacity;
        if (is_found) {
            fill_write(fill, held->offset, held->bytes, held->capacity);
            fill->position = min_u64(piece_end(held), limit);
        }
        piece_release(held);
    }
}

/* Under the version's lock. Whether a small piece of this extent, as a download here or at a peer
 * asks for when it is short of room, is still on its way from a source. */
static bool is_coming_in_steps(struct version *version, struct extent extent, enum reach reach)
{
    for (struct piece *piece = *chain_at(version, round_down(extent.offset, BLOCK_SIZE)); piece;
         piece = piece->next)
        if (piece->capacity == SHRUNK_PIECE_SIZE && piece->state == PIECE_FILLING &&
            piece->ready < piece->capacity && piece->tier != TIER_DISK &&
            piece->offset >= extent.offset && piece_end(piece) <= extent.end &&
            may_join(piece, reach))
            return true;
    return false;
}

/* Under the version's lock. True if fetching this extent now would repeat such a step, and the
 * request can do without: it waits, or is a download and gets *step to follow. */
static bool yields_to_steps(const struct piece_request *request, struct extent extent,
                            struct piece **step)
{
    bool can_wait = request->is_ahead || request->purpose == PIECE_FOR_LATER;
    if ((!can_wait && request->purpose != PIECE_FOR_DOWNLOAD) ||
        !is_coming_in_steps(request->version, extent, request->reach))
        return false;
    if (can_wait)
        return true;
    *step =
        find(request->version, &(struct search){.wanted = {request->offset, request->offset + 1},
                                                .reach = request->reach});
    return *step != NULL;
}

/* Lists a new piece, unless another thread has just listed one that serves, or `request` yields.
 * Then it discards the piece and returns false, with that other one or NULL in *rival. */
static bool list_or_find(struct piece *piece, struct search search,
                         const struct piece_request *request, struct piece **rival)
{
    struct version *version = piece->version;
    struct extent extent = {piece->offset, piece_end(piece)};
    pthread_mutex_lock(&version->lock);
    *rival = find(version, &search);
    bool is_listed = !*rival && !(request && yields_to_steps(request, extent, rival));
    if (is_listed) {
        struct piece **chain = chain_of(piece);
        piece->next = *chain;
        *chain = piece;
    }
    pthread_mutex_unlock(&version->lock);
    if (!is_listed) {
        fill_discard(piece->fill);
        piece_release(piece);
    }
    return is_listed;
}

static struct search search_for(const struct piece_request *request, uint64_t end)
{
    return (struct search){{request->offset, end},
                           request->reach,
                           request->purpose == PIECE_FOR_ROWS &&
                               request->priority == PRIORITY_URGENT &&
                               request->version->access == ACCESS_RANGES};
}

static bool is_admitted(const struct piece_request *request, const struct fill_plan *plan)
{
    if (!(request->refusal || request->is_ahead) || !fill_is_crowded(request->version, plan))
        return true;
    return request->refusal && backlog_refuse(plan->try_disk ? "the disk" : "the origin",
                                              request->version->cache->settings, request->refusal);
}

static struct piece *create(const struct piece_request *request, struct list *fills)
{
    struct fill_plan plan;
    struct extent extent = plan_fill(request, &plan);
    struct piece *rival = NULL;
    /* Listing asks again, but by then a slab has been taken, and others evicted for it. */
    if (!plan.try_disk && extent.end - extent.offset > SHRUNK_PIECE_SIZE) {
        pthread_mutex_lock(&request->version->lock);
        bool yields = yields_to_steps(request, extent, &rival);
        pthread_mutex_unlock(&request->version->lock);
        if (yields)
            return rival;
    }
    struct piece *piece = is_admitted(request, &plan) ? allocate_for(request, extent, &plan) : NULL;
    struct fill *fill = piece ? fill_create(piece, &plan) : NULL;
    if (!fill) {
        piece_release(piece);
        return NULL;
    }
    if (!plan.try_disk)
        reuse_leading_pieces(piece);
    if (!list_or_find(piece, search_for(request, min_u64(request->end, piece_end(piece))),
                      plan.try_disk ? NULL : request, &rival))
        return rival;
    list_append(fills, &fill->link);
    return piece;
}

/* Owners change, and a peer or a background fill asks only for what this node should store. */
static void adopt_if_owned(struct piece *piece, const struct piece_request *request)
{
    bool is_owned = request->reach == REACH_ORIGIN || request->purpose == PIECE_FOR_LATER;
    if (is_owned && piece->is_foreign && piece->state == PIECE_WHOLE &&
        atomic_exchange(&piece->is_foreign, false))
        piece_store(piece);
}

struct piece *piece_open(const struct piece_request *request, struct list *fills)
{
    struct piece *piece = find_locking(request->version, search_for(request, request->end));
    if (!piece)
        piece = create(request, fills);
    if (piece) {
        raise_priority(piece, request->priority);
        adopt_if_owned(piece, request);
    }
    return piece;
}

struct fill *fill_offer(struct version *version, uint64_t offset, uint64_t length,
                        const struct trace *trace, struct piece **piece)
{
    struct extent extent = {offset, min_u64(offset + length, version->size)};
    struct store *store = version->cache->store;
    if (piece)
        *piece = NULL;
    if (extent.end <= offset || (store && version->storable &&
                                 store_presence(store, version, offset, extent.end) == STORE_HAS))
        return NULL;
    struct search search = {.wanted = extent, .reach = REACH_ORIGIN};
    struct piece *held = find_locking(version, search);
    struct piece *fresh =
        held ? NULL : allocate(version, extent, piece ? 2 * OVERDRAFT_PIECE : OVERDRAFT_NONE);
    struct fill_plan plan = {.purpose = piece ? PIECE_FOR_RANGE : PIECE_FOR_LATER,
                             .priority = PRIORITY_BACKGROUND,
                             .reach = REACH_ORIGIN,
                             .is_owned = true,
                             .trace = trace};
    struct fill *fill = fresh ? fill_create(fresh, &plan) : NULL;
    if (fill) {
        fresh->must_finish = true;
        if (list_or_find(fresh, search, NULL, &held))
            held = fresh;
        else
            fill = NULL;
    } else {
        piece_release(fresh);
    }
    if (piece)
        *piece = held;
    else
        piece_forgo(held);
    return fill;
}

bool fill_is_under_way(struct version *version, uint64_t offset)
{
    struct piece *piece = find_locking(
        version, (struct search){.wanted = {offset, offset + 1}, .reach = REACH_ORIGIN});
    bool is_filling = piece && piece->state == PIECE_FILLING;
    piece_release(piece);
    return is_filling;
}

bool piece_count_hit(struct piece *piece)
{
    bool is_first = !piece->was_read && !atomic_exchange(&piece->was_read, true);
    if (is_first || piece->state != PIECE_WHOLE)
        return false;
    /* The disk's copy of what is hot in RAM is never read, and would look cold. */
    struct store *store = piece->version->cache->store;
    if (s3fifo_touch(&piece->node) && store)
        store_touch(store, piece->version, piece->offset);
    return true;
}

void piece_count_bytes(const struct piece *piece, bool is_hit, size_t length, enum tier *farthest)
{
    static const enum metric metrics[] = {[TIER_RAM] = METRIC_READ_BYTES_RAM,
                                          [TIER_DISK] = METRIC_READ_BYTES_DISK,
                                          [TIER_PEER] = METRIC_READ_BYTES_PEER,
                                          [TIER_ORIGIN] = METRIC_READ_BYTES_ORIGIN};
    enum tier tier = is_hit ? TIER_RAM : piece->tier;
    metric_add(metrics[tier], (int64_t)length);
    if (tier > *farthest)
        *farthest = tier;
}

/* A lent slab needs fresh pages when it is reused. That pays if it is read more than once, or if
 * the tier has so much room that it will not be reused soon. */
bool piece_lend(struct piece *piece)
{
    if (!piece->was_spliced && piece_is_large(piece) && piece->state == PIECE_WHOLE &&
        (piece->node.uses > 0 ||
         (piece->version->storable && budget_is_roomy(&piece->version->cache->budget))))
        piece->was_spliced = true;
    return piece->was_spliced;
}

void pieces_doom(struct version *version)
{
    struct cache *cache = version->cache;
    pthread_mutex_lock(&version->lock);
    for (size_t i = 0; i < version->chain_count; i++)
        for (struct piece *piece = version->chains[i]; piece; piece = piece->next)
            kept_doom(piece_is_large(piece) ? &cache->kept_blocks : &cache->kept_small, piece);
    pthread_mutex_unlock(&version->lock);
}
