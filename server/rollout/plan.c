/* The stored form, in the terms of base/codec.h: format, id, copies, pinned, rate and the number of
 * files; for each file its path, object, SHA-256, whether it is an aside, and ranges; and a
 * checksum of all that. */
#include "server/rollout/plan.h"

#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <openssl/evp.h>
#include <stdlib.h>

#include "base/checksum.h"
#include "cache/disk/format.h"
#include "cache/origin/origin.h"

#define ENCODED_MAX (256 * MIB)

static int compare_files(const void *a, const void *b)
{
    int order = ((const struct plan_file *)a)->is_aside - ((const struct plan_file *)b)->is_aside;
    if (order != 0)
        return order;
    return text_compare(((const struct plan_file *)a)->path, ((const struct plan_file *)b)->path);
}

static int compare_ranges(const void *a, const void *b)
{
    uint64_t left = ((const struct byte_range *)a)->offset;
    uint64_t right = ((const struct byte_range *)b)->offset;
    return (left > right) - (left < right);
}

static bool is_within(struct byte_range range, uint64_t size)
{
    return range.length > 0 && range.offset < size && range.length <= size - range.offset;
}

/* Widens sorted ranges to chunks and joins those that touch. Returns how many are left. */
static size_t merge_ranges(struct byte_range *ranges, size_t count, uint64_t size)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t offset = round_down(ranges[i].offset, CHUNK_SIZE);
        uint64_t end = min_u64(round_up(ranges[i].offset + ranges[i].length, CHUNK_SIZE), size);
        struct byte_range *last = kept > 0 ? &ranges[kept - 1] : NULL;
        if (last && offset <= last->offset + last->length)
            last->length = max_u64(last->length, end - last->offset);
        else
            ranges[kept++] = (struct byte_range){offset, end - offset};
    }
    return kept;
}

static bool encode_ranges(const struct plan_file *file, uint64_t size, struct buffer *out,
                          struct error *err)
{
    for (size_t i = 0; i < file->range_count; i++)
        if (!is_within(file->ranges[i], size))
            return error_set(err, ERROR_INVALID,
                             "a range is empty, or beyond its %" PRIu64 " bytes", size);
    struct byte_range *ranges = calloc(file->range_count + 1, sizeof *ranges);
    if (!ranges)
        return error_no_memory(err);
    for (size_t i = 0; i < file->range_count; i++)
        ranges[i] = file->ranges[i];
    qsort(ranges, file->range_count, sizeof *ranges, compare_ranges);
    size_t count = merge_ranges(ranges, file->range_count, size);
    count = count == 1 && ranges[0].length == size ? 0 : count;
    encode_u64(out, count);
    for (size_t i = 0; i < count; i++) {
        encode_u64(out, ranges[i].offset);
        encode_u64(out, ranges[i].length);
    }
    free(ranges);
    return true;
}

static bool encode_file(const struct plan_file *file, struct buffer *out, struct error *err)
{
    const struct version *version = file->object ? file->object->version : NULL;
    if (!origin_check_path(file->path, err))
        return false;
    if (version ? version->size == SIZE_UNKNOWN : !file->encoded.data)
        return error_set(err, ERROR_INVALID, "its size is not known");
    if (version && !version->storable)
        return error_set(err, ERROR_INVALID,
                         "its origin forbids storing it, or gives nothing to tell its versions by");
    struct buffer object = {0};
    if (version)
        object_encode(file->object, 0, &object);
    encode_text(out, file->path);
    buffer_append(out, "", 1);
    encode_text(out, version ? buffer_text(&object) : file->encoded);
    out->failed |= object.failed;
    buffer_free(&object);
    encode_text(out, file->has_sha256 ? (struct text){(const char *)file->sha256, PLAN_SHA256_SIZE}
                                      : (struct text){0});
    encode_u64(out, file->is_aside);
    return encode_ranges(file, version ? version->size : file->size, out, err);
}

