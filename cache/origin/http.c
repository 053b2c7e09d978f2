#include "cache/origin/http.h"

#include <stdlib.h>

#include "cache/origin/dialect.h"
#include "cache/origin/errands.h"

static struct http_origin *http_of(struct source *source)
{
    return CONTAINER_OF(source, struct http_origin, source);
}

static void deliver(struct inbox *inbox, struct list *lookups, struct list *fills)
{
    struct http_origin *http = CONTAINER_OF(inbox, struct http_origin, inbox);
    const struct dialect *dialect = http->dialect;
    for (struct list *link; (link = list_pop(lookups));)
        (dialect && dialect->look_up ? dialect->look_up
                                     : http_probe)(http, CONTAINER_OF(link, struct lookup, link));
    for (struct list *link; (link = list_pop(fills));) {
        struct fill *fill = CONTAINER_OF(link, struct fill, link);
        if (fill->version->access == ACCESS_RANGES)
            http_fetch_range(http, fill);
        else if (dialect && dialect->fetch_stream)
            dialect->fetch_stream(http, fill);
        else
            http_fetch_from_stream(http, fill);
    }
}

static void look_up(struct source *source, struct lookup *lookup)
{
    inbox_put_lookup(&http_of(source)->inbox, lookup);
}

static void fetch(struct source *source, struct list *fills)
{
    inbox_put_fills(&http_of(source)->inbox, fills);
}

static void hasten(struct source *source)
{
    loop_post(http_of(source)->loop, &http_of(source)->dispatch);
}

static void note_via(struct source *source, struct text via)
{
    struct http_origin *http = http_of(source);
    if (downstream_note(&http->downstream, via, clock_ms()))
        loop_post(http->loop, &http->ask_again);
}

static bool list(struct source *source, struct listing *listing, struct error *err)
{
    struct dialect *dialect = http_of(source)->dialect;
    return dialect->list(dialect, listing, err);
}

struct idleness {
    struct http_origin *http;
    bool is_idle;
};

static void judge_idleness(void *state)
{
    struct idleness *idleness = state;
    struct http_origin *http = idleness->http;
    idleness->is_idle = inbox_is_empty(&http->inbox) && exchanges_are_over(http) &&
                        list_is_empty(&http->streams) &&
                        !(http->dialect && http->dialect->is_busy && http->dialect->is_busy(http));
}

static bool is_idle(struct source *source)
{
    struct idleness idleness = {.http = http_of(source)};
    loop_call(idleness.http->loop, judge_idleness, &idleness);
    return idleness.is_idle;
}

static void stop_dialect(void *state)
{
    struct http_origin *http = state;
    if (http->dialect && http->dialect->stop)
        http->dialect->stop(http);
}

static void stop(struct source *source)
{
    loop_call(http_of(source)->loop, stop_dialect, http_of(source));
}

static void close_dialect(struct dialect *dialect)
{
    if (dialect && dialect->close)
        dialect->close(dialect);
}

static void close_http(struct source *source)
{
    struct http_origin *http = http_of(source);
    loop_stop(http->loop);
    stop_dialect(http);
    exchanges_close(http);
    inbox_close(&http->inbox);
    close_dialect(http->dialect);
    transfers_destroy(http->transfers);
    loop_destroy(http->loop);
    pthread_mutex_destroy(&http->downstream.lock);
    free(http);
}

struct source *http_source_open(struct origin *origin, const struct origin_settings *settings,
                                struct dialect *dialect, struct error *err)
{
    struct http_origin *http = calloc(1, sizeof *http);
    if (!http)
        error_no_memory(err);
    if (!http || !(http->loop = loop_create("origin", err))) {
        close_dialect(dialect);
        free(http);
        return NULL;
    }
    http->source = (struct source){.look_up = look_up,
                                   .fetch = fetch,
                                   .hasten = hasten,
                                   .note_via = note_via,
                                   .list = dialect && dialect->list ? list : NULL,
                                   .is_idle = is_idle,
                                   .stop = stop,
                                   .close = close_http};
    pthread_mutex_init(&http->downstream.lock, NULL);
    http->origin = origin;
    http->settings = settings;
    http->dialect = dialect;
    inbox_init(&http->inbox, http->loop, deliver);
    endpoints_init(&http->endpoints, settings);
    list_init(&http->streams);
    exchanges_init(http);
    http->transfers = transfers_create(http->loop, settings->connections, err);
    if (http->transfers)
        transfers_sample(http->transfers, REMOTE_ORIGIN);
    if (http->transfers)
        return &http->source;
    close_http(&http->source);
    return NULL;
}
