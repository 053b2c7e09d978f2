/* Makes the errors that hub_refusal_read() reads. Any thread. */
#ifndef CACHE_ORIGIN_HUB_REFUSAL_H
#define CACHE_ORIGIN_HUB_REFUSAL_H

#include "cache/origin/hub.h"

/* ERROR_NOT_FOUND or ERROR_FORBIDDEN. Leaves out a malformed code or commit. Returns false. */
bool hub_refusal_set(struct error *err, const struct hub_refusal *refusal);

#endif
