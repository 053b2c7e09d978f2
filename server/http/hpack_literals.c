#include "server/http/hpack_literals.h"

#include <assert.h>

#include "server/http/exchange.h"

/* The kind of field, and two lengths of up to 16 KiB. */
#define MOST_FRAMING 7
#define INDEX_PREFIX_MAX 15
#define LENGTH_PREFIX_MAX 127

bool hpack_literals_fit(const struct fields *fields)
{
    size_t size = 0;
    for (const struct field *field = fields->first; field; field = field->next)
        size += MOST_FRAMING + field->name.length + field->value.length;
    return size <= HPACK_LITERALS_MAX;
}

/* The name's place in the static table of RFC 7541, for the usual ones; or 0. */
static size_t index_of(struct text name)
{
    return text_equals(name, TEXT("accept-ranges"))    ? 18
           : text_equals(name, TEXT("age"))            ? 21
           : text_equals(name, TEXT("cache-control"))  ? 24
           : text_equals(name, TEXT("content-length")) ? 28
           : text_equals(name, TEXT("content-range"))  ? 30
           : text_equals(name, TEXT("content-type"))   ? 31
           : text_equals(name, TEXT("date"))           ? 33
           : text_equals(name, TEXT("etag"))           ? 34
           : text_equals(name, TEXT("last-modified"))  ? 44
           : text_equals(name, TEXT("server"))         ? 54
                                                       : 0;
}

static char *put_integer(char *at, size_t value, size_t prefix_max)
{
    *at++ = (char)min_u64(value, prefix_max);
    if (value < prefix_max)
        return at;
    for (value -= prefix_max; value >= 0x80; value >>= 7)
        *at++ = (char)(0x80 | (value & 0x7f));
    *at++ = (char)value;
    return at;
}

static char *put_string(char *at, struct text text)
{
    return text_put(put_integer(at, text.length, LENGTH_PREFIX_MAX), text);
}

size_t hpack_literals_write(const struct fields *fields, char out[static HPACK_LITERALS_MAX])
{
    assert(hpack_literals_fit(fields));
    char *at = out;
    for (const struct field *field = fields->first; field; field = field->next) {
        size_t index = index_of(field->name);
        at = put_integer(at, index, INDEX_PREFIX_MAX);
        if (index == 0)
            at = put_string(at, field->name);
        at = put_string(at, field->value);
    }
    return (size_t)(at - out);
}
