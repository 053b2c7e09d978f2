/* A working file that is written, and read back, in order and through buffers. It has no name
 * where the file system allows that. Private to this folder. Failures are ERROR_SYSTEM or
 * ERROR_OVERLOAD. */
#ifndef SHARD_KEYS_SPOOL_H
#define SHARD_KEYS_SPOOL_H

#include "base/error.h"

#define SPOOL_BUFFER MIB

struct spool; /* Borrows the name of its folder. */

/* Only a spool that is `to_publish` can be. On failure returns NULL. */
struct spool *spool_open(const char *folder, bool to_publish, struct error *err);
/* Deletes the file, unless it was published. Accepts NULL. */
void spool_close(struct spool *spool);

/* Room for the next bytes, at most SPOOL_BUFFER, which the caller writes at once. Or NULL. */
uint8_t *spool_extend(struct spool *spool, size_t length, struct error *err);
bool spool_append(struct spool *spool, const void *data, size_t length, struct error *err);
uint64_t spool_position(const struct spool *spool);
/* Writes out what is buffered, which makes it readable. */
bool spool_flush(struct spool *spool, struct error *err);
/* Flushes, and goes on writing at another place. What lies beyond stays until overwritten. */
bool spool_seek(struct spool *spool, uint64_t position, struct error *err);
bool spool_read_at(const struct spool *spool, void *data, size_t length, uint64_t offset,
                   struct error *err);
/* Cuts the file to `size` and puts it at `path`, in its folder, so that a crash leaves the old file
 * or the new. Returns once it is on the disk. */
bool spool_publish(struct spool *spool, uint64_t size, const char *path, struct error *err);

/* Set the first four members, and end with spool_reader_free(). */
struct spool_reader {
    const struct spool *spool;
    uint64_t offset, end; /* What is still to come from the file. */
    size_t capacity;      /* Of the buffer: at least the most that is taken at once. */
    uint8_t *buffer;
    size_t at, filled;
};

static inline bool spool_reader_at_end(const struct spool_reader *reader)
{
    return reader->at == reader->filled && reader->offset == reader->end;
}

/* The next bytes, which last until the next call. Or NULL. */
const uint8_t *spool_take(struct spool_reader *reader, size_t length, struct error *err);
void spool_reader_free(struct spool_reader *reader);

#endif
