/* Holds several loops still at the same moment. For a thread that runs none of them. */
#ifndef SERVER_HTTP_PAUSE_H
#define SERVER_HTTP_PAUSE_H

#include "base/loop.h"

/* Calls `meanwhile`, which must not block, while each loop waits between two of its tasks. If one
 * has not come within limit_ms, lets the others go and fails with ERROR_TIMEOUT, without the call.
 */
bool pause_loops(struct loop *const *loops, size_t count, uint64_t limit_ms,
                 void (*meanwhile)(void *), void *state, struct error *err);

#endif
