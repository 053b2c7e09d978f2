/* Caps the rate at which an origin is asked for bytes that are not urgent. It holds whole fills
 * back, so a fill that waits takes no connection, and the origin sees no slow reader. */
#ifndef CACHE_THROTTLE_H
#define CACHE_THROTTLE_H

#include "cache/source.h"

struct throttle;

/* It starts with no limit. NULL if memory runs out. */
struct throttle *throttle_create(struct source *source, struct loop *loop);
/* Any thread. In bytes a second; 0 is no limit. */
void throttle_set_rate(struct throttle *throttle, uint64_t rate);
/* Once the loop has stopped. Fails the fills that it holds. Accepts NULL. */
void throttle_destroy(struct throttle *throttle);
/* Any thread. Stands in for the source's `fetch`. */
void throttle_fetch(struct throttle *throttle, struct list *fills);

#endif
