#include "server/cluster/saved.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json_read.h"
#include "base/json_tree.h"
#include "base/log.h"
#include "base/pool.h"
#include "cache/disk/store.h"
#include "config/small_file.h"

#define SAVED_FORMAT 1
#define SAVED_SIZE_MAX (32 * MIB)

struct saved {
    char path[PATH_MAX];
    struct store *store;
    bool is_foreign; /* A later release wrote it, so it is left alone. */
    struct pool *writer;
    struct task write;
    _Atomic(char *) pending; /* While this is set, `write` is queued. */
};

static json_t *ring_to_json(const struct past_ring *past)
{
    const struct ring *ring = placement_ring(past->placement);
    json_t *members = json_array();
    bool ok = true;
    for (size_t i = 0; ok && i < ring_size(ring); i++) {
        const struct ring_member *member = ring_member(ring, i);
        ok = json_array_append_new(members, json_pack("[s, s, I]", member->id, member->zone,
                                                      (json_int_t)member->weight)) == 0;
    }
    json_t *value = !ok ? NULL
                        : json_pack("{s:i, s:O, s:I, s:I}", "replicas", (int)ring_replicas(ring),
                                    "members", members, "until_ms", (json_int_t)past->until_wall_ms,
                                    "lasted_ms", (json_int_t)past->lasted_ms);
    json_decref(members);
    return value;
}

static json_t *roster_to_json(const struct roster *roster)
{
    json_t *members = json_array(), *previous = json_array();
    bool ok = true;
    for (size_t i = 0; ok && i < roster->count; i++) {
        const struct record *record = roster->records[i];
        json_t *entry = profile_to_json(&record->profile);
        ok = json_array_append_new(members, entry) == 0 &&
             json_object_set_new(entry, "gone", json_boolean(record->standing == STANDING_GONE)) ==
                 0;
    }
    for (size_t i = 0; ok && i < roster->history.count; i++)
        ok = json_array_append_new(previous, ring_to_json(&roster->history.rings[i])) == 0;
    json_t *value = !ok ? NULL
                        : json_pack("{s:i, s:s, s:O, s:o, s:O}", "format", SAVED_FORMAT, "node",
                                    roster->self->profile.id, "members", members, "current",
                                    ring_to_json(&(struct past_ring){.placement = roster->current}),
                                    "previous", previous);
    json_decref(members);
    json_decref(previous);
    return value;
}

static bool restore_member(struct roster *roster, json_t *entry, struct error *err)
{
    struct profile profile;
    if (!profile_from_json(entry, &profile, err))
        return false;
    if (roster_find(roster, profile.id))
        return true;
    struct record *record = roster_add(roster, &profile);
    if (record && !json_is_true(json_object_get(entry, "gone")))
        roster_unlist(roster, record, clock_ms() + roster->grace_ms);
    return true;
}

static bool read_ring_member(const struct roster *roster, json_t *entry, struct ring_member *member)
{
    json_int_t weight;
    if (json_unpack(entry, "[s, s, I]", &member->id, &member->zone, &weight) != 0)
        return false;
    member->weight = (uint32_t)min_u64((uint64_t)weight, UINT32_MAX);
    return roster_find(roster, member->id) != NULL;
}

/* The caller releases past->placement. */
static bool read_ring(const struct roster *roster, json_t *value, struct past_ring *past,
                      struct error *err)
{
    json_t *entries;
    int replicas;
    json_int_t until, lasted;
    if (json_unpack(value, "{s:i, s:o, s:I, s:I}", "replicas", &replicas, "members", &entries,
                    "until_ms", &until, "lasted_ms", &lasted) != 0)
        return error_set(err, ERROR_DAMAGED, "a ring is malformed");
    size_t count = json_array_size(entries);
    struct ring_member *members = calloc(count + 1, sizeof *members);
    if (!members)
        return error_no_memory(err);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = read_ring_member(roster, json_array_get(entries, i), &members[i]) ||
             error_set(err, ERROR_DAMAGED, "a ring has an unknown member");
    *past = (struct past_ring){NULL, until, (uint64_t)lasted};
    ok = ok && (past->placement = placement_create(members, count, (unsigned)replicas, err));
    free(members);
    return ok;
}

