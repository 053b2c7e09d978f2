/* Reads a short file or pipe whole. It blocks: never call it on an event loop. */
#ifndef CONFIG_SMALL_FILE_H
#define CONFIG_SMALL_FILE_H

#include "base/buffer.h"
#include "base/error.h"

/* Appends to out, which the caller frees in any case. Fails with ERROR_LIMIT beyond `limit`. */
bool small_file_read(const char *path, size_t limit, struct buffer *out, struct error *err);

#endif
