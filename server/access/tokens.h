/* The bearer tokens that a node accepts for one purpose. Once filled, any thread may ask it. No
 * message repeats a token. */
#ifndef SERVER_ACCESS_TOKENS_H
#define SERVER_ACCESS_TOKENS_H

#include "base/error.h"
#include "base/text.h"

#define TOKEN_LENGTH_MIN 16
#define TOKENS_MAX 256

/* Starts as {0}, and ends with tokens_free(). */
struct tokens {
    struct token *items;
    size_t count;
};

/* Both add one token from each line, and fail with ERROR_INVALID if there is none. Reading a file
 * blocks. */
bool tokens_add_file(struct tokens *tokens, const char *path, struct error *err);
bool tokens_add_variable(struct tokens *tokens, const char *name, struct error *err);
void tokens_free(struct tokens *tokens);

/* The value of the variable, or absent with ERROR_INVALID. */
struct text secret_variable(const char *name, struct error *err);

/* Its time depends on the length of `shown` and on the number of tokens, and on nothing else. */
bool tokens_have(const struct tokens *tokens, struct text shown);

/* The token in the value of an Authorization header, or absent. */
struct text bearer_token(struct text authorization);

#endif
