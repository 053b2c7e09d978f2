#include "shard/keys/index.h"

#include <inttypes.h>

#include "shard/format/json.h"
#include "shard/keys/layout.h"

bool key_index_present(const struct tensor_file *file)
{
    return file->format == FORMAT_SAFETENSORS && tensor_file_find(file, TEXT(KEYS_BUCKETS));
}

bool key_index_owns(struct text tensor_name)
{
    return text_skip(&tensor_name, TEXT(KEYS_PREFIX));
}

static bool malformed(struct error *err, const char *cause)
{
    return error_set(err, ERROR_DAMAGED, "the key index is damaged: %s; pack the table again",
                     cause);
}

static bool read_metadata(struct text metadata, struct key_index *index, struct error *err)
{
    if (metadata.length > KEYS_PAGE)
        return malformed(err, "its metadata is too long");
    uint64_t version = 0;
    struct json_scan scan;
    json_scan_open(&scan, metadata, ERROR_DAMAGED, err);
    for (bool more = json_scan_enter(&scan, '{'); more; more = json_scan_next(&scan, '}')) {
        struct text name = {0}, value;
        json_scan_key(&scan, &name);
        uint64_t *field = text_equals(name, TEXT(KEYS_META_VERSION)) ? &version
                          : text_equals(name, TEXT(KEYS_META_SEED))  ? &index->seed
                          : text_equals(name, TEXT(KEYS_META_HOMES)) ? &index->home_count
                                                                     : NULL;
        if (json_scan_string(&scan, &value) && field && !text_to_u64(value, field))
            *field = 0;
    }
    if (!json_scan_close(&scan))
        return error_wrap(err, "the key index's metadata");
    if (version > KEYS_VERSION)
        return error_set(err, ERROR_DAMAGED,
                         "the key index has version %" PRIu64
                         ", and this nearshard reads up to %d; upgrade it",
                         version, KEYS_VERSION);
    return version > 0 || malformed(err, "its metadata states no version");
}

static bool is_part(const struct tensor *tensor, const char *name, const char *dtype, uint32_t rank)
{
    return text_equals(tensor->name, text_of(name)) && strcmp(tensor->dtype->name, dtype) == 0 &&
           tensor->rank == rank;
}

bool key_index_open(const struct tensor_file *file, struct key_index *index, struct error *err)
{
    *index = (struct key_index){0};
    if (!read_metadata(file->metadata, index, err))
        return false;
    if (file->count != 4)
        return malformed(err, "the file does not have four tensors");
    const struct tensor *table = &file->tensors[0], *text = &file->tensors[1],
                        *starts = &file->tensors[2], *buckets = &file->tensors[3];
    if (table->rank != 2 || !is_part(text, KEYS_TEXT, "U8", 1) ||
        !is_part(starts, KEYS_STARTS, "U64", 1) || !is_part(buckets, KEYS_BUCKETS, "U8", 2))
        return malformed(err, "its tensors were changed or moved");
    uint64_t size = buckets->shape[1];
    if (size < KEY_BLOCK_MIN || size > KEY_BLOCK_MAX || KEYS_PAGE % size != 0 ||
        buckets->offset % KEYS_PAGE != 0 || starts->offset % sizeof(uint64_t) != 0)
        return malformed(err, "its buckets are not aligned");
    if (table->shape[0] > KEY_ROWS_MAX || starts->shape[0] != table->shape[0] + 1 ||
        index->home_count == 0 || index->home_count > buckets->shape[0])
        return malformed(err, "its counts disagree");

    index->table = table;
    index->row_count = table->shape[0];
    index->block_size = size;
    index->blocks_offset = round_down(text->offset, size);
    index->text_offset = text->offset - index->blocks_offset;
    index->text_size = text->size;
    index->starts_offset = starts->offset - index->blocks_offset;
    index->first_bucket = (buckets->offset - index->blocks_offset) / size;
    index->block_count = index->first_bucket + buckets->shape[0];
    index->check_seed = bucket_check_seed(index->seed, index->home_count, index->row_count);
    return true;
}

static enum key_step damaged(struct error *err, const char *cause)
{
    malformed(err, cause);
    return KEY_DAMAGED;
}

static enum key_step read_bucket(const struct key_index *index, struct key_probe *probe)
{
    probe->block = index->first_bucket + probe->bucket;
    return KEY_READ;
}

enum key_step key_probe_start(const struct key_index *index, struct text key,
                              struct key_probe *probe)
{
    if (key.length == 0 || key.length > KEY_LENGTH_MAX)
        return KEY_MISSING;
    uint64_t hash = checksum(key.data, key.length, index->seed);
    *probe = (struct key_probe){.tag = (uint32_t)hash,
                                .bucket = home_bucket(hash, index->home_count),
                                .resume_at = BUCKET_ENTRIES_AT};
    return read_bucket(index, probe);
}

static bool entry_may_match(const uint8_t *entry, struct text key, uint32_t tag)
{
    if (key.length <= KEY_INLINE_MAX)
        return entry[0] == key.length && memcmp(entry + ENTRY_KEY_AT, key.data, key.length) == 0;
    return entry[0] == ENTRY_APART && field_get(entry + APART_TAG_AT, 4) == tag &&
           field_get(entry + APART_LENGTH_AT, 2) == key.length;
}

