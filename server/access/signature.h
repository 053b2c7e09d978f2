/* Judges a request's AWS signature. For the request's loop. */
#ifndef SERVER_ACCESS_SIGNATURE_H
#define SERVER_ACCESS_SIGNATURE_H

#include "server/access/s3_keys.h"
#include "server/http/request.h"

/* Of any version, in a header or in the query. */
bool request_is_signed(const struct request *request);

/* Fails with ERROR_FORBIDDEN, or with ERROR_INVALID for what is not Signature Version 4. Where S3
 * has a code for the failure, the message starts with that and a colon. */
bool signature_check(const struct s3_keys *keys, const struct request *request, const char *origin,
                     struct error *err);

#endif
