/* One blocking request at a time per connection, with every reply checked against what was asked.
 */
#ifndef SHARD_LOADER_HTTP_CLIENT_H
#define SHARD_LOADER_HTTP_CLIENT_H

#include "base/address_scope.h"
#include "base/cancel.h"
#include "base/text.h"
#include "shard/loader/options.h"
#include "shard/loader/url.h"

#define VALIDATOR_SIZE 512
#define RELEASE_NAME_SIZE 256

struct http_service;
struct http_client; /* Keeps connections between requests. Shared by all threads. */

/* Absent validators are "". */
struct http_version {
    uint64_t size;
    char etag[VALIDATOR_SIZE];
    char modified[64];
};

struct http_reply {
    long status; /* 0 if none came. */
    struct http_version version;
    char file_etag[VALIDATOR_SIZE];  /* Of the file that a node cut a slice from. */
    char release[RELEASE_NAME_SIZE]; /* That a node served it from. */
    uint64_t object_hash; /* That places a release's file, whose path does not tell; or 0. */
    bool from_node;
    bool had_parts;
    bool just_modified; /* Within the second of the reply. */
    bool hopeless;      /* After a failure: asking this server again would not help. */
    bool mended;        /* After a failure: its cause is put right, so ask again at once. */
    uint64_t retry_after_ms;
};

struct http_get {
    const char *url;
    struct http_service *service; /* Or NULL. It has a say where the request is trusted. */
    bool trusted; /* The user's headers and credentials go along, until a redirect leaves the
                     server. */
    /* The URL came from an earlier redirect, by a server of that scope. Redirects set the scope. */
    bool is_confined;
    enum address_scope scope;
    const char *condition; /* One more header line, or NULL. */
    struct text body;      /* Makes it a POST, unless absent. */
    /* `start` moves on as bytes arrive. A server may send less. An `end` of 0 asks for no range. */
    uint64_t start, end;
    /* A Range header line with several ranges from `start` to `end`; or NULL. */
    const char *ranges;
    uint64_t stall_ms;
    uint64_t deadline; /* By clock_ms(); 0 for none. */
    const struct cancel *cancel;
    /* May refuse the reply before any of its body is taken; or NULL. */
    bool (*check)(struct http_get *get, struct error *err);
    /* Takes the bytes at `start`. */
    bool (*put)(struct http_get *get, const uint8_t *bytes, size_t length, struct error *err);
    /* With `ranges`: may the bytes from `start` up to that offset be left out? */
    bool (*skip)(struct http_get *get, uint64_t offset);
    struct buffer *link; /* If not NULL, the Link header of a 200 is appended to it. */

    struct http_reply reply;
    unsigned mendings; /* The service's, over all tries. */
    char *redirected;  /* Where redirects led, or NULL. The caller frees it, after failure too. */
    const struct exchange *exchange; /* Private. */
};

/* Borrows the options. The caller owns the result; on failure returns NULL and fills err. */
struct http_client *http_client_create(const struct loader_options *options, struct error *err);
/* Accepts NULL. */
void http_client_destroy(struct http_client *client);

/* One try, following redirects. After ERROR_DAMAGED, the bytes that it put cannot be trusted. */
bool http_client_get(struct http_client *client, struct http_get *get, struct error *err);
/* From within `check`: a header of the reply, or absent. Valid until the next call. */
struct text http_get_header(const struct http_get *get, const char *name);

#endif
