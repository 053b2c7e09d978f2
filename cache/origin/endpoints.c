#include "cache/origin/endpoints.h"

#define AVOID_LEAST_MS SECOND_MS
#define AVOID_MOST_MS (30 * SECOND_MS)
#define AVOID_LOOP_MS (10 * MINUTE_MS)

void endpoints_init(struct endpoints *endpoints, const struct origin_settings *settings)
{
    *endpoints =
        (struct endpoints){.trial_ms = settings->connect_timeout + settings->stall_timeout};
    for (size_t i = 0; i < settings->mirror.count && i < ENDPOINTS_MAX - 1; i++)
        endpoints->items[endpoints->count++].url = settings->mirror.items[i];
    endpoints->items[endpoints->count++].url = settings->url;
}

size_t endpoints_choose(struct endpoints *endpoints, unsigned skipped, uint64_t now)
{
    size_t last_resort = endpoints->count;
    for (size_t i = 0; i < endpoints->count; i++) {
        struct endpoint *endpoint = &endpoints->items[i];
        if (skipped & 1U << i)
            continue;
        if (now < endpoint->avoid_until || now < endpoint->hold_until) {
            last_resort = i;
            continue;
        }
        if (endpoint->failures > 0)
            endpoint->avoid_until = now + endpoints->trial_ms;
        return i;
    }
    return last_resort;
}

void endpoint_succeeded(struct endpoint *endpoint)
{
    endpoint->failures = 0;
    endpoint->avoid_until = 0;
}

void endpoint_failed(struct endpoint *endpoint, uint64_t now)
{
    /* Requests that were in flight together fail together, and count as one. */
    uint64_t pause = min_u64(AVOID_LEAST_MS << min_u64(endpoint->failures, 8), AVOID_MOST_MS);
    if (now < endpoint->avoid_until && endpoint->avoid_until <= now + pause / 2)
        return;
    endpoint->avoid_until = now + pause;
    endpoint->failures++;
}

void endpoint_looped(struct endpoint *endpoint, uint64_t now)
{
    endpoint->failures++;
    endpoint->avoid_until = now + AVOID_LOOP_MS;
}
