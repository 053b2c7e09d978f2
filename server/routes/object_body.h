/* The body of an object's reply: one range, or several as multipart/byteranges. For the request's
 * loop. */
#ifndef SERVER_ROUTES_OBJECT_BODY_H
#define SERVER_ROUTES_OBJECT_BODY_H

#include "cache/cache.h"
#include "cache/gather.h"
#include "cache/reader.h"
#include "server/http/request.h"

/* Lives in the request's memory. Its owner zeroes it, and sets and keeps alive the first group. */
struct object_body {
    struct request *request;
    struct version *version;
    struct read_options options;     /* Once the reply has begun, its wake calls reply_resume(). */
    const struct byte_range *ranges; /* A single one may have the length SIZE_UNKNOWN. */
    size_t count;

    struct producer producer;
    struct reader *reader; /* Of ranges[index]. */
    size_t index;
    struct span pending;    /* Goes out before the reader's bytes. */
    struct span framing;    /* What precedes each part and follows the last, all in a row. */
    size_t *framing_starts; /* Where each of these starts, and where the last ends. */
    char boundary[33];
};

/* For several ranges, writes their framing. `type` is the object's. */
bool object_body_frame(struct object_body *body, struct cache *cache, struct text type,
                       struct error *err);
/* Starts to read, and answers as reader_poll() does. May be repeated. */
enum flow object_body_poll(struct object_body *body, struct error *err);
/* After FLOW_DATA or FLOW_END. For several ranges, it adds Content-Type. */
void object_body_send(struct object_body *body, int status);
/* At any time. Leaves it zeroed. */
void object_body_close(struct object_body *body);

#endif
