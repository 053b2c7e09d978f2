/* From the URL that a user pastes to a node's rows or tensors route. */
#ifndef SHARD_CLIENT_TABLE_URL_H
#define SHARD_CLIENT_TABLE_URL_H

#include "base/buffer.h"
#include "base/error.h"

#define TABLE_URL_EXAMPLE "http://127.0.0.1:8470/ORIGIN/model.safetensors"
#define TABLE_URL_HELP                                                                       \
    "URL is a .safetensors, .safetensors.index.json, .npy or .gguf file on a node, such as " \
    "http://127.0.0.1:8470/ORIGIN/PATH, or the same with /v1/rows or /v1/tensors before ORIGIN."

/* Appends the URL of `route`, "rows" or "tensors", without a query. Fails with ERROR_INVALID. */
bool table_url(const char *pasted, const char *route, struct buffer *url, struct error *err);
/* The value of that parameter in the pasted URL, not decoded; or absent. */
struct text table_url_parameter(const char *pasted, const char *name);

/* Appends the scheme and authority, and the decoded path from the origin's name on, which may be
 * empty or a folder's. */
bool table_url_split(const char *pasted, struct buffer *server, struct buffer *decoded,
                     struct error *err);
void table_url_append_decoded(struct buffer *out, struct text text);

#endif
