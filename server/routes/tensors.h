#ifndef SERVER_ROUTES_TENSORS_H
#define SERVER_ROUTES_TENSORS_H

#include "server/routes/route.h"

/* GET and HEAD /v1/tensors/{origin}/{path}: a model's listing, a tensor or a slice. */
route_handler tensors_route;

#endif
