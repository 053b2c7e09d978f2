#include "server/rollout/keeper/holding.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/metrics.h"
#include "cache/catalog.h"
#include "cache/disk/store.h"
#include "cache/source.h"
#include "cache/version_state.h"
#include "config/settings.h"
#include "server/rollout/keeper/census.h"

#define BACK_OFF_LEAST_MS 250
#define BACK_OFF_MOST_MS (15 * SECOND_MS)
/* One lost block must not hold up the rest, nor a dead origin be asked for every block. */
#define FAILURES_BEFORE_PAUSE 32
#define BURST_SECONDS 0.25

static struct store *store_of(const struct holding *holding)
{
    return cache_store(holding->node->cache);
}

static const struct plan_file *file_at(const struct holding *holding, size_t index)
{
    return &holding->plan->files[holding->blocks[index].file];
}

static uint64_t offset_at(const struct holding *holding, size_t index)
{
    return holding->blocks[index].block * BLOCK_SIZE;
}

static struct block_state state_at(const struct holding *holding, size_t index)
{
    const struct object *object = file_at(holding, index)->object;
    return object && store_of(holding)
               ? store_block_state(store_of(holding), object->version, offset_at(holding, index))
               : (struct block_state){0};
}

static bool covers(const struct holding *holding, size_t index, uint64_t chunks)
{
    return (holding->blocks[index].chunks & ~chunks) == 0;
}

static void tally(struct holding *holding, size_t index, int64_t sign)
{
    unsigned flags = holding->flags[index];
    int64_t bytes = sign * (int64_t)plan_block_bytes(holding->plan, &holding->blocks[index]);
    holding->unread_bytes += flags & BLOCK_UNREAD ? (uint64_t)bytes : 0;
    if (flags & BLOCK_OWNED) {
        holding->bytes += (uint64_t)bytes;
        holding->verified_bytes += flags & BLOCK_HELD ? (uint64_t)bytes : 0;
        metric_add(flags & BLOCK_HELD ? METRIC_PLAN_BYTES_VERIFIED : METRIC_PLAN_BYTES_MISSING,
                   bytes);
    } else if (flags & BLOCK_LEFT) {
        holding->left_bytes += (uint64_t)bytes;
        metric_add(METRIC_PLAN_BYTES_HANDING_OVER, bytes);
    }
}

static void change_flags(struct holding *holding, size_t index, unsigned clear, unsigned set)
{
    tally(holding, index, -1);
    holding->flags[index] = (uint8_t)((holding->flags[index] & ~clear) | set);
    tally(holding, index, 1);
}

static void forget_block(struct holding *holding, size_t index)
{
    change_flags(holding, index, ~(unsigned)BLOCK_BUSY, 0);
}

struct holding *holding_create(struct node *node, struct plan *plan)
{
    struct holding *holding = calloc(1, sizeof *holding);
    if (!holding)
        return NULL;
    holding->id = plan->terms.id;
    holding->node = node;
    holding->plan = plan_retain(plan);
    holding->blocks = plan_list_blocks(plan, &holding->count);
    holding->flags = holding->blocks ? calloc(holding->count + 1, 1) : NULL;
    if (holding->flags)
        return holding;
    holding_free(holding);
    return NULL;
}

void holding_free(struct holding *holding)
{
    if (!holding)
        return;
    for (size_t i = 0; holding->flags && i < holding->count; i++)
        tally(holding, i, -1);
    plan_release(holding->plan);
    free(holding->blocks);
    free(holding->flags);
    free(holding);
}

void holding_unpin(struct holding *holding)
{
    if (!store_of(holding))
        return;
    store_unpin(store_of(holding), &holding->id);
    for (size_t i = 0; i < holding->plan->held_count; i++) {
        const struct object *object = holding->plan->files[i].object;
        if (object && object->version->retired)
            store_doom(store_of(holding), object->version);
    }
}

static bool is_owner(const struct holding *holding, size_t index, const struct view *view,
                     uint64_t object_hash)
{
    const struct object *object = file_at(holding, index)->object;
    uint64_t block = object ? version_placed_block(object->version, offset_at(holding, index))
                            : holding->blocks[index].block;
    uint16_t owners[RING_OWNERS_MAX];
    size_t count = ring_owners(view->current.ring, ring_block_hash(object_hash, block),
                               holding->plan->terms.copies, owners);
    for (size_t i = 0; i < count; i++)
        if (view->current.members[owners[i]]->is_self)
            return true;
    return false;
}

