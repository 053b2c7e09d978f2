/* Reads the lists that people hand to `warm`, however their editor or spreadsheet saved them. A
 * path of "-" is standard input. Failures name the file, the line and the cause. */
#ifndef TOOLS_COMMAND_LIST_FILE_H
#define TOOLS_COMMAND_LIST_FILE_H

#include <jansson.h>

#include "base/buffer.h"
#include "base/error.h"

#define LIST_FILE_MAX (64 * MIB)

/* The caller owns each result; on failure it is NULL. */

/* A manifest as the admin API takes it, from JSON, from sha256sum's output or from bare paths. */
json_t *manifest_read(const char *path, struct error *err);
/* An array of row ids, from text, JSON or a .npy file. */
json_t *ids_read(const char *path, struct error *err);
json_t *ids_parse(struct text text, struct error *err);
/* An array of keys: from a file with one on each line, or from text with commas between. */
json_t *keys_read(const char *path, struct error *err);
json_t *keys_parse(struct text text, struct error *err);

/* For those. The caller frees `bytes` in any case. */
bool list_file_read(const char *path, struct buffer *bytes, struct error *err);
/* Turns UTF-8 or UTF-16 with any line ends into UTF-8 with '\n' and no byte order mark. */
bool list_file_decode(struct buffer *bytes, struct error *err);
/* Takes the next line that is neither blank nor a comment off *rest, trimmed, and counts lines. */
bool list_file_next_line(struct text *rest, struct text *line, size_t *number);
json_t *list_file_parse_json(struct text text, struct error *err);

#endif
