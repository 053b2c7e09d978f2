/* The disk tier. Any thread. It never fails a read: what is missing or damaged is a miss, and what
 * cannot be written is not stored. Each disk has one thread that makes all changes to it.
 * Of the calls that block, only those with a rescue wait for a disk that hangs. */
#ifndef CACHE_DISK_STORE_H
#define CACHE_DISK_STORE_H

#include "base/buffer.h"
#include "base/span.h"
#include "cache/ram/budget.h"
#include "cache/version.h"

struct settings;
struct store;

/* Locks the folders, and goes on scanning large ones in the background. Blocks. The index counts
 * against the budget. The settings must outlive it. On failure returns NULL and fills err. */
struct store *store_open(const struct settings *settings, struct budget *budget, struct error *err);
/* Finishes queued writes. Accepts NULL. */
void store_close(struct store *store);

/* Of the disks in service. */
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
/* Whether a disk would take the block at this offset now. */
bool store_takes(struct store *store, const struct version *version, uint64_t offset);
/* Queues the whole chunks among these bytes, and takes over the span's reference. The version must
 * live until that is released. `receipt`, which may be NULL, is released once the write is over,
 * even if a disk that hangs keeps the bytes. False if no disk takes them. */
bool store_write(struct store *store, const struct version *version, uint64_t offset,
                 struct span bytes, struct ref *receipt);

/* Run on another thread if a read hangs, and over before the read returns. The read may go on to
 * write anything into its buffer. */
struct rescue {
    void (*run)(struct rescue *rescue);
};

enum store_outcome {
    STORE_MISSED,
    STORE_READ, /* Every page was there and passed its checksum. */
    STORE_RESCUED
};

/* Blocks. The range starts on a page, and ends on one or at the version's end. */
enum store_outcome store_read(struct store *store, const struct version *version, uint64_t offset,
                              uint64_t end, uint8_t *into, struct rescue *rescue);

#define STORE_RUNS_MOST 64
#define STORE_RUNS_BYTES (512 * KIB)

/* A range as for store_read(), of at most a chunk. */
struct page_run {
    uint64_t offset, end;
    uint8_t *into;
    bool is_read;
};

/* Blocks. Gives the device all of these at once, past the page cache. Those that are not on the
 * first one's disk, or fail in any way, are left for store_read(), with nothing held against them.
 * False if it was rescued: then it writes to none of them. */
bool store_read_runs(struct store *store, const struct version *version, struct page_run *runs,
                     size_t count, struct rescue *rescue);
/* No I/O. Whether the bytes at two offsets lie on one disk. */
bool store_share_a_disk(struct store *store, const struct version *version, uint64_t offset,
                        uint64_t other_offset);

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

/* For the node's other files on a disk, which is given by its place in the settings. As
 * file_replace() and unlink(), but they give up with ENODEV on a disk that is out of service. */
bool store_replace_file(struct store *store, size_t disk, const char *path, struct text bytes);
bool store_remove_file(struct store *store, size_t disk, const char *path);
bool store_disk_works(const struct store *store, size_t disk);

#endif
