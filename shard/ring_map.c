#include "shard/ring_map.h"

#include <jansson.h>
#include <stdlib.h>

#include "base/json_read.h"
#include "base/json_tree.h"

static bool malformed(struct error *err, const char *reason)
{
    return error_set(err, ERROR_DAMAGED, "not a list of cluster members: %s", reason);
}

/* Leaves member->id NULL for one that is listed but owns nothing. */
static bool read_member(json_t *entry, struct ring_member *member, struct ring_contact *contact,
                        struct error *err)
{
    const char *id, *health;
    json_int_t weight;
    int is_self, is_placed;
    json_error_t problem;
    if (json_unpack_ex(entry, &problem, 0, "{s:s, s:I, s:s, s:b, s:b}", "id", &id, "weight",
                       &weight, "health", &health, "self", &is_self, "placed", &is_placed) != 0)
        return malformed(err, problem.text);
    if (!is_placed)
        return true;
    const char *zone = json_string_at(entry, "zone");
    const char *url = json_string_at(entry, "url");
    if (weight < 1 || weight > RING_WEIGHT_MAX)
        return malformed(err, "a weight is out of range");
    if (!is_self && !(url && (strncmp(url, "http://", 7) == 0 || strncmp(url, "https://", 8) == 0)))
        return malformed(err, "a member has no http or https URL");
    if (!is_self && !(contact->url = strdup(url)))
        return error_no_memory(err);
    contact->up = strcmp(health, "up") == 0;
    *member = (struct ring_member){id, zone ? zone : "", (uint32_t)weight};
    return true;
}

static bool read_members(struct ring_map *map, json_t *entries, unsigned replicas,
                         struct error *err)
{
    size_t listed = json_array_size(entries), count = 0;
    struct ring_member *members = calloc(listed + 1, sizeof *members);
    map->contacts = calloc(listed + 1, sizeof *map->contacts);
    if (!members || !map->contacts) {
        free(members);
        return error_no_memory(err);
    }
    bool ok = true;
    for (size_t i = 0; ok && i < listed; i++) {
        ok = read_member(json_array_get(entries, i), &members[count], &map->contacts[count], err);
        count += members[count].id != NULL;
    }
    if (ok && count == 0)
        ok = malformed(err, "no member owns blocks");
    if (ok)
        map->ring = ring_create(members, count, replicas, err);
    if (ok && !map->ring && err->kind == ERROR_INVALID)
        err->kind = ERROR_DAMAGED;
    for (size_t i = 0; !map->ring && i < count; i++)
        free(map->contacts[i].url);
    free(members);
    return map->ring != NULL;
}

static bool read_map(struct ring_map *map, json_t *root, struct error *err)
{
    json_int_t version, block_size, replicas;
    json_t *entries;
    json_error_t problem;
    if (json_unpack_ex(root, &problem, 0, "{s:I, s:I, s:I, s:o}", "placement_version", &version,
                       "block_size", &block_size, "replicas", &replicas, "members", &entries) != 0)
        return malformed(err, problem.text);
    if (version != RING_PLACEMENT_VERSION)
        return error_set(err, ERROR_DAMAGED,
                         "the cluster uses placement version %lld, and this client version %d",
                         version, RING_PLACEMENT_VERSION);
    if (block_size < 1 || replicas < 1 || replicas > RING_REPLICAS_MAX)
        return malformed(err, "block_size or replicas is out of range");
    map->block_size = (uint64_t)block_size;
    return read_members(map, entries, (unsigned)replicas, err);
}

struct ring_map *ring_map_parse(struct text json, struct error *err)
{
    struct error problem;
    json_t *root = json_tree_parse(json, 0, ERROR_DAMAGED, &problem);
    struct ring_map *map = calloc(1, sizeof *map);
    if (!root && problem.kind == ERROR_DAMAGED)
        malformed(err, problem.message);
    else if (!root || !map)
        error_no_memory(err);
    if (!root || !map || !read_map(map, root, err)) {
        ring_map_free(map);
        map = NULL;
    }
    json_decref(root);
    return map;
}

void ring_map_free(struct ring_map *map)
{
    if (!map)
        return;
    for (size_t i = 0; map->ring && i < ring_size(map->ring); i++)
        free(map->contacts[i].url);
    free(map->contacts);
    ring_free(map->ring);
    free(map);
}
