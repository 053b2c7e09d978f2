/* A failure as a hub's clients read it: a status, X-Error-Code and X-Error-Message. */
#ifndef SERVER_HUB_DENIAL_H
#define SERVER_HUB_DENIAL_H

#include "base/hub_name.h"
#include "server/http/request.h"

struct denial {
    int status;    /* 0 where nothing was denied. */
    char code[32]; /* Empty unless the Hub itself said no: clients remember some codes for good. */
    char commit[HUB_COMMIT_LENGTH + 1];
    char message[384];
};

/* These three are for any thread. */
void denial_set(struct denial *denial, int status, struct text code, const char *format, ...)
    PRINTF_LIKE(4, 5);
/* Keeps the Hub's own words where the failure has them, and then returns true. */
bool denial_from_error(struct denial *denial, const struct error *failure);
/* For a failure to read what the caller was admitted to, where a refusal is of the node's token. */
void denial_from_read(struct denial *denial, const struct error *failure);

/* As reply_begin_error(), and adds the Hub's headers. The caller sends the body. */
void reply_begin_denial(struct request *request, const struct denial *denial);
/* With the body that the Hub's API has. */
void reply_denial_json(struct request *request, const struct denial *denial);

#endif
