/* Lets pages of the web sites that an origin names read it. For the request's loop. */
#ifndef SERVER_ACCESS_CORS_H
#define SERVER_ACCESS_CORS_H

#include "server/routes/route.h"

/* Each site must be "*", or a scheme and a host as browsers send them. Fails with ERROR_INVALID. */
bool cors_check_settings(const struct settings *settings, struct error *err);
bool cors_is_used(const struct settings *settings);

/* Adds the headers that the reply needs, whatever it turns out to be. `target` is "ORIGIN[/...]" or
 * "releases/NAME[/...]", not decoded; with `names_release`, it is NAME alone. Returns true if the
 * request was a preflight that is allowed, which is then answered. */
bool cors_apply(struct node *node, struct request *request, struct text target, bool names_release);

#endif
