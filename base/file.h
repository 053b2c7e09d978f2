/* Whole reads and writes at an offset. They block: never call them on an event loop. */
#ifndef BASE_FILE_H
#define BASE_FILE_H

#include <stdbool.h>

#include "base/macros.h"

/* On failure these set errno; a file that ends early gives ENODATA. */
bool file_read_at(int fd, void *data, size_t length, uint64_t offset);
bool file_write_at(int fd, const void *data, size_t length, uint64_t offset);

/* Creates a folder and its parents, for this user alone. It may exist. */
bool file_make_folders(const char *path);

#endif
