#include <stdlib.h>

#include "base/metrics.h"
#include "cache/fill.h"
#include "server/peer/asking.h"
#include "server/peer/itinerary.h"

/* A read is slow at a few times the usual, but never below these. */
#define HEDGE_BATCH_MS 20.0
#define HEDGE_BULK_MS 100.0
#define HEDGE_FACTOR 4
#define HEDGE_CREDIT_MAX 64

/* A fill on its way along its itinerary. A call and its hedge share it. */
struct want {
    struct fill *fill; /* NULL once it has ended or gone elsewhere. */
    struct place place;
    size_t step;
    unsigned calls;
};

struct range {
    struct want *want;
    uint64_t offset, end;
};

struct read_call {
    struct peer_call call;
    struct list link; /* While it is being put together. */
    struct version *version;
    bool is_bulk, is_hedge, is_hedged, has_data;
    uint64_t moved_at; /* When it began, or last brought bytes. */
    struct buffer ranges;
    size_t bytes;
    size_t next; /* The first range that is not complete; its offset moves up. */
};

static struct read_call *read_of(struct peer_call *call)
{
    return CONTAINER_OF(call, struct read_call, call);
}

static size_t range_count(const struct read_call *read)
{
    return read->ranges.length / sizeof(struct range);
}

static struct range *range_at(const struct read_call *read, size_t index)
{
    return (struct range *)(void *)read->ranges.data + index;
}

static struct fill *take_fill(struct want *want)
{
    struct fill *fill = want->fill;
    want->fill = NULL;
    return fill;
}

static void finish_if_whole(struct want *want)
{
    struct fill *fill = want->fill;
    if (fill && fill->position >= min_u64(fill->end, fill->version->size))
        fill_finish(take_fill(want));
}

/* Deals the next bytes of the run to their fills; with no data, skips them. */
static bool deal(struct read_call *read, const uint8_t *data, uint64_t length)
{
    while (length > 0 && read->next < range_count(read)) {
        struct range *range = range_at(read, read->next);
        struct fill *fill = range->want->fill;
        uint64_t part = min_u64(length, range->end - range->offset);
        if (data && fill && range->offset <= fill->position) {
            fill_set_tier(fill, TIER_PEER);
            fill_write(fill, range->offset, data, part);
            fill_publish(fill, range->offset + part);
            finish_if_whole(range->want);
        }
        data = data ? data + part : NULL;
        length -= part;
        range->offset += part;
        read->next += range->offset == range->end;
    }
    return length == 0;
}

static void note_data(struct read_call *read, size_t length)
{
    uint64_t now = clock_ms();
    double *usual = &read->call.peers->usual_ms[read->is_bulk];
    if (!read->has_data && !read->is_hedged)
        *usual += ((double)(now - read->moved_at) - *usual) / 32;
    read->has_data = true;
    read->moved_at = now;
    metric_add(METRIC_PEER_BYTES, (int64_t)length);
}

static bool take_frame(struct peer_call *call, enum frame_kind kind, struct text payload)
{
    struct read_call *read = read_of(call);
    if (kind == FRAME_DATA) {
        note_data(read, payload.length);
        return deal(read, (const uint8_t *)payload.data, payload.length);
    }
    struct decoder in = {payload, false};
    uint64_t number = decode_u64(&in);
    if (kind == FRAME_MISSING)
        return deal(read, NULL, number);
    /* No other node has what its owner is still fetching. */
    read->is_hedged |= kind == FRAME_WAIT && number == TIER_ORIGIN;
    if (kind == FRAME_RESULT && number != SIZE_UNKNOWN) {
        if (in.failed || number > OBJECT_SIZE_MAX || !version_set_size(read->version, number))
            return false;
        for (size_t i = read->next; i < range_count(read); i++)
            finish_if_whole(range_at(read, i)->want);
    }
    return true;
}

static enum priority priority_of(struct peer_call *call)
{
    struct read_call *read = read_of(call);
    enum priority best = PRIORITY_BACKGROUND;
    for (size_t i = 0; i < range_count(read) && best != PRIORITY_URGENT; i++) {
        const struct fill *fill = range_at(read, i)->want->fill;
        best = fill && fill->priority < best ? fill->priority : best;
    }
    return best;
}

