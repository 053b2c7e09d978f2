/* Row look-ups: a packed table's key index, and the JSON body of a request. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "config/small_file.h"
#include "server/tables/lookup_json.h"
#include "shard/keys/index.h"
#include "shard/keys/layout.h"
#include "shard/keys/packer.h"
#include "tests/fuzz/target.h"

#define TEN "0123456789"
static const struct text keys[] = {{"a", 1}, {TEN TEN TEN TEN TEN TEN TEN, 70}};

/* Blocks come from the input, one after the other, whichever is asked for. To make a seed they
 * come from a real file instead, and are written down. */
struct blocks {
    struct decoder in;
    const char *file;
    struct buffer *seed;
};

static uint8_t *next_block(struct blocks *blocks, const struct key_index *index, uint64_t number)
{
    REQUIRE(number < index->block_count);
    if (!blocks->file)
        return (uint8_t *)decode_bytes(&blocks->in, index->block_size).data;
    const char *block = blocks->file + index->blocks_offset + number * index->block_size;
    buffer_append(blocks->seed, block, index->block_size);
    return (uint8_t *)block;
}

static bool find_row(const struct key_index *index, struct blocks *blocks, struct text key)
{
    struct error err = {0};
    struct key_probe probe;
    enum key_step step = key_probe_start(index, key, &probe);
    for (uint8_t *block; step == KEY_READ && (block = next_block(blocks, index, probe.block));) {
        if (!probe.in_text)
            field_put(block, 4,
                      bucket_check(block, index->block_size, index->check_seed,
                                   probe.block - index->first_bucket));
        step = key_probe_feed(index, key, &probe, block, &err);
    }
    REQUIRE(step != KEY_FOUND || probe.row < index->row_count);
    return step == KEY_DAMAGED ? refused(&err) : step == KEY_FOUND;
}

static bool recall_key(const struct key_index *index, struct blocks *blocks, uint64_t row)
{
    struct error err = {0};
    struct key_recall recall;
    struct buffer key = {0};
    enum key_step step = key_recall_start(index, row, &recall);
    for (uint8_t *block; step == KEY_READ && (block = next_block(blocks, index, recall.block));)
        step = key_recall_feed(index, &recall, block, &key, &err);
    REQUIRE(key.length <= KEY_LENGTH_MAX);
    observe(buffer_text(&key));
    bool ok = step == KEY_DAMAGED ? refused(&err) : step == KEY_FOUND && !key.failed;
    buffer_free(&key);
    return ok;
}

static bool search(struct text header, uint64_t size, struct blocks *blocks)
{
    struct error err = {0};
    struct tensor_file *file;
    struct key_index index;
    uint64_t needed;
    if (header.length > size ||
        tensor_file_parse(TEXT("t.safetensors"), header, size, &file, &needed, &err) != PARSE_DONE)
        return false;
    bool is_open = key_index_present(file) && (key_index_open(file, &index, &err) || refused(&err));
    size_t found = 0;
    for (size_t i = 0; is_open && i < COUNT_OF(keys); i++) {
        REQUIRE(index.block_size >= KEY_BLOCK_MIN && index.block_size <= KEY_BLOCK_MAX);
        REQUIRE(index.blocks_offset <= size &&
                index.block_count <= (size - index.blocks_offset) / index.block_size);
        found += find_row(&index, blocks, keys[i]);
        found += recall_key(&index, blocks, i);
    }
    tensor_file_free(file);
    return found == 2 * COUNT_OF(keys);
}

static struct text header_of(struct decoder in)
{
    struct decoder length = in;
    return decode_bytes(&in, 8 + decode_u64(&length) % MIB);
}

/* The file's size, its header, and blocks. */
static bool parse_index(struct text input)
{
    struct blocks blocks = {.in = {input, false}};
    uint64_t size = decode_u64(&blocks.in);
    struct text header = decode_bytes(&blocks.in, header_of(blocks.in).length);
    return header.length > 0 && search(header, size, &blocks);
}

static struct buffer table;

/* Only blocks, so that the fuzzer spends its time on them. */
static bool parse_blocks(struct text input)
{
    return search(header_of((struct decoder){buffer_text(&table), false}), table.length,
                  &(struct blocks){.in = {input, false}});
}

