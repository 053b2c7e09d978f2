#include "tools/command/list_file.h"

#include <iconv.h>

#include "base/json_tree.h"
#include "config/small_file.h"

bool list_file_read(const char *path, struct buffer *bytes, struct error *err)
{
    return small_file_read(strcmp(path, "-") == 0 ? "/dev/stdin" : path, LIST_FILE_MAX, bytes, err);
}

/* As PowerShell's redirection and Notepad's "Unicode" write it. */
static bool convert_utf16(struct buffer *bytes, struct error *err)
{
    struct buffer converted = {0};
    size_t in_left = bytes->length;
    size_t out_left = 2 * in_left;
    char *in = bytes->data;
    char *out = buffer_extend(&converted, out_left);
    if (!out)
        return error_no_memory(err);
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    bool is_open = (intptr_t)converter != -1;
    bool ok = is_open && iconv(converter, &in, &in_left, &out, &out_left) != (size_t)-1;
    if (is_open)
        iconv_close(converter);
    buffer_free(bytes);
    *bytes = converted;
    bytes->length -= out_left;
    return ok || error_set(err, ERROR_INVALID, "its UTF-16 cannot be read; save it as UTF-8");
}

bool list_file_decode(struct buffer *bytes, struct error *err)
{
    struct text rest = buffer_text(bytes);
    if ((text_skip(&rest, TEXT("\xff\xfe")) || text_skip(&rest, TEXT("\xfe\xff"))) &&
        !convert_utf16(bytes, err))
        return false;
    rest = buffer_text(bytes);
    size_t kept = 0;
    for (size_t line = 1; rest.length > 0;) {
        size_t length = text_utf8_length(rest);
        if (length == 0 || rest.data[0] == '\0')
            return error_set(err, ERROR_INVALID, "line %zu is not UTF-8 text; save it as UTF-8",
                             line);
        if (text_skip(&rest, TEXT("\r\n")) || text_skip(&rest, TEXT("\r")) ||
            text_skip(&rest, TEXT("\n"))) {
            bytes->data[kept++] = '\n';
            line++;
        } else if (!text_skip(&rest, TEXT("\xef\xbb\xbf"))) { /* Joined files have several. */
            memmove(bytes->data + kept, rest.data, length);
            kept += length;
            rest = (struct text){rest.data + length, rest.length - length};
        }
    }
    bytes->length = kept;
    return true;
}

bool list_file_next_line(struct text *rest, struct text *line, size_t *number)
{
    while (text_split(rest, '\n', line)) {
        ++*number;
        *line = text_trim(*line);
        if (line->length > 0 && line->data[0] != '#')
            return true;
    }
    return false;
}

json_t *list_file_parse_json(struct text text, struct error *err)
{
    return json_tree_parse(text, JSON_REJECT_DUPLICATES, ERROR_INVALID, err);
}