static void end(struct peer_call *call, enum call_outcome outcome, const struct error *failure);
static bool watch(struct peer_call *call, uint64_t now);

static struct read_call *find_or_create(struct peers *peers, struct list *drafts, struct stop stop,
                                        const struct fill *fill)
{
    static const struct peer_call_ops ops = {take_frame, end, watch, priority_of};
    uint64_t length = fill->end - fill->position;
    bool is_bulk = length > CHUNK_SIZE || fill->version->size == SIZE_UNKNOWN;
    enum call_lane lane = stop.is_question ? CALL_QUESTION : is_bulk ? CALL_BULK : CALL_BATCH;
    LIST_EACH (link, drafts) {
        struct read_call *read = CONTAINER_OF(link, struct read_call, link);
        if (!is_bulk && !read->is_bulk && read->call.member == stop.member &&
            read->call.lane == lane && read->version == fill->version &&
            range_count(read) < READ_RANGES_MAX && read->bytes + length <= READ_BYTES_MAX)
            return read;
    }
    struct read_call *read = calloc(1, sizeof *read);
    if (!read)
        return NULL;
    peer_call_init(&read->call, &ops, peers, stop.member, lane, "/v1/peer/read", fill->trace);
    read->version = version_retain(fill->version);
    read->is_bulk = is_bulk;
    list_append(drafts, &read->link);
    return read;
}

/* False if memory runs out. */
static bool add_to_draft(struct peers *peers, struct list *drafts, struct stop stop,
                         struct want *want)
{
    const struct fill *fill = want->fill;
    struct read_call *read = find_or_create(peers, drafts, stop, fill);
    if (!read)
        return false;
    struct range range = {want, fill->position, min_u64(fill->end, fill->version->size)};
    buffer_append(&read->ranges, &range, sizeof range);
    if (read->ranges.failed)
        return false;
    read->bytes += range.end - range.offset;
    want->calls++;
    return true;
}

static void send_drafts(struct peers *peers, struct list *drafts, bool are_hedges)
{
    for (struct list *link; (link = list_pop(drafts));) {
        struct read_call *read = CONTAINER_OF(link, struct read_call, link);
        struct buffer *body = &read->call.body;
        version_encode(read->version, body);
        encode_u64(body, priority_of(&read->call));
        encode_u64(body, read->call.lane == CALL_QUESTION ? READ_QUESTION
                         : read->version->frozen > 0      ? READ_FROZEN
                                                          : READ_PLAIN);
        encode_u64(body, range_count(read));
        for (size_t i = 0; i < range_count(read); i++) {
            encode_u64(body, range_at(read, i)->offset);
            encode_u64(body, range_at(read, i)->end);
        }
        read->is_hedge = are_hedges;
        read->moved_at = clock_ms();
        if (are_hedges) {
            peers->hedge_credit--;
            metric_add(METRIC_PEER_HEDGES, 1);
        } else if (read->call.lane != CALL_QUESTION && peers->hedge_credit < HEDGE_CREDIT_MAX) {
            peers->hedge_credit += (double)peers->settings->hedge_percent / 100;
        }
        peer_call_start(&read->call);
    }
}

static void leave_peers(struct peers *peers, struct fill *fill)
{
    if (fill->reach == REACH_ANYWHERE) {
        relay_fill(peers, fill);
        return;
    }
    struct list alone;
    list_init_with(&alone, &fill->link);
    fill_set_tier(fill, TIER_ORIGIN);
    fills_ask_origin(fill->version, &alone);
}

/* Drafts a call to the next stop that can serve, or sends the fill towards the origin. */
static void route(struct peers *peers, struct want *want, struct list *drafts)
{
    finish_if_whole(want);
    if (!want->fill)
        return;
    const struct view *view = peers_view(peers);
    bool is_forwarded = want->fill->reach == REACH_ANYWHERE;
    struct itinerary itinerary;
    if (is_forwarded)
        itinerary_to_owners(view, &want->place, true, &itinerary);
    else
        itinerary_to_holders(view, &want->place, &itinerary);
    /* The origin may no longer have a frozen version. */
    bool asks_all = !is_forwarded && want->fill->version->frozen > 0;
    for (struct stop stop;
         itinerary_next(&itinerary, view, &want->place, asks_all, &want->step, &stop);) {
        if (member_can_serve(stop.member, &want->place) &&
            add_to_draft(peers, drafts, stop, want)) {
            fill_set_tier(want->fill, TIER_PEER);
            return;
        }
    }
    leave_peers(peers, take_fill(want));
}

