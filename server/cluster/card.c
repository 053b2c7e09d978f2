#include "server/cluster/card.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/json_read.h"
#include "base/json_tree.h"
#include "cache/origins.h"
#include "cache/purges.h"

#define CARD_FORMAT 1
#define ABSENT_MAX 512

_Static_assert(MEMBER_ORIGINS_MAX >= ORIGIN_SLOTS, "a member needs a bit for each slot");

static bool is_absent(const struct record *record)
{
    return record->profile.run != 0 && record->standing != STANDING_GONE &&
           (record->standing == STANDING_VANISHED || !member_is_up(record->member));
}

static json_t *list_absent(const struct roster *roster)
{
    json_t *absent = json_array();
    uint64_t now_ms = clock_ms();
    for (size_t i = 0; i < roster->count && json_array_size(absent) < ABSENT_MAX; i++) {
        const struct record *record = roster->records[i];
        if (!is_absent(record))
            continue;
        uint64_t grace_ms = record->standing == STANDING_LISTED
                                ? roster->grace_ms
                                : max_u64(record->place_until_ms, now_ms) - now_ms;
        json_array_append_new(absent,
                              json_pack("{s:o, s:I}", "node", profile_to_json(&record->profile),
                                        "grace_ms", (json_int_t)grace_ms));
    }
    return absent;
}

static const char *identity_text(const struct origin *origin, char out[static KEY_HEX_SIZE])
{
    hex_encode(origin_identity(origin), sizeof(struct key), out);
    return out;
}

/* Each name with its identity, and those that are protected. */
static bool add_origins(json_t *card, const struct cache *cache)
{
    json_t *all = json_object(), *protected = json_object();
    bool ok = json_object_set_new(card, "origins", all) == 0;
    ok &= json_object_set_new(card, "protected", protected) == 0;
    const struct origin *origin;
    for (size_t slot = 0; ok && (origin = origins_at(cache, slot)); slot++) {
        char identity[KEY_HEX_SIZE];
        const char *name = origin->name.data;
        if (!origin->is_retired)
            ok =
                json_object_set_new(all, name, json_string(identity_text(origin, identity))) == 0 &&
                (!origin_is_protected(origin->settings) ||
                 json_object_set_new(protected, name, json_true()) == 0);
    }
    return ok;
}

static bool add_purges(json_t *card, struct purges *purges, const struct card *asker)
{
    uint64_t digest = purges_digest(purges);
    return json_object_set_new(card, "purges_digest", json_sprintf("%016" PRIx64, digest)) == 0 &&
           (!asker || asker->purges_digest == digest ||
            json_object_set_new(card, "purges", purges_to_json(purges)) == 0);
}

static int append(const char *bytes, size_t length, void *buffer)
{
    buffer_append(buffer, bytes, length);
    return 0;
}

bool card_write(const struct context *context, const struct card *asker, struct buffer *out,
                struct error *err)
{
    const struct roster *roster = &context->roster;
    struct profile self = roster->self->profile;
    if (!context->settings->advertise)
        self.url[0] = '\0';
    bool tell_absent = asker && asker->ring_digest != context->ring_digest;
    json_t *card =
        json_pack("{s:i, s:o, s:i, s:i, s:o, s:o*}", "format", CARD_FORMAT, "node",
                  profile_to_json(&self), "placement_version", RING_PLACEMENT_VERSION, "replicas",
                  (int)roster->replicas, "ring", json_sprintf("%016" PRIx64, context->ring_digest),
                  "absent", tell_absent ? list_absent(roster) : NULL);
    bool ok = card && add_purges(card, context->purges, asker) &&
              add_origins(card, context->cache) &&
              json_dump_callback(card, append, out, JSON_COMPACT) == 0 && !out->failed;
    json_decref(card);
    return ok || error_no_memory(err);
}

