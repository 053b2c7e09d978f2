/* Errors of object routes, in S3's XML. For the request's loop. */
#ifndef SERVER_ROUTES_S3_ERROR_H
#define SERVER_ROUTES_S3_ERROR_H

#include "server/http/request.h"

/* A whole reply. With NULL for the code, the error gives it. */
void reply_s3_error(struct request *request, const struct error *err, const char *code);
/* Follows reply_begin_error(). With NULL for the code, the status gives it. */
void reply_end_s3_error(struct request *request, int status, const char *code, const char *message);

#endif
