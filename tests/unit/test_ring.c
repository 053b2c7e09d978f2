#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/buffer.h"
#include "shard/ring_map.h"

#define BLOCKS 40000

static struct ring *make_ring(const struct ring_member *members, size_t count, unsigned replicas)
{
    struct error err;
    struct ring *ring = ring_create(members, count, replicas, &err);
    assert_non_null(ring);
    return ring;
}

static uint64_t hash_of(const char *name, uint64_t block)
{
    struct text path = text_of(name), origin;
    text_split(&path, '/', &origin);
    return ring_block_hash(ring_object_hash(origin, path), block);
}

static void append_owners(struct buffer *out, const struct ring *ring, uint64_t hash, size_t wanted)
{
    uint16_t owners[RING_OWNERS_MAX];
    size_t count = ring_owners(ring, hash, wanted, owners);
    for (size_t i = 0; i < count; i++)
        buffer_printf(out, "%s%s", i ? " " : "", ring_member(ring, owners[i])->id);
}

static struct ring *ring_of_vector(const json_t *vector, bool reversed)
{
    struct ring_member members[64];
    const json_t *entries = json_object_get(vector, "members");
    size_t count = json_array_size(entries);
    assert_in_range(count, 1, COUNT_OF(members));
    for (size_t i = 0; i < count; i++) {
        const json_t *entry = json_array_get(entries, reversed ? count - 1 - i : i);
        const char *zone = json_string_value(json_array_get(entry, 1));
        members[i] =
            (struct ring_member){json_string_value(json_array_get(entry, 0)), zone ? zone : "",
                                 (uint32_t)json_integer_value(json_array_get(entry, 2))};
    }
    return make_ring(members, count,
                     (unsigned)json_integer_value(json_object_get(vector, "replicas")));
}

static void check_vector(const json_t *vector, const struct ring *ring)
{
    const json_t *blocks = json_object_get(vector, "blocks");
    for (size_t i = 0; i < json_array_size(blocks); i++) {
        const char *name, *expected;
        json_int_t block;
        assert_false(json_unpack(json_array_get(blocks, i), "[s, I, s]", &name, &block, &expected));
        struct buffer ids = {0};
        append_owners(&ids, ring, hash_of(name, (uint64_t)block), RING_OWNERS_MAX);
        assert_string_equal(ids.data, expected);
        buffer_free(&ids);
    }
    struct buffer lines = {0};
    for (uint64_t block = 0; block < 1000; block++) {
        append_owners(&lines, ring, hash_of("m/many", block), ring_replicas(ring) + 2);
        buffer_printf(&lines, "\n");
    }
    assert_int_equal(XXH3_64bits(lines.data, lines.length),
                     strtoull(json_string_value(json_object_get(vector, "many")), NULL, 16));
    buffer_free(&lines);
}

static void test_vectors_hold_in_any_order_of_members(void **state)
{
    (void)state;
    json_t *file = json_load_file("tests/vectors/placement-1.json", 0, NULL);
    const json_t *vectors = json_object_get(file, "rings");
    assert_int_equal(json_array_size(vectors), 6);
    for (size_t i = 0; i < json_array_size(vectors); i++) {
        const json_t *vector = json_array_get(vectors, i);
        struct ring *ring = ring_of_vector(vector, false), *reversed = ring_of_vector(vector, true);
        check_vector(vector, ring);
        check_vector(vector, reversed);
        assert_int_equal(ring_digest(ring), ring_digest(reversed));
        ring_free(ring);
        ring_free(reversed);
    }
    json_decref(file);
}

static uint16_t first_owner(const struct ring *ring, uint64_t block)
{
    uint16_t owner;
    assert_int_equal(ring_owners(ring, hash_of("m/a", block), 1, &owner), 1);
    return owner;
}

static void test_shares_follow_weights(void **state)
{
    (void)state;
    const struct ring_member members[] = {{"a", "", 1}, {"b", "", 2}, {"c", "", 5}};
    struct ring *ring = make_ring(members, 3, 1);
    uint64_t counts[3] = {0};
    for (uint64_t block = 0; block < BLOCKS; block++)
        counts[first_owner(ring, block)]++;
    for (size_t i = 0; i < 3; i++) {
        uint64_t fair = (uint64_t)BLOCKS * members[i].weight / ring_weight(ring);
        assert_in_range(counts[i], fair * 96 / 100, fair * 104 / 100);
    }
    ring_free(ring);
}

static void test_a_fourth_member_takes_a_quarter_and_nothing_else_moves(void **state)
{
    (void)state;
    const struct ring_member members[] = {{"a", "", 9}, {"b", "", 9}, {"c", "", 9}, {"d", "", 9}};
    struct ring *three = make_ring(members, 3, 1), *four = make_ring(members, 4, 1);
    uint64_t moved = 0;
    for (uint64_t block = 0; block < BLOCKS; block++) {
        uint16_t owners[2];
        ring_owners(four, hash_of("m/a", block), 2, owners);
        moved += owners[0] == 3;
        assert_int_equal(owners[owners[0] == 3], first_owner(three, block));
    }
    assert_in_range(moved, BLOCKS * 24 / 100, BLOCKS * 26 / 100);
    assert_int_not_equal(ring_digest(three), ring_digest(four));
    ring_free(three);
    ring_free(four);
}

