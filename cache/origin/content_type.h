/* The Content-Type for a file whose origin states none. Any thread. */
#ifndef CACHE_ORIGIN_CONTENT_TYPE_H
#define CACHE_ORIGIN_CONTENT_TYPE_H

#include "base/text.h"

/* By the path's ending, in any case. Static. Never a type that a browser would show as a page. */
struct text content_type_of_path(struct text path);

#endif
