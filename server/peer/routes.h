/* The routes by which nodes read from each other. */
#ifndef SERVER_PEER_ROUTES_H
#define SERVER_PEER_ROUTES_H

#include "server/routes/route.h"

route_handler route_peer_look_up, route_peer_read, route_peer_pull;

#endif
