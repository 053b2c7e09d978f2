#include "server/cluster/probe.h"

#include "base/json_read.h"
#include "base/json_tree.h"

static enum transfer_verdict on_body(struct transfer *transfer, const uint8_t *data, size_t length)
{
    struct probe *probe = CONTAINER_OF(transfer, struct probe, transfer);
    if (probe->reply.length + length > CARD_SIZE_MAX)
        return TRANSFER_STOP;
    buffer_append(&probe->reply, data, length);
    return probe->reply.failed ? TRANSFER_STOP : TRANSFER_CONTINUE;
}

static bool explain_refusal(int status, struct text body, struct error *err)
{
    json_t *problem = json_tree_parse(body, 0, ERROR_UPSTREAM, NULL);
    const char *detail = json_string_at(problem, "detail");
    error_set(err, status == 403 ? ERROR_FORBIDDEN : ERROR_UPSTREAM, "it answered %d: %.300s",
              status, detail ? detail : "is this the data port of a nearshard node?");
    json_decref(problem);
    return false;
}

static bool read_reply(struct probe *probe, struct card *card, struct error *err)
{
    struct text body = buffer_text(&probe->reply);
    int status = transfer_status(&probe->transfer);
    if (status != 200)
        return explain_refusal(status, body, err);
    if (!trust_verify_reply(probe->context->dialer.trust, &probe->proof, body,
                            transfer_header(&probe->transfer, PROOF_HEADER, 0)))
        return error_set(err, ERROR_FORBIDDEN, "its reply does not prove the cluster secret");
    return card_read(probe->context, body, card, err);
}

static void on_transfer_done(struct transfer *transfer, const struct error *failure)
{
    struct probe *probe = CONTAINER_OF(transfer, struct probe, transfer);
    struct card card;
    struct error err;
    if (!failure && read_reply(probe, &card, &err)) {
        probe->on_done(probe, &card, NULL);
        card_free(&card);
    } else {
        probe->on_done(probe, NULL, failure ? failure : &err);
    }
    probe_stop(probe);
}

bool probe_start(struct probe *probe, struct context *context, struct member *member,
                 struct error *err)
{
    probe->context = context;
    probe->member = member_retain(member);
    struct transfer *transfer = &probe->transfer;
    transfer->on_body = on_body;
    transfer->on_done = on_transfer_done;

    struct buffer card = {0};
    bool ok = card_write(context, NULL, &card, err) &&
              dial_member(&context->dialer, member, "/v1/peer/health", buffer_text(&card), transfer,
                          context->transfers, &probe->proof, err);
    buffer_free(&card);
    if (ok) {
        curl_easy_setopt(transfer->easy, CURLOPT_TIMEOUT_MS, (long)context->settings->peer_timeout);
        curl_easy_setopt(transfer->easy, CURLOPT_BUFFERSIZE, (long)(16 * KIB));
        ok = transfer_start(transfer, err);
    }
    if (!ok)
        probe_stop(probe);
    return ok;
}

void probe_stop(struct probe *probe)
{
    transfer_close(&probe->transfer);
    buffer_free(&probe->reply);
    probe->reply = (struct buffer){0};
    member_release(probe->member);
    probe->member = NULL;
}
