/* GET and HEAD /v1/resolve/{release or alias}[?files]. */
#ifndef SERVER_ROUTES_RESOLVE_RELEASE_H
#define SERVER_ROUTES_RESOLVE_RELEASE_H

#include "server/routes/route.h"

route_handler resolve_release_route;

#endif
