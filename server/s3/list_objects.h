/* ListObjects and ListObjectsV2. For the request's loop; the listing itself is made on a pool. */
#ifndef SERVER_S3_LIST_OBJECTS_H
#define SERVER_S3_LIST_OBJECTS_H

#include "server/routes/route.h"

#define RELEASES_BUCKET TEXT("releases")

/* Replies, now or later. The request is admitted to the origin, which is NULL for `releases`. */
void list_objects(struct node *node, struct request *request, struct origin *origin);

#endif
