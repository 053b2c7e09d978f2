/* What the admin API says of the release, of other regions and of the members. */
#include "base/json_read.h"
#include "config/units.h"
#include "tools/command/call.h"
#include "tools/command/gate/checks.h"
#include "tools/command/gate/probes.h"

static bool is_complete(const json_t *release)
{
    return strcmp(json_string_or(release, "state", ""), "complete") == 0;
}

static void check_complete(struct gate *gate)
{
    const json_t *release = gate->release, *status = json_object_get(release, "status");
    const char *name = json_string_or(release, "release", ""),
               *problem = json_string_or(release, "problem", "");
    char size[UNIT_TEXT_SIZE], missing[UNIT_TEXT_SIZE];
    json_t *state = json_string(json_string_or(release, "state", ""));
    if (is_complete(release))
        gate_record(gate, "complete", VERDICT_PASS, state, NULL, "%s, %s", name,
                    size_describe(json_u64_at(release, "bytes"), size));
    else if (problem[0])
        gate_record(gate, "complete", VERDICT_FAIL, state, NULL, "%s", problem);
    else
        gate_record(gate, "complete", VERDICT_FAIL, state, NULL,
                    "%s is %s: %s short of copies, %s with none%s", name,
                    json_string_or(release, "state", ""),
                    size_describe(json_u64_at(status, "short_bytes"), size),
                    size_describe(json_u64_at(status, "missing_bytes"), missing),
                    json_is_true(json_object_get(status, "checking"))
                        ? "; a node has just started, and is still reading it back"
                        : "");
}

static void check_redundancy(struct gate *gate)
{
    bool survives = json_is_true(
        json_object_get(json_object_get(gate->release, "status"), "survives_one_loss"));
    enum verdict verdict = survives                           ? VERDICT_PASS
                           : gate->options.allows_single_copy ? VERDICT_INFO
                                                              : VERDICT_FAIL;
    gate_record(gate, "redundancy", verdict, json_boolean(survives), NULL, "%s%s",
                survives ? "survives the loss of any one node" : "some bytes are not on two nodes",
                verdict == VERDICT_FAIL ? "; --allow-single-copy accepts that" : "");
}

static void compare_digests(struct gate *gate, const char *check, const char *place,
                            const char *found, const char *expected)
{
    bool is_same = found[0] && strcmp(found, expected) == 0;
    gate_record(gate, check, is_same ? VERDICT_PASS : VERDICT_FAIL, json_string(found),
                json_string(expected), "%s has %s%s%s", place, found[0] ? found : "no digest yet",
                is_same || !expected[0] ? "" : ", not ", is_same ? "" : expected);
}

static void check_region(struct gate *gate, size_t index, const char *target)
{
    const struct gate_options *options = &gate->options;
    const char *region = options->regions.items[index];
    struct buffer url = {0};
    buffer_printf(&url, "%s%s", region, target + text_ends_with(text_of(region), TEXT("/")));
    struct call call = {.url = url.data,
                        .is_admin = true,
                        .token_file = options->region_token_files.items[index],
                        .silence_ms = options->time_limit_ms};
    struct error err;
    error_no_memory(&err);
    json_t *theirs = url.failed ? NULL : call_json(&call, &err);
    if (!theirs)
        gate_record(gate, "region", VERDICT_FAIL, NULL, NULL, "%s: %s", region, err.message);
    else if (!is_complete(theirs))
        gate_record(gate, "region", VERDICT_FAIL, NULL, NULL, "%s: %s is %s there", region,
                    json_string_or(theirs, "release", ""), json_string_or(theirs, "state", ""));
    else
        compare_digests(gate, "region", region, json_string_or(theirs, "digest", ""),
                        json_string_or(gate->release, "digest", ""));
    json_decref(theirs);
    call_close(&call);
    buffer_free(&url);
}

void check_release(struct gate *gate)
{
    const struct gate_options *options = &gate->options;
    if (!options->release)
        return;
    struct buffer target = {0};
    buffer_printf(&target, "/v1/releases/");
    buffer_append_url_path(&target, text_of(options->release));
    buffer_printf(&target, "?wait=1");
    struct error err;
    error_no_memory(&err);
    gate->release = target.failed ? NULL : call_admin(options->admin, target.data, NULL, &err);
    if (gate->release) {
        check_complete(gate);
        check_redundancy(gate);
        if (options->digest)
            compare_digests(gate, "digest", json_string_or(gate->release, "release", ""),
                            json_string_or(gate->release, "digest", ""), options->digest);
        for (size_t i = 0; i < options->regions.count; i++)
            check_region(gate, i, target.data);
    } else {
        gate_record(gate, "complete", VERDICT_FAIL, NULL, NULL, "%s", err.message);
    }
    buffer_free(&target);
}

/* NULL for a healthy member. */
static const char *trouble_of(const json_t *member)
{
    const char *problem = json_string_value(json_array_get(json_object_get(member, "problems"), 0));
    return problem                                                   ? problem
           : strcmp(json_string_or(member, "health", ""), "up") != 0 ? "down"
                                                                     : NULL;
}

static void check_members(struct gate *gate, const json_t *members)
{
    struct buffer troubles = {0};
    size_t placed = 0, unhealthy = 0;
    for (size_t i = 0; i < json_array_size(members); i++) {
        const json_t *member = json_array_get(members, i);
        if (!json_is_true(json_object_get(member, "placed")))
            continue;
        const char *trouble = trouble_of(member), *url = json_string_or(member, "url", "");
        placed++;
        unhealthy += trouble != NULL;
        if (trouble)
            buffer_printf(&troubles, "; %s: %s", json_string_or(member, "id", ""), trouble);
        else if (url[0] && gate->options.urls.count == 0)
            json_array_append_new(gate->urls, json_string(url));
    }
    bool is_met = unhealthy < placed && unhealthy <= gate->options.max_down;
    gate_record(gate, "nodes", is_met ? VERDICT_PASS : VERDICT_FAIL,
                json_integer((json_int_t)unhealthy),
                json_integer((json_int_t)gate->options.max_down), "%zu of %zu healthy%s",
                placed - unhealthy, placed, buffer_text(&troubles).data);
    buffer_free(&troubles);
}

/* It stops at the first, so that silent nodes cost the time limit once. */
static void check_ready(struct gate *gate)
{
    size_t count = json_array_size(gate->urls);
    struct error err;
    bool ok = count > 0 || error_set(&err, ERROR_INVALID, "no node's URL is known; add --url");
    for (size_t i = 0; ok && i < count; i++)
        ok = probe_head(json_string_value(json_array_get(gate->urls, i)), "/readyz",
                        gate->options.time_limit_ms, NULL, &err);
    if (ok)
        gate_record(gate, "ready", VERDICT_PASS, NULL, NULL, "%zu of %zu ready", count, count);
    else
        gate_record(gate, "ready", VERDICT_FAIL, NULL, NULL, "%s", err.message);
}

void check_nodes(struct gate *gate)
{
    for (size_t i = 0; i < gate->options.urls.count; i++)
        json_array_append_new(gate->urls, json_string(gate->options.urls.items[i]));
    struct error err;
    json_t *ring = call_admin(gate->options.admin, "/v1/ring", NULL, &err);
    if (ring)
        check_members(gate, json_object_get(ring, "members"));
    else
        gate_record(gate, "nodes", VERDICT_FAIL, NULL, NULL, "%s", err.message);
    if (ring || gate->options.urls.count > 0)
        check_ready(gate);
    json_decref(ring);
}
