#include "cache/backlog.h"

#include <inttypes.h>

#include "base/metrics.h"
#include "config/settings.h"

/* Background work limits itself, and has no client who could retry. */
bool backlog_is_full(const struct backlog *backlog, enum priority priority,
                     const struct settings *settings)
{
    return priority != PRIORITY_BACKGROUND &&
           backlog->reads[priority] >= settings->max_queued_reads;
}

bool backlog_refuse(const char *what, const struct settings *settings, struct error *err)
{
    metric_add(METRIC_OVERLOADS, 1);
    return error_set(err, ERROR_OVERLOAD,
                     "the queue for %s is at max_queued_reads, %" PRIu64 "; try again shortly",
                     what, settings->max_queued_reads);
}
