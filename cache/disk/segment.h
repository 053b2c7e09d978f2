/* The bytes of a segment's file, with their checksums. These block, so they belong under a watch.
 * For the files of cache/disk/ alone. */
#ifndef CACHE_DISK_SEGMENT_H
#define CACHE_DISK_SEGMENT_H

#include "cache/disk/index.h"
#include "cache/disk/read_batch.h"

/* Opens the file, if the index still has it there; only its writer may ask to create it. This
 * and handle_open_name() return NULL with errno set. */
struct handle *handle_open(const struct place *place, bool may_create);
/* For a file that the index does not have. `flags` are added to O_RDWR. */
struct handle *handle_open_name(const struct disk *disk, const char *name, int flags);

/* A run of bytes within one block, from the start of its segment. */
struct extent_in_segment {
    uint64_t offset, end;
};

/* False with errno set. */
bool segment_write(struct handle *handle, const struct place *place, struct extent_in_segment run,
                   const uint8_t *data);
/* Returns the chunks that failed, with errno set, or 0 for a wrong checksum. */
uint64_t segment_read(struct handle *handle, const struct place *place,
                      struct extent_in_segment run, uint8_t *into);

/* A read of at most a chunk, as a part of a batch. */
struct batched_run {
    struct place place;
    struct extent_in_segment extent;
    uint64_t checksums[CHUNK_SIZE / PAGE_BYTES];
};

/* Adds it, unless the file cannot be read directly or the page cache lacks the checksums. The
 * handle must stay open until the batch has run. */
void segment_add_to_batch(struct handle *handle, struct batched_run *run, struct read_batch *batch,
                          size_t number);
/* No I/O. Whether what the batch brought passes its checksums. */
bool segment_passes(const struct batched_run *run, const uint8_t *bytes);

/* Some chunks of one block. */
struct block_part {
    size_t block;
    uint64_t chunks;
    uint64_t length; /* Of the segment's data. */
};

/* As segment_read(), but from the device. `into` stands for the whole block, and may be NULL. */
uint64_t segment_read_back(struct handle *handle, const struct place *place, struct block_part part,
                           uint8_t *into);

/* No I/O. Reports chunks that failed, and forgets them. False if the index does not have them there
 * any more: then they were evicted or moved meanwhile, and not damaged. */
bool segment_forget(const struct place *place, size_t block, uint64_t chunks, int number);

/* Any thread, and no watch. Reads back the stored ones of these chunks, after syncing them if
 * `must_sync`. A length of 0 is found from the file. Returns the good ones, and forgets the
 * damaged. `into` is NULL or points to an aligned buffer of a block, which is taken if the disk
 * hangs. */
uint64_t segment_check(const struct place *place, struct block_part *part, bool must_sync,
                       uint8_t **into);

#endif
