/* The disk tier. Any thread. It never fails a read: what is missing or damaged is a miss, and what
 * cannot be written is not stored. Each disk has one thread that makes all changes to it. */
#ifndef CACHE_DISK_STORE_H
#define CACHE_DISK_STORE_H

#include "base/buffer.h"
#include "base/span.h"
#include "cache/ram/budget.h"
#include "cache/version.h"

struct disk_list;
struct store;

/* Locks the folders, and goes on scanning large ones in the background. Blocks. The index counts
 * against the budget. On failure returns NULL and fills err. */
struct store *store_open(const struct disk_list *disks, struct budget *budget, struct error *err);
/* Finishes queued writes. Accepts NULL. */
void store_close(struct store *store);

uint64_t store_capacity(const struct store *store);
/* Bytes in RAM that are waiting to be written. */
uint64_t store_backlog(const struct store *store);

bool store_is_scanning(const struct store *store);

enum store_presence {
    STORE_LACKS,
    STORE_HAS,
    STORE_MAY_HAVE /* The scan has not got there. */
};

/* Ranges lie within one block. These do no I/O. */
enum store_presence store_presence(struct store *store, const struct version *version,
                                   uint64_t offset, uint64_t end);
/* Counts a use of the block at this offset. */
void store_touch(struct store *store, const struct version *version, uint64_t offset);
/* Makes the version's blocks the next to be evicted, but for what is pinned. */
void store_doom(struct store *store, const struct version *version);
/* Queues the whole chunks among these bytes, and takes over the span's reference. The version must
 * live until that is released. */
void store_write(struct store *store, const struct version *version, uint64_t offset,
                 struct span bytes);

/* Blocks. The range starts on a page, and ends on one or at the version's end. True if every page
 * was there and passed its checksum. */
bool store_read(struct store *store, const struct version *version, uint64_t offset, uint64_t end,
                uint8_t *into);
/* The same, but false at once, with nothing held against the bytes, unless the page cache has them.
 * It may still block to open a file. */
bool store_read_cached(struct store *store, const struct version *version, uint64_t offset,
                       uint64_t end, uint8_t *into);

/* Blocks. */
bool store_has_all(struct store *store, const struct version *version);

/* A record is a few bytes under a key, evicted like a block and used whenever its object is. */
bool store_may_have_record(struct store *store, const struct key *key);
/* Copies and queues it. An empty record removes the one there. */
void store_put_record(struct store *store, const struct key *key, struct text record);
/* Blocks. Appends the record, or returns false. */
bool store_get_record(struct store *store, const struct key *key, struct buffer *out);

/* Blocks. Calls `visit` for each stored segment, until it returns false, with the version as
 * version_encode() wrote it, the offset of its first block, and a bit per stored chunk of each. */
typedef bool store_visitor(void *state, struct text version, uint64_t offset,
                           const uint64_t *chunks, size_t block_count);
void store_visit(struct store *store, store_visitor *visit, void *state);

#endif
