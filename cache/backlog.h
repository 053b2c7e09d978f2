/* Counts the reads that wait for one thing, such as the disks or an origin, so that new requests
 * are refused rather than queued without end. It starts zeroed. Any thread. */
#ifndef CACHE_BACKLOG_H
#define CACHE_BACKLOG_H

#include <stdatomic.h>

#include "base/task.h"

struct settings;

/* By the priority that each began with, so that downloads never get rows refused. */
struct backlog {
    atomic_size_t reads[PRIORITY_COUNT];
};

bool backlog_is_full(const struct backlog *backlog, enum priority priority,
                     const struct settings *settings);
/* Counts a refusal, fills err with ERROR_OVERLOAD and returns false. `what` is waited for. */
bool backlog_refuse(const char *what, const struct settings *settings, struct error *err);

#endif
