/* Whole reads and writes at an offset. They block: never call them on an event loop. */
#ifndef BASE_FILE_H
#define BASE_FILE_H

#include <stdbool.h>

#include "base/macros.h"

/* On failure these set errno; a file that ends early gives ENODATA. */
bool file_read_at(int fd, void *data, size_t length, uint64_t offset);
bool file_write_at(int fd, const void *data, size_t length, uint64_t offset);

/* Puts the bytes in place of the file, by way of PATH.new, so that a crash leaves the old or the
 * new. Returns once they are on the disk. One thread at a time for each path. */
bool file_replace(const char *path, const void *data, size_t length);

/* Creates a folder and its parents, for this user alone. It may exist. Syncs each of them where
 * it can, so that neither the folder nor a name that is found in it is lost with the power. */
bool file_make_folders(const char *path);

#endif
