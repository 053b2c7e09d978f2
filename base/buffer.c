#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

char *buffer_extend(struct buffer *buffer, size_t length)
{
    if (buffer->failed || length > SIZE_MAX / 4 - buffer->length) {
        buffer->failed = true;
        return NULL;
    }
    size_t needed = buffer->length + length + 1;
    if (needed > buffer->capacity) {
        size_t capacity = max_u64(max_u64(needed, buffer->capacity * 2), 128);
        char *data = realloc(buffer->data, capacity);
        if (!data) {
            buffer->failed = true;
            return NULL;
        }
        buffer->data = data;
        buffer->capacity = capacity;
    }
    char *added = buffer->data + buffer->length;
    buffer->length += length;
    buffer->data[buffer->length] = '\0';
    return added;
}

void buffer_append(struct buffer *buffer, const void *data, size_t length)
{
    char *added = buffer_extend(buffer, length);
    if (added && length > 0)
        memcpy(added, data, length);
}

void buffer_append_text(struct buffer *buffer, struct text text)
{
    buffer_append(buffer, text.data, text.length);
}

void buffer_append_u64(struct buffer *buffer, uint64_t value)
{
    char digits[20];
    buffer_append_text(buffer, text_from_u64(value, digits));
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *added = buffer_extend(buffer, (size_t)length);
    if (!added)
        return;
    va_start(args, format);
    vsnprintf(added, (size_t)length + 1, format, args);
    va_end(args);
}

static void append_encoded(struct buffer *buffer, struct text text, const char *spared)
{
    for (size_t i = 0; i < text.length; i++) {
        char c = text.data[i];
        bool plain = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
                     (c != '\0' && strchr(spared, c));
        if (plain)
            buffer_append(buffer, &c, 1);
        else
            buffer_printf(buffer, "%%%02X", (unsigned char)c);
    }
}

void buffer_append_url_path(struct buffer *buffer, struct text text)
{
    append_encoded(buffer, text, "-._~/");
}

void buffer_append_url_part(struct buffer *buffer, struct text text)
{
    append_encoded(buffer, text, "-._~");
}

void buffer_append_printable(struct buffer *buffer, struct text text)
{
    while (text.length > 0) {
        size_t length = text_utf8_length(text);
        unsigned char c = (unsigned char)text.data[0];
        bool is_c1_control = length == 2 && c == 0xc2 && (unsigned char)text.data[1] < 0xa0;
        if (length == 0 || c < ' ' || c == 0x7f || c == '"' || c == '\\' || is_c1_control) {
            buffer_printf(buffer, "\\x%02x", c);
            length = 1;
        } else {
            buffer_append(buffer, text.data, length);
        }
        text.data += length;
        text.length -= length;
    }
}