static void hedge(struct read_call *read)
{
    struct peers *peers = read->call.peers;
    struct list drafts;
    list_init(&drafts);
    read->is_hedged = true;
    for (size_t i = read->next; i < range_count(read); i++) {
        struct want *want = range_at(read, i)->want;
        struct member *other =
            want->fill ? place_other_replica(peers_view(peers), &want->place, read->call.member)
                       : NULL;
        if (other)
            add_to_draft(peers, &drafts, (struct stop){other, true}, want);
    }
    send_drafts(peers, &drafts, true);
}

static bool is_slow(const struct read_call *read, uint64_t now)
{
    double least = read->is_bulk ? HEDGE_BULK_MS : HEDGE_BATCH_MS;
    double waited = (double)now - (double)read->moved_at;
    return waited > least && waited > HEDGE_FACTOR * read->call.peers->usual_ms[read->is_bulk];
}

static bool watch(struct peer_call *call, uint64_t now)
{
    struct read_call *read = read_of(call);
    bool is_wanted = read->next == range_count(read); /* Its end is near, and saves a connection. */
    for (size_t i = read->next; i < range_count(read) && !is_wanted; i++) {
        struct want *want = range_at(read, i)->want;
        if (want->fill && fill_abandon(want->fill))
            take_fill(want);
        is_wanted = want->fill != NULL;
    }
    if (is_wanted && call->lane != CALL_QUESTION && !read->is_hedged &&
        call->peers->hedge_credit >= 1 && is_slow(read, now))
        hedge(read);
    return is_wanted;
}

/* What a question's holder lacks or fails at is no news about the version. */
static void follow_up(struct read_call *read, struct want *want, enum call_outcome outcome,
                      const struct error *failure, struct list *drafts)
{
    bool is_owners_word = outcome == CALL_DECLINED && read->call.lane != CALL_QUESTION;
    enum error_kind answer = is_owners_word ? failure->kind : ERROR_NONE;
    bool is_gone = answer == ERROR_CHANGED || answer == ERROR_FORBIDDEN;
    if (outcome == CALL_CLOSED || (is_gone && read->version->frozen == 0)) {
        fill_fail(take_fill(want), failure);
        return;
    }
    /* The origin, or a member with a frozen version, may be out of this owner's reach alone. So one
     * more node tries: this one. */
    if (is_gone || answer == ERROR_UPSTREAM || answer == ERROR_TIMEOUT)
        want->step = SIZE_MAX;
    route(read->call.peers, want, drafts);
}

static void end(struct peer_call *call, enum call_outcome outcome, const struct error *failure)
{
    struct read_call *read = read_of(call);
    struct peers *peers = call->peers;
    struct list drafts;
    list_init(&drafts);
    bool had_work_left = false;
    for (size_t i = 0; i < range_count(read); i++) {
        struct want *want = range_at(read, i)->want;
        if (want->fill && !read->is_hedge) {
            had_work_left = true;
            follow_up(read, want, outcome, failure, &drafts);
        }
        if (--want->calls == 0)
            free(want);
    }
    if (had_work_left &&
        (outcome == CALL_BROKEN || (outcome == CALL_DECLINED && failure->kind == ERROR_OVERLOAD)))
        metric_add(METRIC_PEER_FAILOVERS, 1);
    buffer_free(&read->ranges);
    version_release(read->version);
    free(read);
    send_drafts(peers, &drafts, false);
}

void ask_for_bytes(struct peers *peers, struct list *fills)
{
    struct list drafts;
    list_init(&drafts);
    for (struct list *link; (link = list_pop(fills));) {
        struct fill *fill = CONTAINER_OF(link, struct fill, link);
        struct version *version = fill->version;
        struct want *want = malloc(sizeof *want);
        if (!want) {
            leave_peers(peers, fill);
            continue;
        }
        *want = (struct want){.fill = fill,
                              .place = place_of(version->origin, version->path,
                                                version_placed_block(version, fill->offset))};
        route(peers, want, &drafts);
        if (want->calls == 0)
            free(want);
    }
    send_drafts(peers, &drafts, false);
}
