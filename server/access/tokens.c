#include "server/access/tokens.h"

#include <openssl/crypto.h>
#include <stdlib.h>

#include "base/secret.h"

struct token {
    size_t length;
    char *padded; /* To TOKEN_LENGTH_MAX, so that a guess of any length is compared whole. */
};

static bool add_one(struct tokens *tokens, struct text token, struct error *err)
{
    if (!token_check(token, err))
        return false;
    if (token.length < TOKEN_LENGTH_MIN)
        return error_set(err, ERROR_INVALID,
                         "a token needs %d characters or more; 'openssl rand -hex 32' makes one",
                         TOKEN_LENGTH_MIN);
    if (tokens->count == TOKENS_MAX)
        return error_set(err, ERROR_INVALID, "there may be at most %d tokens", TOKENS_MAX);
    struct token *items = reallocarray(tokens->items, tokens->count + 1, sizeof *items);
    if (!items)
        return error_no_memory(err);
    tokens->items = items;
    char *padded = calloc(1, TOKEN_LENGTH_MAX);
    if (!padded)
        return error_no_memory(err);
    items[tokens->count++] = (struct token){token.length, memcpy(padded, token.data, token.length)};
    return true;
}

static bool add_list(struct tokens *tokens, struct text list, const char *place, struct error *err)
{
    size_t before = tokens->count;
    for (struct text token; token_next(&list, &token);)
        if (!add_one(tokens, token, err))
            return error_wrap(err, "%s, token %zu", place, tokens->count - before + 1);
    return tokens->count > before ||
           error_set(err, ERROR_INVALID, "%s holds no token; 'openssl rand -hex 32' makes one",
                     place);
}

bool tokens_add_file(struct tokens *tokens, const char *path, struct error *err)
{
    struct buffer file = {0};
    bool ok = secret_read_file(path, &file, err) && add_list(tokens, buffer_text(&file), path, err);
    secret_free(&file);
    return ok;
}

/* What is given as a name may be the token itself, which a shell put in its place. */
struct text secret_variable(const char *name, struct error *err)
{
    struct text value = text_of(getenv(name));
    if (!value.data)
        error_set(err, ERROR_INVALID,
                  "no variable of that name is set; give the name, without '$', and export it");
    return value;
}

bool tokens_add_variable(struct tokens *tokens, const char *name, struct error *err)
{
    struct text value = secret_variable(name, err);
    return value.data && add_list(tokens, value, name, err);
}

void tokens_free(struct tokens *tokens)
{
    for (size_t i = 0; i < tokens->count; i++) {
        explicit_bzero(tokens->items[i].padded, tokens->items[i].length);
        free(tokens->items[i].padded);
    }
    free(tokens->items);
    *tokens = (struct tokens){0};
}

bool tokens_have(const struct tokens *tokens, struct text shown)
{
    if (shown.length == 0 || shown.length > TOKEN_LENGTH_MAX)
        return false;
    unsigned found = 0;
    for (size_t i = 0; i < tokens->count; i++) {
        const struct token *token = &tokens->items[i];
        size_t difference = (size_t)CRYPTO_memcmp(token->padded, shown.data, shown.length);
        found |= (difference | (token->length ^ shown.length)) == 0;
    }
    return found != 0;
}

struct text bearer_token(struct text authorization)
{
    struct text scheme;
    if (!text_split(&authorization, ' ', &scheme) || !authorization.data ||
        !text_equals_nocase(scheme, TEXT("bearer")))
        return (struct text){0};
    return text_trim(authorization);
}
