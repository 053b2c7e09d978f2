/* A flag that ends work. Waits look at it every CANCEL_POLL_MS. Any thread, and signal handlers. */
#ifndef BASE_CANCEL_H
#define BASE_CANCEL_H

#include <stdatomic.h>

#include "base/clock.h"
#include "base/error.h"

#define CANCEL_POLL_MS 50

struct cancel {
    atomic_bool requested;
    const struct cancel *parent; /* Cancels this one too; or NULL. */
};

static inline void cancel_request(struct cancel *cancel)
{
    atomic_store(&cancel->requested, true);
}

/* Returns true to go on, or fails with ERROR_CANCELLED. */
static inline bool cancel_check(const struct cancel *cancel, struct error *err)
{
    for (; cancel; cancel = cancel->parent)
        if (atomic_load(&cancel->requested))
            return error_set(err, ERROR_CANCELLED, "cancelled");
    return true;
}

/* Sleeps, and fails as cancel_check() does. */
static inline bool cancel_pause(const struct cancel *cancel, uint64_t ms, struct error *err)
{
    for (uint64_t end = clock_ms() + ms, now; (now = clock_ms()) < end;) {
        if (!cancel_check(cancel, err))
            return false;
        clock_sleep_ms(min_u64(end - now, CANCEL_POLL_MS));
    }
    return true;
}

#endif
