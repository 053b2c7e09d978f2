/* An origin that is a directory, local or shared. No path leaves it, not by a symlink either. */
#ifndef CACHE_ORIGIN_DIRECTORY_H
#define CACHE_ORIGIN_DIRECTORY_H

#include <sys/stat.h>

#include "cache/origin/origin.h"

/* The source closes itself. On failure returns NULL and fills err. */
struct source *directory_source_open(struct origin *origin, struct error *err);

/* The rest is for the directory's own files, and blocks. */

/* Whether the path is one that is neither served nor listed, since such files hold secrets or a
 * tool's own state. A folder's path ends in a slash. */
bool directory_withholds(struct text path);
/* Returns a descriptor of whatever is at `path`, which ends in NUL and may be empty; or -1, with
 * ERROR_NOT_FOUND for what lies outside. */
int directory_open_path(const struct origin *origin, struct text path, struct stat *status,
                        struct error *err);
/* What a look-up says of a file. The caller releases it; on failure returns NULL and fills err. */
struct object *directory_describe(struct origin *origin, struct text path, uint64_t generation,
                                  const struct stat *status, struct error *err);
bool directory_list(struct origin *origin, struct listing *listing, struct error *err);

#endif
