#ifndef SERVER_ROUTES_ROWS_H
#define SERVER_ROUTES_ROWS_H

#include "server/routes/route.h"

/* GET, HEAD and POST /v1/rows/{origin}/{path}: rows of a tensor, by position or key. A POST without
 * the path looks up several tables. */
route_handler rows_route;

#endif
