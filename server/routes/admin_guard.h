/* Who may change a node's state through the admin listener. No I/O. */
#ifndef SERVER_ROUTES_ADMIN_GUARD_H
#define SERVER_ROUTES_ADMIN_GUARD_H

#include "base/error.h"
#include "base/text.h"

/* There are no tokens, so only a client on this machine may, and not for another site's page:
 * that shows in the Origin header or, if it had its own name pointed at us, in Host. Fails with
 * ERROR_FORBIDDEN. */
bool admin_guard(bool client_is_local, struct text host, struct text origin, struct error *err);

#endif
