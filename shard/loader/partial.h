/* A file that is being downloaded: hidden until it is whole, with a record that lets a later run
 * go on from any interruption. docs/loader.md specifies the record. For one thread at a time. */
#ifndef SHARD_LOADER_PARTIAL_H
#define SHARD_LOADER_PARTIAL_H

#include "shard/loader/source.h"

#define PARTIAL_CHUNK (4 * MIB)

struct partial;

/* Borrows the folder and the file, whose name it will take. Keeps those chunks of an earlier run
 * that are of this version and intact. Fails if another process is at the same file. The caller
 * owns the result; on failure returns NULL and fills err. */
struct partial *partial_open(int folder_fd, const struct source_file *file,
                             const struct cancel *cancel, struct error *err);
/* `forget` deletes the record, once the whole download is done. Accepts NULL. */
void partial_close(struct partial *partial, bool forget);

bool partial_has(const struct partial *partial, uint64_t chunk);
/* Takes a whole chunk; only the file's last is shorter. */
bool partial_write(struct partial *partial, uint64_t chunk, const uint8_t *bytes,
                   struct error *err);
/* If no chunk is missing, puts the file under its own name, durably. */
bool partial_publish_if_whole(struct partial *partial, struct error *err);

#endif
