#include "shard/loader/url.h"

#include <stdio.h>
#include <stdlib.h>

struct text url_server(const char *url)
{
    const char *authority = strstr(url, "://");
    authority = authority ? authority + 3 : url;
    return (struct text){url, (size_t)(authority - url) + strcspn(authority, "/?#")};
}

bool url_is_secure(const char *url)
{
    return strncasecmp(url, "https:", 6) == 0;
}

static bool starts_escape(struct text text, size_t at)
{
    uint8_t byte;
    return at + 3 <= text.length && hex_decode((struct text){text.data + at + 1, 2}, &byte, 1);
}

/* NULL if memory runs out. */
static char *tidy_copy(struct text text, const char *suffix)
{
    struct buffer out = {0};
    for (size_t i = 0; i < text.length; i++) {
        unsigned char c = (unsigned char)text.data[i];
        bool unfit = c <= ' ' || c >= 0x7f || (c == '%' && !starts_escape(text, i));
        buffer_printf(&out, unfit ? "%%%02X" : "%c", c);
    }
    buffer_printf(&out, "%s", suffix);
    if (!out.failed)
        return out.data;
    buffer_free(&out);
    return NULL;
}

static const char *after_scheme(const struct url_parts *parts)
{
    return strstr(parts->server, "://") + 3;
}

static const char *host_of(const struct url_parts *parts)
{
    const char *at = strrchr(parts->server, '@');
    return at ? at + 1 : after_scheme(parts);
}

bool url_split(const char *url, bool as_folder, struct url_parts *parts, struct error *err)
{
    struct text server = url_server(url);
    struct text path = {url + server.length, strcspn(url + server.length, "?#")};
    struct text query = {path.data + path.length, strcspn(path.data + path.length, "#")};
    struct text leaf = {query.data, 0};
    for (; !as_folder && path.length && path.data[path.length - 1] != '/'; path.length--)
        leaf = (struct text){leaf.data - 1, leaf.length + 1};

    parts->server = strndup(server.data, server.length);
    parts->folder = tidy_copy(path, text_ends_with(path, TEXT("/")) ? "" : "/");
    parts->leaf = tidy_copy(leaf, "");
    parts->query = tidy_copy(query, "");
    if (!parts->server || !parts->folder || !parts->leaf || !parts->query)
        return error_no_memory(err);
    if (!*host_of(parts))
        return error_set(err, ERROR_INVALID, "the URL names no host");
    if (strstr(parts->leaf, "%00"))
        return error_set(err, ERROR_INVALID, "the URL's file name holds a NUL");
    return true;
}

void url_parts_free(struct url_parts *parts)
{
    free(parts->server);
    free(parts->folder);
    free(parts->leaf);
    free(parts->query);
}

char *url_shown_folder(const struct url_parts *parts)
{
    char *shown;
    int scheme = (int)(after_scheme(parts) - parts->server);
    if (asprintf(&shown, "%.*s%s%s", scheme, parts->server, host_of(parts), parts->folder) < 0)
        return NULL;
    return shown;
}

char *url_decoded_leaf(const struct url_parts *parts)
{
    char *leaf = calloc(1, strlen(parts->leaf) + 1);
    struct text decoded;
    if (leaf) /* Tidying left no broken escape. */
        text_percent_decode(text_of(parts->leaf), leaf, &decoded);
    return leaf;
}

void url_append_folder(const struct url_parts *parts, const char *release, struct buffer *out)
{
    const char *rest = parts->folder;
    const char *name = *release ? strstr(rest, "/releases/") : NULL;
    if (name && *(name += strlen("/releases/"))) {
        buffer_append(out, rest, (size_t)(name - rest));
        buffer_append_url_path(out, text_of(release));
        rest = strchr(name, '/');
    }
    buffer_append_text(out, text_of(rest));
}
