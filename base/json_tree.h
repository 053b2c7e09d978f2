/* Parses JSON into jansson's values, on any thread. Use this, and not json_loadb(): when an
 * allocation fails, that drops bytes from a token, and then aborts or returns another value. */
#ifndef BASE_JSON_TREE_H
#define BASE_JSON_TREE_H

#include <jansson.h>

#include "base/error.h"
#include "base/text.h"

#define JSON_TREE_DEPTH_MAX 64

/* Takes any value, and the flags JSON_REJECT_DUPLICATES and JSON_ALLOW_NUL. The caller owns the
 * result. On failure returns NULL, with ERROR_OVERLOAD, or with `kind` and a message that names the
 * line. `err` may be NULL. */
json_t *json_tree_parse(struct text text, size_t flags, enum error_kind kind, struct error *err);

/* In place of json_dumps(), which leaves out a key when an allocation fails, and reports success.
 * The caller frees the result; NULL if the value is NULL or memory runs out. */
char *json_tree_dump(const json_t *value, size_t flags);

#endif