static bool encode_plan(const struct plan_terms *terms, const struct plan_file *sorted,
                        size_t count, struct buffer *out, struct error *err)
{
    struct key id = terms->id;
    if (key_equals(&id, &(struct key){0}) && !key_random(&id))
        return error_no_memory(err);
    encode_u64(out, PLAN_FORMAT);
    buffer_append_text(out, key_text(&id));
    encode_u64(out, terms->copies);
    encode_u64(out, terms->is_pinned);
    encode_u64(out, terms->rate);
    encode_u64(out, count);
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && compare_files(&sorted[i], &sorted[i - 1]) == 0)
            return error_set(err, ERROR_INVALID, "two files have the path %.*s",
                             TEXT_ARGS(sorted[i].path));
        if (!encode_file(&sorted[i], out, err))
            return error_wrap(err, "%.*s", TEXT_ARGS(sorted[i].path));
    }
    if (!out->failed)
        encode_u64(out, checksum(out->data, out->length, 0));
    return !out->failed || error_no_memory(err);
}

struct plan *plan_create(struct cache *cache, const struct plan_terms *terms,
                         const struct plan_file *files, size_t count, struct error *err)
{
    if (count > PLAN_FILES_MAX) {
        error_set(err, ERROR_LIMIT, "there are %zu files; the limit is %d", count, PLAN_FILES_MAX);
        return NULL;
    }
    if (terms->copies < 1 || terms->copies > PLAN_COPIES_MAX) {
        error_set(err, ERROR_INVALID, "there can be from 1 to %d copies", PLAN_COPIES_MAX);
        return NULL;
    }
    struct plan_file *sorted = calloc(count + 1, sizeof *sorted);
    if (!sorted) {
        error_no_memory(err);
        return NULL;
    }
    for (size_t i = 0; i < count; i++)
        sorted[i] = files[i];
    qsort(sorted, count, sizeof *sorted, compare_files);
    struct buffer encoded = {0};
    struct plan *plan = encode_plan(terms, sorted, count, &encoded, err)
                            ? plan_decode(cache, buffer_text(&encoded), err)
                            : NULL;
    buffer_free(&encoded);
    free(sorted);
    return plan;
}

static bool damaged(struct error *err)
{
    return error_set(err, ERROR_DAMAGED, "the plan is damaged");
}

static void destroy(struct ref *ref)
{
    struct plan *plan = CONTAINER_OF(ref, struct plan, ref);
    for (size_t i = 0; i < plan->held_count; i++) {
        if (plan->files[i].object && plan->terms.is_pinned)
            plan->files[i].object->version->frozen--;
        object_release(plan->files[i].object);
        free((void *)plan->files[i].ranges);
    }
    free(plan);
}

/* A plan outlives a change of settings, so an origin that is gone is no damage. */
static bool decode_object(struct cache *cache, struct plan_file *file, struct error *err)
{
    struct decoder in = {file->encoded, false};
    struct version_spec spec;
    if (!version_decode(cache, &in, &spec, err) && err->kind != ERROR_NOT_FOUND)
        return false;
    if (spec.size > OBJECT_SIZE_MAX)
        return damaged(err);
    file->origin = decode_text(&(struct decoder){file->encoded, false});
    file->origin_path = spec.path;
    file->size = spec.size;
    file->object = object_decode(cache, &(struct decoder){file->encoded, false}, 0, err);
    if (!file->object && err->kind != ERROR_NOT_FOUND)
        return false;
    *err = (struct error){0};
    return true;
}

static bool decode_ranges(struct decoder *in, struct plan_file *file, struct error *err)
{
    uint64_t count = decode_u64(in);
    if (in->failed || count > in->rest.length / sizeof(struct byte_range))
        return damaged(err);
    file->bytes = count > 0 ? 0 : file->size;
    struct byte_range *ranges = count > 0 ? calloc(count, sizeof *ranges) : NULL;
    if (count > 0 && !ranges)
        return error_no_memory(err);
    file->ranges = ranges;
    file->range_count = count;
    for (uint64_t i = 0, end = 0; i < count; i++) {
        ranges[i].offset = decode_u64(in);
        ranges[i].length = decode_u64(in);
        if (!is_within(ranges[i], file->size) || ranges[i].offset < end)
            return damaged(err);
        end = ranges[i].offset + ranges[i].length;
        if (ranges[i].offset % CHUNK_SIZE != 0 || (end % CHUNK_SIZE != 0 && end != file->size))
            return damaged(err);
        file->bytes += ranges[i].length;
    }
    return true;
}

