#include "tools/command/ring_wait.h"

#include <inttypes.h>
#include <jansson.h>

#include "base/clock.h"
#include "base/json_read.h"
#include "config/units.h"
#include "tools/command/call.h"

#define FIRST_PAUSE_MS 20
#define LONGEST_PAUSE_MS SECOND_MS
#define SILENCE_MS (10 * SECOND_MS)

/* One look at the cluster. */
struct survey {
    struct text admin;
    uint64_t count;
    bool is_refused;
};

/* With a NULL `reply`, only the status counts. */
static bool ask(struct survey *survey, struct text base, const char *target, json_t **reply,
                struct error *err)
{
    struct buffer url = {0};
    buffer_printf(&url, "%.*s%s", TEXT_ARGS(base), target);
    struct call call = {
        .url = url.data, .is_admin = base.data == survey->admin.data, .silence_ms = SILENCE_MS};
    bool ok = !url.failed || error_no_memory(err);
    if (ok && !call_open(&call, err)) {
        survey->is_refused = true;
        ok = false;
    }
    ok = ok && (reply ? (*reply = call_json(&call, err)) != NULL : call_run(&call, err));
    if (!reply && call.status == 503)
        error_set(err, ERROR_OVERLOAD, "it is not ready: %.*s",
                  TEXT_ARGS(text_trim(buffer_text(&call.reply))));
    survey->is_refused |= call.is_admin && (call.status == 401 || call.status == 403);
    call_close(&call);
    buffer_free(&url);
    return ok;
}

static bool is_placed(const json_t *member)
{
    return json_is_true(json_object_get(member, "placed"));
}

static bool is_whole(const json_t *ring, uint64_t count, struct error *err)
{
    const json_t *members = json_object_get(ring, "members");
    uint64_t placed = 0;
    for (size_t i = 0; i < json_array_size(members); i++) {
        const json_t *member = json_array_get(members, i);
        if (!is_placed(member))
            continue;
        placed++;
        const json_t *problem = json_array_get(json_object_get(member, "problems"), 0);
        if (json_is_string(problem))
            return error_set(err, ERROR_UPSTREAM, "there is a problem with %s: %s",
                             json_string_or(member, "id", ""), json_string_value(problem));
        if (strcmp(json_string_or(member, "health", ""), "up") != 0)
            return error_set(err, ERROR_UPSTREAM, "%s is down", json_string_or(member, "id", ""));
    }
    return placed >= count ||
           error_set(err, ERROR_UPSTREAM, "the ring has %" PRIu64 " of %" PRIu64 " members", placed,
                     count);
}

static bool agrees(struct survey *survey, const json_t *member, const char *digest,
                   struct error *err)
{
    const char *url = json_string_or(member, "url", "");
    struct text base = url[0] ? text_of(url) : survey->admin;
    json_t *ring = NULL;
    bool ok = ask(survey, base, "/readyz", NULL, err) &&
              ask(survey, base, "/v1/ring", &ring, err) && is_whole(ring, survey->count, err) &&
              (strcmp(json_string_or(ring, "digest", ""), digest) == 0 ||
               error_set(err, ERROR_CHANGED, "it has another ring"));
    json_decref(ring);
    return ok || error_wrap(err, "at %s", json_string_or(member, "id", ""));
}

static bool has_formed(struct survey *survey, struct error *err)
{
    json_t *ring = NULL;
    bool ok =
        ask(survey, survey->admin, "/v1/ring", &ring, err) && is_whole(ring, survey->count, err);
    const json_t *members = json_object_get(ring, "members");
    for (size_t i = 0; ok && i < json_array_size(members); i++) {
        const json_t *member = json_array_get(members, i);
        ok = !is_placed(member) || agrees(survey, member, json_string_or(ring, "digest", ""), err);
    }
    json_decref(ring);
    return ok;
}

bool ring_wait(const char *admin, uint64_t count, uint64_t timeout_ms, struct error *err)
{
    struct survey survey = {.admin = call_admin_url(admin), .count = count};
    struct error told = {0};
    uint64_t deadline = clock_ms() + timeout_ms;
    for (uint64_t pause = FIRST_PAUSE_MS; !has_formed(&survey, err);
         pause = min_u64(pause + pause / 4, LONGEST_PAUSE_MS)) {
        char limit[UNIT_TEXT_SIZE];
        if (survey.is_refused)
            return false;
        if (clock_ms() >= deadline)
            return error_wrap(err, "the cluster did not form in %s",
                              unit_format(UNIT_DURATION, timeout_ms, limit));
        if (strcmp(err->message, told.message) != 0) {
            told = *err;
            fputs("Waiting: ", stderr);
            print_escaped(stderr, text_of(told.message));
            fputc('\n', stderr);
        }
        clock_sleep_ms(pause);
    }
    return true;
}
