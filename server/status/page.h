/* GET / on the admin listener: the status page. It holds no data, and so needs no token. */
#ifndef SERVER_STATUS_PAGE_H
#define SERVER_STATUS_PAGE_H

#include "server/routes/route.h"

route_handler status_page_route;

#endif
