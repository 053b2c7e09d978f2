#include <stdlib.h>

#include "cache/reader.h"
#include "server/peer/asking.h"

#define CHECK_MS 100

struct relay {
    struct list link;
    struct fill *fill;
    struct reader *reader;
    struct timer check;
};

static void free_relay(struct relay *relay)
{
    list_remove(&relay->link);
    timer_stop(&relay->check);
    reader_close(relay->reader);
    free(relay);
}

static void copy_more(void *state)
{
    struct relay *relay = state;
    struct fill *fill = relay->fill;
    struct error err;
    struct span span;
    enum flow flow;
    while ((flow = reader_next(relay->reader, SIZE_MAX, &span, &err)) == FLOW_DATA) {
        fill_set_tier(fill, reader_tier(relay->reader) == TIER_ORIGIN ? TIER_ORIGIN : TIER_PEER);
        fill_write(fill, fill->position, span.data, span.length);
        fill_publish(fill, fill->position + span.length);
        ref_release(span.owner);
    }
    if (flow == FLOW_WAIT)
        return;
    if (flow == FLOW_END)
        fill_finish(fill);
    else
        fill_fail(fill, &err);
    free_relay(relay);
}

static void check_if_wanted(struct timer *timer)
{
    struct relay *relay = CONTAINER_OF(timer, struct relay, check);
    if (fill_abandon(relay->fill))
        free_relay(relay);
    else
        timer_start(timer, CHECK_MS);
}

void relay_fill(struct peers *peers, struct fill *fill)
{
    struct error err;
    struct relay *relay = calloc(1, sizeof *relay);
    struct read_options options = {
        {peers->loop, copy_more, relay}, fill->priority, REACH_ORIGIN, fill->trace};
    if (relay)
        relay->reader =
            reader_open(fill->version, fill->position, fill->end - fill->position, &options, &err);
    if (!relay || !relay->reader) {
        free(relay);
        error_no_memory(&err);
        fill_fail(fill, &err);
        return;
    }
    relay->fill = fill;
    fill_set_tier(fill, TIER_ORIGIN);
    list_append(&peers->relays, &relay->link);
    timer_init(&relay->check, peers->loop, check_if_wanted);
    timer_start(&relay->check, CHECK_MS);
    copy_more(relay);
}

void relays_close(struct peers *peers)
{
    LIST_EACH (link, &peers->relays) {
        struct relay *relay = CONTAINER_OF(link, struct relay, link);
        fill_fail(relay->fill, &source_closing);
        free_relay(relay);
    }
}
