/* A node's reply to a row request, checked against what was asked. No I/O. */
#ifndef SHARD_CLIENT_REPLY_H
#define SHARD_CLIENT_REPLY_H

#include "shard/client/request.h"
#include "shard/format/tensor_file.h"

#define CLIENT_REPLY_MAX (2 * GIB) /* The most that a node can be set to send. */

/* What one look-up gave. It points into its reply. */
struct client_rows {
    const struct dtype *dtype;
    size_t rank;
    uint64_t shape[TENSOR_RANK_MAX];
    uint8_t *data;
    uint64_t size;
    const uint64_t *missing; /* Positions among the keys. */
    size_t missing_count;
};

/* What the reply's headers say. Absent ones are "". */
struct reply_head {
    char dtype[32], shape[TENSOR_RANK_MAX * 21];
};

/* Fills rows[i] for each look-up, from the body, which it borrows. Fails with ERROR_DAMAGED unless
 * every length, type and shape fits the request. */
bool client_reply_parse(enum reply_form form, const struct reply_head *head, struct buffer *body,
                        const struct client_lookup *const *lookups, size_t count,
                        struct client_rows *rows, struct error *err);

#endif
