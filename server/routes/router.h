/* Gives each request to its route. */
#ifndef SERVER_ROUTES_ROUTER_H
#define SERVER_ROUTES_ROUTER_H

#include "server/http/server.h"

/* The context is the node. */
server_handler router_dispatch;

#endif
