/* Chunks that the disk tier never evicts, whether they are stored yet or not. Pins come in named
 * sets, and a chunk that is in several takes its space once. Any thread; these block, unless
 * marked. */
#ifndef CACHE_DISK_PINS_H
#define CACHE_DISK_PINS_H

#include "cache/version.h"

struct store;

/* Of one block of a version whose size is known. */
struct pin {
    const struct version *version;
    uint64_t offset; /* Where the block starts. */
    uint64_t chunks;
    bool is_refused; /* Set by store_pin(): there is no room for it. */
};

enum pin_kind {
    PINS_TEMPORARY, /* May fill most of a disk, and end with the process. */
    PINS_RESERVED,  /* Count as durable ones do, but end with the process. */
    PINS_DURABLE,   /* Are back in force before the next process evicts anything. */
};

enum pin_mode {
    PIN_DRY_RUN,
    PIN_ALL_OR_NONE,
    PIN_WHAT_FITS
};

struct pin_request {
    struct key id;
    enum pin_kind kind;
    enum pin_mode mode;
    uint64_t percent; /* The share of each disk that durable and reserved pins may take. */
    struct pin *pins; /* Those of one version together, and in order. */
    size_t count;
};

struct pin_fit {
    uint64_t room; /* Before the request. */
    uint64_t shortfall;
};

/* Makes these the pins of the set. What is pinned already always fits. A lack of room is no
 * failure. If a durable set cannot be saved, it fails but is in force. */
bool store_pin(struct store *store, const struct pin_request *request, struct pin_fit *fit,
               struct error *err);
/* Its chunks then count as recently used. Accepts an unknown id. */
void store_unpin(struct store *store, const struct key *id);
/* Drops the sets that an earlier process left, but for those that `is_kept` picks. */
void store_unpin_leftovers(struct store *store, bool (*is_kept)(void *state, const struct key *id),
                           void *state);

/* Syncs the stored ones among these chunks of a block, and the folder of their file; reads them
 * back from the device; and returns those that pass their checksums. */
uint64_t store_verify(struct store *store, const struct version *version, uint64_t offset,
                      uint64_t chunks);

struct block_state {
    uint64_t stored, pinned;
    bool is_verified; /* store_verify() has found all it asked for, and nothing was lost since. */
};

/* Blocks only while the start-up scan runs. */
struct block_state store_block_state(struct store *store, const struct version *version,
                                     uint64_t offset);
/* Rises whenever a verified block turns out to be damaged. Does not block. */
uint64_t store_losses(const struct store *store);
/* Rises whenever a disk has left or entered service. Sets should then be pinned again, so that
 * those without a disk get one. Does not block. */
uint64_t store_epoch(const struct store *store);

#endif