/* After a restart, the pins on disk are all that tells what this node used to own. */
static bool must_hand_over(const struct holding *holding, size_t index)
{
    if (!holding->plan->terms.is_pinned || (holding->has_share && holding->flags[index] == 0))
        return false;
    struct block_state state = state_at(holding, index);
    return covers(holding, index, state.stored & state.pinned);
}

void holding_divide(struct holding *holding, const struct view *view)
{
    uint64_t object_hash = 0;
    unsigned unread = holding->has_share ? 0 : BLOCK_UNREAD;
    for (size_t i = 0; i < holding->count; i++) {
        const struct plan_file *file = file_at(holding, i);
        if (i == 0 || file != file_at(holding, i - 1))
            object_hash = ring_object_hash(file->origin, file->origin_path);
        if (!view || is_owner(holding, i, view, object_hash))
            change_flags(holding, i, BLOCK_LEFT,
                         covers(holding, i, state_at(holding, i).stored)
                             ? BLOCK_OWNED | unread
                             : BLOCK_OWNED | BLOCK_COLD);
        else if (must_hand_over(holding, i))
            change_flags(holding, i, BLOCK_OWNED | BLOCK_COLD, BLOCK_LEFT | unread);
        else
            forget_block(holding, i);
    }
    holding->ring = view_ring_digest(view);
    holding->has_share = true;
    holding->is_pinned = false;
    holding->resume_at = holding->back_off_ms = 0;
}

static bool check_means(const struct holding *holding, struct error *err)
{
    if (!store_of(holding))
        return error_set(err, ERROR_INVALID,
                         "it has no disk tier, which warming and releases need; give it --disk");
    for (size_t i = 0; i < holding->plan->held_count; i++)
        if (!holding->plan->files[i].object)
            return error_set(err, ERROR_INVALID,
                             "it has no origin %.*s, or another one under that name",
                             TEXT_ARGS(holding->plan->files[i].origin));
    return true;
}

static bool describe_shortfall(const struct holding *holding, const struct pin_fit *fit,
                               struct error *err)
{
    return error_set(err, ERROR_LIMIT,
                     "it is %" PRIu64 " bytes short of room for its share of %" PRIu64
                     " bytes; drop a release, or raise its --disk size%s",
                     fit->shortfall, holding->bytes,
                     holding->plan->terms.is_pinned ? " or --pin-percent" : "");
}

static void note_refusals(struct holding *holding, const struct pin *pins)
{
    for (size_t i = 0; i < holding->count; i++) {
        if (!(holding->flags[i] & (BLOCK_OWNED | BLOCK_LEFT)))
            continue;
        if (!(pins++)->is_refused)
            change_flags(holding, i, BLOCK_REFUSED, 0);
        else if (holding->flags[i] & BLOCK_OWNED)
            change_flags(holding, i, BLOCK_HELD | BLOCK_UNREAD, BLOCK_REFUSED);
        else
            forget_block(holding, i);
    }
}

bool holding_pin(struct holding *holding, enum pin_mode mode, struct pin_fit *fit,
                 struct error *err)
{
    *fit = (struct pin_fit){0};
    if (!check_means(holding, err))
        return false;
    struct pin_request request = {.id = holding->id,
                                  .kind = !holding->plan->terms.is_pinned ? PINS_TEMPORARY
                                          : mode == PIN_WHAT_FITS         ? PINS_DURABLE
                                                                          : PINS_RESERVED,
                                  .mode = mode,
                                  .percent = holding->node->settings->pin_percent,
                                  .pins = calloc(holding->count + 1, sizeof(struct pin))};
    if (!request.pins)
        return error_no_memory(err);
    for (size_t i = 0; i < holding->count; i++)
        if (holding->flags[i] & (BLOCK_OWNED | BLOCK_LEFT))
            request.pins[request.count++] =
                (struct pin){file_at(holding, i)->object->version, offset_at(holding, i),
                             holding->blocks[i].chunks, false};
    bool ok = store_pin(store_of(holding), &request, fit, err);
    if (ok && mode == PIN_WHAT_FITS)
        note_refusals(holding, request.pins);
    free(request.pins);
    return ok && (fit->shortfall == 0 || describe_shortfall(holding, fit, err));
}

