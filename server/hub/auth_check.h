/* Asks a hub whether a caller's token may read a repository. There is one try, and it carries that
 * token and none of the node's own credentials. */
#ifndef SERVER_HUB_AUTH_CHECK_H
#define SERVER_HUB_AUTH_CHECK_H

#include "base/transfer.h"
#include "config/settings.h"
#include "server/hub/denial.h"

/* Lives inside its owner, who zeroes it and sets `done`. */
struct auth_check {
    /* Called once, and may free the check. Status 0 is yes, and one from 500 up is no answer. */
    void (*done)(struct auth_check *check, const struct denial *verdict);

    const struct origin_settings *hub;
    struct buffer url, token;
    struct trace *trace;
    struct transfers *transfers;
    struct transfer transfer;
    unsigned redirects;
};

/* Any thread. Copies the token, the trace, and of `name` the repository. False if memory runs out.
 * End with auth_check_close() in any case. */
bool auth_check_open(struct auth_check *check, const struct origin_settings *hub,
                     const struct hub_name *name, struct text token, const struct trace *trace);
/* For the loop of `transfers`, where `done` is called, maybe from within this call. */
void auth_check_start(struct auth_check *check, struct transfers *transfers);
/* For that loop too, once started. Nothing is called afterwards. */
void auth_check_close(struct auth_check *check);

#endif