static enum key_step follow_entry(const struct key_index *index, struct text key,
                                  struct key_probe *probe, const uint8_t *entry, struct error *err)
{
    probe->row = (uint32_t)field_get(entry + ENTRY_ROW_AT, 4);
    if (probe->row >= index->row_count)
        return damaged(err, "a key names a row past the end");
    if (entry[0] != ENTRY_APART)
        return KEY_FOUND;

    uint64_t start = field_get(entry + APART_START_AT, 8);
    if (start > index->text_size || key.length > index->text_size - start)
        return damaged(err, "a key lies past the end of the text");
    probe->text_at = index->text_offset + start;
    probe->text_check = (uint32_t)field_get(entry + APART_CHECK_AT, 4);
    probe->compared = 0;
    probe->in_text = true;
    probe->differs = false;
    probe->block = probe->text_at / index->block_size;
    return KEY_READ;
}

static enum key_step search_bucket(const struct key_index *index, struct text key,
                                   struct key_probe *probe, const uint8_t *bucket,
                                   struct error *err)
{
    size_t size = index->block_size;
    if (field_get(bucket, 4) != bucket_check(bucket, size, index->check_seed, probe->bucket))
        return damaged(err, "a bucket fails its checksum");
    if (++probe->visits > BUCKET_VISITS_MAX)
        return damaged(err, "a search does not end");
    for (size_t at = probe->resume_at; at < size && bucket[at] != 0;) {
        const uint8_t *entry = bucket + at;
        at += entry_size(entry[0]);
        if (at > size)
            return damaged(err, "an entry runs past its bucket");
        if (entry_may_match(entry, key, probe->tag)) {
            probe->resume_at = (uint16_t)at;
            return follow_entry(index, key, probe, entry, err);
        }
    }
    if (!bucket[BUCKET_SPILLS_AT])
        return KEY_MISSING;
    if (++probe->bucket == index->block_count - index->first_bucket)
        return damaged(err, "the last bucket spills");
    probe->resume_at = BUCKET_ENTRIES_AT;
    return read_bucket(index, probe);
}

/* Text that differs is read to its end, where its check tells another key from a damaged one. */
static enum key_step compare_text(const struct key_index *index, struct text key,
                                  struct key_probe *probe, const uint8_t *block, struct error *err)
{
    size_t skip = (probe->text_at + probe->compared) % index->block_size;
    size_t length = min_u64(key.length - probe->compared, index->block_size - skip);
    if (!probe->differs && memcmp(block + skip, key.data + probe->compared, length) != 0) {
        probe->differs = true;
        probe->running_check = text_check(TEXT_CHECK_START, key.data, probe->compared);
    }
    if (probe->differs)
        probe->running_check = text_check(probe->running_check, block + skip, length);
    probe->compared += (uint16_t)length;
    if (probe->compared < key.length) {
        probe->block++;
        return KEY_READ;
    }
    if (!probe->differs)
        return KEY_FOUND;
    if (probe->running_check != probe->text_check)
        return damaged(err, "a key's text fails its checksum");
    probe->in_text = false;
    return read_bucket(index, probe);
}

enum key_step key_probe_feed(const struct key_index *index, struct text key,
                             struct key_probe *probe, const uint8_t *block, struct error *err)
{
    return probe->in_text ? compare_text(index, key, probe, block, err)
                          : search_bucket(index, key, probe, block, err);
}

/* Where the next thing that a recall needs lies. */
static uint64_t recall_offset(const struct key_index *index, const struct key_recall *recall)
{
    if (recall->bounds_known < 2)
        return index->starts_offset + (recall->row + recall->bounds_known) * sizeof(uint64_t);
    return index->text_offset + recall->bounds[0];
}

enum key_step key_recall_start(const struct key_index *index, uint64_t row,
                               struct key_recall *recall)
{
    if (row >= index->row_count)
        return KEY_MISSING;
    *recall = (struct key_recall){.row = row};
    recall->block = recall_offset(index, recall) / index->block_size;
    return KEY_READ;
}

enum key_step key_recall_feed(const struct key_index *index, struct key_recall *recall,
                              const uint8_t *block, struct buffer *key, struct error *err)
{
    uint64_t *bounds = recall->bounds;
    for (;;) {
        uint64_t offset = recall_offset(index, recall);
        if (offset / index->block_size != recall->block) {
            recall->block = offset / index->block_size;
            return KEY_READ;
        }
        size_t skip = offset % index->block_size;
        if (recall->bounds_known == 2) {
            size_t length = min_u64(bounds[1] - bounds[0], index->block_size - skip);
            buffer_append(key, block + skip, length);
            bounds[0] += length;
            if (bounds[0] == bounds[1])
                return KEY_FOUND;
            continue;
        }
        bounds[recall->bounds_known++] = field_get(block + skip, sizeof(uint64_t));
        if (recall->bounds_known == 2 && (bounds[0] >= bounds[1] || bounds[1] > index->text_size ||
                                          bounds[1] - bounds[0] > KEY_LENGTH_MAX))
            return damaged(err, "a row's key lies outside the text");
    }
}