static bool decode_file(struct cache *cache, struct decoder *in, struct plan_file *file,
                        struct error *err)
{
    file->path = decode_text(in);
    struct text nul = decode_bytes(in, 1);
    file->encoded = decode_text(in);
    struct text sha256 = decode_text(in);
    file->is_aside = decode_u64(in);
    if (in->failed || !text_equals(nul, TEXT("\0")) || !origin_check_path(file->path, err) ||
        (sha256.data && sha256.length != PLAN_SHA256_SIZE))
        return damaged(err);
    file->has_sha256 = sha256.data != NULL;
    if (sha256.data)
        memcpy(file->sha256, sha256.data, PLAN_SHA256_SIZE);
    return decode_object(cache, file, err) && decode_ranges(in, file, err);
}

/* Appends the file's blocks at `count`, or with no list only counts them. Returns the new count. */
static size_t add_blocks(const struct plan *plan, uint32_t index, struct plan_block *list,
                         size_t count)
{
    const struct plan_file *file = &plan->files[index];
    uint64_t last_block = UINT64_MAX;
    for (size_t i = 0; i < max_u64(file->range_count, 1); i++) {
        struct byte_range range =
            file->ranges ? file->ranges[i] : (struct byte_range){0, file->size};
        uint64_t end = range.offset + range.length;
        for (uint64_t at = range.offset, stop; at < end && count <= PLAN_BLOCKS_MAX; at = stop) {
            stop = min_u64(end, round_down(at, BLOCK_SIZE) + BLOCK_SIZE);
            count += at / BLOCK_SIZE != last_block;
            last_block = at / BLOCK_SIZE;
            if (list)
                list[count - 1] = (struct plan_block){
                    index, (uint32_t)last_block, list[count - 1].chunks | chunk_mask(at, stop)};
        }
    }
    return count;
}

static size_t list_blocks(const struct plan *plan, struct plan_block *list)
{
    size_t count = 0;
    for (uint32_t i = 0; i < plan->held_count; i++)
        count = add_blocks(plan, i, list, count);
    return count;
}

static bool decode_files(struct cache *cache, struct decoder *in, struct plan *plan,
                         struct error *err)
{
    for (size_t i = 0; i < plan->held_count; i++) {
        bool ok = decode_file(cache, in, &plan->files[i], err);
        if (plan->files[i].object && plan->terms.is_pinned)
            plan->files[i].object->version->frozen++;
        if (!ok)
            return false;
        if (i > 0 && compare_files(&plan->files[i - 1], &plan->files[i]) >= 0)
            return damaged(err);
        plan->bytes += plan->files[i].bytes;
        plan->file_count += !plan->files[i].is_aside;
    }
    return list_blocks(plan, NULL) <= PLAN_BLOCKS_MAX ||
           error_set(err, ERROR_LIMIT, "it touches more than %d blocks of 4 MiB; split it",
                     PLAN_BLOCKS_MAX);
}

