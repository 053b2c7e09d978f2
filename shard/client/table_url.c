#include "shard/client/table_url.h"

static bool refuse(const char *pasted, struct error *err)
{
    return error_set(err, ERROR_INVALID,
                     "'%.200s' is not a file on a node; give a URL like " TABLE_URL_EXAMPLE,
                     pasted);
}

void table_url_append_decoded(struct buffer *out, struct text text)
{
    size_t start = out->length;
    char *room = buffer_extend(out, text.length);
    struct text decoded;
    if (!room || text.length == 0)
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

bool table_url_split(const char *pasted, struct buffer *server, struct buffer *decoded,
                     struct error *err)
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
    buffer_printf(server, "%s://%.*s", is_tls ? "https" : "http", TEXT_ARGS(host));
    table_url_append_decoded(decoded, path);
    return (!server->failed && !decoded->failed) || error_no_memory(err);
}

bool table_url(const char *pasted, const char *route, struct buffer *url, struct error *err)
{
    struct buffer path = {0};
    bool ok = table_url_split(pasted, url, &path, err) &&
              (memchr(buffer_text(&path).data, '/', path.length) || refuse(pasted, err));
    buffer_printf(url, "/v1/%s/", route);
    buffer_append_url_path(url, buffer_text(&path));
    buffer_free(&path);
    return ok && (!url->failed || error_no_memory(err));
}
