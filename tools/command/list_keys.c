/* Lists of keys. A key may look like a heading or a comment, so nothing is taken for one. */
#include "tools/command/list_file.h"

static json_t *split_keys(struct text text, char separator, struct error *err)
{
    json_t *keys = json_array();
    size_t number = 0;
    for (struct text key; text_split(&text, separator, &key);) {
        number++;
        key = text_trim(key);
        if (key.length > 0 && json_array_append_new(keys, json_stringn(key.data, key.length))) {
            json_decref(keys);
            if (separator == ',')
                error_set(err, ERROR_INVALID, "key %zu is not UTF-8", number);
            else
                error_no_memory(err); /* A file's text was checked. */
            return NULL;
        }
    }
    if (json_array_size(keys) > 0)
        return keys;
    json_decref(keys);
    error_set(err, ERROR_INVALID, "there are no keys");
    return NULL;
}

json_t *keys_parse(struct text text, struct error *err)
{
    return split_keys(text, ',', err);
}

json_t *keys_read(const char *path, struct error *err)
{
    struct buffer bytes = {0};
    json_t *keys = NULL;
    if (list_file_read(path, &bytes, err)) {
        if (list_file_decode(&bytes, err))
            keys = split_keys(buffer_text(&bytes), '\n', err);
        if (!keys)
            error_wrap(err, "%s", path);
    }
    buffer_free(&bytes);
    return keys;
}
