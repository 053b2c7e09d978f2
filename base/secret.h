/* Secrets from files and variables, as people save them. No message repeats one. Reading a file
 * blocks: never do it on an event loop. */
#ifndef BASE_SECRET_H
#define BASE_SECRET_H

#include "base/buffer.h"
#include "base/error.h"

#define SECRET_FILE_MAX (64 * KIB)
#define TOKEN_LENGTH_MAX 4096
/* What check-config prints in place of a secret. */
#define SECRET_HIDDEN "***"

/* Fills an empty buffer with the file's text, without a byte order mark or surrounding white space.
 * The caller ends with secret_free() in any case. Fails with ERROR_INVALID. */
bool secret_read_file(const char *path, struct buffer *out, struct error *err);
/* Wipes the buffer and frees it. */
void secret_free(struct buffer *secret);

/* Takes the next token off a list that has one on each line, and skips empty lines and those that
 * start with '#'. False at the end. */
bool token_next(struct text *list, struct text *token);
/* Whether it can be sent as a bearer token. Fails with ERROR_INVALID. */
bool token_check(struct text token, struct error *err);

/* The token that a client sends: the first in `path`; if that is NULL, in the file that the
 * variable <variable>_FILE names; or else in `variable` itself. Fills an empty buffer, which stays
 * empty if none of these is given. The caller ends with secret_free() in any case. */
bool token_find(const char *path, const char *variable, struct buffer *out, struct error *err);
/* The file that token_find() would read, or NULL. */
const char *token_path(const char *path, const char *variable);

#endif
