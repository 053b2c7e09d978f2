/* Process-wide counters and gauges. Any thread; updates take no lock. */
#ifndef BASE_METRICS_H
#define BASE_METRICS_H

#include "base/buffer.h"
#include "base/metrics_table.h"

#define AS_IDENTIFIER(id, ...) METRIC_##id,
enum metric {
    METRICS(AS_IDENTIFIER) METRIC_COUNT
};
#undef AS_IDENTIFIER

void metric_add(enum metric metric, int64_t delta);
/* For a gauge that only one thread at a time changes. */
void metric_set(enum metric metric, int64_t value);
int64_t metric_value(enum metric metric);
/* Appends every metric in Prometheus's text format. */
void metrics_render(struct buffer *out);
/* What comes before the samples of one name. */
void metrics_render_head(struct buffer *out, const char *name, const char *type, const char *help);

#endif
