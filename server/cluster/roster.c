#include "server/cluster/roster.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/metrics.h"

/* Where the id is, or would go. */
static size_t position(const struct roster *roster, const char *id)
{
    size_t low = 0, high = roster->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (strcmp(roster->records[middle]->profile.id, id) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct record *roster_find(const struct roster *roster, const char *id)
{
    size_t at = position(roster, id);
    bool found = at < roster->count && strcmp(roster->records[at]->profile.id, id) == 0;
    return found ? roster->records[at] : NULL;
}

/* With leaving taken into account. */
static enum standing record_standing(const struct record *record)
{
    bool is_leaving = record->profile.leaving && record->standing != STANDING_GONE;
    return is_leaving ? STANDING_LEAVING : record->standing;
}

static void free_record(struct record *record)
{
    if (record)
        member_release(record->member);
    free(record);
}

/* If memory runs out the record stays as it was, and the next news of it tries again. */
static bool set_profile(struct roster *roster, struct record *record, const struct profile *profile)
{
    struct member *old = record->member;
    if (!old || strcmp(old->url, profile->url) != 0 || strcmp(old->zone, profile->zone) != 0 ||
        old->weight != profile->weight) {
        struct member *member = member_create(profile->id, profile->url, profile->zone,
                                              profile->weight, old ? old->is_self : !roster->self);
        if (!member)
            return false;
        if (old)
            member_inherit(member, old);
        member_release(old);
        record->member = member;
    }
    record->profile = *profile;
    roster->changed = true;
    return true;
}

struct record *roster_add(struct roster *roster, const struct profile *profile)
{
    struct record *record = calloc(1, sizeof *record);
    if (!record || roster->count == RING_MEMBERS_MAX || !set_profile(roster, record, profile)) {
        log_error("no room for member %s: the limit is %d", profile->id, RING_MEMBERS_MAX);
        free_record(record);
        return NULL;
    }
    record->standing = STANDING_GONE;
    record->check.owed = !record->member->is_self;
    size_t at = position(roster, profile->id);
    memmove(&roster->records[at + 1], &roster->records[at],
            (roster->count++ - at) * sizeof(struct record *));
    roster->records[at] = record;
    return record;
}

bool roster_init(struct roster *roster, const struct profile *self, unsigned replicas,
                 uint64_t grace_ms, struct error *err)
{
    roster->replicas = replicas;
    roster->grace_ms = grace_ms;
    roster->records = calloc(RING_MEMBERS_MAX, sizeof(struct record *));
    if (!roster->records || !(roster->self = roster_add(roster, self)))
        return error_no_memory(err);
    roster->self->standing = STANDING_LISTED;
    return true;
}

void roster_free(struct roster *roster)
{
    for (size_t i = 0; i < roster->count; i++)
        free_record(roster->records[i]);
    free(roster->records);
    placement_release(roster->current);
    history_clear(&roster->history);
}

void roster_update(struct roster *roster, struct record *record, const struct profile *profile)
{
    if (profile->run == record->profile.run && !profile_is_newer(profile, &record->profile))
        return;
    if (profile->leaving && !record->profile.leaving)
        log_info("member %s is leaving the cluster", profile->id);
    struct profile updated = *profile;
    memcpy(updated.url, record->profile.url, sizeof updated.url);
    set_profile(roster, record, &updated);
}

void roster_set_url(struct roster *roster, struct record *record, const char *url)
{
    if (strcmp(record->profile.url, url) == 0)
        return;
    struct profile updated = record->profile;
    text_copy(text_of(url), updated.url, sizeof updated.url);
    if (set_profile(roster, record, &updated) && record != roster->self)
        record->check = (struct check_state){.owed = true};
}

void roster_list(struct roster *roster, const struct profile *profile)
{
    struct record *record = roster_find(roster, profile->id);
    if (record == roster->self || (!record && !(record = roster_add(roster, profile))))
        return;
    roster_set_url(roster, record, profile->url);
    if (profile_is_newer(profile, &record->profile))
        roster_update(roster, record, profile);
    if (record->standing != STANDING_LISTED) {
        if (roster->is_complete)
            log_info("member %s is listed, at %s", profile->id, profile->url);
        roster->changed = true;
    }
    record->standing = STANDING_LISTED;
    record->marked = true;
}

void roster_unlist(struct roster *roster, struct record *record, uint64_t until_ms)
{
    if (record == roster->self)
        return;
    if (record->standing == STANDING_LISTED && !record->profile.leaving)
        log_warn("member %s is no longer listed; it keeps its place for the grace period",
                 record->profile.id);
    record->standing = STANDING_VANISHED;
    record->place_until_ms = until_ms;
    roster->changed = true;
}

void roster_begin_listing(struct roster *roster)
{
    for (size_t i = 0; i < roster->count; i++)
        roster->records[i]->marked = false;
}

void roster_end_listing(struct roster *roster, uint64_t now_ms)
{
    for (size_t i = 0; i < roster->count; i++) {
        struct record *record = roster->records[i];
        if (!record->marked && record->standing == STANDING_LISTED)
            roster_unlist(roster, record, now_ms + roster->grace_ms);
    }
}

void roster_expire(struct roster *roster, uint64_t now_ms, int64_t wall_ms)
{
    roster->changed |= history_expire(&roster->history, wall_ms);
    for (size_t i = 0; roster->is_complete && !roster->discovery_is_down && i < roster->count;
         i++) {
        struct record *record = roster->records[i];
        if (record->standing == STANDING_VANISHED && record->place_until_ms <= now_ms) {
            log_info("member %s is gone: its grace period is over", record->profile.id);
            record->standing = STANDING_GONE;
            roster->changed = true;
        }
    }
}

/* The ring of those who have a place, but for `except`. NULL if memory runs out. */
static struct placement *place(const struct roster *roster, const struct record *except)
{
    struct ring_member *members = calloc(roster->count, sizeof *members);
    if (!members)
        return NULL;
    size_t count = 0;
    for (size_t i = 0; i < roster->count; i++) {
        const struct record *record = roster->records[i];
        const struct profile *profile = &record->profile;
        if (record != except && record->standing != STANDING_GONE && !profile->leaving)
            members[count++] = (struct ring_member){profile->id, profile->zone, profile->weight};
    }
    struct error ignored;
    struct placement *placement = placement_create(members, count, roster->replicas, &ignored);
    free(members);
    return placement;
}

/* Works out which rings precede `next`. False if memory runs out. */
static bool recall(const struct roster *roster, const struct placement *next, int64_t wall_ms,
                   struct history *history)
{
    int64_t until = wall_ms + (int64_t)VIEW_PREVIOUS_MS;
    if (!roster->has_arrived) {
        /* The others have placed this node's blocks elsewhere, or stood in while it was down. */
        struct placement *without_self = place(roster, roster->self);
        if (!without_self)
            return false;
        history_add(history, (struct past_ring){without_self, until, HISTORY_SETTLED_MS});
        placement_release(without_self);
    }
    if (roster->current && !placement_equals(roster->current, next)) {
        uint64_t lasted_ms = (uint64_t)(wall_ms - roster->current_since_wall_ms);
        history_add(history, (struct past_ring){roster->current, until, lasted_ms});
    }
    history_remove(history, next);
    return true;
}

static void mark_members(const struct roster *roster, const struct placement *placement)
{
    const struct ring *ring = placement_ring(placement);
    for (size_t i = 0; i < ring_size(ring); i++)
        roster_find(roster, ring_member(ring, i)->id)->marked = true;
}

static void forget_unneeded(struct roster *roster, const struct history *history)
{
    roster_begin_listing(roster);
    for (size_t i = 0; i < history->count; i++)
        mark_members(roster, history->rings[i].placement);
    size_t kept = 0;
    for (size_t i = 0; i < roster->count; i++) {
        struct record *record = roster->records[i];
        if (record->marked || record->standing != STANDING_GONE)
            roster->records[kept++] = record;
        else
            free_record(record);
    }
    roster->count = kept;
}

/* Makes these the roster's own rings. */
static void commit(struct roster *roster, struct placement *next, const struct history *history,
                   int64_t wall_ms)
{
    if (next != roster->current) {
        if (roster->current) {
            metric_add(METRIC_MEMBERSHIP_CHANGES, 1);
            log_info("the ring changed, and has %zu members", ring_size(placement_ring(next)));
        }
        placement_release(roster->current);
        roster->current = placement_retain(next);
        roster->current_since_wall_ms = wall_ms;
    }
    history_clear(&roster->history);
    roster->history = history_copy(history);
    roster->has_arrived = true;
    forget_unneeded(roster, history);
}

static struct view *assemble(const struct roster *roster, struct placement *current,
                             const struct history *history)
{
    struct view *view = view_create(roster->count);
    if (!view)
        return NULL;
    for (size_t i = 0; i < roster->count; i++) {
        const struct record *record = roster->records[i];
        view->entries[i] =
            (struct view_entry){member_retain(record->member), record_standing(record)};
    }
    view->self = roster->self->member;
    view->leaving = roster->self->profile.leaving;
    view->previous_count = history->count;
    bool ok = view_set_ring(view, &view->current, current);
    for (size_t i = 0; ok && i < history->count; i++)
        ok = view_set_ring(view, &view->previous[i], history->rings[i].placement);
    if (!ok)
        view_release(view);
    return ok ? view : NULL;
}

struct view *roster_view(struct roster *roster, int64_t wall_ms)
{
    struct placement *next = place(roster, NULL);
    if (!next)
        return NULL;
    if (roster->current && placement_equals(roster->current, next)) {
        placement_release(next); /* The one in use already remembers owners. */
        next = placement_retain(roster->current);
    }
    struct view *view = NULL;
    struct history history = history_copy(&roster->history);
    if (recall(roster, next, wall_ms, &history)) {
        if (roster->is_complete)
            commit(roster, next, &history, wall_ms);
        view = assemble(roster, next, &history);
    }
    history_clear(&history);
    placement_release(next);
    roster->changed = !view;
    return view;
}
