/* Writes the key index after a table's vectors. Private to this folder. */
#ifndef SHARD_KEYS_INDEX_BUILD_H
#define SHARD_KEYS_INDEX_BUILD_H

#include "shard/keys/key_log.h"
#include "shard/keys/packer.h"
#include "shard/keys/sorter.h"

/* How many rows go by between reports of progress. */
#define PACK_REPORT_ROWS 65536

struct index_build {
    /* Given. */
    const struct pack_options *options; /* With its defaults filled in. */
    const struct key_log *keys;         /* At least one. */
    struct spool *out;
    struct sorter *dropped; /* Takes the rows that the options drop, as their `order`. */

    /* Found. With duplicates, what was written is of no use. */
    uint64_t duplicates;
    uint64_t
        first_duplicate[2]; /* The earliest row that repeats a key, after the one that has it. */
    uint64_t text_offset, starts_offset, buckets_offset;
    uint64_t bucket_count, bucket_size, home_count, seed;
};

bool index_build(struct index_build *build, struct error *err);
/* Reports progress every so many rows. False, with ERROR_CANCELLED, to stop. */
bool pack_report(const struct pack_options *options, uint64_t row, double done, struct error *err);

#endif
