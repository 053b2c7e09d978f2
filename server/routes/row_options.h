/* What a row request says in its URL, and in a binary body. For the request's loop. */
#ifndef SERVER_ROUTES_ROW_OPTIONS_H
#define SERVER_ROUTES_ROW_OPTIONS_H

#include "server/http/request.h"
#include "server/tables/lookup_spec.h"
#include "shard/format/encode.h"

struct row_options {
    struct lookup_fields fields; /* In the request's memory. */
    enum encoding encoding;
    bool by_key;
    bool has_json; /* The body is JSON, and is still to be parsed. */
};

/* `is_many` is for the URL that names no file. Fails with ERROR_INVALID, or with ERROR_LIMIT for a
 * list of more than `limit` items. */
bool row_options_read(struct request *request, bool is_many, uint64_t limit,
                      struct row_options *options, struct error *err);

/* Adds the URL's fields to those of one look-up in the body. Where both have one, the body's wins
 * among many look-ups, and is ERROR_INVALID for a single one. */
bool row_options_merge(const struct row_options *options, bool is_many,
                       struct lookup_fields *fields, struct error *err);

#endif
