#include "base/secret.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Windows PowerShell saves UTF-16. Where that spells plain ASCII, it means the ASCII. */
static size_t narrow_utf16(char *bytes, size_t length)
{
    if (length < 2 || length % 2 != 0)
        return length;
    bool is_little = memcmp(bytes, "\xff\xfe", 2) == 0;
    if (!is_little && memcmp(bytes, "\xfe\xff", 2) != 0)
        return length;
    for (size_t i = 2; i < length; i += 2)
        if (bytes[i + is_little] != 0)
            return length;
    for (size_t i = 2; i < length; i += 2)
        bytes[i / 2 - 1] = bytes[i + !is_little];
    return length / 2 - 1;
}

/* Reads until the end or until `room` is full. Returns 0 or an errno. */
static int read_up_to(const char *path, char *room, size_t capacity, size_t *length)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno;
    int failure = 0;
    for (ssize_t got = 1; got != 0 && *length < capacity && !failure;) {
        got = read(fd, room + *length, capacity - *length);
        if (got > 0)
            *length += (size_t)got;
        else if (got < 0 && errno != EINTR)
            failure = errno;
    }
    close(fd);
    return failure;
}

bool secret_read_file(const char *path, struct buffer *out, struct error *err)
{
    /* All the room comes first, since growing would leave copies behind. */
    char *room = buffer_extend(out, SECRET_FILE_MAX + 1);
    if (!room)
        return error_no_memory(err);
    size_t length = 0;
    int failure = read_up_to(path, room, SECRET_FILE_MAX + 1, &length);
    out->length = 0;
    if (failure) {
        error_errno(err, failure, "cannot read %s", path);
        err->kind = ERROR_INVALID;
        return false;
    }
    if (length > SECRET_FILE_MAX)
        return error_set(err, ERROR_INVALID, "%s is larger than 64KiB; is it the right file?",
                         path);
    struct text secret = {room, narrow_utf16(room, length)};
    text_skip(&secret, TEXT("\xef\xbb\xbf"));
    secret = text_trim(secret);
    memmove(room, secret.data, secret.length);
    room[secret.length] = '\0';
    out->length = secret.length;
    return true;
}

void secret_free(struct buffer *secret)
{
    if (secret->data)
        explicit_bzero(secret->data, secret->capacity);
    buffer_free(secret);
}

bool token_next(struct text *list, struct text *token)
{
    while (list->length > 0) {
        size_t length = 0;
        while (length < list->length && list->data[length] != '\n' && list->data[length] != '\r')
            length++;
        *token = (struct text){list->data, length};
        length += length < list->length;
        *list = (struct text){list->data + length, list->length - length};
        /* Files that were joined have a mark at the start of each. */
        text_skip(token, TEXT("\xef\xbb\xbf"));
        *token = text_trim(*token);
        if (token->length > 0 && token->data[0] != '#')
            return true;
    }
    return false;
}

bool token_check(struct text token, struct error *err)
{
    if (token.length > TOKEN_LENGTH_MAX)
        return error_set(err, ERROR_INVALID, "a token has at most %d characters", TOKEN_LENGTH_MAX);
    for (size_t i = 0; i < token.length; i++) {
        unsigned char c = (unsigned char)token.data[i];
        if (c <= ' ' || c > '~' || c == '"' || c == '\'' || c == ',')
            return error_set(err, ERROR_INVALID,
                             "a token is one word of ASCII on a line of its own, with no quotes, "
                             "commas or 'Bearer' before it");
    }
    return true;
}

static bool take_first(struct text list, const char *place, struct buffer *out, struct error *err)
{
    struct text token;
    if (!token_next(&list, &token))
        return error_set(err, ERROR_INVALID, "%s holds no token", place);
    if (!token_check(token, err))
        return error_wrap(err, "%s", place);
    buffer_append_text(out, token);
    return !out->failed || error_no_memory(err);
}

const char *token_path(const char *path, const char *variable)
{
    char file_variable[128];
    snprintf(file_variable, sizeof file_variable, "%s_FILE", variable);
    const char *named = getenv(file_variable);
    return !path && named && named[0] ? named : path;
}

bool token_find(const char *path, const char *variable, struct buffer *out, struct error *err)
{
    path = token_path(path, variable);
    if (!path) {
        struct text value = text_of(getenv(variable));
        return value.length == 0 || take_first(value, variable, out, err);
    }
    struct buffer file = {0};
    bool ok = secret_read_file(path, &file, err) && take_first(buffer_text(&file), path, out, err);
    secret_free(&file);
    return ok;
}
