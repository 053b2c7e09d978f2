#include "base/json_text.h"

#include "base/buffer.h"

static bool is_utf8(struct text text)
{
    for (size_t length; (length = text.length > 0 ? text_utf8_length(text) : 0) > 0;)
        text = (struct text){text.data + length, text.length - length};
    return text.length == 0;
}

json_t *json_from_text(struct text text)
{
    if (!text.data)
        return json_null();
    if (is_utf8(text))
        return json_stringn_nocheck(text.data, text.length);
    struct buffer printable = {0};
    buffer_append_printable(&printable, text);
    json_t *value = printable.failed ? NULL : json_string(printable.data);
    buffer_free(&printable);
    return value;
}
