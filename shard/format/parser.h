/* What the parsers of the formats share. Private to this folder. Whatever returns false has filled
 * parser->err or set parser->needed. */
#ifndef SHARD_FORMAT_PARSER_H
#define SHARD_FORMAT_PARSER_H

#include "shard/format/tensor_file.h"

/* For "%.*s": keeps a long name from pushing the cause out of a message. */
#define NAME_ARGS(text) (int)min_u64((text).length, 120), (text).data

/* A tensor_file, with the storage behind it and what only tensor_file_join() needs. */
struct file_storage {
    struct tensor_file file;
    struct tensor *tensors;
    size_t capacity;
    const struct tensor **by_name;
    struct chunk *chunks;
    uint64_t split_number, split_count, split_tensors; /* GGUF's; 0 where not stated. */
};

struct parser {
    struct text path, start;
    uint64_t size;
    uint64_t needed;
    struct file_storage *storage;
    struct error *err;
};

bool parse_safetensors(struct parser *parser);
bool parse_index(struct parser *parser);
bool parse_npy(struct parser *parser);
bool parse_gguf(struct parser *parser);

/* True if the `length` bytes at `offset` are at hand. Otherwise asks for them, or fails if they
 * are past the file's end or the limit for a header. */
bool parser_require(struct parser *parser, uint64_t offset, uint64_t length);
/* A little-endian number of up to 8 bytes, which must be at hand. */
uint64_t parser_number(const struct parser *parser, uint64_t offset, size_t length);
/* What follows the last slash of the path. */
struct text parser_file_name(const struct parser *parser);

struct file_storage *storage_create(enum tensor_format format, struct error *err);
/* Memory that lasts as long as the file. NULL on failure. */
void *storage_alloc(struct file_storage *storage, size_t size, struct error *err);
/* Copies, with a NUL after. */
bool storage_copy(struct file_storage *storage, struct text text, struct text *out,
                  struct error *err);
/* Appends an entry as it is, borrowing what it points to. Returns it, valid until the next. */
struct tensor *storage_append(struct file_storage *storage, const struct tensor *tensor,
                              struct error *err);
/* Appends an entry that has only a name, which is checked and copied. */
struct tensor *storage_add(struct file_storage *storage, struct text name, struct error *err);
/* Gives the entry a dtype and a copy of the shape, and works out its size. */
bool storage_describe(struct file_storage *storage, struct tensor *tensor,
                      const struct dtype *dtype, const uint64_t *shape, size_t rank,
                      struct error *err);
/* After the last entry: puts them in order and indexes them. Fails if two share a name. */
bool storage_finish(struct file_storage *storage, struct error *err);

#endif