static bool restore(struct saved *saved, struct roster *roster, json_t *root, struct error *err)
{
    json_int_t format = json_integer_value(json_object_get(root, "format"));
    saved->is_foreign = format > SAVED_FORMAT;
    if (format != SAVED_FORMAT)
        return error_set(err, ERROR_DAMAGED, "it has format %lld, and this release reads format %d",
                         format, SAVED_FORMAT);
    const char *node = json_string_at(root, "node");
    if (!node || strcmp(node, roster->self->profile.id) != 0)
        return error_set(err, ERROR_DAMAGED, "a node with another id wrote it");

    json_t *members = json_object_get(root, "members");
    for (size_t i = 0; i < json_array_size(members); i++)
        if (!restore_member(roster, json_array_get(members, i), err))
            return false;
    struct past_ring past = {0};
    json_t *previous = json_object_get(root, "previous");
    for (size_t i = min_u64(json_array_size(previous), VIEW_PREVIOUS_MAX); i-- > 0;) {
        if (!read_ring(roster, json_array_get(previous, i), &past, err))
            return false;
        history_add(&roster->history, past);
        placement_release(past.placement);
    }
    if (!read_ring(roster, json_object_get(root, "current"), &past, err))
        return false;
    roster->current = past.placement;
    return true;
}

static bool load(struct saved *saved, struct roster *roster, struct error *err)
{
    if (access(saved->path, F_OK) != 0 && errno == ENOENT)
        return true;
    struct buffer file = {0};
    if (!small_file_read(saved->path, SAVED_SIZE_MAX, &file, err)) {
        buffer_free(&file);
        return false;
    }
    json_t *root = json_tree_parse(buffer_text(&file), 0, ERROR_DAMAGED, err);
    buffer_free(&file);
    bool ok = root && restore(saved, roster, root, err);
    json_decref(root);
    return ok;
}

static void write_pending(struct task *task)
{
    struct saved *saved = CONTAINER_OF(task, struct saved, write);
    char *text = atomic_exchange(&saved->pending, NULL);
    struct error err;
    if (saved->store ? !store_replace_file(saved->store, 0, saved->path, text_of(text))
                     : !file_replace(saved->path, text, strlen(text))) {
        error_errno(&err, errno, "write %s", saved->path);
        log_warn("the list of members is not saved: %s", err.message);
    }
    free(text);
}

void saved_update(struct saved *saved, const struct roster *roster)
{
    if (saved->is_foreign)
        return;
    json_t *value = roster_to_json(roster);
    char *text = json_tree_dump(value, JSON_COMPACT);
    json_decref(value);
    if (!text)
        return;
    char *outdated = atomic_exchange(&saved->pending, text);
    if (!outdated)
        pool_submit(saved->writer, &saved->write, PRIORITY_BACKGROUND);
    free(outdated);
}

static bool prepare(struct saved *saved, const char *folder, struct error *err)
{
    if (snprintf(saved->path, sizeof saved->path, "%s/members.json", folder) >= PATH_MAX)
        return error_errno(err, ENAMETOOLONG, "disk folder %s", folder);
    saved->write.run = write_pending;
    saved->writer = pool_create("members", 1, err);
    return saved->writer != NULL;
}

struct saved *saved_open(const char *folder, struct store *store, struct roster *roster,
                         struct error *err)
{
    struct saved *saved = calloc(1, sizeof *saved);
    if (!saved) {
        error_no_memory(err);
        return NULL;
    }
    if (!prepare(saved, folder, err)) {
        saved_close(saved);
        return NULL;
    }
    saved->store = store;
    struct error trouble;
    if (!load(saved, roster, &trouble))
        log_warn("the saved list of members, %s, is not used: %s", saved->path, trouble.message);
    return saved;
}

void saved_close(struct saved *saved)
{
    if (!saved)
        return;
    pool_destroy(saved->writer);
    free(saved);
}
