#include "cache/disk/format.h"

#include <stdio.h>

#include "base/checksum.h"

#define MAGIC TEXT("nearshrd")
/* Magic, format, key, number, the content's length, and the checksum after the content. */
#define FRAME_SIZE (8 + 8 + sizeof(struct key) + 8 + 8 + 8)
enum {
    FOLDERS_PER_KIND = FOLDER_COUNT / 2
};

void folder_name(size_t folder, char name[static FILE_NAME_SIZE])
{
    snprintf(name, FILE_NAME_SIZE, "%s/%zx", folder < FOLDERS_PER_KIND ? "objects" : "segments",
             folder % FOLDERS_PER_KIND);
}

void file_name(const struct file_id *id, char name[static FILE_NAME_SIZE])
{
    char digits[KEY_HEX_SIZE];
    hex_encode(&id->key, sizeof id->key, digits);
    if (id->number == RECORD_NUMBER)
        snprintf(name, FILE_NAME_SIZE, "objects/%c/%s.record", digits[0], digits);
    else
        snprintf(name, FILE_NAME_SIZE, "segments/%c/%s.%u", digits[0], digits, id->number);
}

bool file_name_parse(size_t folder, const char *entry, struct file_id *id)
{
    struct text suffix = text_of(entry);
    struct text digits;
    uint64_t number = RECORD_NUMBER;
    if (!text_split(&suffix, '.', &digits) || !hex_decode(digits, &id->key, sizeof id->key) ||
        (folder >= FOLDERS_PER_KIND && !text_to_u64(suffix, &number)))
        return false;
    id->number = (uint32_t)number;

    char expected[FILE_NAME_SIZE];
    char parent[FILE_NAME_SIZE];
    file_name(id, expected);
    folder_name(folder, parent);
    struct text rest = text_of(expected);
    return text_skip(&rest, text_of(parent)) && text_skip(&rest, TEXT("/")) &&
           text_equals(rest, text_of(entry));
}

static struct segment_layout lay_out(uint64_t capacity, size_t version_length)
{
    struct segment_layout layout = {capacity, divide_up(capacity, BLOCK_SIZE), 0, 0, 0};
    layout.chunks_at = FRAME_SIZE + sizeof(uint64_t) + version_length;
    layout.checksums_at = layout.chunks_at + layout.block_count * sizeof(uint64_t);
    layout.data_at = layout.checksums_at + divide_up(capacity, PAGE_BYTES) * sizeof(uint64_t);
    /* A small object shares a page of the disk with its head. */
    if (capacity > CHUNK_SIZE)
        layout.data_at = round_up(layout.data_at, PAGE_BYTES);
    return layout;
}

struct segment_layout segment_layout(const struct version *version, uint32_t number)
{
    /* The layout must not change when a stream's size becomes known. */
    uint64_t capacity = version->access == ACCESS_UNSIZED
                            ? SEGMENT_SIZE
                            : min_u64(version->size - number * SEGMENT_SIZE, SEGMENT_SIZE);
    return lay_out(capacity, version_encoded_length(version));
}

uint32_t segment_overhead(const struct segment_layout *layout)
{
    return (uint32_t)(round_up(layout->data_at + layout->capacity, PAGE_BYTES) -
                      round_up(layout->capacity, PAGE_BYTES));
}

uint32_t segment_block_cost(const struct segment_layout *layout, size_t block, uint64_t chunks)
{
    return (uint32_t)min_u64((uint64_t)__builtin_popcountll(chunks) * CHUNK_SIZE,
                             round_up(layout->capacity - block * BLOCK_SIZE, PAGE_BYTES));
}

void record_encode(const struct file_id *id, struct text record, struct buffer *out)
{
    size_t start = out->length;
    buffer_append_text(out, MAGIC);
    encode_u64(out, DISK_FORMAT);
    buffer_append_text(out, key_text(&id->key));
    encode_u64(out, id->number);
    encode_text(out, record);
    if (!out->failed)
        encode_u64(out, checksum(out->data + start, out->length - start, 0));
}

bool record_decode(struct text bytes, const struct file_id *id, struct text *record)
{
    struct decoder in = {bytes, false};
    bool is_ours = text_equals(decode_bytes(&in, MAGIC.length), MAGIC) &&
                   decode_u64(&in) == DISK_FORMAT &&
                   text_equals(decode_bytes(&in, sizeof id->key), key_text(&id->key)) &&
                   decode_u64(&in) == id->number;
    *record = decode_text(&in);
    size_t covered = bytes.length - in.rest.length;
    return is_ours && decode_u64(&in) == checksum(bytes.data, covered, 0) && !in.failed;
}

/* A format's number is small, which one that is damaged will hardly be. */
uint64_t record_later_format(struct text bytes)
{
    struct decoder in = {bytes, false};
    bool is_ours = text_equals(decode_bytes(&in, MAGIC.length), MAGIC);
    uint64_t format = decode_u64(&in);
    return is_ours && !in.failed && format > DISK_FORMAT && format <= UINT8_MAX ? format : 0;
}

/* A segment's head is a record of its capacity and its version. */
void segment_encode_head(const struct version *version, uint32_t number, struct buffer *out)
{
    struct buffer content = {0};
    encode_u64(&content, segment_layout(version, number).capacity);
    version_encode(version, &content);
    record_encode(&(struct file_id){version->key, number}, buffer_text(&content), out);
    out->failed |= content.failed;
    buffer_free(&content);
}

bool segment_decode_head(struct text bytes, const struct file_id *id, struct segment_head *head)
{
    struct decoder in = {0};
    if (!record_decode(bytes, id, &in.rest))
        return false;
    uint64_t capacity = decode_u64(&in);
    if (in.failed || capacity == 0 || capacity > SEGMENT_SIZE)
        return false;
    head->version = in.rest;
    head->layout = lay_out(capacity, in.rest.length);

    in = (struct decoder){bytes, false};
    decode_bytes(&in, head->layout.chunks_at);
    for (size_t i = 0; i < head->layout.block_count; i++)
        head->chunks[i] = decode_u64(&in);
    return !in.failed;
}

uint64_t page_checksum(const struct key *version, uint64_t offset, const uint8_t *page,
                       size_t length)
{
    return htole64(checksum(page, length, key_hash(version) + offset));
}

bool chunk_run_take(uint64_t *chunks, unsigned most, struct chunk_run *run)
{
    if (*chunks == 0)
        return false;
    unsigned first = (unsigned)__builtin_ctzll(*chunks);
    unsigned last = first + 1;
    while (last < BLOCK_CHUNK_COUNT && last - first < most && *chunks >> last & 1)
        last++;
    *run = (struct chunk_run){first * CHUNK_SIZE, last * CHUNK_SIZE};
    *chunks &= ~chunk_mask(run->offset, run->end);
    return true;
}
