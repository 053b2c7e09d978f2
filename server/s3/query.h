/* What an S3 client adds to a plain HTTP request. For the request's loop. */
#ifndef SERVER_S3_QUERY_H
#define SERVER_S3_QUERY_H

#include "server/http/request.h"

/* Whether it is signed, or bears the mark of an AWS SDK. Such a client gets S3's answer where that
 * differs from HTTP's. */
bool request_is_from_s3_client(const struct request *request);

/* Decodes the last value of each named parameter into the request's memory. Others stay absent, and
 * other parameters are not looked at. Fails with ERROR_INVALID for a broken escape. */
bool s3_query_read(struct request *request, const char *const *names, size_t count,
                   struct text *values, struct error *err);

/* Replies with 501 and returns true if the query asks for an S3 operation that is not served, such
 * as ?acl, which must not be answered with an object or a listing. */
bool s3_query_refuse_unserved(struct request *request);

/* The same for an object, and also for a version or a part that it does not have. *is_part tells
 * whether part 1 is asked for, which is the whole object. */
bool s3_query_refuse_for_object(struct request *request, bool *is_part);

/* The value of response-NAME for the header of that lower-case name, or else `stored`. */
struct text s3_query_override(struct request *request, struct text name, struct text stored);

#endif
