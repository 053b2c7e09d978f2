#include "shard/ring.h"

#include <stdlib.h>
#include <xxhash.h>

/* What scoring reads for every member, packed together. */
struct seat {
    uint64_t id_hash; /* After mix_begin(). */
    uint32_t weight;
    uint32_t zone; /* Numbered. A member that names none has a number to itself. */
};

struct ring {
    size_t size, zones;
    unsigned replicas;
    uint64_t total_weight, top_weight, digest;
    struct seat *seats;
    struct ring_member *members;
};

struct bid {
    uint64_t cost, weight;
    uint16_t member;
};

/* The owners chosen so far. Those from `round` on are all in different zones. */
struct choice {
    uint16_t *owners;
    size_t count, round;
};

/* mix() in three steps, so that scoring can do without two. The first may be applied to each side
 * of an XOR apart, and the last changes no bit that a draw keeps. */
static uint64_t mix_begin(uint64_t x)
{
    return x ^ (x >> 30);
}

static uint64_t mix_middle(uint64_t x)
{
    x *= 0xbf58476d1ce4e5b9;
    return (x ^ (x >> 27)) * 0x94d049bb133111eb;
}

static uint64_t mix(uint64_t x)
{
    x = mix_middle(mix_begin(x));
    return x ^ (x >> 31);
}

uint64_t ring_object_hash(struct text origin, struct text path)
{
    return XXH3_64bits_withSeed(path.data, path.length, XXH3_64bits(origin.data, origin.length));
}

uint64_t ring_block_hash(uint64_t object_hash, uint64_t block)
{
    return mix(object_hash + (block + 1) * 0x9e3779b97f4a7c15);
}

/* -log2(draw / 2^32) with 32 bits after the point, never below the exact value. Each squaring
 * gives one more bit of the logarithm. */
static uint64_t cost_of(uint32_t draw)
{
    int zeros = __builtin_clz(draw);
    uint64_t mantissa = (uint64_t)draw << zeros;
    uint64_t logarithm = (uint64_t)(31 - zeros);
    for (int i = 0; i < 32; i++) {
        mantissa = (mantissa * mantissa) >> 31;
        uint64_t bit = mantissa >> 32;
        mantissa >>= bit;
        logarithm = logarithm * 2 + bit;
    }
    return ((uint64_t)32 << 32) - logarithm;
}

static bool beats(const struct ring *ring, const struct bid *a, const struct bid *b)
{
    uint64_t left = a->cost * b->weight, right = b->cost * a->weight;
    if (left != right)
        return left < right;
    return strcmp(ring->members[a->member].id, ring->members[b->member].id) < 0;
}

static bool may_choose(const struct ring *ring, const struct choice *choice, size_t member)
{
    for (size_t i = 0; i < choice->count; i++) {
        size_t owner = choice->owners[i];
        if (owner == member ||
            (i >= choice->round && ring->seats[owner].zone == ring->seats[member].zone))
            return false;
    }
    return true;
}

/* Below this draw, a member of that weight loses to the bid. It spares nearly all members the
 * logarithm: a cost is more than (2^32 - draw) / ln 2, and ln 2 is under 45/64. */
static uint64_t least_draw(const struct bid *bid, uint64_t weight)
{
    uint64_t reach = (bid->cost * weight / bid->weight + 1) * 45 / 64;
    return UINT32_MAX - min_u64(reach + 1, UINT32_MAX);
}

/* The first seat from `seat` on whose hash is at least `least`, or `end`. */
static const struct seat *skip_losers(const struct seat *seat, const struct seat *end,
                                      uint64_t begun, uint64_t least)
{
#pragma GCC unroll 4
    for (; seat < end; seat++)
        if (mix_middle(begun ^ seat->id_hash) >= least)
            break;
    return seat;
}

/* Finds the best `wanted` of the members that may be chosen, best first. */
static size_t rank(const struct ring *ring, uint64_t block_hash, const struct choice *choice,
                   size_t wanted, struct bid best[static RING_OWNERS_MAX + 1])
{
    size_t count = 0;
    uint64_t begun = mix_begin(block_hash), least = 0;
    const struct seat *seat = ring->seats, *end = seat + ring->size;
    for (; (seat = skip_losers(seat, end, begun, least)) < end; seat++) {
        uint32_t draw = (uint32_t)(mix_middle(begun ^ seat->id_hash) >> 32) | 1;
        uint16_t member = (uint16_t)(seat - ring->seats);
        if ((count == wanted && draw < least_draw(&best[count - 1], seat->weight)) ||
            !may_choose(ring, choice, member))
            continue;
        struct bid bid = {cost_of(draw), seat->weight, member};
        size_t at = count;
        for (; at > 0 && beats(ring, &bid, &best[at - 1]); at--)
            best[at] = best[at - 1];
        best[at] = bid;
        count += count < wanted;
        if (count == wanted)
            least = least_draw(&best[count - 1], ring->top_weight) << 32;
    }
    return count;
}

/* Adds the best member that may be chosen, which is usually one of the leaders. */
static bool choose(const struct ring *ring, uint64_t block_hash, const struct bid *leaders,
                   size_t count, struct choice *choice)
{
    for (size_t i = 0; i < count; i++) {
        if (may_choose(ring, choice, leaders[i].member)) {
            choice->owners[choice->count++] = leaders[i].member;
            return true;
        }
    }
    struct bid best[RING_OWNERS_MAX + 1];
    if (choice->count - choice->round == ring->zones || !rank(ring, block_hash, choice, 1, best))
        return false;
    choice->owners[choice->count++] = best[0].member;
    return true;
}

