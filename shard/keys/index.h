/* The key index of a packed table: which row a key names, and which key a row has. docs/pack.md
 * describes the format. No I/O, and any thread.
 *
 * The caller reads the index as rows of one size, called blocks, that never cross a 4 KiB page:
 *
 *     enum key_step step = key_probe_start(index, key, &probe);
 *     while (step == KEY_READ)
 *         step = key_probe_feed(index, key, &probe, read_block(probe.block), err);
 *
 * About 98 in 100 keys of up to KEY_INLINE_MAX bytes take one read. Whatever the file holds, the
 * reads are bounded and lie within the index, and a row that is found lies within the table. */
#ifndef SHARD_KEYS_INDEX_H
#define SHARD_KEYS_INDEX_H

#include "shard/format/tensor_file.h"

/* A key is UTF-8 text of at least one byte. An integer's key is its decimal spelling. */
#define KEY_LENGTH_MAX 1024
#define KEY_INLINE_MAX 64 /* A longer key lies apart from its bucket, which costs more reads. */
#define KEY_ROWS_MAX UINT32_MAX
#define KEY_BLOCK_MIN 128
#define KEY_BLOCK_MAX 512

/* Plain numbers, apart from `table`, so it may be copied. */
struct key_index {
    const struct tensor *table; /* The vectors, of rank 2. Borrowed from the file. */
    uint64_t row_count;
    /* Block N is the block_size bytes at blocks_offset + N * block_size of the file. */
    uint64_t blocks_offset, block_size, block_count;

    /* The rest is private. Offsets count from blocks_offset. */
    uint64_t text_offset, text_size, starts_offset;
    uint64_t first_bucket, home_count, seed, check_seed;
};

/* Whether the file claims to be a packed table. One search by name, so fit for every request. */
bool key_index_present(const struct tensor_file *file);
/* Whether the name is that of one of the index's own tensors. */
bool key_index_owns(struct text tensor_name);
/* For a file that makes that claim. Parses a few hundred bytes of metadata and allocates nothing.
 * Fails with ERROR_DAMAGED, also for a later version of the format. */
bool key_index_open(const struct tensor_file *file, struct key_index *index, struct error *err);

enum key_step {
    KEY_READ, /* Read the block numbered `block`, and feed it. */
    KEY_FOUND,
    KEY_MISSING,
    KEY_DAMAGED, /* err is filled, with ERROR_DAMAGED. */
};

/* From a key to its row. */
struct key_probe {
    uint64_t block; /* After KEY_READ. */
    uint32_t row;   /* After KEY_FOUND. */

    /* The rest is private. */
    uint32_t tag, text_check, running_check;
    uint64_t bucket, text_at;
    uint16_t compared, resume_at, visits;
    bool in_text, differs;
};

/* KEY_READ; or KEY_MISSING for a key that is empty or too long to be in any table. */
enum key_step key_probe_start(const struct key_index *index, struct text key,
                              struct key_probe *probe);
/* Takes the same key each time. */
enum key_step key_probe_feed(const struct key_index *index, struct text key,
                             struct key_probe *probe, const uint8_t *block, struct error *err);

/* From a row to its key, usually in two reads. Damage may go unnoticed here, and give a wrong key:
 * it suits hints, such as which keys are hot. */
struct key_recall {
    uint64_t block; /* After KEY_READ. */

    /* The rest is private. */
    uint64_t row, bounds[2];
    unsigned bounds_known;
};

/* KEY_READ; or KEY_MISSING for a row past the table's end. */
enum key_step key_recall_start(const struct key_index *index, uint64_t row,
                               struct key_recall *recall);
/* Appends what the block holds of the key, which is whole at KEY_FOUND. Check key->failed. */
enum key_step key_recall_feed(const struct key_index *index, struct key_recall *recall,
                              const uint8_t *block, struct buffer *key, struct error *err);

#endif
