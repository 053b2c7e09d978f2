/* What hubs have said of callers' tokens, for a while and in bounded memory. Tokens are kept only
 * as hashes, and nothing outlives the process. Shared by all threads. */
#ifndef SERVER_HUB_ENTITLEMENTS_H
#define SERVER_HUB_ENTITLEMENTS_H

#include "cache/key.h"
#include "cache/wake.h"
#include "config/settings.h"
#include "server/hub/denial.h"

#define ENTITLEMENTS_MAX 8192
#define ENTITLEMENT_CHECKS_MAX 256 /* At once. */

struct entitlements;

/* Borrows the settings. The caller owns the result; on failure returns NULL and fills err. */
struct entitlements *entitlements_open(const struct settings *settings, struct error *err);
/* Close every question first. Accepts NULL. */
void entitlements_close(struct entitlements *table);

/* May this token read that repository? Lives inside its owner, who sets the first group, zeroes the
 * rest, and keeps the texts until closing. Used on the wake's loop. */
struct entitlement {
    struct entitlements *table;
    const struct origin_settings *hub;
    struct hub_name name;
    struct text token;
    struct wake wake;
    const struct trace *trace;

    struct key key;
    bool has_key, has_waited, is_impatient;
    struct timer patience;
    struct task wakeup;
    /* Under the table's lock. */
    struct list link;
    bool is_answered;
    struct denial answer;
};

/* Whether the Hub's last word on it still counts, so that the repository is known to need a token.
 */
bool entitlement_is_known(struct entitlement *question);
/* FLOW_END for yes, FLOW_WAIT until woken, or FLOW_ERROR with the denial. */
enum flow entitlement_poll(struct entitlement *question, struct denial *denial);
/* At any time. Accepts a zeroed one. */
void entitlement_close(struct entitlement *question);

#endif
