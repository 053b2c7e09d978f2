/* What a node stores: segments' heads, objects' records, plans and the registry's documents. */
#include <stdlib.h>

#include "cache/disk/format.h"
#include "cache/object.h"
#include "cache/version_state.h"
#include "server/node.h"
#include "server/rollout/plan.h"
#include "server/rollout/registry/head.h"
#include "tests/fuzz/target.h"

/* The id that the record claims, having mended its checksum. */
static struct file_id mend_record(struct text bytes)
{
    struct file_id id = {0};
    struct decoder in = {bytes, false};
    decode_bytes(&in, 16);
    struct text key = decode_bytes(&in, sizeof id.key);
    id.number = (uint32_t)decode_u64(&in);
    decode_text(&in);
    decode_u64(&in);
    if (!in.failed) {
        memcpy(&id.key, key.data, key.length);
        mend_checksum((struct text){bytes.data, bytes.length - in.rest.length});
    }
    return id;
}

static bool parse_segment(struct text input)
{
    struct file_id id = mend_record(input), named;
    struct segment_head head;
    if (!segment_decode_head(input, &id, &head))
        return false;
    const struct segment_layout *layout = &head.layout;
    require_within(head.version, input);
    REQUIRE(layout->block_count > 0 && layout->block_count <= SEGMENT_BLOCKS);
    REQUIRE(layout->chunks_at < layout->checksums_at && layout->checksums_at <= input.length &&
            layout->checksums_at < layout->data_at);
    char name[FILE_NAME_SIZE];
    size_t folders = 0;
    file_name(&id, name);
    for (size_t i = 0; i < FOLDER_COUNT; i++)
        folders += file_name_parse(i, strrchr(name, '/') + 1, &named);
    REQUIRE(folders == 1);
    struct version_spec spec;
    struct error err = {0};
    return version_decode(fuzz_node()->cache, &(struct decoder){head.version, false}, &spec,
                          &err) ||
           refused(&err);
}

static bool parse_record(struct text input)
{
    struct file_id id = mend_record(input);
    struct decoder in = {0};
    if (!record_decode(input, &id, &in.rest))
        return false;
    require_within(in.rest, input);
    struct error err = {0};
    struct object *object = object_decode(fuzz_node()->cache, &in, 0, &err);
    if (!object)
        return refused(&err);
    struct buffer again = {0};
    object_encode(object, 0, &again);
    object_release(object);
    observe(buffer_text(&again));
    in = (struct decoder){buffer_text(&again), false};
    object = again.failed ? NULL : object_decode(fuzz_node()->cache, &in, 0, &err);
    REQUIRE(object ? in.rest.length == 0 : memory_is_short());
    object_release(object);
    buffer_free(&again);
    return object != NULL;
}

static bool check_blocks(const struct plan *plan)
{
    if (plan->bytes > GIB) /* Listing them would slow the fuzzer. */
        return true;
    size_t count;
    struct plan_block *blocks = plan_list_blocks(plan, &count);
    if (!blocks)
        return false;
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        REQUIRE(blocks[i].file < plan->held_count && blocks[i].chunks != 0);
        REQUIRE(blocks[i].block * BLOCK_SIZE < plan->files[blocks[i].file].size);
        bytes += plan_block_bytes(plan, &blocks[i]);
    }
    free(blocks);
    for (size_t i = 0; i < plan->held_count; i++)
        bytes -= plan->files[i].bytes;
    REQUIRE(bytes == 0);
    return true;
}

static bool parse_plan(struct text input)
{
    mend_checksum(input);
    struct error err = {0};
    struct plan *plan = plan_decode(fuzz_node()->cache, input, &err);
    if (!plan)
        return refused(&err);
    REQUIRE(plan->terms.copies >= 1 && plan->terms.copies <= PLAN_COPIES_MAX);
    for (size_t i = 0; i < plan->held_count; i++) {
        const struct plan_file *file = &plan->files[i];
        REQUIRE(i >= plan->file_count || plan_find(plan, file->path) == file);
        uint64_t end = 0;
        for (size_t j = 0; j < file->range_count; j++) {
            struct byte_range range = file->ranges[j];
            REQUIRE(range.offset >= end && range.offset < file->size &&
                    range.length <= file->size - range.offset);
            end = range.offset + range.length;
        }
        observe(file->path);
        observe_number(file->bytes);
        observe_number(file->object != NULL);
    }
    bool ok = check_blocks(plan);
    plan_release(plan);
    return ok;
}

static bool parse_document(struct text input)
{
    struct error err = {0};
    struct document *document = document_from_head(input, &err);
    if (!document)
        return refused(&err);
    REQUIRE(document_check_name(text_of(document->name), &err) && document->revision > 0);
    REQUIRE(document->kind < DOCUMENT_KIND_COUNT && !document_supersedes(document, document));
    observe_number(document_is_spent(document, 2000000000000));
    observe(text_of(document->name));
    observe(text_of(document->digest));
    observe_json(document->fields);
    document_release(document);
    return true;
}

/* With a range that is not whole chunks, a plan's blocks would hold more bytes than it says. */
static void seed_part_of_chunk(const struct plan *plan)
{
    struct buffer bytes = {0};
    buffer_append_text(&bytes, plan->encoded);
    uint64_t range[] = {0, htole64(CHUNK_SIZE)};
    char *found = memmem(bytes.data, bytes.length, range, sizeof range);
    REQUIRE(found);
    range[1] = htole64(1);
    memcpy(found, range, sizeof range);
    seed_refused(parse_plan, buffer_text(&bytes));
    buffer_free(&bytes);
}

static void sow(void)
{
    struct object *object = fuzz_object("from/there", 2 * BLOCK_SIZE + 10);
    struct buffer file = {0}, record = {0};
    segment_encode_head(object->version, 0, &file);
    for (int block = 0; block < 3; block++)
        encode_u64(&file, 1);
    seed_buffer(parse_segment, &file);

    object_encode(object, 0, &record);
    record_encode(&(struct file_id){.number = RECORD_NUMBER}, buffer_text(&record), &file);
    buffer_free(&record);
    seed_buffer(parse_record, &file);

    struct error err;
    struct byte_range ranges[] = {{5, 1}, {2 * BLOCK_SIZE - 1, 2}};
    struct plan_file files[] = {
        {.path = TEXT("z"), .object = object, .has_sha256 = true},
        {.path = TEXT("a/b"), .object = object, .ranges = ranges, .range_count = 2},
        {.path = TEXT("aside"), .object = object, .is_aside = true}};
    struct plan *plan =
        plan_create(fuzz_node()->cache, &(struct plan_terms){.id = {{1}}, .copies = 2}, files,
                    COUNT_OF(files), &err);
    object_release(object);
    struct document *document = document_create(DOCUMENT_RELEASE, "v1", &err);
    REQUIRE(plan && document);
    seed(parse_plan, plan->encoded);
    seed_part_of_chunk(plan);

    document->revision = 7;
    document->fields = json_pack("{s:s, s:[i]}", "release", "v0", "list", 1);
    REQUIRE(document_set_plan(document, plan, &err) && document_make_head(document, &err));
    seed(parse_document, text_of(document->head));
    document_release(document);
    plan_release(plan);
}

const struct fuzz_target records_target = {
    "records",
    {parse_segment, parse_record, parse_plan, parse_document},
    sow,
    "nearshrd \"alias\" \"job\" true sha256: -9223372036854775808 9223372036854775807 ../"};
