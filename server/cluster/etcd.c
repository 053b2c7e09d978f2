/* Members from etcd. Each keeps its profile at PREFIX/members/ID under a lease, and watches the
 * others. One call runs at a time, beside the watch; advance() picks the next. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/json_read.h"
#include "base/json_tree.h"
#include "server/cluster/discovery.h"
#include "server/cluster/etcd_call.h"
#include "server/cluster/health.h"

#define ENTRY_FORMAT 1
#define LEASE_INTERVALS 10
#define LEASE_LEAST_SECONDS 2
#define RENEWALS_PER_LEASE 3
#define NEXT_ENDPOINT_MS 20

struct etcd_discovery {
    struct discovery discovery;
    struct context *context;
    /* Our key; the part that all members' keys start with; and the first key after theirs. */
    struct buffer key, prefix, prefix_end;
    uint64_t lease_seconds;

    size_t endpoint, failures; /* Failures in a row. */
    uint64_t lease;            /* 0 if we have none. */
    bool is_started, must_renew, must_put;
    struct etcd_client client;
    struct etcd_call call, watch;
    struct timer timer; /* The next renewal, or the next try after a failure. */
};

static void advance(struct etcd_discovery *etcd);
static void on_put(struct etcd_call *call, json_t *message);

static const char *endpoint_of(const struct etcd_discovery *etcd)
{
    return etcd->context->settings->etcd.items[etcd->endpoint];
}

/* Starts over at the next endpoint. Events may have been missed, so all keys are read again. */
static void fail(struct etcd_discovery *etcd, const struct error *failure)
{
    struct context *context = etcd->context;
    const struct settings *settings = context->settings;
    const char *endpoint = endpoint_of(etcd), *password_end = strrchr(endpoint, '@');
    struct error err = *failure;
    error_wrap(&err, "etcd at %s", password_end ? password_end + 1 : endpoint);
    etcd_call_stop(&etcd->call);
    etcd_call_stop(&etcd->watch);
    etcd->must_renew = true;
    etcd->must_put |= etcd->call.on_message == on_put; /* It may not have arrived. */
    etcd->endpoint = (etcd->endpoint + 1) % settings->etcd.count;
    bool tried_all = ++etcd->failures % settings->etcd.count == 0;
    context->has_listing |= tried_all;
    timer_start(&etcd->timer, tried_all ? settings->health_interval : NEXT_ENDPOINT_MS);
    discovery_report(context, &err);
}

static void start(struct etcd_discovery *etcd, struct etcd_call *call, const char *method,
                  json_t *request, void (*on_message)(struct etcd_call *, json_t *))
{
    struct error err;
    call->on_message = on_message;
    if (!etcd_call_start(call, &etcd->client, endpoint_of(etcd), method, request, &err))
        fail(etcd, &err);
}

static json_t *number(uint64_t value)
{
    return json_sprintf("%" PRIu64, value);
}

static json_t *own_entry(const struct etcd_discovery *etcd)
{
    json_t *entry = json_pack("{s:i, s:o}", "format", ENTRY_FORMAT, "node",
                              profile_to_json(&etcd->context->roster.self->profile));
    char *text = json_tree_dump(entry, JSON_COMPACT);
    json_t *bytes = text ? etcd_bytes(text_of(text)) : NULL;
    free(text);
    json_decref(entry);
    return bytes;
}

static bool read_entry(json_t *pair, const char *id, struct profile *profile, struct error *err)
{
    struct buffer value = {0};
    json_t *entry = etcd_read_bytes(json_object_get(pair, "value"), &value)
                        ? json_tree_parse(buffer_text(&value), 0, ERROR_INVALID, NULL)
                        : NULL;
    bool ok = json_integer_value(json_object_get(entry, "format")) == ENTRY_FORMAT
                  ? profile_from_json(json_object_get(entry, "node"), profile, err)
                  : error_set(err, ERROR_INVALID, "it is not in format %d", ENTRY_FORMAT);
    json_decref(entry);
    buffer_free(&value);
    return ok && ((strcmp(profile->id, id) == 0 && profile->url[0]) ||
                  error_set(err, ERROR_INVALID, "it has another id, or no URL"));
}

/* `profile` is NULL if our key is gone or unreadable. Against another run we do not fight for it,
 * or each would overwrite the other for ever. */
static void see_own_key(struct etcd_discovery *etcd, const struct profile *profile)
{
    struct record *self = etcd->context->roster.self;
    if (!profile)
        etcd->must_renew = etcd->must_put = true;
    else if (profile->run != self->profile.run)
        health_report_duplicate(self, UINT64_MAX);
    else
        self->check.duplicate_until = 0;
}

