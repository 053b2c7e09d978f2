/* What a host's name alone tells. No I/O; any thread. */
#ifndef CONFIG_HOST_H
#define CONFIG_HOST_H

#include "base/text.h"

/* Whether it is localhost or a loopback literal, as in a URL, with or without a port. Any other
 * name may be pointed elsewhere by whoever owns it. */
bool host_is_loopback(struct text host);

#endif
