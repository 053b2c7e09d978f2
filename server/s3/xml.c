#include "server/s3/xml.h"

#include <time.h>

static bool is_writable(struct text character)
{
    return (unsigned char)character.data[0] >= ' ' && text_utf8_length(character) > 0 &&
           !text_equals(character, TEXT("\xef\xbf\xbe")) &&
           !text_equals(character, TEXT("\xef\xbf\xbf"));
}

static void append_escaped(struct buffer *out, struct text text, enum xml_style style)
{
    while (text.length > 0) {
        struct text character = {text.data, max_u64(text_utf8_length(text), 1)};
        unsigned char c = (unsigned char)text.data[0];
        text_skip(&text, character);
        if (c == '&' || c == '<' || c == '>')
            buffer_append_text(out, text_of(c == '&' ? "&amp;" : c == '<' ? "&lt;" : "&gt;"));
        else if (style == XML_READABLE && !is_writable(character))
            buffer_append_text(out, TEXT("\xef\xbf\xbd"));
        else if (c < ' ')
            buffer_printf(out, "&#x%x;", c);
        else
            buffer_append_text(out, character);
    }
}

void xml_element(struct buffer *out, const char *name, struct text value, enum xml_style style)
{
    buffer_printf(out, "<%s>", name);
    if (style == XML_URL)
        buffer_append_url_path(out, value);
    else
        append_escaped(out, value, style);
    buffer_printf(out, "</%s>", name);
}

void xml_time(struct buffer *out, const char *name, int64_t seconds)
{
    time_t time = seconds;
    struct tm parts;
    char text[48] = "";
    if (gmtime_r(&time, &parts))
        strftime(text, sizeof text, "%FT%T.000Z", &parts);
    xml_element(out, name, text_of(text), XML_EXACT);
}
