#include "tools/command/table_url.h"

static bool refuse(const char *pasted, struct error *err)
{
    return error_set(err, ERROR_INVALID,
                     "'%.200s' is not a file on a node; give a URL like "
                     "http://127.0.0.1:8470/ORIGIN/model.safetensors",
                     pasted);
}

static void append_decoded(struct buffer *out, struct text text)
{
    size_t start = out->length;
    char *room = buffer_extend(out, text.length);
    struct text decoded;
    if (!room)
        return;
    /* A '%' that starts no escape was typed as itself. */
    if (text_percent_decode(text, room, &decoded))
        out->length = start + decoded.length;
    else
        memcpy(room, text.data, text.length);
    out->data[out->length] = '\0';
}

struct text table_url_parameter(const char *pasted, const char *name)
{
    struct text query = text_trim(text_of(pasted)), pair;
    text_split(&query, '?', &pair);
    while (text_split(&query, '&', &pair))
        if (text_skip(&pair, text_of(name)) && text_skip(&pair, TEXT("=")))
            return pair;
    return (struct text){0};
}

bool table_url(const char *pasted, const char *route, struct buffer *url, struct error *err)
{
    struct text query = text_trim(text_of(pasted)), path, host;
    text_split(&query, '?', &path);
    bool is_tls = text_skip(&path, TEXT("https://"));
    bool has_scheme = is_tls || text_skip(&path, TEXT("http://"));
    text_split(&path, '/', &host);
    /* Without a scheme, only a port tells a host from a local folder. */
    bool has_port =
        host.length > 0 && host.data[host.length - 1] != ':' && memchr(host.data, ':', host.length);
    if (host.length == 0 || !(has_scheme || has_port))
        return refuse(pasted, err);
    if (!text_skip(&path, TEXT("v1/rows/")))
        text_skip(&path, TEXT("v1/tensors/"));
    if (path.length == 0 || !memchr(path.data, '/', path.length))
        return refuse(pasted, err);

    struct buffer decoded = {0};
    append_decoded(&decoded, path);
    buffer_printf(url, "%s://%.*s/v1/%s/", is_tls ? "https" : "http", TEXT_ARGS(host), route);
    buffer_append_url_path(url, buffer_text(&decoded));
    bool failed = decoded.failed || url->failed;
    buffer_free(&decoded);
    return !failed || error_no_memory(err);
}
