/* A growing byte string, for one thread at a time. Start from {0} and end with buffer_free().
 * When memory runs out, `failed` is set and later appends do nothing: check it once at the end. */
#ifndef BASE_BUFFER_H
#define BASE_BUFFER_H

#include "base/macros.h"
#include "base/text.h"

struct buffer {
    char *data; /* Ends in NUL after any append that succeeded. */
    size_t length, capacity;
    bool failed;
};

void buffer_free(struct buffer *buffer);
/* Lengthens the buffer and returns the new bytes for the caller to write, or NULL. */
char *buffer_extend(struct buffer *buffer, size_t length);
void buffer_append(struct buffer *buffer, const void *data, size_t length);
void buffer_append_text(struct buffer *buffer, struct text text);
void buffer_append_u64(struct buffer *buffer, uint64_t value);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
/* Percent-encodes all but unreserved characters and '/'. */
void buffer_append_url_path(struct buffer *buffer, struct text text);
/* The same, but '/' too: for a name or value in a query. */
void buffer_append_url_part(struct buffer *buffer, struct text text);
/* Writes control characters, invalid UTF-8, quotes and backslashes as \xNN, for logs. */
void buffer_append_printable(struct buffer *buffer, struct text text);

static inline struct text buffer_text(const struct buffer *buffer)
{
    return (struct text){buffer->data ? buffer->data : "", buffer->length};
}

#endif
