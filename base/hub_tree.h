/* What a hub's API says of a revision: its commit, and its files. No I/O. For one thread at a time
 * until sorted, and then for any. */
#ifndef BASE_HUB_TREE_H
#define BASE_HUB_TREE_H

#include "base/hub_name.h"

/* Of a description, or of all the pages of a tree. */
#define HUB_DOCUMENT_MAX (64 * MIB)

struct hub_file {
    struct text path; /* Followed by a NUL. */
    struct text id;   /* Its ETag without quotes. Empty if the Hub withholds it. */
    uint64_t size;
};

/* Start from {0}, and end with hub_tree_free() whatever happened. */
struct hub_tree {
    struct hub_file *files;
    size_t count, capacity;
};

/* Adds the files of a page, or of merged pages. Fails with ERROR_UPSTREAM if it is malformed. */
bool hub_tree_add(struct hub_tree *tree, struct text json, struct error *err);
/* Into the byte order of paths. The next two need it. */
void hub_tree_sort(struct hub_tree *tree);
/* The index of the first file whose path is not less than this one; or the count. */
size_t hub_tree_seek(const struct hub_tree *tree, struct text path);
/* NULL if there is none. */
const struct hub_file *hub_tree_find(const struct hub_tree *tree, struct text path);
void hub_tree_free(struct hub_tree *tree);

/* Reads a description only as far as its "sha". Fails with ERROR_UPSTREAM if it has none. */
bool hub_description_commit(struct text json, char commit[static HUB_COMMIT_LENGTH + 1],
                            struct error *err);

#endif
