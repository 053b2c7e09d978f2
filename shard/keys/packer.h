/* Writes a packed table: vectors in the order given, and a key index, in one safetensors file. Its
 * bytes depend on the rows, their type and the tensor's name alone. Memory is bounded whatever the
 * table's size. Everything blocks on the disk, and is for one thread at a time.
 *
 * Until packer_finish() succeeds, whatever was at the path is untouched, and the work is in files
 * that have no name, so that nothing is left behind however the process ends. (Where the file
 * system cannot make those, the output is a hidden file, which packer_close() deletes.) */
#ifndef SHARD_KEYS_PACKER_H
#define SHARD_KEYS_PACKER_H

#include "shard/keys/index.h"

#define PACK_WIDTH_MAX 65536
#define PACK_MEMORY_DEFAULT (64 * MIB)
#define PACK_MEMORY_MIN (64 * KIB)
#define PACK_TENSOR_DEFAULT "embeddings"

struct packer;

enum pack_duplicates {
    PACK_DUPLICATES_ERROR,
    PACK_DUPLICATES_FIRST, /* Of the rows that share a key, keep the first. */
    PACK_DUPLICATES_LAST,
};

/* Zero gives each default. */
struct pack_options {
    const char *tensor; /* The name of the vectors. */
    /* What to store: F32, F16 or BF16. By default the first batch's type, but F32 for F64. */
    const struct dtype *dtype;
    enum pack_duplicates duplicates;
    bool allow_nonfinite; /* NaN and infinities. A finite value that overflows never passes. */
    uint64_t memory;      /* For sorting keys. */
    const char *scratch;  /* The folder for working files. By default the output's. */
    /* Called often during packer_finish(), with the share that is done. Returning false stops it
     * with ERROR_CANCELLED. */
    bool (*progress)(void *context, double done);
    void *context;
};

struct pack_batch {
    size_t count;
    const struct text *keys;
    /* count x width numbers, row-major and little-endian, of F64, F32, F16 or BF16. The width is
     * the same in every batch. */
    const void *vectors;
    const struct dtype *dtype;
    uint64_t width;
    /* For messages, the line that each row came from. With NULL they name rows, from 0. */
    const uint64_t *lines;
};

struct pack_summary {
    uint64_t rows, width;
    const struct dtype *dtype;
    uint64_t dropped;          /* Rows that shared a key with one that was kept. */
    uint64_t size, index_size; /* Bytes of the file, and of the index within it. */
};

/* "error", "first" or "last". Fails with ERROR_INVALID, listing them. */
bool pack_duplicates_by_name(struct text name, enum pack_duplicates *out, struct error *err);

/* The path ends in .safetensors. Copies what it needs of both. On failure returns NULL and fills
 * err. */
struct packer *packer_open(const char *path, const struct pack_options *options, struct error *err);
/* Borrows the batch for the call. Fails with ERROR_INVALID or ERROR_LIMIT, naming the row, or with
 * ERROR_SYSTEM. After any failure, later calls fail in the same way. */
bool packer_add(struct packer *packer, const struct pack_batch *batch, struct error *err);
/* Builds the index, syncs the file and puts it in place. A duplicate key is found here, and fails
 * with ERROR_INVALID, naming both rows; so does a table without rows. Call it at most once. */
bool packer_finish(struct packer *packer, struct pack_summary *summary, struct error *err);
/* Always needed. Without a successful finish, it abandons the work. Accepts NULL. */
void packer_close(struct packer *packer);

#endif
