#include "server/cluster/health.h"

#include <stdlib.h>

#include "base/metrics.h"
#include "server/cluster/probe.h"

/* A duplicate is reported for this many rounds of checks after the last sign of it. */
#define DUPLICATE_ROUNDS 10

struct slot {
    struct probe probe;
    struct health *health;
    uint64_t serial;
};

struct health {
    struct context *context;
    uint64_t last_serial;
    size_t next_up, next_down; /* Where routine checks go on. */
    struct slot slots[HEALTH_CHECKS_AT_ONCE];
};

/* Returns whether that added it. */
static bool set_problem(struct member *member, enum member_problem problem, bool present)
{
    if (present)
        return (problem & ~atomic_fetch_or(&member->problems, problem)) != 0;
    atomic_fetch_and(&member->problems, ~(unsigned)problem);
    return false;
}

void health_report_duplicate(struct record *record, uint64_t until_ms)
{
    record->check.duplicate_until = until_ms;
    if (set_problem(record->member, PROBLEM_DUPLICATE, true))
        log_error("two running nodes have the id %s: give each a --node-id of its own",
                  record->profile.id);
}

static void note_duplicate(const struct context *context, struct record *record)
{
    uint64_t round_ms = context->settings->health_interval *
                        divide_up(context->roster.count, HEALTH_CHECKS_PER_INTERVAL);
    uint64_t until_ms = clock_ms() + DUPLICATE_ROUNDS * round_ms;
    health_report_duplicate(record, max_u64(until_ms, record->check.duplicate_until));
}

static void accept_card(struct context *context, struct record *record, const struct card *card)
{
    roster_update(&context->roster, record, &card->node);
    struct member *member = record->member;
    card_compare_origins(context, card, member);
    set_problem(member, PROBLEM_SECRET | PROBLEM_OTHER_ID, false);
    if (set_problem(member, PROBLEM_PLACEMENT, !card->places_alike))
        log_warn("member %s places blocks differently, so some are fetched twice: give every node "
                 "the same --replicas and release",
                 member->id);
    record->check.heard_run = card->node.run;
    record->check.failure_logged = false;
    if (!atomic_exchange(&member->up, true))
        log_info("member %s is up", member->id);
}

static void mark_down(struct record *record, enum member_problem problem, const char *reason)
{
    struct member *member = record->member;
    member->up = false;
    set_problem(member, (PROBLEM_SECRET | PROBLEM_OTHER_ID) & ~problem, false);
    bool is_news = set_problem(member, problem, true) || !record->check.failure_logged;
    bool is_expected = record->profile.leaving || record->standing == STANDING_GONE;
    if (is_news)
        log_write(is_expected ? LOG_INFO : LOG_WARN, "member %s at %s is down: %s", member->id,
                  member->url, reason);
    record->check.failure_logged = true;
}

static void conclude(struct context *context, struct record *record, const struct card *card,
                     const struct error *failure)
{
    int64_t claimed_run = record->check.claimed_run;
    record->check.owed = false;
    record->check.serial = 0;
    record->check.claimed_run = 0;
    if (!card) {
        mark_down(record, failure->kind == ERROR_FORBIDDEN ? PROBLEM_SECRET : 0, failure->message);
    } else if (strcmp(card->node.id, record->profile.id) != 0) {
        struct error reason;
        error_set(&reason, ERROR_INVALID, "the node there has the --node-id %s", card->node.id);
        /* The address of a member that is no longer listed may well be another's by now. */
        mark_down(record, record->standing == STANDING_LISTED ? PROBLEM_OTHER_ID : 0,
                  reason.message);
    } else {
        if (claimed_run != 0 && claimed_run != card->node.run)
            note_duplicate(context, record);
        card_learn_purges(context, card);
        accept_card(context, record, card);
        card_learn_absent(context, card);
    }
}

static void on_checked(struct probe *probe, const struct card *card, const struct error *failure)
{
    struct slot *slot = CONTAINER_OF(probe, struct slot, probe);
    struct context *context = slot->health->context;
    struct record *record = roster_find(&context->roster, probe->member->id);
    if (record && record->check.serial == slot->serial)
        conclude(context, record, card, failure);
    context_review(context);
}

/* False if there is no room. */
static bool start_check(struct health *health, struct record *record)
{
    for (struct slot *slot = health->slots; slot < health->slots + HEALTH_CHECKS_AT_ONCE; slot++) {
        if (slot->probe.member)
            continue;
        struct error err;
        record->check.serial = slot->serial = ++health->last_serial;
        if (!probe_start(&slot->probe, health->context, record->member, &err))
            conclude(health->context, record, NULL, &err);
        return true;
    }
    return false;
}

