/* What probes read. */
#ifndef SERVER_ROUTES_HEALTH_H
#define SERVER_ROUTES_HEALTH_H

#include "server/routes/route.h"

route_handler healthz_route, readyz_route;

#endif
