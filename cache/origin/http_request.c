#include "cache/origin/http_request.h"

#include <stdlib.h>
#include <strings.h>

#include "cache/cache.h"
#include "cache/origin/dialect.h"

static bool has_same_part(CURLU *a, CURLU *b, CURLUPart part)
{
    char *left = NULL;
    char *right = NULL;
    bool same = curl_url_get(a, part, &left, CURLU_DEFAULT_PORT) == CURLUE_OK &&
                curl_url_get(b, part, &right, CURLU_DEFAULT_PORT) == CURLUE_OK &&
                strcasecmp(left, right) == 0;
    curl_free(left);
    curl_free(right);
    return same;
}

static bool is_same_server(const char *first, const char *second)
{
    CURLU *a = curl_url();
    CURLU *b = curl_url();
    bool same = a && b && curl_url_set(a, CURLUPART_URL, first, 0) == CURLUE_OK &&
                curl_url_set(b, CURLUPART_URL, second, 0) == CURLUE_OK &&
                has_same_part(a, b, CURLUPART_SCHEME) && has_same_part(a, b, CURLUPART_HOST) &&
                has_same_part(a, b, CURLUPART_PORT);
    curl_url_cleanup(a);
    curl_url_cleanup(b);
    return same;
}

static void add_headers(struct transfer *transfer, const struct errand *errand, bool is_trusted)
{
    const struct origin *origin = errand->http->origin;
    transfer_add_header(transfer, "Accept-Encoding: identity");
    transfer_add_trace(transfer, errand->trace);
    struct buffer via = {0};
    downstream_append(&errand->http->downstream, clock_ms(), &via);
    transfer_add_header(transfer, "Via: %s1.1 %s", buffer_text(&via).data,
                        cache_via_name(origin->cache).data);
    buffer_free(&via);
    for (size_t i = 0; is_trusted && i < errand->http->settings->header.count; i++)
        transfer_add_header(transfer, "%s", errand->http->settings->header.items[i]);
}

static bool open_at(struct transfer *transfer, struct errand *errand, const char *url,
                    bool is_trusted, struct error *err)
{
    if (!transfer_open(transfer, errand->http->transfers, url, err))
        return false;

    const struct origin_settings *settings = errand->http->settings;
    curl_easy_setopt(transfer->easy, CURLOPT_CONNECTTIMEOUT_MS, (long)settings->connect_timeout);
    if (settings->ca_file) {
        if (curl_easy_setopt(transfer->easy, CURLOPT_CAINFO, settings->ca_file) != CURLE_OK)
            return error_no_memory(err);
    }
    /* With no folder of certificates, libcurl reads the bundle once rather than per connection. */
    curl_easy_setopt(transfer->easy, CURLOPT_CAPATH, NULL);
    add_headers(transfer, errand, is_trusted);
    const struct dialect *dialect = errand_dialect(errand);
    return !is_trusted || !dialect->authorize || dialect->authorize(errand, transfer, url, err);
}

bool http_request_open(struct transfer *transfer, struct errand *errand,
                       const struct endpoint *endpoint, const struct redirect *location,
                       struct error *err)
{
    struct buffer url = {0};
    if (errand_dialect(errand)->locate) {
        errand_dialect(errand)->locate(errand, &url);
    } else {
        buffer_printf(&url, "%s/", endpoint->url);
        buffer_append_url_path(&url, errand->path);
    }
    /* The extra headers may be credentials, so they do not follow a redirect to another server. */
    errand->is_at_own_server =
        !location->url || (!url.failed && is_same_server(url.data, location->url));
    bool ok = url.failed ? error_no_memory(err)
                         : open_at(transfer, errand, location->url ? location->url : url.data,
                                   errand->is_at_own_server && !errand->is_anonymous, err);
    if (ok && location->url && !errand->http->settings->inward_redirects)
        confinement_apply(&transfer->confinement, transfer->easy, location->scope);
    buffer_free(&url);
    return ok;
}

static bool is_https(const char *url)
{
    return url && strncasecmp(url, "https:", 6) == 0;
}

bool http_request_redirect(const struct transfer *transfer, struct redirect *out, struct error *err)
{
    char *from = NULL;
    char *to = NULL;
    curl_easy_getinfo(transfer->easy, CURLINFO_EFFECTIVE_URL, &from);
    curl_easy_getinfo(transfer->easy, CURLINFO_REDIRECT_URL, &to);
    char *copy = NULL;
    if (!to)
        error_set(err, ERROR_UPSTREAM, "a redirect has no Location");
    else if (!is_https(to) && (is_https(from) || strncasecmp(to, "http:", 5) != 0))
        error_set(err, ERROR_UPSTREAM, "a redirect leads away from %s",
                  is_https(from) ? "https" : "http");
    else if (!(copy = strdup(to)))
        error_no_memory(err);
    *out = (struct redirect){copy, confinement_of_reply(transfer->easy)};
    return copy != NULL;
}