static void check_in_turn(struct health *health, bool up, size_t *next)
{
    const struct roster *roster = &health->context->roster;
    size_t started = 0;
    for (size_t seen = 0; seen < roster->count && started < HEALTH_CHECKS_PER_INTERVAL; seen++) {
        *next %= roster->count;
        struct record *record = roster->records[*next];
        if (record != roster->self && record->check.serial == 0 &&
            member_is_up(record->member) == up) {
            if (!start_check(health, record))
                return;
            started++;
        }
        ++*next;
    }
}

void health_tick(struct health *health)
{
    const struct roster *roster = &health->context->roster;
    uint64_t now_ms = clock_ms();
    for (size_t i = 0; i < roster->count; i++)
        if (roster->records[i]->check.duplicate_until <= now_ms)
            set_problem(roster->records[i]->member, PROBLEM_DUPLICATE, false);
    check_in_turn(health, false, &health->next_down);
    check_in_turn(health, true, &health->next_up);
}

static bool has_origin_conflicts(const struct member *member)
{
    for (size_t i = 0; i < COUNT_OF(member->other_origins.words); i++)
        if (member->other_origins.words[i] != 0 || member->exposed_origins.words[i] != 0)
            return true;
    return false;
}

static void update_metrics(const struct roster *roster)
{
    int64_t up = 0, down = 0, conflicts = 0;
    for (size_t i = 0; i < roster->count; i++) {
        const struct record *record = roster->records[i];
        if (record->standing == STANDING_GONE || record->profile.leaving)
            continue;
        ++*(member_is_up(record->member) ? &up : &down);
        conflicts += has_origin_conflicts(record->member);
    }
    metric_set(METRIC_MEMBERS_UP, up);
    metric_set(METRIC_MEMBERS_DOWN, down);
    metric_set(METRIC_ORIGIN_CONFLICTS, conflicts);
}

bool health_advance(struct health *health)
{
    const struct roster *roster = &health->context->roster;
    bool has_room = true, any_owed = false;
    for (size_t i = 0; i < roster->count; i++) {
        struct record *record = roster->records[i];
        if (has_room && record->check.owed && record->check.serial == 0)
            has_room = start_check(health, record);
        any_owed |= record->check.owed;
    }
    update_metrics(roster);
    return !any_owed;
}

static void owe_check(struct record *record)
{
    record->check.owed = true;
    record->check.serial = 0; /* The one in flight began too early to count. */
}

void health_tell_all(struct health *health)
{
    const struct roster *roster = &health->context->roster;
    for (size_t i = 0; i < roster->count; i++)
        if (roster->records[i] != roster->self)
            owe_check(roster->records[i]);
}

/* A node that has lost its disk while discovery is down knows only those who call it. */
static struct record *admit_caller(struct context *context, const struct profile *profile)
{
    struct roster *roster = &context->roster;
    struct record *record =
        roster->discovery_is_down && profile->url[0] ? roster_add(roster, profile) : NULL;
    if (record)
        roster_unlist(roster, record, clock_ms() + roster->grace_ms);
    return record;
}

bool health_hear(struct health *health, const struct card *card)
{
    struct context *context = health->context;
    struct record *record = roster_find(&context->roster, card->node.id);
    if (!record)
        record = admit_caller(context, &card->node);
    if (!record)
        return true;
    bool is_self = record == context->roster.self;
    if (card->node.run == (is_self ? record->profile.run : record->check.heard_run)) {
        /* That it reaches us does not show that we reach it, so its health stays as it is. */
        if (!is_self && profile_is_newer(&card->node, &record->profile))
            roster_update(&context->roster, record, &card->node);
        return false;
    }
    if (is_self || record->member->problems & PROBLEM_DUPLICATE) {
        note_duplicate(context, record);
        return false;
    }
    /* A node that has just started is believed at once. Our own check then confirms it. */
    if (card->node.run >= record->profile.run)
        accept_card(context, record, card);
    record->check.claimed_run = card->node.run;
    owe_check(record);
    return true;
}

struct health *health_create(struct context *context)
{
    struct health *health = calloc(1, sizeof *health);
    if (!health)
        return NULL;
    health->context = context;
    /* Nodes begin their turns at different members. */
    health->next_up = health->next_down = (size_t)context->roster.self->profile.run;
    for (size_t i = 0; i < HEALTH_CHECKS_AT_ONCE; i++)
        health->slots[i] = (struct slot){.probe.on_done = on_checked, .health = health};
    return health;
}

void health_destroy(struct health *health)
{
    for (size_t i = 0; health && i < HEALTH_CHECKS_AT_ONCE; i++)
        probe_stop(&health->slots[i].probe);
    free(health);
}
