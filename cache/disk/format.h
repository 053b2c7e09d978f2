/* The files of the disk tier; docs/architecture.md draws them. No I/O and no locks. */
#ifndef CACHE_DISK_FORMAT_H
#define CACHE_DISK_FORMAT_H

#include "cache/version_state.h"

#define DISK_FORMAT 1
#define SEGMENT_BLOCKS 64
#define SEGMENT_SIZE (SEGMENT_BLOCKS * BLOCK_SIZE)
#define BLOCK_CHUNK_COUNT 64
#define BLOCK_PAGES (BLOCK_SIZE / PAGE_BYTES)
/* Enough for the longest path and validator, and the chunk bits. */
#define SEGMENT_HEAD_READ (4 * KIB)
#define RECORD_FILE_MAX (64 * KIB)
#define FILE_NAME_SIZE 64

/* Takes the place of a segment's number for a record. */
#define RECORD_NUMBER UINT32_MAX

struct file_id {
    struct key key; /* Of the version; for a record, of the name. */
    uint32_t number;
};

static inline struct file_id segment_id(const struct version *version, uint64_t offset)
{
    return (struct file_id){version->key, (uint32_t)(offset / SEGMENT_SIZE)};
}

/* Files are spread over folders, which keeps each folder within what file systems handle well. */
enum {
    FOLDER_COUNT = 32
};
void folder_name(size_t folder, char name[static FILE_NAME_SIZE]);
/* Relative to the disk's folder. */
void file_name(const struct file_id *id, char name[static FILE_NAME_SIZE]);
/* False for any name that file_name() would not give. */
bool file_name_parse(size_t folder, const char *entry, struct file_id *id);

struct segment_layout {
    uint64_t capacity; /* Bytes of the version that belong in it. */
    size_t block_count;
    uint64_t chunks_at, checksums_at, data_at;
};

struct segment_layout segment_layout(const struct version *version, uint32_t number);
/* The space that a segment takes beside its blocks, at most. */
uint32_t segment_overhead(const struct segment_layout *layout);
/* The space that these chunks of a block take. */
uint32_t segment_block_cost(const struct segment_layout *layout, size_t block, uint64_t chunks);

struct segment_head {
    struct segment_layout layout;
    struct text version; /* Borrowed from the bytes. */
    uint64_t chunks[SEGMENT_BLOCKS];
};

/* All that comes before the chunk bits. */
void segment_encode_head(const struct version *version, uint32_t number, struct buffer *out);
/* `bytes` start at the file's start. False if they are damaged or of another file. */
bool segment_decode_head(struct text bytes, const struct file_id *id, struct segment_head *head);

void record_encode(const struct file_id *id, struct text record, struct buffer *out);
bool record_decode(struct text bytes, const struct file_id *id, struct text *record);
/* The format that a later release states at the start of a record or segment, or 0. */
uint64_t record_later_format(struct text bytes);

/* Seeded by version and offset, so a page that lands in the wrong place fails too. As stored. */
uint64_t page_checksum(const struct key *version, uint64_t offset, const uint8_t *page,
                       size_t length);

/* The bits of the chunks that a range within one block touches. */
static inline uint64_t chunk_mask(uint64_t offset, uint64_t end)
{
    uint64_t first = offset % BLOCK_SIZE / CHUNK_SIZE;
    uint64_t last = (end - 1) % BLOCK_SIZE / CHUNK_SIZE;
    return (UINT64_MAX << first) & (UINT64_MAX >> (63 - last));
}

/* Neighbouring chunks, in bytes from the start of their block. */
struct chunk_run {
    uint64_t offset, end;
};

/* Takes the first run, of at most `most` chunks, out of the bits. False if there is none. */
bool chunk_run_take(uint64_t *chunks, unsigned most, struct chunk_run *run);

#endif
