/* Manifests. The node checks what they say; this only brings every form into the JSON one. */
#include <ctype.h>

#include "tools/command/list_file.h"

enum {
    SHA256_DIGITS = 64,
    SHORTEST_CHECKSUM = 32, /* MD5. */
};

static size_t leading_hex(struct text text)
{
    size_t count = 0;
    while (count < text.length && isxdigit((unsigned char)text.data[count]))
        count++;
    return count;
}

/* "SHA256 (path) = digits", from BSD's sha256, sha256sum --tag and openssl. */
static bool split_tagged(struct text line, struct text *digits, struct text *path)
{
    if (!text_skip(&line, TEXT("SHA256")) && !text_skip(&line, TEXT("SHA2-256")))
        return false;
    line = text_trim(line);
    const char *equals = memrchr(line.data, '=', line.length);
    if (!equals)
        return false;
    struct text name = text_trim((struct text){line.data, (size_t)(equals - line.data)});
    if (!text_skip(&name, TEXT("(")) || !text_ends_with(name, TEXT(")")))
        return false;
    *path = (struct text){name.data, name.length - 1};
    *digits = text_trim((struct text){equals + 1, (size_t)(line.data + line.length - equals - 1)});
    return true;
}

/* "digits  path" or "digits *path". */
static bool split_plain(struct text line, struct text *digits, struct text *path)
{
    size_t length = 0;
    while (length < line.length && !isblank((unsigned char)line.data[length]))
        length++;
    bool is_checksum = leading_hex(line) >= SHORTEST_CHECKSUM || length == SHA256_DIGITS;
    if (!is_checksum || length == line.length || memchr(line.data, '.', length) ||
        memchr(line.data, '/', length))
        return false;
    *digits = (struct text){line.data, length};
    *path = text_trim((struct text){line.data + length, line.length - length});
    text_skip(path, TEXT("*"));
    return true;
}

/* sha256sum escapes backslashes and line ends, and then starts the line with a backslash. */
static json_t *path_value(struct text path, bool is_escaped)
{
    struct buffer plain = {0};
    for (size_t i = 0; i < path.length; i++) {
        const char *next = path.data + i;
        if (is_escaped && *next == '\\' && ++i < path.length)
            next = path.data[i] == 'n' ? "\n" : path.data[i] == 'r' ? "\r" : path.data + i;
        buffer_append(&plain, next, 1);
    }
    json_t *value = plain.failed ? NULL : json_stringn(buffer_text(&plain).data, plain.length);
    buffer_free(&plain);
    return value;
}

static bool add_line(json_t *files, struct text line, size_t number, struct error *err)
{
    bool is_escaped = text_skip(&line, TEXT("\\"));
    struct text digits = {0};
    struct text path = line;
    if ((split_tagged(line, &digits, &path) || split_plain(line, &digits, &path)) &&
        (digits.length != SHA256_DIGITS || leading_hex(digits) != SHA256_DIGITS))
        return error_set(err, ERROR_INVALID,
                         "line %zu: '%.*s' is not a SHA-256, which has 64 hex digits; make the "
                         "list with sha256sum",
                         number, (int)min_u64(digits.length, 130), digits.data);
    json_t *file =
        json_pack("{so sI}", "path", path_value(path, is_escaped), "line", (json_int_t)number);
    return (json_array_append_new(files, file) == 0 &&
            (!digits.data ||
             json_object_set_new(file, "sha256", json_stringn(digits.data, digits.length)) == 0)) ||
           error_no_memory(err);
}

static json_t *parse_lines(struct text rest, struct error *err)
{
    json_t *manifest = json_pack("{si s[]}", "nearshard_manifest", 1, "files");
    bool ok = manifest || error_no_memory(err);
    struct text line;
    for (size_t number = 0; ok && list_file_next_line(&rest, &line, &number);)
        ok = add_line(json_object_get(manifest, "files"), line, number, err);
    if (ok)
        return manifest;
    json_decref(manifest);
    return NULL;
}

static bool looks_like_json(struct text rest)
{
    struct text line;
    size_t number = 0;
    struct text mark = TEXT("\"nearshard_manifest\"");
    return memmem(rest.data, rest.length, mark.data, mark.length) ||
           (list_file_next_line(&rest, &line, &number) &&
            (line.data[0] == '{' || line.data[0] == '['));
}

json_t *manifest_read(const char *path, struct error *err)
{
    struct buffer bytes = {0};
    json_t *manifest = NULL;
    if (list_file_read(path, &bytes, err)) {
        if (list_file_decode(&bytes, err))
            manifest = looks_like_json(buffer_text(&bytes))
                           ? list_file_parse_json(buffer_text(&bytes), err)
                           : parse_lines(buffer_text(&bytes), err);
        if (!manifest)
            error_wrap(err, "%s", path);
    }
    buffer_free(&bytes);
    return manifest;
}
