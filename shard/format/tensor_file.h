/* What the header of a safetensors, index, .npy or GGUF file says. No I/O. A parsed file never
 * changes, so any thread may read it. Parsing a large header is too slow for an event loop. */
#ifndef SHARD_FORMAT_TENSOR_FILE_H
#define SHARD_FORMAT_TENSOR_FILE_H

#include "base/buffer.h"
#include "base/error.h"
#include "shard/format/dtype.h"

#define TENSOR_HEADER_MAX 100000000 /* Bytes of a header, or of a whole index. */
#define TENSOR_COUNT_MAX 1000000    /* In a file, and in a model. */
#define TENSOR_SHARDS_MAX 10000
#define TENSOR_NAME_MAX 4096 /* Bytes of the name of a tensor or a shard. */
#define TENSOR_RANK_MAX 16
#define TENSOR_NESTING_MAX 32 /* Of JSON values and GGUF arrays. */

/* A good amount to read before the first try at parsing. */
#define TENSOR_HEADER_GUESS (64 * KIB)

enum tensor_format {
    FORMAT_SAFETENSORS,
    FORMAT_INDEX, /* The JSON file that says which safetensors shard holds each tensor. */
    FORMAT_NPY,
    FORMAT_GGUF,
};

/* The entries of an index have only `name` and `shard`. */
struct tensor {
    struct text name; /* UTF-8 without a NUL, followed by one. For .npy, the file's stem. */
    const struct dtype *dtype;
    const uint64_t *shape; /* In elements, outermost first as in NumPy, for GGUF too. */
    uint32_t rank;         /* 0 for a scalar. */
    uint32_t shard;        /* In an index or a joined model, which of `shards` holds it. */
    uint64_t offset, size; /* In bytes from the start of its file, within which it lies. */
};

struct tensor_file {
    enum tensor_format format;
    const struct tensor *tensors; /* By shard, then by offset. */
    size_t count;
    /* If there are shards, this file is the head of a model: an index, or the first part of a
     * split GGUF, which is its own shard 0. They are relative to the head's folder, have no ".",
     * ".." or empty part, and are followed by a NUL. */
    const struct text *shards;
    size_t shard_count;
    struct text metadata; /* A JSON object. */
    size_t memory;        /* What all this takes. */
};

enum parse_result {
    PARSE_DONE,
    PARSE_MORE,
    PARSE_FAILED,
};

/* Goes by the path's ending. Fails with ERROR_INVALID, naming the endings that work. */
bool tensor_format_of(struct text path, enum tensor_format *format, struct error *err);

/* `start` is the first bytes, perhaps none, of the file of `size` bytes at the decoded `path`.
 * PARSE_DONE: the caller owns *out, which borrows nothing.
 * PARSE_MORE: call again with the first *needed bytes: more than now, and at most `size`.
 * PARSE_FAILED: ERROR_DAMAGED for a file that is malformed, unsupported or over a limit;
 * ERROR_INVALID as above; or ERROR_OVERLOAD. The message does not name the file. */
enum parse_result tensor_file_parse(struct text path, struct text start, uint64_t size,
                                    struct tensor_file **out, uint64_t *needed, struct error *err);
/* Accepts NULL. */
void tensor_file_free(struct tensor_file *file);

/* In O(log n). NULL if there is none. */
const struct tensor *tensor_file_find(const struct tensor_file *file, struct text name);

/* Appends the path of one of the head's shards, given the head's own path. */
void tensor_file_shard_path(const struct tensor_file *head, struct text head_path, size_t shard,
                            struct buffer *out);

/* The tensor that an entry of an index stands for, given the shard that the entry names. NULL with
 * ERROR_DAMAGED if the shard lacks it. */
const struct tensor *tensor_file_follow(const struct tensor_file *index, const struct tensor *entry,
                                        const struct tensor_file *shard, struct error *err);
/* Fails with ERROR_DAMAGED unless `part` says that it is that shard of the split GGUF. */
bool tensor_file_check_part(const struct tensor_file *head, size_t shard,
                            const struct tensor_file *part, struct error *err);

/* Makes one table of a model's head and all its parsed shards, in the order of head->shards. The
 * index decides: what a shard holds beyond it is left out. The caller owns the result, which
 * borrows from the head and the shards. Fails with ERROR_DAMAGED, returning NULL, if they do not
 * agree. */
struct tensor_file *tensor_file_join(const struct tensor_file *head,
                                     const struct tensor_file *const *shards, struct error *err);

#endif
