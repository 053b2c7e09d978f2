/* Messages between nodes: proofs, frames, health checks with their purges, the ring, and the
 * JSON parser behind those. */
#include "base/json_tree.h"
#include "cache/object.h"
#include "cache/purge_log.h"
#include "server/cluster/card.h"
#include "server/node.h"
#include "server/peer/wire.h"
#include "shard/ring_map.h"
#include "tests/fuzz/target.h"

#define NOW_MS 1700000000000

static struct trust *trust;
static const struct signed_request request = {
    .method = "POST", .path = {"/p", 2}, .body = {"b", 1}};

static bool parse_proof(struct text input)
{
    struct proof proof;
    struct error err = {0};
    if (!trust_verify_request(trust, &request, NOW_MS, input, &proof, &err))
        return refused(&err);
    struct signed_request other = request;
    other.body = TEXT("c");
    REQUIRE(!trust_verify_request(trust, &other, NOW_MS, input, &proof, &err));
    return true;
}

static bool parse_object(struct decoder *in)
{
    struct error err = {0};
    struct object *object = object_decode(fuzz_node()->cache, in, NOW_MS, &err);
    if (!object)
        return refused(&err);
    observe(object->path);
    for (size_t i = 0; i < OBJECT_HEADER_COUNT; i++)
        observe(object->headers[i]);
    object_release(object);
    return true;
}

static bool parse_request(struct text input)
{
    struct decoder in = {input, false};
    struct error err = {0};
    uint64_t patience_ms;
    return request_decode_start(&in, &patience_ms, &err) ? parse_object(&in) : refused(&err);
}

/* A frame's kind and its payload, which are signed here as a member would. */
static bool parse_frame(struct text input)
{
    struct decoder in = {input, false};
    uint64_t kind = decode_u64(&in) % 8;
    struct frame_series writing = {.trust = trust}, reading = writing;
    uint8_t bytes[FRAME_HEAD_SIZE];
    struct frame_head head;
    frame_write_head(&writing, (enum frame_kind)kind, in.rest, bytes);
    if (!frame_read_head(&reading, bytes, &head))
        return false;
    REQUIRE(head.kind == kind && head.length == in.rest.length &&
            frame_payload_is_intact(&head, in.rest));
    REQUIRE(!frame_read_head(&reading, bytes, &head)); /* Not in another place. */
    if (kind != FRAME_FAILURE)
        return parse_object(&in);
    struct error failure;
    failure_decode(in.rest, &failure);
    REQUIRE(failure.kind != ERROR_NONE && failure.kind != ERROR_UNAUTHENTICATED);
    observe(text_of(failure.message));
    return true;
}

/* Merging a log with its own JSON changes nothing. */
static bool check_purges(json_t *purges)
{
    struct error err = {0};
    struct purge_log *log = purge_log_merge(NULL, purges, &err);
    if (!log)
        return refused(&err);
    json_t *json = purge_log_to_json(log);
    struct purge_log *again = json ? purge_log_merge(log, json, &err) : NULL;
    REQUIRE(again ? purge_log_digest(again) == purge_log_digest(log) : memory_is_short());
    REQUIRE(purge_log_generation(log, TEXT("m/a/b")) <= purge_log_latest(log) &&
            purge_log_latest(log) <= GENERATION_MAX);
    observe_number(purge_log_digest(log));
    purge_log_free(again);
    json_decref(json);
    purge_log_free(log);
    return true;
}

static bool parse_card(struct text input)
{
    static const struct context context;
    struct card card;
    struct error err = {0};
    if (!card_read(&context, input, &card, &err))
        return refused(&err);
    REQUIRE(card.node.id[0] != '\0');
    observe_json(card.root);
    json_t *purges = json_object_get(card.root, "purges");
    bool ok = !purges || check_purges(purges);
    card_free(&card);
    return ok;
}

static bool parse_ring(struct text input)
{
    struct error err = {0};
    struct ring_map *map = ring_map_parse(input, &err);
    if (!map)
        return refused(&err);
    REQUIRE(map->block_size > 0 && ring_size(map->ring) > 0);
    for (size_t i = 0; i < ring_size(map->ring); i++) {
        observe(text_of(map->contacts[i].url));
        observe_number(map->contacts[i].up);
    }
    ring_map_free(map);
    return true;
}

/* jansson's own parser is the reference, while there is memory. */
static bool parse_json(struct text input)
{
    struct error err = {0};
    json_t *value = json_tree_parse(input, JSON_REJECT_DUPLICATES, ERROR_INVALID, &err);
    if (!memory_is_short() && !strstr(err.message, "nested") &&
        !memchr(input.data, '\0', input.length)) {
        json_t *reference =
            json_loadb(input.data, input.length, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, NULL);
        REQUIRE(value ? json_equal(value, reference) : !reference);
        json_decref(reference);
    }
    if (!value)
        return refused(&err);
    observe_json(value);
    json_decref(value);
    return true;
}

static void sow(void)
{
    /* json_loadb() cut the key short, and aborted at the number, when an allocation failed. */
    seed(parse_json, TEXT("{\"a key of over sixteen bytes\": 1}"));
    seed(parse_json,
         TEXT("[1234567890123456, -0.5e-3, true, false, null, {\"\\n\": \"\\u00e9\"}]"));
    seed_refused(parse_json, TEXT("[9223372036854775808]"));
    seed_refused(parse_json, TEXT("{\"a\": 1, \"a\": 2}"));
    seed_refused(parse_json, TEXT("[\"\\u0000\"]"));

    struct error err;
    struct buffer message = {0};
    trust = trust_open(as_file(TEXT("0123456789abcdef0123")), "a", &err);
    REQUIRE(trust &&
            trust_sign_request(trust, &request, NOW_MS, &message, &(struct proof){0}, &err));
    seed_buffer(parse_proof, &message);

    struct object *object = fuzz_object("a/b", 100);
    request_encode_start(1000, &message);
    object_encode(object, 0, &message);
    seed_buffer(parse_request, &message);
    encode_u64(&message, FRAME_RESULT);
    object_encode(object, 0, &message);
    seed_buffer(parse_frame, &message);
    object_release(object);
    encode_u64(&message, FRAME_FAILURE);
    failure_encode(&(struct error){ERROR_NOT_FOUND, "no such object"}, &message);
    seed_buffer(parse_frame, &message);

    struct profile node = {
        .id = "a", .zone = "z", .url = "http://a.example:1", .weight = 1, .run = 5};
    json_t *card = json_pack("{si so si si ss s{si si}}", "format", 1, "node",
                             profile_to_json(&node), "placement_version", 1, "replicas", 2, "ring",
                             "00ff", "purges", "m/a/*", 3, "m/%20b", 4);
    char text[512];
    seed(parse_card, (struct text){text, json_dumpb(card, text, sizeof text, JSON_COMPACT)});
    json_decref(card);
    seed(parse_ring,
         TEXT("{\"placement_version\":1,\"block_size\":4194304,\"replicas\":2,\"members\":["
              "{\"id\":\"a\",\"weight\":1,\"health\":\"up\",\"self\":true,\"placed\":true},"
              "{\"id\":\"b\",\"weight\":2,\"health\":\"down\",\"self\":false,\"placed\":true,"
              "\"zone\":\"z\",\"url\":\"http://b.example/\"}]}"));
}

const struct fuzz_target peer_target = {
    "peer",
    {parse_proof, parse_request, parse_frame, parse_card, parse_ring, parse_json},
    sow,
    "\"leaving\":true \"purges_digest\": \"m/*\":1, %2A %00 9007199254740991 https:// null"};