/* The one member of the third zone is seldom among a block's leaders, yet always has a copy. */
static void test_replicas_reach_every_zone_and_lists_only_lengthen(void **state)
{
    (void)state;
    static char ids[1000][8];
    static struct ring_member members[1000];
    for (size_t i = 0; i < 1000; i++) {
        snprintf(ids[i], sizeof ids[i], "n%zu", i);
        members[i] = (struct ring_member){ids[i], i == 0 ? "c" : i % 2 ? "a" : "b", 100};
    }
    struct ring *ring = make_ring(members, 1000, 3);
    for (uint64_t block = 0; block < 300; block++) {
        uint16_t all[RING_OWNERS_MAX], some[RING_OWNERS_MAX];
        assert_int_equal(ring_owners(ring, hash_of("m/a", block), 100, all), RING_OWNERS_MAX);
        unsigned zones = 0;
        for (size_t i = 0; i < 3; i++)
            zones |= 1U << (members[all[i]].zone[0] - 'a');
        assert_int_equal(zones, 7);
        size_t wanted = 1 + block % RING_OWNERS_MAX;
        assert_int_equal(ring_owners(ring, hash_of("m/a", block), wanted, some), wanted);
        assert_memory_equal(some, all, wanted * sizeof all[0]);
    }
    ring_free(ring);
}

static void test_empty_and_invalid_rings(void **state)
{
    (void)state;
    struct ring *ring = make_ring(NULL, 0, 2);
    uint16_t owner;
    assert_int_equal(ring_owners(ring, 1, 1, &owner), 0);
    ring_free(ring);

    struct error err;
    assert_null(ring_create((struct ring_member[]){{"a", "", 1}, {"a", "z", 2}}, 2, 1, &err));
    assert_string_equal(err.message, "two members have the id a");
    assert_null(ring_create(&(struct ring_member){"a", "", 0}, 1, 1, &err));
    assert_null(ring_create(&(struct ring_member){"a", "", RING_WEIGHT_MAX + 1}, 1, 1, &err));
    assert_null(ring_create(&(struct ring_member){"a", "", 1}, 1, RING_REPLICAS_MAX + 1, &err));
    assert_int_equal(err.kind, ERROR_INVALID);
}

static struct ring_map *parse_map(int version, const char *members, struct error *err)
{
    struct buffer json = {0};
    buffer_printf(&json, "{'placement_version':%d,'block_size':8,'replicas':2,'members':[%s]}",
                  version, members);
    for (char *quote; (quote = strchr(json.data, '\''));)
        *quote = '"';
    struct ring_map *map = ring_map_parse(buffer_text(&json), err);
    buffer_free(&json);
    return map;
}

#define OTHER(id, url, placed)                                                         \
    "{'id':'" id "','url':" url ",'zone':'z','weight':5,'self':false,'health':'down'," \
    "'placed':" placed "}"

static void test_a_map_has_the_placed_members(void **state)
{
    (void)state;
    struct error err;
    struct ring_map *map = parse_map(
        1,
        "{'id':'a','url':'http://a','zone':null,'weight':1,'self':true,'health':'up',"
        "'placed':true}," OTHER("b", "'http://b'", "false") "," OTHER("c", "'https://c'", "true"),
        &err);
    assert_non_null(map);
    struct ring *expected = make_ring((struct ring_member[]){{"a", "", 1}, {"c", "z", 5}}, 2, 2);
    assert_int_equal(ring_digest(map->ring), ring_digest(expected));
    assert_int_equal(map->block_size, 8);
    assert_true(map->contacts[0].up && !map->contacts[0].url && !map->contacts[1].up);
    assert_string_equal(map->contacts[1].url, "https://c");
    ring_free(expected);
    ring_map_free(map);
}

static void test_a_map_refuses_what_it_cannot_follow(void **state)
{
    (void)state;
    static const char *const lists[] = {
        "",
        "7",
        "{",
        OTHER("a", "null", "true"),
        OTHER("a", "'http://a'", "true") "," OTHER("b", "'file:///b'", "true"),
        OTHER("a", "'http://a'", "true") "," OTHER("a", "'http://b'", "true"),
    };
    struct error err;
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        assert_null(parse_map(1, lists[i], &err));
        assert_int_equal(err.kind, ERROR_DAMAGED);
    }
    assert_null(parse_map(2, OTHER("a", "'http://a'", "true"), &err));
    assert_non_null(strstr(err.message, "placement version 2"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_vectors_hold_in_any_order_of_members),
        cmocka_unit_test(test_shares_follow_weights),
        cmocka_unit_test(test_a_fourth_member_takes_a_quarter_and_nothing_else_moves),
        cmocka_unit_test(test_replicas_reach_every_zone_and_lists_only_lengthen),
        cmocka_unit_test(test_empty_and_invalid_rings),
        cmocka_unit_test(test_a_map_has_the_placed_members),
        cmocka_unit_test(test_a_map_refuses_what_it_cannot_follow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
