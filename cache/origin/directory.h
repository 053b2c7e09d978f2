/* An origin that is a directory, local or shared. No path leaves it, not by a symlink either. */
#ifndef CACHE_ORIGIN_DIRECTORY_H
#define CACHE_ORIGIN_DIRECTORY_H

#include "cache/origin/origin.h"

/* The source closes itself. On failure returns NULL and fills err. */
struct source *directory_source_open(struct origin *origin, struct error *err);

#endif