static void see_member_key(struct etcd_discovery *etcd, const char *id,
                           const struct profile *profile)
{
    struct roster *roster = &etcd->context->roster;
    struct record *record = roster_find(roster, id);
    if (profile)
        roster_list(roster, profile);
    else if (record && record->standing == STANDING_LISTED)
        roster_unlist(roster, record, clock_ms() + roster->grace_ms);
}

/* Returns whether it was our own key. */
static bool see_key(struct etcd_discovery *etcd, json_t *pair, bool is_deleted)
{
    struct buffer key = {0};
    bool is_own = false;
    if (etcd_read_bytes(json_object_get(pair, "key"), &key) && key.length > etcd->prefix.length) {
        const char *id = key.data + etcd->prefix.length;
        struct profile profile;
        struct error err;
        bool is_present = !is_deleted && read_entry(pair, id, &profile, &err);
        if (!is_deleted && !is_present)
            log_warn("the key %s in etcd is ignored: %s", key.data, err.message);
        is_own = text_equals(buffer_text(&key), buffer_text(&etcd->key));
        if (is_own)
            see_own_key(etcd, is_present ? &profile : NULL);
        else
            see_member_key(etcd, id, is_present ? &profile : NULL);
    }
    buffer_free(&key);
    return is_own;
}

static void on_events(struct etcd_call *call, json_t *message)
{
    struct etcd_discovery *etcd = CONTAINER_OF(call, struct etcd_discovery, watch);
    if (json_is_true(json_object_get(message, "canceled"))) {
        /* As when the revisions that it needs were compacted. */
        struct error err;
        error_set(&err, ERROR_UPSTREAM, "it cancelled the watch");
        fail(etcd, &err);
        return;
    }
    json_t *events = json_object_get(message, "events");
    for (size_t i = 0; i < json_array_size(events); i++) {
        json_t *event = json_array_get(events, i);
        struct text type = json_text_at(event, "type");
        see_key(etcd, json_object_get(event, "kv"), text_equals(type, TEXT("DELETE")));
    }
    etcd->failures = 0;
    discovery_report(etcd->context, NULL);
    advance(etcd);
}

static json_t *member_keys(const struct etcd_discovery *etcd, uint64_t first_revision)
{
    json_t *keys = json_pack("{s:o, s:o}", "key", etcd_bytes(buffer_text(&etcd->prefix)),
                             "range_end", etcd_bytes(buffer_text(&etcd->prefix_end)));
    if (first_revision && json_object_set_new(keys, "start_revision", number(first_revision))) {
        json_decref(keys);
        return NULL;
    }
    return keys;
}

static void on_keys(struct etcd_call *call, json_t *message)
{
    struct etcd_discovery *etcd = CONTAINER_OF(call, struct etcd_discovery, call);
    struct context *context = etcd->context;
    json_t *pairs = json_object_get(message, "kvs");
    bool has_own = false;
    roster_begin_listing(&context->roster);
    for (size_t i = 0; i < json_array_size(pairs); i++)
        has_own |= see_key(etcd, json_array_get(pairs, i), false);
    roster_end_listing(&context->roster, clock_ms());
    if (!has_own)
        see_own_key(etcd, NULL);
    context->has_listing = true;
    context_review(context);

    json_t *revision = json_object_get(json_object_get(message, "header"), "revision");
    json_t *keys = member_keys(etcd, etcd_read_number(revision) + 1);
    start(etcd, &etcd->watch, "watch", json_pack("{s:o}", "create_request", keys), on_events);
    if (etcd->watch.client)
        advance(etcd); /* A renewal may have fallen due, and is what notices a silent watch. */
}

static void on_put(struct etcd_call *call, json_t *message)
{
    (void)message;
    advance(CONTAINER_OF(call, struct etcd_discovery, call));
}

static void renew_later(struct etcd_discovery *etcd)
{
    etcd->must_renew = false;
    timer_start(&etcd->timer, etcd->lease_seconds * SECOND_MS / RENEWALS_PER_LEASE);
}

static void on_renewed(struct etcd_call *call, json_t *message)
{
    struct etcd_discovery *etcd = CONTAINER_OF(call, struct etcd_discovery, call);
    if (etcd_read_number(json_object_get(message, "TTL")) == 0) {
        log_warn("the lease in etcd has run out; this node registers again");
        etcd->lease = 0;
    }
    renew_later(etcd);
    advance(etcd);
}

