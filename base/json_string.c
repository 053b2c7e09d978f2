#include "base/json_string.h"

/* For a valid character of that length: its number if it must be escaped, or else -1. */
static int number_to_escape(const unsigned char *c, size_t length)
{
    if (length == 1)
        return c[0] < ' ' || c[0] == '"' || c[0] == '\\' || c[0] == 0x7f ? c[0] : -1;
    if (c[0] == 0xc2 && c[1] < 0xa0)
        return c[1];
    bool is_separator = c[0] == 0xe2 && c[1] == 0x80 && (c[2] == 0xa8 || c[2] == 0xa9);
    return is_separator ? 0x2028 + (c[2] & 1) : -1;
}

void json_write_string(struct buffer *out, struct text text)
{
    size_t written = 0;
    buffer_append(out, "\"", 1);
    for (size_t i = 0; i < text.length;) {
        const unsigned char *c = (const unsigned char *)text.data + i;
        size_t length =
            *c < 0x80 ? 1 : text_utf8_length((struct text){text.data + i, text.length - i});
        int number = length > 0 ? number_to_escape(c, length) : 0xfffd;
        if (number < 0) {
            i += length;
            continue;
        }
        buffer_append(out, text.data + written, i - written);
        if (number == '"' || number == '\\')
            buffer_append(out, (char[]){'\\', (char)number}, 2);
        else
            buffer_printf(out, "\\u%04x", (unsigned)number);
        written = i += max_u64(length, 1);
    }
    if (written < text.length)
        buffer_append(out, text.data + written, text.length - written);
    buffer_append(out, "\"", 1);
}
