/* Waits for a cluster to form, for scripts that start beside its nodes. For the main thread. */
#ifndef TOOLS_COMMAND_RING_WAIT_H
#define TOOLS_COMMAND_RING_WAIT_H

#include <stdint.h>

#include "base/error.h"

/* Returns once the ring has at least `count` members, and each of them is ready, has that same
 * ring, and sees all of it up with no problem. `admin` is the value of ADMIN_OPTION, or NULL.
 * Says on standard error what it waits for. Fails at once if `admin` refuses the credentials, and
 * otherwise at the timeout, naming what was missing last. */
bool ring_wait(const char *admin, uint64_t count, uint64_t timeout_ms, struct error *err);

#endif