uint64_t holding_cached_bytes(const struct holding *holding)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < holding->count; i++) {
        struct plan_block part = holding->blocks[i];
        part.chunks &= holding->flags[i] & BLOCK_OWNED ? state_at(holding, i).stored : 0;
        bytes += part.chunks ? plan_block_bytes(holding->plan, &part) : 0;
    }
    return bytes;
}

static void back_off(struct holding *holding)
{
    holding->back_off_ms =
        min_u64(max_u64(2 * holding->back_off_ms, BACK_OFF_LEAST_MS), BACK_OFF_MOST_MS);
    holding->resume_at = clock_ms() + holding->back_off_ms;
}

static void note_failure(struct holding *holding, const struct error *failure)
{
    struct trace trace = {.id = text_of(holding->request_id)};
    if (holding->failure.kind != failure->kind)
        log_for(&trace, LOG_WARN,
                "cannot hold this node's share of a %s, and will go on trying: %s",
                holding->plan->terms.is_pinned ? "release" : "warm-up", failure->message);
    holding->failure = *failure;
    holding->pass_has_failed = true;
}

/* The names come last, so that the blocks do not push their records off the disk. */
static void note_progress(struct holding *holding)
{
    bool is_whole = holding->is_pinned && holding->verified_bytes == holding->bytes;
    if (is_whole && !holding->was_whole && !holding->plan->terms.is_pinned)
        for (size_t i = 0; i < holding->plan->held_count; i++)
            catalog_offer(holding->plan->files[i].object);
    if (is_whole)
        holding->failure = (struct error){0};
    holding->was_whole |= is_whole;
    holding->is_whole = is_whole;
}

static void pin_share(struct holding *holding)
{
    struct pin_fit fit;
    struct error err;
    holding->cursor = 0;
    holding->pass_has_failed = holding->must_pin_again = false;
    bool ok = holding_pin(holding, PIN_WHAT_FITS, &fit, &err);
    holding->is_pinned = ok || err.kind == ERROR_LIMIT;
    if (!ok)
        note_failure(holding, &err);
    else if (holding->failure.kind == ERROR_LIMIT)
        holding->failure = (struct error){0};
    if (!holding->is_pinned)
        back_off(holding);
}

static bool is_intact(const struct holding *holding, size_t index)
{
    struct block_state state = state_at(holding, index);
    return state.is_verified && covers(holding, index, state.stored);
}

static void find_damage(struct holding *holding)
{
    uint64_t losses = store_of(holding) ? store_losses(store_of(holding)) : 0;
    if (losses == holding->losses)
        return;
    holding->losses = losses;
    for (size_t i = 0; i < holding->count; i++) {
        if (holding->flags[i] & BLOCK_HELD && !is_intact(holding, i)) {
            change_flags(holding, i, BLOCK_HELD, 0);
            holding->needs_another_pass = true;
        }
    }
}

static void follow_disks(struct holding *holding)
{
    uint64_t epoch = store_of(holding) ? store_epoch(store_of(holding)) : 0;
    if (epoch == holding->epoch)
        return;
    holding->epoch = epoch;
    holding->must_pin_again = true;
    holding->resume_at = holding->back_off_ms = 0;
}

/* After a failure the share is pinned anew, since room may have been made. */
static void end_pass(struct holding *holding)
{
    if (holding->pass_has_failed) {
        holding->must_pin_again = true;
        back_off(holding);
    } else if (holding->needs_another_pass) {
        holding->cursor = 0;
        holding->back_off_ms = 0;
    }
    holding->needs_another_pass = holding->pass_has_failed = false;
}

void holding_update(struct holding *holding, const struct view *view)
{
    uint64_t now = clock_ms();
    if (!holding->has_share || holding->ring != view_ring_digest(view))
        holding_divide(holding, view);
    follow_disks(holding);
    if ((!holding->is_pinned || holding->must_pin_again) && now >= holding->resume_at)
        pin_share(holding);
    find_damage(holding);
    note_progress(holding);
    if (holding->is_pinned && holding->cursor == holding->count && holding->in_flight == 0)
        end_pass(holding);
}

/* Every node goes through its share in the time that the whole plan takes at its rate. */
static bool afford(struct holding *holding, size_t index)
{
    const struct plan *plan = holding->plan;
    if (plan->terms.rate == 0 || !(holding->flags[index] & BLOCK_COLD))
        return true;
    double rate = (double)plan->terms.rate * (double)holding->bytes / (double)plan->bytes;
    double bytes = (double)plan_block_bytes(plan, &holding->blocks[index]);
    uint64_t now = clock_ms();
    if (holding->credited_at != 0)
        holding->credit += rate * (double)(now - holding->credited_at) / SECOND_MS;
    holding->credited_at = now;
    if (holding->credit > bytes + rate * BURST_SECONDS)
        holding->credit = bytes + rate * BURST_SECONDS;
    if (holding->credit < bytes)
        return false;
    holding->credit -= bytes;
    return true;
}

