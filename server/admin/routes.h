/* How operators and peers reach operations. */
#ifndef SERVER_ADMIN_ROUTES_H
#define SERVER_ADMIN_ROUTES_H

#include "server/routes/route.h"

#define OPERATION_PEER_PATH "/v1/peer/operation"

bool is_operation_path(struct text path);
route_handler route_operation, route_peer_operation;

#endif