static void on_granted(struct etcd_call *call, json_t *message)
{
    struct etcd_discovery *etcd = CONTAINER_OF(call, struct etcd_discovery, call);
    etcd->lease = etcd_read_number(json_object_get(message, "ID"));
    if (etcd->lease == 0) {
        struct error err;
        error_set(&err, ERROR_UPSTREAM, "it granted no lease");
        fail(etcd, &err);
        return;
    }
    etcd->must_put = true;
    renew_later(etcd);
    advance(etcd);
}

static void advance(struct etcd_discovery *etcd)
{
    struct etcd_call *call = &etcd->call;
    if (call->client)
        return;
    if (etcd->lease == 0) {
        start(etcd, call, "lease/grant", json_pack("{s:o}", "TTL", number(etcd->lease_seconds)),
              on_granted);
    } else if (etcd->must_renew) {
        start(etcd, call, "lease/keepalive", json_pack("{s:o}", "ID", number(etcd->lease)),
              on_renewed);
    } else if (etcd->must_put) {
        etcd->must_put = false;
        start(etcd, call, "kv/put",
              json_pack("{s:o, s:o, s:o}", "key", etcd_bytes(buffer_text(&etcd->key)), "value",
                        own_entry(etcd), "lease", number(etcd->lease)),
              on_put);
    } else if (!etcd->watch.client) {
        start(etcd, call, "kv/range", member_keys(etcd, 0), on_keys);
    }
}

static void on_timer(struct timer *timer)
{
    struct etcd_discovery *etcd = CONTAINER_OF(timer, struct etcd_discovery, timer);
    etcd->must_renew = true;
    advance(etcd);
}

static void on_call_failure(struct etcd_call *call, const struct error *failure)
{
    fail(CONTAINER_OF(call, struct etcd_discovery, call), failure);
}

static void on_watch_failure(struct etcd_call *call, const struct error *failure)
{
    fail(CONTAINER_OF(call, struct etcd_discovery, watch), failure);
}

/* The watch brings the news, so only the first poll has work to do. */
static void poll_etcd(struct discovery *discovery)
{
    struct etcd_discovery *etcd = CONTAINER_OF(discovery, struct etcd_discovery, discovery);
    if (!etcd->is_started)
        advance(etcd);
    etcd->is_started = true;
}

static void announce(struct discovery *discovery)
{
    struct etcd_discovery *etcd = CONTAINER_OF(discovery, struct etcd_discovery, discovery);
    etcd->must_put = true;
    advance(etcd);
}

/* The lease is left to run out: others treat a stop like a crash, and wait for the restart. */
static void destroy(struct discovery *discovery)
{
    struct etcd_discovery *etcd = CONTAINER_OF(discovery, struct etcd_discovery, discovery);
    etcd_call_stop(&etcd->call);
    etcd_call_stop(&etcd->watch);
    timer_stop(&etcd->timer);
    buffer_free(&etcd->key);
    buffer_free(&etcd->prefix);
    buffer_free(&etcd->prefix_end);
    free(etcd);
}

static bool name_keys(struct etcd_discovery *etcd, struct text root, const char *id)
{
    while (text_ends_with(root, TEXT("/")))
        root.length--;
    buffer_printf(&etcd->key, "%.*s/members/%s", TEXT_ARGS(root), id);
    buffer_printf(&etcd->prefix, "%.*s/members/", TEXT_ARGS(root));
    buffer_printf(&etcd->prefix_end, "%.*s/members%c", TEXT_ARGS(root), '/' + 1);
    return !etcd->key.failed && !etcd->prefix.failed && !etcd->prefix_end.failed;
}

struct discovery *etcd_discovery_create(struct context *context, struct error *err)
{
    const struct settings *settings = context->settings;
    struct etcd_discovery *etcd = calloc(1, sizeof *etcd);
    if (!etcd) {
        error_no_memory(err);
        return NULL;
    }
    etcd->discovery =
        (struct discovery){.poll = poll_etcd, .announce = announce, .destroy = destroy};
    etcd->context = context;
    etcd->client = (struct etcd_client){context->loop, context->transfers, &context->dialer,
                                        settings->peer_timeout};
    etcd->lease_seconds = max_u64(divide_up(LEASE_INTERVALS * settings->health_interval, SECOND_MS),
                                  LEASE_LEAST_SECONDS);
    etcd->call.on_failure = on_call_failure;
    etcd->watch.on_failure = on_watch_failure;
    etcd->watch.is_stream = true;
    timer_init(&etcd->timer, context->loop, on_timer);
    if (!name_keys(etcd, text_of(settings->etcd_prefix), context->roster.self->profile.id)) {
        destroy(&etcd->discovery);
        error_no_memory(err);
        return NULL;
    }
    return &etcd->discovery;
}
