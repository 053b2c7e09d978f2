/* An http(s) URL as a user types it, taken apart. No I/O. Any thread. */
#ifndef SHARD_LOADER_URL_H
#define SHARD_LOADER_URL_H

#include "base/buffer.h"
#include "base/error.h"

/* Start from {0}. Escapes stay as they were typed, since a signature may depend on them. */
struct url_parts {
    char *server; /* Scheme and authority. */
    char *folder; /* From one slash to another. */
    char *leaf;   /* What follows; may be empty. */
    char *query;  /* Empty, or starts with '?'. */
};

/* Encodes what a URL may not hold, such as spaces. With `as_folder` the leaf is empty. Free the
 * parts whether or not this succeeds. */
bool url_split(const char *url, bool as_folder, struct url_parts *parts, struct error *err);
void url_parts_free(struct url_parts *parts);

/* The caller frees the results of these two, which are NULL if memory runs out. */

/* The folder's URL for messages: without the query and any password. */
char *url_shown_folder(const struct url_parts *parts);
char *url_decoded_leaf(const struct url_parts *parts);

/* Appends the folder with `release`, unless that is empty, in the place of NAME in
 * /releases/NAME/. */
void url_append_folder(const struct url_parts *parts, const char *release, struct buffer *out);

/* The scheme and authority that a URL starts with. */
struct text url_server(const char *url);
bool url_is_secure(const char *url);

#endif