static bool unpack(const struct context *context, struct card *card, struct error *err)
{
    json_int_t format = json_integer_value(json_object_get(card->root, "format"));
    if (format != CARD_FORMAT)
        return error_set(err, ERROR_INVALID, "health check in format %lld, not %d", format,
                         CARD_FORMAT);
    json_t *node;
    json_int_t version, replicas;
    const char *ring;
    json_error_t problem;
    if (json_unpack_ex(card->root, &problem, 0, "{s:o, s:I, s:I, s:s}", "node", &node,
                       "placement_version", &version, "replicas", &replicas, "ring", &ring) != 0)
        return error_set(err, ERROR_INVALID, "malformed health check: %s", problem.text);
    card->places_alike = version == RING_PLACEMENT_VERSION && replicas == context->roster.replicas;
    card->ring_digest = strtoull(ring, NULL, 16);
    const char *purges = json_string_at(card->root, "purges_digest");
    card->purges_digest = purges ? strtoull(purges, NULL, 16) : 0;
    return profile_from_json(node, &card->node, err);
}

bool card_read(const struct context *context, struct text json, struct card *card,
               struct error *err)
{
    card->root = json_tree_parse(json, 0, ERROR_INVALID, err);
    if (!card->root)
        return err->kind == ERROR_INVALID && error_wrap(err, "malformed health check");
    if (unpack(context, card, err))
        return true;
    card_free(card);
    return false;
}

void card_free(struct card *card)
{
    json_decref(card->root);
    card->root = NULL;
}

/* Returns whether that added it. */
static bool put(struct origin_set *set, size_t index, bool present)
{
    if (origin_set_has(set, index) == present)
        return false;
    atomic_fetch_xor(&set->words[index / 64], (uint64_t)1 << (index % 64));
    return present;
}

void card_compare_origins(const struct context *context, const struct card *card,
                          struct member *member)
{
    json_t *all_theirs = json_object_get(card->root, "origins");
    const struct origin *origin;
    for (size_t i = 0; (origin = origins_at(context->cache, i)); i++) {
        char identity[KEY_HEX_SIZE];
        const char *name = origin->name.data;
        /* What is still being read of a retired origin is no conflict, and involves no peer. */
        bool is_served = !origin->is_retired;
        const char *theirs = is_served ? json_string_at(all_theirs, name) : NULL;
        bool differs = theirs && strcmp(theirs, identity_text(origin, identity)) != 0;
        if (put(&member->other_origins, i, differs))
            log_error("origin %s of member %s is not the one of that name here, so they share none "
                      "of its data: give the name the same URL on every node",
                      name, member->id);
        if (put(&member->missing_origins, i, !theirs) && is_served)
            log_warn("member %s has no origin %s, and is passed over for it", member->id, name);
        bool is_exposed = theirs && !differs && origin_is_protected(origin->settings) &&
                          !json_object_get(json_object_get(card->root, "protected"), name);
        if (put(&member->exposed_origins, i, is_exposed))
            log_error("member %s serves origin %s to anyone, though it is protected here: give "
                      "every node the same client tokens and authorities",
                      member->id, name);
    }
}

void card_learn_purges(const struct context *context, const struct card *card)
{
    json_t *purges = json_object_get(card->root, "purges");
    struct error err;
    if (purges && card->purges_digest != purges_digest(context->purges) &&
        !purges_merge(context->purges, purges, &err))
        log_error("the purges of member %s are not applied: %s", card->node.id, err.message);
}

static void learn(struct context *context, const struct profile *profile, uint64_t grace_ms)
{
    struct roster *roster = &context->roster;
    struct record *record = roster_find(roster, profile->id);
    if (record && !member_is_up(record->member) && profile_is_newer(profile, &record->profile))
        roster_update(roster, record, profile);

    /* A static list alone says who belongs. And only a node that is starting takes a member on
     * another's word, or nodes would hand a vanished one back and forth. */
    if (context->settings->peer.count > 0 || roster->is_complete || !profile->url[0])
        return;
    if (!record)
        record = roster_add(roster, profile);
    if (record && record->standing != STANDING_LISTED)
        roster_unlist(roster, record, clock_ms() + min_u64(grace_ms, roster->grace_ms));
}

void card_learn_absent(struct context *context, const struct card *card)
{
    json_t *absent = json_object_get(card->root, "absent");
    for (size_t i = 0; i < json_array_size(absent); i++) {
        json_t *entry = json_array_get(absent, i);
        struct profile profile;
        struct error ignored;
        if (profile_from_json(json_object_get(entry, "node"), &profile, &ignored))
            learn(context, &profile, json_u64_at(entry, "grace_ms"));
    }
}