static bool decode_terms(struct decoder *in, struct plan_terms *terms, uint64_t *count,
                         struct error *err)
{
    struct decoder tail = *in;
    struct text covered = decode_bytes(&tail, in->rest.length - sizeof(uint64_t));
    if (tail.failed || decode_u64(&tail) != checksum(covered.data, covered.length, 0))
        return damaged(err);
    uint64_t format = decode_u64(in);
    if (format != PLAN_FORMAT)
        return error_set(err, ERROR_INVALID,
                         "the plan has format %" PRIu64 ", and this nearshard knows %d; upgrade it",
                         format, PLAN_FORMAT);
    struct text id = decode_bytes(in, sizeof terms->id);
    uint64_t copies = decode_u64(in);
    terms->is_pinned = decode_u64(in);
    terms->rate = decode_u64(in);
    *count = decode_u64(in);
    if (in->failed || copies < 1 || copies > PLAN_COPIES_MAX || *count > PLAN_FILES_MAX)
        return damaged(err);
    memcpy(&terms->id, id.data, sizeof terms->id);
    terms->copies = (unsigned)copies;
    return true;
}

struct plan *plan_decode(struct cache *cache, struct text encoded, struct error *err)
{
    struct decoder in = {encoded, false};
    struct plan_terms terms = {0};
    uint64_t count = 0;
    if (encoded.length > ENCODED_MAX) {
        error_set(err, ERROR_LIMIT, "the list of files and ranges takes more than 256 MiB");
        return NULL;
    }
    if (!decode_terms(&in, &terms, &count, err))
        return NULL;
    struct plan *plan = calloc(1, sizeof *plan + count * sizeof plan->files[0] + encoded.length);
    if (!plan) {
        error_no_memory(err);
        return NULL;
    }
    char *copy = memcpy(plan->files + count, encoded.data, encoded.length);
    ref_init(&plan->ref, destroy);
    plan->terms = terms;
    plan->encoded = (struct text){copy, encoded.length};
    plan->held_count = count;
    in.rest.data = copy + (in.rest.data - encoded.data);
    if (decode_files(cache, &in, plan, err))
        return plan;
    plan_release(plan);
    return NULL;
}

struct plan *plan_retain(struct plan *plan)
{
    if (plan)
        ref_retain(&plan->ref);
    return plan;
}

void plan_release(struct plan *plan)
{
    if (plan)
        ref_release(&plan->ref);
}

json_t *plan_to_json(const struct plan *plan)
{
    uint8_t *digits = malloc(divide_up(plan->encoded.length, 3) * 4 + 1);
    if (!digits)
        return NULL;
    EVP_EncodeBlock(digits, (const uint8_t *)plan->encoded.data, (int)plan->encoded.length);
    json_t *json = json_string_nocheck((const char *)digits);
    free(digits);
    return json;
}

struct plan *plan_from_json(struct cache *cache, const json_t *json, struct error *err)
{
    struct text digits = {json_string_value(json), json_string_length(json)};
    uint8_t *bytes = malloc(digits.length + 1);
    if (!bytes) {
        error_no_memory(err);
        return NULL;
    }
    int length = digits.length == 0 || digits.length > INT_MAX
                     ? -1
                     : EVP_DecodeBlock(bytes, (const uint8_t *)digits.data, (int)digits.length);
    length -= text_ends_with(digits, TEXT("=")) + text_ends_with(digits, TEXT("=="));
    struct plan *plan = plan_decode(
        cache, (struct text){(const char *)bytes, length > 0 ? (size_t)length : 0}, err);
    free(bytes);
    return plan;
}

const struct plan_file *plan_find(const struct plan *plan, struct text path)
{
    return bsearch(&(struct plan_file){.path = path}, plan->files, plan->file_count,
                   sizeof plan->files[0], compare_files);
}

struct plan_block *plan_list_blocks(const struct plan *plan, size_t *count)
{
    *count = list_blocks(plan, NULL);
    struct plan_block *list = calloc(*count + 1, sizeof *list);
    if (list)
        list_blocks(plan, list);
    return list;
}

uint64_t plan_block_bytes(const struct plan *plan, const struct plan_block *block)
{
    uint64_t chunks = (uint64_t)__builtin_popcountll(block->chunks);
    uint64_t end = (uint64_t)block->block * BLOCK_SIZE +
                   (uint64_t)(64 - __builtin_clzll(block->chunks)) * CHUNK_SIZE;
    return chunks * CHUNK_SIZE - (end - min_u64(end, plan->files[block->file].size));
}
