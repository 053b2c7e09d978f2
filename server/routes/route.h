/* What all routes share. For the request's loop. */
#ifndef SERVER_ROUTES_ROUTE_H
#define SERVER_ROUTES_ROUTE_H

#include "cache/reader.h"
#include "cache/resolve.h"
#include "server/http/request.h"
#include "server/node.h"

/* `rest` is the path after the route's prefix, not decoded. The router has checked the method. */
typedef void route_handler(struct node *node, struct request *request, struct text rest);

/* Into the request's memory. Fails with ERROR_INVALID for a broken escape. */
bool route_decode_path(struct request *request, struct text text, struct text *decoded,
                       struct error *err);
/* Splits "origin/path" and decodes the path into the request's memory. Fails with
 * ERROR_NOT_FOUND for an unknown origin, ERROR_INVALID for a broken escape, and as access_admit()
 * does: this is the one way from a request to an origin. */
bool route_target(struct node *node, struct request *request, struct text rest,
                  struct origin **origin, struct text *path, struct error *err);

/* Takes the next parameter off *rest, which starts as request->query, decoding it into the
 * request's memory, '+' as a space. FLOW_DATA, FLOW_END or FLOW_ERROR. */
enum flow route_next_parameter(struct request *request, struct text *rest, struct text *name,
                               struct text *value, struct error *err);

/* Options that follow the request's Cache-Control, Via and trace. */
struct resolve_options route_resolve_options(struct request *request, void (*wake)(void *),
                                             void *state);

/* Evaluates If-Match, If-Unmodified-Since, If-None-Match and If-Modified-Since as RFC 9110 does.
 * last_modified may be absent. Returns 0 to go on, 304 or 412. */
int route_precondition(const struct request *request, struct text etag, struct text last_modified);

/* Finds the size of a version whose origin did not state one, by reading it to its end. FLOW_END
 * once version_size() is known, FLOW_WAIT until woken, or FLOW_ERROR as for reader_next(). *reader
 * starts as NULL, and is the caller's to close. */
enum flow route_await_size(struct version *version, struct reader **reader,
                           const struct read_options *options, struct error *err);

/* The status for an error. ERROR_CHANGED gives 412. */
int route_error_status(const struct error *err);
/* Starts an error reply: drops the headers added so far, and logs the cause of a 5xx. */
void reply_begin_error(struct request *request, int status, const char *cause);

/* As reply_note_source(). */
void reply_note_object(struct request *request, const struct object *object);
/* Adds Age and Cache-Status, and notes the object. */
void reply_cache_status(struct request *request, const struct resolve *resolve, enum tier tier);

/* Both call reply_begin_error(), and send RFC 9457 problem JSON. */
void reply_problem(struct request *request, const struct error *err);
void reply_problem_status(struct request *request, int status, const char *detail);

/* The second half of those, for an error reply with headers of its own. */
void reply_end_problem(struct request *request, int status, const char *detail);

/* Sends the value as application/json and takes over its reference. NULL gives a 503. */
struct json_t;
void reply_json(struct request *request, int status, struct json_t *value);

#endif
