/* What the head of an origin's reply says about an object. For the origin's loop. */
#ifndef CACHE_ORIGIN_HTTP_REPLY_H
#define CACHE_ORIGIN_HTTP_REPLY_H

#include "base/transfer.h"
#include "cache/object.h"
#include "cache/version_state.h"

/* A validator's first letter says what it rests on. */
enum validator_kind {
    VALIDATOR_ETAG = 'e',    /* A strong ETag: the only kind that holds across mirrors. */
    VALIDATOR_DATE = 'm',    /* Last-Modified, at one endpoint. */
    VALIDATOR_DECODED = 'z', /* Either of those, for a body that this node decompresses. */
    VALIDATOR_CONTENT = 'c', /* A digest of a small object that came whole. */
    VALIDATOR_MADE_UP = 'g', /* Nothing: it names one stream. */
};

/* After this a validator may say where its version can still be had once the name has moved on. */
#define VALIDATOR_ADDRESS_MARK '\t'

/* What replies are compared by: all before the mark. */
struct text validator_proof(struct text validator);
/* All after it, or absent. */
struct text validator_address(struct text validator);

struct http_reply {
    int status; /* 206 for any part of the object. */
    bool is_encoded;
    uint64_t length; /* Of the body as this node will see it, or SIZE_UNKNOWN. */
    bool has_range;  /* A well-formed Content-Range that agrees with the length. */
    uint64_t range_start, range_end;
    uint64_t total; /* The object's size, or SIZE_UNKNOWN. */
    /* "" if there is none. */
    char validator[VALIDATOR_MAX];
    /* If not 0, the object could still change without its validator changing, for this long. */
    uint64_t settle_ms;
};

/* `mirror_url` is NULL for the authority. */
void http_reply_read(struct http_reply *reply, const struct transfer *transfer,
                     const char *mirror_url);

/* For a 304, `known` gives the headers that the reply leaves out; otherwise it is NULL.
 * `requested` is the wall-clock time at which the request was sent. */
struct freshness http_reply_freshness(const struct transfer *transfer, const struct object *known,
                                      const struct origin *origin, int64_t requested);
/* NULL if memory runs out. `keeps_etag`: the reply's ETag may be passed on to clients. */
struct object *http_reply_object(const struct transfer *transfer, const struct object *known,
                                 struct version *version, const struct freshness *freshness,
                                 bool keeps_etag);

/* From Retry-After; 0 if there is none. */
uint64_t http_reply_retry_after_ms(const struct transfer *transfer);

#endif
