#include "server/hub/denial.h"

#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/json_text.h"
#include "cache/origin/hub.h"
#include "server/routes/route.h"

void denial_set(struct denial *denial, int status, struct text code, const char *format, ...)
{
    *denial = (struct denial){.status = status};
    text_copy(code, denial->code, sizeof denial->code);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(denial->message, sizeof denial->message, format, arguments);
    va_end(arguments);
}

bool denial_from_error(struct denial *denial, const struct error *failure)
{
    struct hub_refusal refusal;
    if (!hub_refusal_read(failure, &refusal)) {
        /* The client named no version, so one that keeps changing is the origin's failure. */
        denial_set(denial, failure->kind == ERROR_CHANGED ? 502 : route_error_status(failure),
                   TEXT(""), "%s", failure->message);
        return false;
    }
    denial_set(denial, refusal.status, refusal.code, "%.*s", TEXT_ARGS(refusal.message));
    text_copy(refusal.commit, denial->commit, sizeof denial->commit);
    return true;
}

void denial_from_read(struct denial *denial, const struct error *failure)
{
    struct denial said;
    bool is_refusal = denial_from_error(&said, failure);
    *denial = said;
    if (is_refusal &&
        (said.status == 401 || said.status == 403 || strcmp(said.code, "RepoNotFound") == 0))
        denial_set(denial, said.status, text_of(said.code),
                   "nearshard fetches with the node's own token, and the Hub refuses that: %s",
                   said.message);
}

void reply_begin_denial(struct request *request, const struct denial *denial)
{
    reply_begin_error(request, denial->status, denial->message);
    char ascii[sizeof denial->message];
    size_t length = strlen(denial->message);
    for (size_t i = 0; i < length; i++)
        ascii[i] = (char)((unsigned char)denial->message[i] < 0x80 ? denial->message[i] : '?');
    reply_header(request, TEXT("x-error-message"), (struct text){ascii, length});
    if (denial->code[0])
        reply_header(request, TEXT("x-error-code"), text_of(denial->code));
    if (denial->commit[0])
        reply_header(request, TEXT("x-repo-commit"), text_of(denial->commit));
}

void reply_denial_json(struct request *request, const struct denial *denial)
{
    reply_begin_denial(request, denial);
    reply_json(request, denial->status,
               json_pack("{so}", "error", json_from_text(text_of(denial->message))));
}
