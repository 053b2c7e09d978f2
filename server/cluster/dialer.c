#include "server/cluster/dialer.h"

#include "base/buffer.h"

bool dial_url(const struct dialer *dialer, const char *url, struct text body,
              struct transfer *transfer, struct transfers *owner, struct error *err)
{
    if (!transfer_open(transfer, owner, url, err))
        return false;
    CURL *easy = transfer->easy;
    /* A proxy in the environment is there for origins. */
    bool ok = curl_easy_setopt(easy, CURLOPT_PROXY, "") == CURLE_OK;
    if (dialer->ca_file) {
        ok = ok && curl_easy_setopt(easy, CURLOPT_CAINFO, dialer->ca_file) == CURLE_OK;
        curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    }
    if (body.data) {
        curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)body.length);
        ok = ok && curl_easy_setopt(easy, CURLOPT_COPYPOSTFIELDS, body.data) == CURLE_OK;
        transfer_add_header(transfer, "Content-Type: application/octet-stream");
        transfer_add_header(transfer, "Expect:");
    }
    return ok || error_no_memory(err);
}

static bool sign(const struct dialer *dialer, const struct member *member, const char *target,
                 struct text body, struct transfer *transfer, struct proof *proof,
                 struct error *err)
{
    struct signed_request request = {.method = body.data ? "POST" : "GET",
                                     .query = text_of(target),
                                     .body = body,
                                     .receiver = member->id[0] ? member->id : NULL};
    text_split(&request.query, '?', &request.path);
    struct buffer header = {0};
    bool ok = trust_sign_request(dialer->trust, &request, clock_wall_ms(), &header, proof, err);
    if (ok)
        transfer_add_header(transfer, PROOF_HEADER ": %s", header.data);
    buffer_free(&header);
    /* The target is signed as it stands. */
    curl_easy_setopt(transfer->easy, CURLOPT_PATH_AS_IS, 1L);
    return ok;
}

bool dial_member(const struct dialer *dialer, const struct member *member, const char *target,
                 struct text body, struct transfer *transfer, struct transfers *owner,
                 struct proof *proof, struct error *err)
{
    bool by_name = dialer->tls_name && member->connect_to;
    struct buffer url = {0};
    if (by_name)
        buffer_printf(&url, "https://%s%s", dialer->tls_name, target);
    else
        buffer_printf(&url, "%s%s", member->url, target);
    bool ok =
        url.failed ? error_no_memory(err) : dial_url(dialer, url.data, body, transfer, owner, err);
    buffer_free(&url);
    if (ok && by_name)
        curl_easy_setopt(transfer->easy, CURLOPT_CONNECT_TO, member->connect_to);
    return ok && sign(dialer, member, target, body, transfer, proof, err);
}
