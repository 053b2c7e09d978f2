/* /{origin}/api/... of a hub origin: the part of the Hub's API that downloads need. */
#ifndef SERVER_HUB_API_H
#define SERVER_HUB_API_H

#include "server/routes/route.h"

/* Whether ORIGIN/PATH, not decoded, is for this route. */
bool is_hub_api_path(const struct node *node, struct text rest);
/* Takes every method, and calls the guard itself. */
route_handler hub_api_route;

#endif