size_t ring_owners(const struct ring *ring, uint64_t block_hash, size_t wanted, uint16_t *owners)
{
    wanted = min_u64(min_u64(wanted, RING_OWNERS_MAX), ring->size);
    if (wanted == 0)
        return 0;
    struct choice choice = {0};
    choice.owners = owners;
    struct bid leaders[RING_OWNERS_MAX + 1];
    size_t count = rank(ring, block_hash, &choice, wanted, leaders);
    while (choice.count < count) {
        /* Zones count only among the replicas, and only until each has had its turn. */
        if (choice.count >= ring->replicas)
            choice.round = choice.count;
        if (!choose(ring, block_hash, leaders, count, &choice))
            choice.round = choice.count;
    }
    return count;
}

static int by_id(const void *a, const void *b)
{
    const struct ring_member *const *left = a, *const *right = b;
    return strcmp((*left)->id, (*right)->id);
}

static int by_zone(const void *a, const void *b)
{
    const struct ring_member *const *left = a, *const *right = b;
    return strcmp((*left)->zone, (*right)->zone);
}

static bool add_member(struct ring *ring, const struct ring_member *member, struct error *err)
{
    if (member->weight < 1 || member->weight > RING_WEIGHT_MAX)
        return error_set(err, ERROR_INVALID, "the weight of %s must be from 1 to %d", member->id,
                         RING_WEIGHT_MAX);
    struct seat *seat = &ring->seats[ring->size];
    struct ring_member *copy = &ring->members[ring->size++];
    *copy = (struct ring_member){strdup(member->id), strdup(member->zone), member->weight};
    if (!copy->id || !copy->zone)
        return error_no_memory(err);
    seat->id_hash = mix_begin(XXH3_64bits(copy->id, strlen(copy->id)));
    seat->weight = copy->weight;
    ring->total_weight += copy->weight;
    ring->top_weight = max_u64(ring->top_weight, copy->weight);
    ring->digest +=
        mix(XXH3_64bits_withSeed(copy->zone, strlen(copy->zone), seat->id_hash) + copy->weight);
    return true;
}

static bool check_ids_and_number_zones(struct ring *ring, struct error *err)
{
    const struct ring_member **sorted = calloc(ring->size + 1, sizeof(struct ring_member *));
    if (!sorted)
        return error_no_memory(err);
    for (size_t i = 0; i < ring->size; i++)
        sorted[i] = &ring->members[i];

    bool ok = true;
    qsort(sorted, ring->size, sizeof(struct ring_member *), by_id);
    for (size_t i = 1; ok && i < ring->size; i++)
        if (by_id(&sorted[i - 1], &sorted[i]) == 0)
            ok = error_set(err, ERROR_INVALID, "two members have the id %s", sorted[i]->id);

    qsort(sorted, ring->size, sizeof(struct ring_member *), by_zone);
    for (size_t i = 0; i < ring->size; i++) {
        ring->zones += i == 0 || !sorted[i]->zone[0] || by_zone(&sorted[i - 1], &sorted[i]) != 0;
        ring->seats[sorted[i] - ring->members].zone = (uint32_t)ring->zones;
    }
    free(sorted);
    return ok;
}

static bool fill(struct ring *ring, const struct ring_member *members, size_t count,
                 struct error *err)
{
    if (count > RING_MEMBERS_MAX)
        return error_set(err, ERROR_INVALID, "a ring has at most %d members", RING_MEMBERS_MAX);
    if (ring->replicas < 1 || ring->replicas > RING_REPLICAS_MAX)
        return error_set(err, ERROR_INVALID, "replicas must be from 1 to %d", RING_REPLICAS_MAX);
    ring->seats = calloc(count + 1, sizeof *ring->seats);
    ring->members = calloc(count + 1, sizeof *ring->members);
    if (!ring->seats || !ring->members)
        return error_no_memory(err);
    for (size_t i = 0; i < count; i++)
        if (!add_member(ring, &members[i], err))
            return false;
    return check_ids_and_number_zones(ring, err);
}

struct ring *ring_create(const struct ring_member *members, size_t count, unsigned replicas,
                         struct error *err)
{
    struct ring *ring = calloc(1, sizeof *ring);
    if (!ring) {
        error_no_memory(err);
        return NULL;
    }
    ring->replicas = replicas;
    ring->digest = mix(replicas);
    if (!fill(ring, members, count, err)) {
        ring_free(ring);
        return NULL;
    }
    return ring;
}

void ring_free(struct ring *ring)
{
    if (!ring)
        return;
    for (size_t i = 0; i < ring->size; i++) {
        free((char *)ring->members[i].id);
        free((char *)ring->members[i].zone);
    }
    free(ring->members);
    free(ring->seats);
    free(ring);
}

size_t ring_size(const struct ring *ring)
{
    return ring->size;
}

unsigned ring_replicas(const struct ring *ring)
{
    return ring->replicas;
}

const struct ring_member *ring_member(const struct ring *ring, size_t index)
{
    return &ring->members[index];
}

uint64_t ring_weight(const struct ring *ring)
{
    return ring->total_weight;
}

uint64_t ring_digest(const struct ring *ring)
{
    return ring->digest;
}
