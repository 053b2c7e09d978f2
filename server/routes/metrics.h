/* /metrics. The page is made on a thread of its own, so that a scrape holds up no worker, and
 * outside the RAM tier, so that a node without room can still be watched. */
#ifndef SERVER_ROUTES_METRICS_H
#define SERVER_ROUTES_METRICS_H

#include "server/routes/route.h"

route_handler metrics_route;

#endif