static bool needs_work(unsigned flags)
{
    return flags & (BLOCK_OWNED | BLOCK_LEFT) &&
           !(flags & (BLOCK_REFUSED | BLOCK_BUSY | BLOCK_HELD));
}

bool holding_take(struct holding *holding, size_t *index)
{
    if (!holding->is_pinned || clock_ms() < holding->resume_at)
        return false;
    while (holding->cursor < holding->count && !needs_work(holding->flags[holding->cursor]))
        holding->cursor++;
    if (holding->cursor == holding->count || !afford(holding, holding->cursor))
        return false;
    *index = holding->cursor++;
    change_flags(holding, *index, 0, BLOCK_BUSY);
    holding->in_flight++;
    return true;
}

/* A hub's description changes with every count of downloads. No repair brings the old one back, and
 * no file needs it. */
static bool is_forgone(const struct plan_file *file, const struct error *failure)
{
    return failure && file->is_aside &&
           (failure->kind == ERROR_CHANGED || failure->kind == ERROR_NOT_FOUND ||
            failure->kind == ERROR_FORBIDDEN);
}

void holding_finish(struct holding *holding, size_t index, const struct error *failure)
{
    unsigned flags = holding->flags[index];
    bool is_settled = is_forgone(file_at(holding, index), failure);
    failure = is_settled ? NULL : failure;
    bool is_wanted = flags & (BLOCK_OWNED | BLOCK_LEFT) && !(flags & BLOCK_REFUSED);
    bool is_held = is_wanted && !failure && (is_settled || is_intact(holding, index));
    change_flags(holding, index,
                 BLOCK_BUSY | BLOCK_UNREAD | BLOCK_HELD | (is_held ? BLOCK_COLD : 0),
                 is_held ? BLOCK_HELD : 0);
    holding->in_flight--;
    holding->needs_another_pass |= is_wanted && !is_held;
    holding->failures_in_a_row = failure ? holding->failures_in_a_row + 1 : 0;
    if (failure && is_wanted) {
        struct error named = *failure;
        error_wrap(&named, "%s", file_at(holding, index)->path.data);
        note_failure(holding, &named);
    }
    if (failure && holding->failures_in_a_row % FAILURES_BEFORE_PAUSE == 0)
        back_off(holding);
}

void holding_let_go(struct holding *holding, const uint8_t *owners, unsigned copies)
{
    uint64_t before = holding->left_bytes;
    for (size_t i = 0; i < holding->count; i++)
        if (holding->flags[i] & BLOCK_LEFT && owners[i] >= copies)
            forget_block(holding, i);
    if (holding->left_bytes != before)
        pin_share(holding);
}

static const char *state_name(const struct holding *holding)
{
    if (holding->reserved_until != 0)
        return "reserved";
    if (holding->is_whole)
        return "complete";
    if (holding->failure.kind != ERROR_NONE)
        return "failing";
    return !holding->has_share || holding->unread_bytes > 0 ? "checking" : "warming";
}

json_t *holding_report(const struct holding *holding)
{
    struct buffer marks = {0};
    size_t next = 0;
    for (size_t i = 0; i < holding->count; i++) {
        unsigned flags = holding->flags[i];
        if (flags & BLOCK_OWNED)
            marks_append(&marks, &next, i, flags & BLOCK_HELD ? MARK_HELD : MARK_WANTED);
        else if (flags & BLOCK_HELD)
            marks_append(&marks, &next, i, MARK_SPARE);
    }
    char ring[RING_TEXT_SIZE];
    json_t *report =
        marks.failed
            ? NULL
            : json_pack("{ss ss sI sI sI ss so si}", "state", state_name(holding), "ring",
                        ring_text(holding->ring, ring), "bytes", (json_int_t)holding->bytes,
                        "verified_bytes", (json_int_t)holding->verified_bytes, "handing_over_bytes",
                        (json_int_t)holding->left_bytes, "marks", buffer_text(&marks).data, "error",
                        failure_to_json(&holding->failure), "error_kind",
                        (int)holding->failure.kind);
    buffer_free(&marks);
    return report;
}
