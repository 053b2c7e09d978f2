/* Cuts what a client asks for out of a hub's listing of a whole revision. Entries are passed on as
 * the Hub wrote them, but for what would send the client to Xet. No I/O. Any thread. */
#ifndef SERVER_HUB_TREE_PAGE_H
#define SERVER_HUB_TREE_PAGE_H

#include "base/buffer.h"
#include "base/error.h"

#define TREE_PATHS_MAX 1000

struct tree_question {
    struct text folder; /* Decoded, with no slash at either end. Empty for the root. */
    bool is_recursive;
    /* If present, takes the place of those two: up to TREE_PATHS_MAX exact paths, each with its
     * NUL. */
    struct text paths;
    uint64_t skip, limit; /* Of the entries that match. */
};

/* Appends a JSON array, and counts in *matches all that match, on this page or not. Fails with
 * ERROR_UPSTREAM if the listing is malformed. */
bool tree_page_write(struct text listing, const struct tree_question *question, struct buffer *out,
                     uint64_t *matches, struct error *err);

#endif
