/* The cluster's own routes. */
#ifndef SERVER_CLUSTER_ROUTES_H
#define SERVER_CLUSTER_ROUTES_H

#include "server/routes/route.h"

/* GET and HEAD /v1/ring, with an empty rest, and /v1/ring/{origin}/{path}. For a node alone too. */
route_handler route_ring;
/* POST /v1/peer/health. A node alone answers 404. */
route_handler route_peer_health;

#endif
