/* From the URL that a user pastes to a node's rows or tensors route. */
#ifndef TOOLS_COMMAND_TABLE_URL_H
#define TOOLS_COMMAND_TABLE_URL_H

#include "tools/command/call.h"

#define TABLE_URL_HELP                                                                       \
    "URL is a .safetensors, .safetensors.index.json, .npy or .gguf file on a node, such as " \
    "http://127.0.0.1:8470/ORIGIN/PATH, or the same with /v1/rows or /v1/tensors before ORIGIN."

/* Appends the URL of `route`, "rows" or "tensors", without a query. Fails with ERROR_INVALID. */
bool table_url(const char *pasted, const char *route, struct buffer *url, struct error *err);
/* The value of that parameter in the pasted URL, not decoded; or absent. */
struct text table_url_parameter(const char *pasted, const char *name);

#endif
