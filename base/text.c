#include "base/text.h"

static int lower(char c)
{
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

int text_compare(struct text a, struct text b)
{
    size_t common = a.length < b.length ? a.length : b.length;
    int order = common > 0 ? memcmp(a.data, b.data, common) : 0;
    return order != 0 ? order : (a.length > b.length) - (a.length < b.length);
}

bool text_equals_nocase(struct text a, struct text b)
{
    if (a.length != b.length)
        return false;
    for (size_t i = 0; i < a.length; i++)
        if (lower(a.data[i]) != lower(b.data[i]))
            return false;
    return true;
}

static bool is_space(char c)
{
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

struct text text_trim(struct text text)
{
    while (text.length > 0 && is_space(text.data[0])) {
        text.data++;
        text.length--;
    }
    while (text.length > 0 && is_space(text.data[text.length - 1]))
        text.length--;
    return text;
}

bool text_skip(struct text *text, struct text prefix)
{
    if (!text->data || text->length < prefix.length ||
        !text_equals((struct text){text->data, prefix.length}, prefix))
        return false;
    text->data += prefix.length;
    text->length -= prefix.length;
    return true;
}

bool text_ends_with(struct text text, struct text suffix)
{
    return text.data && text.length >= suffix.length &&
           text_equals((struct text){text.data + text.length - suffix.length, suffix.length},
                       suffix);
}

bool text_split(struct text *rest, char separator, struct text *part)
{
    if (!rest->data)
        return false;
    const char *found = memchr(rest->data, separator, rest->length);
    *part = (struct text){rest->data, found ? (size_t)(found - rest->data) : rest->length};
    *rest = found ? (struct text){found + 1, rest->length - part->length - 1} : (struct text){0};
    return true;
}

bool text_next_member(struct text *rest, struct text *member)
{
    if (rest->length == 0)
        return false;
    bool quoted = false;
    size_t end = 0;
    for (; end < rest->length && (quoted || rest->data[end] != ','); end++) {
        if (rest->data[end] == '"')
            quoted = !quoted;
        else if (quoted && rest->data[end] == '\\' && end + 1 < rest->length)
            end++;
    }
    *member = text_trim((struct text){rest->data, end});
    size_t taken = end + (end < rest->length);
    *rest = (struct text){rest->data + taken, rest->length - taken};
    return true;
}

bool text_to_u64(struct text text, uint64_t *out)
{
    uint64_t value = 0;
    for (size_t i = 0; i < text.length; i++) {
        unsigned digit = (unsigned char)text.data[i] - (unsigned)'0';
        if (digit > 9 || __builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, digit, &value))
            return false;
    }
    *out = value;
    return text.length > 0;
}

struct text text_from_u64(uint64_t value, char digits[static 20])
{
    size_t start = 20;
    do {
        digits[--start] = (char)('0' + value % 10);
        value /= 10;
    } while (value > 0);
    return (struct text){digits + start, 20 - start};
}

bool text_copy(struct text text, char *out, size_t capacity)
{
    bool fits = text.length < capacity;
    if (fits && text.length > 0)
        memcpy(out, text.data, text.length);
    out[fits ? text.length : 0] = '\0';
    return fits;
}

static int hex_digit(char c)
{
    if (c >= '0' && c <= '9')
        return c - '0';
    int letter = lower(c);
    return letter >= 'a' && letter <= 'f' ? letter - 'a' + 10 : -1;
}

bool hex_decode(struct text text, void *out, size_t size)
{
    if (text.length != 2 * size)
        return false;
    for (size_t i = 0; i < size; i++) {
        int high = hex_digit(text.data[2 * i]);
        int low = hex_digit(text.data[2 * i + 1]);
        if (high < 0 || low < 0)
            return false;
        ((uint8_t *)out)[i] = (uint8_t)(high << 4 | low);
    }
    return true;
}

void hex_encode(const void *bytes, size_t size, char *out)
{
    static const char digits[] = "0123456789abcdef";
    for (size_t i = 0; i < size; i++) {
        uint8_t byte = ((const uint8_t *)bytes)[i];
        out[2 * i] = digits[byte >> 4];
        out[2 * i + 1] = digits[byte & 15];
    }
    out[2 * size] = '\0';
}

bool text_percent_decode(struct text text, char *out, struct text *decoded)
{
    size_t length = 0;
    for (size_t i = 0; i < text.length; i++) {
        if (text.data[i] != '%') {
            out[length++] = text.data[i];
            continue;
        }
        if (text.length - i < 3 ||
            !hex_decode((struct text){text.data + i + 1, 2}, out + length, 1))
            return false;
        length++;
        i += 2;
    }
    *decoded = (struct text){out, length};
    return true;
}

size_t text_utf8_length(struct text text)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (text.length == 0)
        return 0;
    uint8_t lead = (uint8_t)text.data[0];
    if (lead < 0x80)
        return 1;
    size_t length = lead >= 0xf8 ? 0 : lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : lead >= 0xc0 ? 2 : 0;
    if (length == 0 || length > text.length)
        return 0;
    uint32_t code = lead & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if (((uint8_t)text.data[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | ((uint8_t)text.data[i] & 0x3f);
    }
    bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < smallest[length] || code > 0x10ffff || is_surrogate ? 0 : length;
}

bool text_is_utf8(struct text text)
{
    for (size_t length; (length = text_utf8_length(text)) > 0;)
        text = (struct text){text.data + length, text.length - length};
    return text.length == 0;
}
