#include "base/json_text.h"

#include "base/buffer.h"

json_t *json_from_text(struct text text)
{
    json_t *value = text.data ? json_stringn(text.data, text.length) : json_null();
    if (value)
        return value;
    struct buffer printable = {0};
    buffer_append_printable(&printable, text);
    value = printable.failed ? NULL : json_string(printable.data);
    buffer_free(&printable);
    return value;
}