static bool check_lookup(struct lookup_fields fields, struct text parsed)
{
    for (size_t i = 0; i < FIELD_COUNT; i++)
        require_within((struct text){fields.values[i].data, fields.values[i].count}, parsed);
    struct lookup_spec spec;
    struct error err = {0};
    if (!lookup_spec_make(&fields, &spec, &err))
        return refused(&err);
    observe(spec.name);
    observe(spec.path);
    observe(spec.tensor);
    for (size_t i = 0; i < spec.count; i++) {
        char digits[20];
        observe(spec.ids ? text_from_u64(spec.ids[i], digits) : key_list_take(&spec.keys, digits));
        if (spec.weights)
            observe((struct text){(const char *)&spec.weights[i], sizeof(float)});
    }
    for (size_t i = 0; spec.offsets && i < spec.bag_count; i++)
        REQUIRE(spec.offsets[i] <= spec.count &&
                (i == 0 ? spec.offsets[i] == 0 : spec.offsets[i] >= spec.offsets[i - 1]));
    return true;
}

static bool parse_body(struct text input, bool is_many)
{
    static struct loop *loop;
    struct error err = {0};
    if (!loop)
        REQUIRE((loop = loop_create("fuzz", &err)));
    if (input.length > OFFLOAD_THRESHOLD)
        return false;
    struct offload *work =
        lookup_json_start(fuzz_node(), (struct wake){.loop = loop}, input, is_many, &err);
    struct span parsed = {0};
    bool ok = (work && offload_poll(work, &parsed, &err) == FLOW_END) || refused(&err);
    offload_close(work);
    for (size_t i = 0; ok && i < lookup_json_count(parsed); i++)
        ok = check_lookup(lookup_json_fields(parsed, i),
                          (struct text){(const char *)parsed.data, parsed.length});
    ref_release(parsed.owner);
    return ok;
}

static bool parse_lookup(struct text input)
{
    return parse_body(input, false);
}

static bool parse_lookups(struct text input)
{
    return parse_body(input, true);
}

static void pack_table(void)
{
    char folder[] = "/tmp/nearshard-fuzz-XXXXXX", path[64];
    REQUIRE(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/t.safetensors", folder);
    struct error err;
    struct pack_summary summary;
    struct pack_batch batch = {
        COUNT_OF(keys), keys, (float[]){1, 2}, dtype_by_name(TEXT("F32")), 1, NULL};
    struct packer *packer = packer_open(path, &(struct pack_options){0}, &err);
    REQUIRE(packer && packer_add(packer, &batch, &err) && packer_finish(packer, &summary, &err));
    packer_close(packer);
    REQUIRE(small_file_read(path, MIB, &table, &err) && unlink(path) == 0 && rmdir(folder) == 0);
}

static void sow(void)
{
    fuzz_node();
    parse_lookup(TEXT("{}")); /* Makes the loop. */
    pack_table();
    struct text header = header_of((struct decoder){buffer_text(&table), false});
    struct buffer blocks = {0}, whole = {0};
    REQUIRE(search(header, table.length, &(struct blocks){.file = table.data, .seed = &blocks}));
    encode_u64(&whole, table.length);
    buffer_append_text(&whole, header);
    buffer_append_text(&whole, buffer_text(&blocks));
    seed_buffer(parse_index, &whole);
    seed_buffer(parse_blocks, &blocks);

    seed(parse_lookup, TEXT("{\"ids\": [3, 1, 2], \"pool\": \"sum\", \"offsets\": [0, 2], "
                            "\"weights\": [1, 0.5, -2e1], \"dtype\": \"F16\"}"));
    seed(
        parse_lookups,
        TEXT(
            "{\"lookups\": [{\"name\": \"a\", \"path\": \"a.npy\", \"ids\": [1], \"tensor\": null},"
            "{\"name\": \"b\", \"path\": \"b\", \"keys\": [\"\\u00e9\", -7], \"missing\": "
            "\"zero\"}]}"));
}

const struct fuzz_target tables_target = {
    "tables",
    {parse_index, parse_blocks, parse_lookup, parse_lookups},
    sow,
    "\"ids\": \"keys\": \"offsets\": \"weights\": \"pool\": \"mean\" \"tensor\": \"missing\": null "
    "1e39 \\ud800 18446744073709551615"};
