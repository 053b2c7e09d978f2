#include "server/cluster/vigil.h"

#include "cache/purges.h"

/* Members that do not answer hold look-ups back no longer than this. */
#define CATCH_UP_MAX_MS (5 * SECOND_MS)
/* A shorter lease would lapse on a machine that is merely busy. */
#define LEASE_LEAST_MS SECOND_MS
#define RENEWAL_MS (LEASE_LEAST_MS / 5)

/* A member is passed over only after a silence of peer_timeout. */
static void vouch(struct vigil *vigil)
{
    uint64_t lease = max_u64(vigil->context->settings->peer_timeout, LEASE_LEAST_MS);
    vigil->catch_up_deadline = 0;
    purges_vouch(vigil->context->purges, clock_wall_ms() + (int64_t)lease);
}

static void renew(struct timer *timer)
{
    struct vigil *vigil = CONTAINER_OF(timer, struct vigil, timer);
    timer_start(timer, RENEWAL_MS);
    if (vigil->catch_up_deadline != 0) {
        if (clock_ms() > vigil->catch_up_deadline)
            vouch(vigil);
    } else if (purges_are_current(vigil->context->purges, clock_wall_ms())) {
        vouch(vigil);
    } else {
        log_warn("this node stood still, so it checks its peers for purges before it serves");
        vigil->catch_up_deadline = clock_ms() + CATCH_UP_MAX_MS;
        health_tell_all(vigil->health);
        context_review(vigil->context);
    }
}

void vigil_start(struct vigil *vigil, struct context *context, struct health *health)
{
    vigil->context = context;
    vigil->health = health;
    vigil->catch_up_deadline = clock_ms() + CATCH_UP_MAX_MS;
    timer_init(&vigil->timer, context->loop, renew);
    timer_start(&vigil->timer, RENEWAL_MS);
}

void vigil_note_round(struct vigil *vigil)
{
    if (vigil->catch_up_deadline != 0)
        vouch(vigil);
}

void vigil_stop(struct vigil *vigil)
{
    if (vigil->context)
        timer_stop(&vigil->timer);
}
