/* GET and HEAD /{origin}/{path}. */
#ifndef SERVER_ROUTES_OBJECT_H
#define SERVER_ROUTES_OBJECT_H

#include "server/routes/route.h"

route_handler object_route;

#endif
