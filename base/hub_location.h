/* A place in a hub as people type it: [datasets/|spaces/]REPO[@REV][/PATH]. No I/O. Any thread.
 *
 * REPO has two parts, or one if nothing or '@' follows. REV is main by default. A slash in it is
 * written %2F, but refs/pr/N and refs/convert/X may stand as they are. */
#ifndef BASE_HUB_LOCATION_H
#define BASE_HUB_LOCATION_H

#include "base/hub_name.h"

/* Fills an empty buffer with the name of that file or folder, which `name` borrows. The root's path
 * is empty. The caller frees the buffer in any case. Fails with ERROR_INVALID. */
bool hub_location_parse(struct text location, struct buffer *spelled, struct hub_name *name,
                        struct error *err);

#endif
